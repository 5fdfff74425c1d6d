"""Choosing a static baseline's softmax temperature, for each protocol and exit rule, without the true rewards."""

import functools

import numpy as np
import torch
from torch import Tensor

from core.tasks import CatalogueTask
from core.user_model.fitter import split_rows
from core.user_model.kuaishou import VideoModel
from environments.catalogue.world import CatalogueWorld
from environments.rollout import Protocol, Turn, rollout
from util.compute import stream

_TEMPERATURES = (0.01, 0.03, 0.1, 0.2, 0.4, 1, 3)  # in standard deviations of the scores; taking the best is tried too


@functools.lru_cache(1)  # every epoch's model asks, and shuffling a large log takes a while
def _validation_rows(count: int, share: float, seed: int) -> np.ndarray:
    return split_rows(count, share, seed)[0].numpy().copy()


class _Scripted:
    """Plays actions [episodes, turns] that were drawn beforehand."""

    def __init__(self, actions: Tensor) -> None:
        self.actions = actions

    def begin(self, world: CatalogueWorld, no_repeat: bool) -> None:
        pass

    def act(self, world: CatalogueWorld, turn: Turn) -> Tensor:
        return self.actions[:, turn.number]


class Temperatures:
    """Tries some in simulated episodes, where a video pays what its score paid on the log's validation rows."""

    memory = 0  # as a source of reward

    def __init__(self, task: CatalogueTask, model: VideoModel, users: int) -> None:
        self.task, self.model, self.users, self.chosen = task, model, users, dict[Protocol, float | None]()

    @functools.cached_property
    def _calibration(self) -> tuple[Tensor, Tensor] | None:
        """The validation rows' scores in order, and the rising curve that fits their rewards best."""
        from scipy.optimize import isotonic_regression  # slow to import, and policies do not need it

        log = self.task.data.log
        rows = _validation_rows(len(log.user), self.model.options.validation, self.model.options.seed)
        if not len(rows):
            return None
        pairs = self.model.columns(user=log.user[rows], video=log.video[rows])
        scores, order = self.model.interest(**pairs).sort()
        paid = isotonic_regression(log.reward[rows][order.cpu().numpy()]).x
        return scores, self.model.columns(paid=paid.astype(np.float32))["paid"]

    @functools.cached_property
    def _trial(self) -> tuple[Tensor, Tensor, Tensor]:
        """Some users, their scores for every video, and a uniform number for each score."""
        catalogue, generator = self.model.catalogue, stream(self.model.options.seed, "temperature")
        user = torch.randint(len(catalogue.env_users), (self.users,), generator=generator).to(self.task.device)
        uniform = torch.rand(self.users, len(catalogue.env_videos), generator=generator).to(self.task.device)
        return user, self.model.rows(user), uniform

    def __call__(self, world: CatalogueWorld, action: Tensor) -> Tensor:
        assert self._calibration
        (scores, paid), place = self._calibration, torch.arange(len(action), device=action.device) % self.users
        return paid[torch.bucketize(self._trial[1][place, action], scores[1:], right=True)]

    def best(self, protocol: Protocol) -> float | None:
        """None is no softmax at all. It is best where nobody can leave, since a higher score never pays less."""
        if protocol not in self.chosen:
            self.chosen[protocol] = None if protocol.force_length else self._try_all(protocol)
        return self.chosen[protocol]

    @torch.no_grad()
    def _try_all(self, protocol: Protocol) -> float | None:
        if not self._calibration:
            return 1.0
        world, (user, scores, uniform) = self.task.world(protocol, self), self._trial
        turns, gumbel = world.rules.max_turn, -(-uniform.log()).log()

        def drawn(temperature: float | None) -> Tensor:
            if temperature is None:
                best = scores.topk(turns).indices
                return best if protocol.no_repeat else best[:, :1].expand_as(best)
            if protocol.no_repeat:  # the order of logits plus Gumbel noise is a sample without replacement
                return (scores / temperature + gumbel).topk(turns).indices
            cumulative = (scores / temperature).softmax(1).cumsum(1)
            return torch.searchsorted(cumulative, uniform[:, :turns].contiguous()).clamp(max=world.videos - 1)

        deviation = max(float(scores.std()), 1e-6)
        tried = [None, *(deviation * each for each in _TEMPERATURES)]
        episodes = rollout(world, _Scripted(torch.cat(list(map(drawn, tried)))), user.repeat(len(tried)), protocol)
        return tried[int(episodes.reward.view(len(tried), -1).sum(1).argmax())]

"""Tianshou's PPO, A2C and REINFORCE on whole episodes.

Their losses and update loops are untouched. What changes is what they iterate over: a minibatch is a group of
episodes, whose states come from one causal pass of the tracker.
"""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from core.options import Plan
from core.policy.actor import Actor, Decision, orthogonal
from core.policy.library import A2C, PPO, ProbabilisticActorPolicy, Reinforce, TorchOptimizerFactory
from core.rollout import Episodes


class Collection:
    """The episodes of one rollout, as both the buffer and the batch that Tianshou expects.

    Steps are numbered episode by episode. The end of an episode is always `terminated`: reward ends at `max_turn` too.
    """

    def __init__(self, actor: Actor, episodes: Episodes, decisions: list[Decision]) -> None:
        self.actor, self.lengths = actor, episodes.length.cpu()
        places = episodes.played.flatten().nonzero().squeeze(1)

        def played(values: Tensor) -> Tensor:
            return values.flatten(0, 1).index_select(0, places)

        self.steps = Decision(*(played(torch.stack(each, 1)) for each in zip(*decisions, strict=True)))
        self.user, self.action, self.reward = episodes.user, played(episodes.action), played(episodes.reward)
        self.firsts = self.lengths.cumsum(0) - self.lengths
        # Potential-based shaping, r + gamma * phi(next) - phi, changes no policy's rank, only the noise of learning.
        potential = actor.potential(episodes.user, episodes.played.shape[1]) * episodes.played
        shaped = episodes.reward + actor.options.gamma * nn.functional.pad(potential[:, 1:], (0, 1)) - potential
        self.rew = played(shaped).double().cpu().numpy()
        self.terminated, self.truncated = np.zeros((2, len(self.rew)), bool)
        self.terminated[(self.firsts + self.lengths - 1).numpy()] = True
        self.targets: dict[str, Tensor] = {"logp_old": self.steps.log_prob}

    def sample(self, size: int) -> tuple["Collection", np.ndarray]:
        return self, np.arange(len(self.rew))

    def unfinished_index(self) -> np.ndarray:
        return np.empty(0, int)

    def set_targets(self, **values: Any) -> None:
        device = self.steps.log_prob.device
        self.targets |= {name: torch.as_tensor(each, dtype=torch.float32).to(device) for name, each in values.items()}

    def minibatch(self, group: Tensor) -> SimpleNamespace:
        """The steps of some episodes, with features that carry gradients."""
        lengths, device = self.lengths[group].numpy(), self.action.device
        steps = np.arange(lengths.sum()) + (self.firsts[group].numpy() - (lengths.cumsum() - lengths)).repeat(lengths)
        steps = torch.from_numpy(steps).to(device)
        action, reward = self.action.index_select(0, steps), self.reward.index_select(0, steps)
        tracked = self.actor.track(self.user[group.to(device)], action, reward, lengths)
        cues, offer, choice = (each.index_select(0, steps) for each in (*self.steps[:2], self.steps.choice))
        targets = {name: values[steps] for name, values in self.targets.items()}
        return SimpleNamespace(obs=self.actor.features(tracked, cues), cues=cues, offer=offer, act=choice, **targets)

    def split(self, size: int, merge_last: bool = True) -> Iterator[SimpleNamespace]:
        """Random groups of about `size` steps. Each has two episodes or more, so that advantages have a deviation."""
        groups = max(1, min(len(self.rew) // size, len(self.lengths) // 2))
        return map(self.minibatch, torch.randperm(len(self.lengths)).tensor_split(groups))


class _Policy(ProbabilisticActorPolicy):
    """Gives the update the actor's distribution. Acting is `PolicyAgent`'s job, so the action space is nominal."""

    def __init__(self, actor: Any) -> None:
        super().__init__(actor=actor, dist_fn=actor.distribution, action_space=spaces.Discrete(1), action_scaling=False)

    @staticmethod
    def _compile() -> None:
        """Tianshou would spend seconds compiling variants of functions that we do not call."""

    def forward(self, batch: Any, state: Any = None) -> Any:
        actor: Any = self.actor
        return SimpleNamespace(dist=actor.distribution(batch.obs, batch.cues, batch.offer), act=batch.act)


class _WithCritic(A2C):
    def _preprocess_batch(self, batch: Any, buffer: Any, indices: np.ndarray) -> Any:
        self._buffer, self._indices = buffer, indices
        return self._estimate(batch, batch.steps.features)

    @torch.no_grad()
    def _add_returns_and_advantages(self, batch: Any, buffer: Any, indices: np.ndarray) -> Any:
        return self._estimate(batch, batch.minibatch(torch.arange(len(batch.lengths))).obs)

    @torch.no_grad()
    def _estimate(self, batch: Any, features: Tensor) -> Any:
        values = self.critic(features).flatten()
        scale = np.sqrt(self.ret_rms.var + self._eps) if self.return_scaling else 1.0
        now = values.double().cpu().numpy() * scale
        returns, advantages = self.compute_episodic_return(
            batch, batch, self._indices, np.roll(now, -1), now, self.gamma, self.gae_lambda
        )
        if self.return_scaling:
            self.ret_rms.update(returns)
        batch.set_targets(v_s=values, returns=returns / scale, adv=advantages)
        return batch


class _EpisodePPO(_WithCritic, PPO):
    pass


class _EpisodeReinforce(Reinforce):
    @property
    def ret_rms(self) -> Any:
        return self.discounted_return_computation.ret_rms

    def _preprocess_batch(self, batch: Any, buffer: Any, indices: np.ndarray) -> Any:
        batch.set_targets(returns=super()._preprocess_batch(batch, buffer, indices).returns)
        return batch


def adam(lr: float) -> TorchOptimizerFactory:
    return TorchOptimizerFactory(torch.optim.Adam, lr=lr, fused=True)


def make_algorithm(actor: Actor, options: Plan) -> Any:
    shared: dict[str, Any] = {"policy": _Policy(actor), "optim": adam(options.lr), "gamma": options.gamma}
    if options.algorithm == "reinforce":
        return _EpisodeReinforce(**shared, return_standardization=bool(options.rew_norm))
    critic: nn.Module = orthogonal(options.hidden_sizes[-1], 1).to(actor.blank.device)
    shared |= {name: getattr(options, name) for name in ("vf_coef", "ent_coef", "max_grad_norm", "gae_lambda")}
    shared |= {"critic": critic, "return_scaling": bool(options.rew_norm)}
    if options.algorithm == "a2c":
        return _WithCritic(**shared)
    return _EpisodePPO(
        **shared,
        eps_clip=options.eps_clip,
        dual_clip=options.dual_clip,
        value_clip=bool(options.value_clip),
        advantage_normalization=bool(options.norm_adv),
        recompute_advantage=bool(options.recompute_adv),
    )

"""Steps that are kept to be replayed: those of a policy's own episodes, or those of the log."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from core.policy.window import observation
from environments.catalogue.data import Log
from environments.catalogue.world import CatalogueWorld
from environments.rollout import Episodes
from util.errors import UserError

_LONGEST_HISTORY = 1000  # rows of one user; a longer one is cut there too, which bounds the turns to simulate
_HISTORIES_AT_ONCE = 4096


class Transitions(NamedTuple):
    """[steps, ...] each, under the names that Tianshou's buffer has."""

    obs: Tensor
    act: Tensor
    rew: Tensor  # discounted over the steps up to `obs_next`
    obs_next: Tensor
    done: Tensor  # the episode ended before `obs_next`


class Experience(NamedTuple):
    """[steps] each, episode by episode."""

    user: Tensor
    action: Tensor
    feedback: Tensor
    reward: Tensor
    turn: Tensor
    remaining: Tensor  # steps of the episode after this one

    @classmethod
    def of(cls, episodes: Episodes) -> "Experience":
        turn = torch.arange(episodes.played.shape[1], device=episodes.played.device)
        columns = episodes.user.unsqueeze(1), episodes.action, episodes.feedback, episodes.reward, turn
        remaining = episodes.length.unsqueeze(1) - 1 - turn
        return cls(*(each.expand_as(episodes.played)[episodes.played] for each in (*columns, remaining)))

    def extended(self, more: "Experience", capacity: int) -> "Experience":
        """The oldest episodes are dropped whole."""
        both = [torch.cat(pair)[-max(capacity, len(more.turn)) :] for pair in zip(self, more, strict=True)]
        first = int((both[4] == 0).int().argmax())
        return Experience(*(each[first:].clone() for each in both))

    def _observation(self, steps: Tensor, history: int, later: int = 0) -> Tensor:
        """What is seen `later` turns after each step. Past an episode's end it is arbitrary."""
        lags = torch.arange(later - history, later, device=steps.device)
        places, exists = (
            (steps.unsqueeze(1) + lags).clamp(0, len(self.turn) - 1),
            self.turn[steps].unsqueeze(1) + lags >= 0,
        )
        return observation(self.user[steps], self.action[places].where(exists, -1), self.feedback[places] * exists)

    def sample(self, count: int, history: int, n_step: int, gamma: float) -> Transitions:
        steps = torch.randint(len(self.turn), (count,), device=self.turn.device)
        ahead, remaining = torch.arange(n_step, device=steps.device), self.remaining[steps]
        rewards = self.reward[(steps.unsqueeze(1) + ahead).clamp(max=len(self.turn) - 1)]
        total = (rewards * gamma**ahead * (ahead <= remaining.unsqueeze(1))).sum(1)
        now, then = self._observation(steps, history), self._observation(steps, history, n_step)
        return Transitions(now, self.action[steps], total, then, remaining < n_step)


class _LoggedReward:
    memory, reward = 0, torch.empty(0)

    def __call__(self, world: CatalogueWorld, action: Tensor) -> Tensor:
        return self.reward


def _turns(world: CatalogueWorld, action: Tensor, reward: Tensor, starts: Tensor, lengths: Tensor) -> Tensor:
    """Each row's turn, if the histories with these starts and lengths were played and began anew after every exit."""
    turn, world.reward = torch.zeros_like(action), (logged := _LoggedReward())
    for block in lengths.argsort(stable=True).split(_HISTORIES_AT_ONCE):
        world.reset(torch.zeros_like(block))
        for place in range(int(lengths[block].max())):
            rows, going = (starts[block] + place).clamp(max=len(action) - 1), lengths[block] > place
            turn[rows[going]], logged.reward = world.turn[going], reward[rows]
            ended = world.step(action[rows])[1] | (world.turn >= world.rules.max_turn)
            world.restart(ended.nonzero().squeeze(1))
    return turn


@torch.no_grad()
def logged_experience(world: CatalogueWorld, log: Log, seed: int) -> Experience:
    """Each user's rows in order of time, cut where the exit rule or the last turn would end an episode.

    Rows of videos outside the environment are left out, and rows whose order is unknown come in a random one.
    """
    catalogue = world.catalogue
    log = log.rows(np.isin(log.video, catalogue.env_videos))
    if not len(log.user):
        raise UserError("the log has no row for any item of the environment, so there are no episodes to learn from")
    log = log.rows(np.lexsort((np.random.default_rng(seed).random(len(log.user)), log.time, log.user)))
    place = np.arange(len(log.user)) - np.searchsorted(log.user, log.user)
    starts = np.flatnonzero(place % _LONGEST_HISTORY == 0)
    columns = np.searchsorted(catalogue.env_videos, log.video), log.reward, starts, np.diff(starts, append=len(place))
    action, reward, *histories = (torch.from_numpy(each).to(world.device) for each in columns)
    turn = _turns(world, action, reward, *histories)
    episode = (turn == 0).cumsum(0) - 1
    return Experience(torch.zeros_like(action), action, reward, reward, turn, episode.bincount()[episode] - 1 - turn)

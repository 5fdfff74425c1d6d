"""The planning reward of many candidates at once, given what each session has been shown and how it responded.

A policy's prior, the Myopic yardstick and serving all read it from here. It knows nothing of the exit rule.
"""

import copy
import functools
from collections.abc import Callable
from typing import NamedTuple, cast

import torch
from torch import Tensor

from core.planning.belief import Belief
from core.planning.catalogue import CatalogueReward
from environments.catalogue.world import CatalogueWorld
from environments.overexposure import jaccard

_CELLS_AT_ONCE = 2**17


class Candidates(NamedTuple):
    """[episodes, candidates, ...] each."""

    videos: Tensor
    first_guess: Tensor  # their interest before any feedback
    factors: Tensor
    set_of: Tensor | None = None  # for a faster way to their overexposure: each one's set of tags,
    sums_of_sets: Callable[[Tensor], Tensor] | None = None  # and from recent videos to [episodes, sets] sums


class Outlook:
    def __init__(
        self, reward: CatalogueReward, user: Tensor, first_guess: Callable[[Tensor, Tensor], Tensor], adapt: bool
    ) -> None:
        self.reward, self.people, self.user, self.turn = reward, reward.people, user, 0
        self.first_guess = functools.partial(first_guess, user)
        self.belief = Belief(self.people.variance[user]) if adapt else None
        self.responses = reward.no_responses(len(user)) if adapt else None
        self.shown = user.new_empty(len(user), 0)  # [episodes, turns], newest first

    def recent(self, turns: int) -> Tensor:
        """[episodes, turns], newest first, with blanks for the turns before the first."""
        return torch.nn.functional.pad(self.shown, (0, max(0, turns - self.turn)), value=self.people.blank)[:, :turns]

    def _sums(self, recent: Tensor, videos: Tensor) -> Tensor:
        assert self.reward.exposure
        return self.reward.exposure.sums(
            1 / jaccard(*(torch.embedding(self.people.tags, each).float() for each in (recent, videos)))
        )

    def _exposure_when_shown(self, videos: Tensor) -> Tensor | float:
        """The e that each of the last turns had. `videos` are those turns, [episodes, turns], oldest first."""
        if not (exposure := self.reward.exposure):
            return 0.0
        turns, lags = videos.shape[1], min(exposure.memory, self.turn)
        before = self.recent(turns + lags)[:, 1:].unfold(1, lags, 1).flip(1)  # [episodes, turns, lags]
        sums = self._sums(before.flatten(0, 1), videos.reshape(-1, 1))
        return exposure.weights(self.user, videos) * sums.view_as(videos)

    def record(self, videos: Tensor, feedback: Tensor) -> None:
        """Some turns have been played: [episodes, turns] each, oldest first."""
        self.shown, self.turn = torch.cat((videos.flip(1), self.shown), 1), self.turn + videos.shape[1]
        if self.belief and videos.shape[1]:
            factors, first_guess = self.people.factors[videos], self.first_guess(videos)
            damping = 1 + self._exposure_when_shown(videos)
            surprise = feedback * damping - first_guess - self.belief.shift(factors)
            noise = self.people.noise(first_guess) * damping**2
            if self.responses:
                noise = self.responses.record(videos, feedback * damping, noise)
            self.belief.update(factors, surprise, noise)

    def interest(self, candidates: Candidates) -> Tensor:
        if not self.belief:
            return candidates.first_guess
        revised = candidates.first_guess + self.belief.shift(candidates.factors)
        return self.responses.recall(candidates.videos, revised) if self.responses else revised

    @functools.cached_property
    def _world(self) -> CatalogueWorld:
        return CatalogueWorld(self.people.catalogue, self.reward.options, self.reward, self.people.device)

    def bonus(self, videos: Tensor) -> Tensor | float:
        """What is added to interest: the terms, and the bonuses of any constraints."""
        if self.reward.bonuses is None:
            return self.terms(videos)
        return self.terms(videos) + self.reward.for_constraints(self.user, videos, self.responses)

    def terms(self, videos: Tensor) -> Tensor | float:
        """Each is asked in a world with an episode for every candidate.

        They know only the environment. So other videos get nothing, and other users are taken for its first.
        """
        if not self.reward.terms:
            return 0.0
        world, count = copy.copy(self._world), videos.shape[1]
        memory = max(1, *(min(term.memory, world.rules.max_turn) for _, term in self.reward.terms))
        user, recent = self.user.where(self.user < world.users, 0), self.recent(memory).clamp(max=world.videos)
        bonuses = []
        for rows in torch.arange(len(user), device=user.device).split(max(1, _CELLS_AT_ONCE // count)):
            world.user, world.recent = (each[rows].repeat_interleave(count, 0) for each in (user, recent))
            world.turn, world.steps, world.rows, world.memory = (
                torch.full_like(world.user, self.turn),
                self.turn,
                None,
                memory,
            )
            bonuses.append(self.reward.bonus(world, videos[rows].clamp(max=world.videos - 1).flatten()))
        return torch.cat(cast(list[Tensor], bonuses)).view_as(videos) * (videos < world.videos)

    def rewards(self, candidates: Candidates) -> Tensor:
        """The planning reward if each were shown next."""
        reward, videos = self.reward, candidates.videos
        value = reward.rescaled(self.interest(candidates)) + self.bonus(videos)
        if reward.exposure and self.turn:
            recent, set_of = self.shown[:, : reward.exposure.memory], candidates.set_of
            if candidates.sums_of_sets and set_of is not None:
                sums = candidates.sums_of_sets(recent).gather(1, set_of)
            else:
                sums = self._sums(recent, videos)
            value = reward.satisfaction(value, reward.exposure.weights(self.user, videos) * sums)
        return reward.decayed(value, self.shown, videos)

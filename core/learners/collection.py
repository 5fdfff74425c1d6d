"""The episodes of one rollout, as minibatches for a policy gradient."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from core.policy import packing
from core.policy.actor import Actor, Decision
from core.policy.distributions import Distribution
from core.policy.heads import View
from environments.rollout import Episodes


@dataclass(frozen=True)
class Minibatch:
    """The steps of some whole episodes, [steps, ...] each. `features` and `distribution` carry gradients."""

    collection: "Collection"
    steps: Tensor  # their numbers in the collection
    features: Tensor
    distribution: Distribution

    @property
    def choice(self) -> Tensor:
        return self.collection.choice.index_select(0, self.steps)

    @property
    def old_log_prob(self) -> Tensor:
        """Of `choice`, when it was made."""
        return self.collection.log_prob[self.steps]

    @property
    def reward(self) -> Tensor:
        return self.collection.reward[self.steps]

    @property
    def returns(self) -> Tensor:
        return self.collection.returns[self.steps]

    @functools.cached_property
    def log_prob(self) -> Tensor:
        """Of `choice`, under the policy as it is now."""
        return self.distribution.log_prob(self.choice)

    def kl(self) -> Tensor:
        """An estimate of KL(old policy, new policy) that is never negative: the mean of ratio - 1 - log ratio."""
        log_ratio = self.log_prob.detach() - self.old_log_prob
        return (log_ratio.expm1() - log_ratio).mean()


class Collection:
    """Tensors are [steps, ...], numbered episode by episode. Reward ends with an episode, also at `max_turn`."""

    def __init__(self, actor: Actor, episodes: Episodes, decisions: list[Decision]) -> None:
        self.actor, self.episodes, self.gamma = actor, episodes, actor.head.options.gamma
        self.lengths = episodes.length.cpu().numpy()
        self.firsts = self.lengths.cumsum() - self.lengths  # each episode's first step
        self._places = episodes.played.flatten().nonzero().squeeze(1)

        def of_steps(turns: tuple[Tensor, ...]) -> Tensor:
            return self._played(torch.stack(turns, 1))

        views, *others = zip(*decisions, strict=True)
        self.view = View(*map(of_steps, zip(*views, strict=True)))
        self.features, self.choice, self.log_prob = map(of_steps, others)
        self.action, self.reward = self._played(episodes.action), self._played(episodes.reward)
        self.feedback = self._played(episodes.feedback)
        # Potential-based shaping, r + gamma * phi(next) - phi, changes no policy's rank, only the noise of learning.
        # So does the expectation of phi(next) in its place, which also takes out the luck of the user's feedback.
        now, later = actor.head.potential(
            actor.told_to_head(episodes.user), torch.stack([each.context for each in views], 1)
        )
        goes_on = F.pad(episodes.played[:, 1:], (0, 1))
        self._shaped = episodes.reward + self.gamma * later * goes_on - now * episodes.played

    def __len__(self) -> int:
        return len(self._places)

    def _played(self, values: Tensor) -> Tensor:
        """From [episodes, turns, ...] to [steps, ...]."""
        return values.flatten(0, 1).index_select(0, self._places)

    @property
    def shaped_reward(self) -> Tensor:
        return self._played(self._shaped)

    @functools.cached_property
    def returns(self) -> Tensor:
        """The discounted return from each step on, less the head's guess at it, which no action changes."""
        turn = torch.arange(self._shaped.shape[1], device=self._shaped.device)
        discounts = (self.gamma ** (turn.unsqueeze(1) - turn).clamp(min=0)).tril()  # [later turn, turn]
        return self._played(self._shaped @ discounts)

    def minibatch(self, group: Tensor) -> Minibatch:
        """The steps of the episodes in `group`, with their states from one causal pass of the tracker."""
        actor, device, lengths = self.actor, self.action.device, self.lengths[group.numpy()]
        steps = torch.from_numpy(self.firsts[group.numpy()].repeat(lengths) + packing.turns_of(lengths)).to(device)
        action, feedback = self.action.index_select(0, steps), self.feedback.index_select(0, steps)
        view = View(*(each.index_select(0, steps) for each in self.view))
        tracked = actor.track(self.episodes.user[group.to(device)], action, feedback, lengths)
        features = actor.features(tracked, view.context)
        return Minibatch(self, steps, features, actor.head.distribution(features, view))

    def minibatches(self, size: int) -> Iterator[Minibatch]:
        """Random groups of about `size` steps. Each has two episodes or more, so that advantages have a deviation."""
        groups = max(1, min(len(self) // size, len(self.lengths) // 2))
        return map(self.minibatch, torch.randperm(len(self.lengths)).tensor_split(groups))

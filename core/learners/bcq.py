"""Discrete batch-constrained Q-learning (Fujimoto et al., 2019), from the log alone.

It acts, and forms its targets, by the best Q among the videos that an imitation of the log finds likely enough.
"""

import math
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from core.learners.replay import OfflineLearner
from core.policy.window import WindowPolicy
from core.registry import LEARNERS, option

if TYPE_CHECKING:
    from core.learners.tianshou import Algorithm


class _Options(OfflineLearner.Options):
    unlikely_action_threshold: float = option(
        0.6, "the least imitation probability that is allowed, as a share of the largest", above=0, high=0.999
    )


class ConstrainedQValues(WindowPolicy):
    options: _Options

    def build(self) -> None:
        self.q, self.imitation = self.output(), self.output()

    def scores(self, features: Tensor, shown: Tensor) -> Tensor:
        """Unlikely videos come after all others, by their likelihood."""
        logits = self.imitation.of_features(features).masked_fill(shown, -torch.inf)
        log_ratio = logits - logits.amax(1, keepdim=True)
        is_likely = log_ratio >= math.log(self.options.unlikely_action_threshold)
        return torch.where(is_likely, self.q.of_features(features), log_ratio - 1e4)


@LEARNERS.register("bcq")
class BCQ(OfflineLearner):
    Options = _Options
    policy_class = ConstrainedQValues
    options: _Options
    policy: ConstrainedQValues

    def build_algorithm(self, discount: float) -> "Algorithm":
        from core.learners import tianshou

        policy = tianshou.DiscreteBCQPolicy(
            model=self.policy.q,
            imitator=self.policy.imitation,
            unlikely_action_threshold=self.options.unlikely_action_threshold,
            action_space=self.actions,
        )
        return tianshou.DiscreteBCQ(policy=policy, **self.arguments(discount))

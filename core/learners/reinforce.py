"""REINFORCE (Williams, 1992): loss = -G log pi(a), where G is the standardised discounted return."""

from typing import TYPE_CHECKING

from core.learners.policy_gradient import PolicyGradient
from core.registry import LEARNERS

if TYPE_CHECKING:
    from core.learners.tianshou import EpisodeReinforce


@LEARNERS.register("reinforce")
class Reinforce(PolicyGradient):
    def build_algorithm(self) -> "EpisodeReinforce":
        from core.learners import tianshou

        return tianshou.EpisodeReinforce(
            policy=tianshou.EpisodePolicy(self.policy),
            optim=tianshou.adam(self.options.lr),
            gamma=self.options.gamma,
            return_standardization=bool(self.options.rew_norm),
        )

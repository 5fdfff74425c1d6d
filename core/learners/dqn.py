"""Double DQN (van Hasselt et al., AAAI 2016) with n-step returns.

loss = (r + gamma Q'(s', argmax Q(s')) - Q(s, a))^2
"""

from typing import TYPE_CHECKING

from torch import Tensor

from core.learners.replay import OffPolicyLearner
from core.policy.window import WindowPolicy
from core.registry import LEARNERS

if TYPE_CHECKING:
    from core.learners.tianshou import Algorithm


class QValues(WindowPolicy):
    def build(self) -> None:
        self.q = self.output()

    def scores(self, features: Tensor, shown: Tensor) -> Tensor:
        return self.q.of_features(features)


@LEARNERS.register("dqn")
class DQN(OffPolicyLearner):
    policy_class = QValues
    policy: QValues

    def build_algorithm(self, discount: float) -> "Algorithm":
        from core.learners import tianshou

        policy = tianshou.DiscreteQLearningPolicy(model=self.policy.q, action_space=self.actions)
        return tianshou.DQN(policy=policy, **self.arguments(discount))

"""Self-supervised Q-learning (Xin et al., SIGIR 2020), from the log alone.

loss = -log pi(a) + (r + gamma Q'(s', argmax Q(s')) - Q(s, a))^2

It acts by pi; Q only shapes the state that they share.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from core.learners.experience import Transitions
from core.learners.replay import OwnLossLearner, of_action
from core.policy.window import WindowPolicy
from core.registry import LEARNERS


class ImitationAndQValues(WindowPolicy):
    scores_are_logits = True

    def build(self) -> None:
        self.imitation, self.q = self.output(), self.output()

    def both(self, observed: Tensor) -> tuple[Tensor, Tensor]:
        """The logits and the Q-values."""
        features = self.state(observed)
        return self.imitation.of_features(features), self.q.of_features(features)

    def scores(self, features: Tensor, shown: Tensor) -> Tensor:
        return self.imitation.of_features(features)


@LEARNERS.register("sqn")
class SQN(OwnLossLearner):
    policy_class = ImitationAndQValues
    policy: ImitationAndQValues

    def losses(self, steps: Transitions, target: ImitationAndQValues, discount: float) -> dict[str, Tensor]:
        logits, q = self.policy.both(steps.obs)
        with torch.no_grad():
            best = self.policy.q(steps.obs_next)[0].argmax(1, keepdim=True)
            wanted = steps.rew + discount * target.q(steps.obs_next)[0].gather(1, best).squeeze(1) * ~steps.done
        return {
            "policy_loss": F.cross_entropy(logits, steps.act),
            "value_loss": F.mse_loss(of_action(q, steps), wanted),
        }

"""Critic-regularised regression (Wang et al., NeurIPS 2020), from the log alone.

loss = -min(exp(A / beta), 20) log pi(a) + (r + gamma E_pi' Q'(s') - Q(s, a))^2 / 2 + CQL's term, where A = Q - E_pi Q

Tianshou's `DiscreteCRR` multiplies every step's log-likelihood by every step's weight, so that all count alike and it
only imitates. That is why the loss is written here.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from core.learners.cql import ConservativeOptions
from core.learners.experience import Transitions
from core.learners.replay import OwnLossLearner, of_action
from core.learners.sqn import ImitationAndQValues
from core.registry import LEARNERS, option

_LARGEST_WEIGHT = 20


@LEARNERS.register("crr")
class CRR(OwnLossLearner):
    class Options(ConservativeOptions):
        crr_beta: float = option(1, "temperature of the advantage in a step's weight", above=0)

    policy_class = ImitationAndQValues
    options: Options
    policy: ImitationAndQValues

    def losses(self, steps: Transitions, target: ImitationAndQValues, discount: float) -> dict[str, Tensor]:
        logits, q = self.policy.both(steps.obs)
        taken = of_action(q, steps)
        with torch.no_grad():
            next_logits, next_q = target.both(steps.obs_next)
            wanted = steps.rew + discount * (next_logits.softmax(1) * next_q).sum(1) * ~steps.done
            advantage = taken - (logits.softmax(1) * q).sum(1)
            weight = (advantage / self.options.crr_beta).exp().clamp(max=_LARGEST_WEIGHT)
        return {
            "policy_loss": (weight * F.cross_entropy(logits, steps.act, reduction="none")).mean(),
            "value_loss": F.mse_loss(taken, wanted) / 2,
            "cql_loss": self.options.min_q_weight * (q.logsumexp(1) - taken).mean(),
        }

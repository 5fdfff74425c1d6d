"""Conservative Q-learning (Kumar et al., NeurIPS 2020), from the log alone.

loss = quantile DQN's + min_q_weight (logsumexp Q(s) - Q(s, a)), which holds down the videos that the log did not show
"""

from typing import TYPE_CHECKING, ClassVar

from torch import Tensor

from core.learners.replay import OfflineLearner
from core.policy.window import WindowPolicy
from core.registry import LEARNERS, option
from environments.rules import KUAISHOU

if TYPE_CHECKING:
    from core.learners.tianshou import Algorithm


class ConservativeOptions(OfflineLearner.Options):
    min_q_weight: float = option(10, "weight of the term that holds down unlogged videos' values", low=0)


class _Options(ConservativeOptions):
    num_quantiles: int = option(20, "quantiles of the return's distribution", low=2, high=1000)


class ReturnQuantiles(WindowPolicy):
    options: _Options

    def build(self) -> None:
        self.quantiles = self.output(self.options.num_quantiles)

    def scores(self, features: Tensor, shown: Tensor) -> Tensor:
        """The mean of the quantiles, which is a linear layer too."""
        layer, shape = self.quantiles.layer, (-1, self.videos)
        return features @ layer.weight.unflatten(0, shape).mean(0).T + layer.bias.view(shape).mean(0)


@LEARNERS.register("cql")
class CQL(OfflineLearner):
    Options = _Options
    defaults_when: ClassVar = {**OfflineLearner.defaults_when, ("env", KUAISHOU): {"min_q_weight": 0.3}}
    policy_class = ReturnQuantiles
    options: _Options
    policy: ReturnQuantiles

    def build_algorithm(self, discount: float) -> "Algorithm":
        from core.learners import tianshou

        return tianshou.DiscreteCQL(
            policy=tianshou.QRDQNPolicy(model=self.policy.quantiles, action_space=self.actions),
            min_q_weight=self.options.min_q_weight,
            num_quantiles=self.options.num_quantiles,
            **self.arguments(discount),
        )

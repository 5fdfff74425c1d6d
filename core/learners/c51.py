"""C51 (Bellemare et al., ICML 2017): DQN with a distribution of the return, over evenly spaced atoms.

loss = cross-entropy from the projection of r + gamma Z'(s', argmax E Z(s')) to Z(s, a)
"""

from typing import TYPE_CHECKING, ClassVar

import torch
from torch import Tensor

from core.learners.replay import OffPolicyLearner
from core.policy.window import WindowPolicy
from core.registry import LEARNERS, option
from environments.catalogue.data import Log
from environments.catalogue.world import CatalogueWorld

if TYPE_CHECKING:
    from core.learners.tianshou import Algorithm


class _Options(OffPolicyLearner.Options):
    num_atoms: int = option(51, "atoms of the return's distribution", low=2, high=1000)
    v_max: float | None = option(None, "the last atom; auto is the return from the log's largest reward", above=0)


class ReturnDistributions(WindowPolicy):
    options: _Options
    support: Tensor

    def build(self) -> None:
        self.atoms = self.output(self.options.num_atoms, softmax=True)
        self.register_buffer("support", torch.linspace(0, 1, self.options.num_atoms), persistent=False)

    def scores(self, features: Tensor, shown: Tensor) -> Tensor:
        """The expected return, as a share of the last atom."""
        return torch.cat([self.support @ self.atoms.of_features(each).mT for each in features.split(64)])


@LEARNERS.register("c51")
class C51(OffPolicyLearner):
    Options = _Options
    defaults: ClassVar = {
        **OffPolicyLearner.defaults,
        "batch_size": 64,
        "repeat_per_collect": 1,
        "lr": 0.01,
        "eps_train": 0.05,
        "n_step": 20,
        "epoch": 25,
        "lr_half_life": 6,
    }
    policy_class = ReturnDistributions
    options: _Options
    policy: ReturnDistributions

    def __init__(self, options: _Options, policy: ReturnDistributions, world: CatalogueWorld, log: Log) -> None:
        super().__init__(options, policy, world, log)
        self.v_max = options.v_max or float(log.reward.max()) * sum(options.gamma**t for t in range(options.max_turn))

    def build_algorithm(self, discount: float) -> "Algorithm":
        from core.learners import tianshou

        policy = tianshou.C51Policy(self.policy.atoms, self.actions, None, self.options.num_atoms, 0, self.v_max)
        return tianshou.C51(policy=policy, **self.arguments(discount))

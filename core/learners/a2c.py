"""Advantage actor-critic (Mnih et al., ICML 2016), with generalised advantage estimation.

loss = -A log pi(a) + vf_coef (V - return)^2 - ent_coef entropy
"""

from typing import TYPE_CHECKING

from core.learners.policy_gradient import PolicyGradient
from core.policy.actor import Actor
from core.policy.heads import orthogonal
from core.registry import LEARNERS, option
from environments.world import World
from util.options import Values

if TYPE_CHECKING:
    from core.learners.tianshou import EpisodeA2C


@LEARNERS.register("a2c")
class A2C(PolicyGradient):
    class Options(PolicyGradient.Options):
        gae_lambda: float = option(0.9, "lambda of generalised advantage estimation", low=0, high=1)
        vf_coef: float = option(0.25, "weight of the value loss", low=0)
        ent_coef: float = option(0, "weight of the entropy bonus", low=0)
        max_grad_norm: float = option(0.5, "largest gradient norm", above=0)

    options: Options

    def __init__(self, options: Options, policy: Actor, world: World, log: object) -> None:
        super().__init__(options, policy, world, log)
        self.critic = orthogonal(options.hidden_sizes[-1], 1)

    def arguments(self) -> Values:
        from core.learners import tianshou

        options = self.options
        return {
            "policy": tianshou.EpisodePolicy(self.policy),
            "critic": self.critic,
            "optim": tianshou.adam(options.lr),
            "return_scaling": bool(options.rew_norm),
            **{
                name: getattr(options, name) for name in ("gamma", "gae_lambda", "vf_coef", "ent_coef", "max_grad_norm")
            },
        }

    def build_algorithm(self) -> "EpisodeA2C":
        from core.learners import tianshou

        return tianshou.EpisodeA2C(**self.arguments())

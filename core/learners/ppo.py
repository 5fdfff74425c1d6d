"""Proximal policy optimisation (Schulman et al., 2017). It is A2C with another loss for the policy:

-min(r A, clip(r, 1 - eps_clip, 1 + eps_clip) A), where r = pi(a) / pi_old(a)
"""

from typing import TYPE_CHECKING

from core.learners.a2c import A2C
from core.registry import LEARNERS, option
from util.errors import UserError

if TYPE_CHECKING:
    from core.learners.tianshou import EpisodePPO


@LEARNERS.register("ppo")
class PPO(A2C):
    class Options(A2C.Options):
        eps_clip: float = option(0.2, "PPO's clip range", above=0)
        dual_clip: float | None = option(None, "PPO's dual clip; auto is none", above=1)
        value_clip: int = option(1, "clip the value loss", choices=(0, 1))
        norm_adv: int = option(1, "normalise advantages", choices=(0, 1))
        recompute_adv: int = option(
            0,
            "recompute advantages between passes, of which there are then 2 by default",
            choices=(0, 1),
            implies=lambda recompute: {"repeat_per_collect": 2} if recompute else {},
        )

        def check(self) -> None:
            if self.recompute_adv and self.repeat_per_collect == 1:
                raise UserError("--recompute_adv has no effect with one pass; raise --repeat_per_collect")

    options: Options

    def build_algorithm(self) -> "EpisodePPO":
        from core.learners import tianshou

        return tianshou.EpisodePPO(
            **self.arguments(),
            eps_clip=self.options.eps_clip,
            dual_clip=self.options.dual_clip,
            value_clip=bool(self.options.value_clip),
            advantage_normalization=bool(self.options.norm_adv),
            recompute_advantage=bool(self.options.recompute_adv),
        )

"""The planning reward on VirtualTaobao."""

import torch
from torch import Tensor

from core.config.options import TAU_LIMITS, without_overexposure
from core.planning.reward import PlanningReward, RewardOptions
from core.registry import PLANNING_REWARDS, WEIGHTS, option
from core.user_model.taobao import ClickModel
from environments import overexposure
from environments.VirtualTaobao.log import TaobaoLog
from environments.VirtualTaobao.world import TaobaoWorld
from environments.world import spread, take


@PLANNING_REWARDS.register("of planning")
class TaobaoReward(PlanningReward[TaobaoWorld]):
    kind = WEIGHTS

    class Options(RewardOptions):
        tau: float = option(0.5, "time constant of overexposure, in turns; 0 is off", **TAU_LIMITS)
        gamma_exposure: float = option(1, "weight of overexposure", low=0, idle=without_overexposure)
        pessimism: float = option(1, "0 plans on the ensemble's mean, 1 on its minimum", low=0, high=1)
        caution: float = option(1, "how fast predicted clicks are discounted away from the log's best direction", low=0)

    def __init__(self, options: Options, model: ClickModel, log: TaobaoLog | None = None) -> None:
        super().__init__(options, model, log)
        self.options, self.model, self.anchor = options, model, model.anchor
        if options.tau:
            self.memory = options.max_turn

    def interest(self, world: TaobaoWorld, action: Tensor) -> Tensor:
        action = take(action, world.rows)
        clicks = self.model.interest(take(world.observe(), world.rows), action, self.options.pessimism)
        # Far from its evidence the model promises a full page almost everywhere, and a policy would drift there.
        trust = (-self.options.caution * (action - self.anchor).square().mean(1)).exp()
        return spread(clicks * trust, world.rows, len(world.user))

    def overexposure(self, world: TaobaoWorld, action: Tensor) -> Tensor:
        if not self.options.tau:
            return torch.zeros(len(action), device=action.device)
        distances = world.distances(action.unsqueeze(1), world.steps)
        return self.options.gamma_exposure * overexposure.over_turns(distances, self.options.tau).squeeze(1)

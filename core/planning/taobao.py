"""The planning reward on VirtualTaobao."""

from typing import cast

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
        confidence: float = option(
            2,
            "how far the click model's leads are trusted, in their own deviations; 0 takes its softmax as it is",
            low=0,
        )
        pessimism: float = option(0, "0 plans on the ensemble's mean, 1 on its minimum", low=0, high=1)
        caution: float = option(0, "how fast predicted clicks are discounted away from the log's best direction", low=0)

    options: Options
    model: ClickModel

    def __init__(self, options: Options, model: ClickModel, log: TaobaoLog | None = None) -> None:
        super().__init__(options, model, log)
        self.anchor = model.anchor
        if options.tau:
            self.memory = options.max_turn

    def value(self, observation: Tensor, action: Tensor) -> Tensor:
        options = self.options
        clicks = self.model.doubted_interest(observation, action, options.pessimism, options.confidence)
        return (
            clicks * (-options.caution * (action - self.anchor).square().mean(1)).exp() if options.caution else clicks
        )

    def interest(self, world: TaobaoWorld, action: Tensor) -> Tensor:
        return spread(self.value(take(world.observe(), world.rows), take(action, world.rows)), world.rows, len(action))

    def _exposures(self, world: TaobaoWorld, candidates: Tensor) -> Tensor:
        if not self.options.tau:
            return torch.zeros(len(world.user), candidates.shape[1], device=world.device)
        distances = world.distances(candidates, world.steps)
        return self.options.gamma_exposure * overexposure.over_turns(distances, self.options.tau)

    def overexposure(self, world: TaobaoWorld, action: Tensor) -> Tensor:
        return self._exposures(world, action.unsqueeze(1)).squeeze(1)

    def of_pool(self, world: TaobaoWorld, pool: Tensor, interest: Tensor) -> Tensor:
        """From the interest in each action of a pool, [episodes, actions], to its planning reward."""
        if self.terms:
            interest = interest + torch.stack(
                [cast(Tensor, self.bonus(world, each.expand(len(interest), -1))) for each in pool], 1
            )
        return self.satisfaction(interest, self._exposures(world, pool.unsqueeze(0)))

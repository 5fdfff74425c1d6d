"""The planning reward in a catalogue."""

import torch
from torch import Tensor

from core.config.options import TAU_LIMITS, without_overexposure
from core.planning.reward import PlanningReward, RewardOptions
from core.registry import CATALOGUE, PLANNING_REWARDS, option
from core.user_model.kuaishou import VideoModel
from environments.catalogue.data import Log
from environments.catalogue.world import CatalogueWorld, Exposure, MatrixReward

REPEAT_LOSS = 0.35  # with `--gamma_exposure auto`, the least share of its reward that an exact repeat loses
SHORT_TAU = 0.3  # turns; for logs that show no overexposure, so that little but an immediate repeat is punished
LEAST_EVIDENCE = 0.02  # a fitted mean e below this counts as none


class CatalogueRewardOptions(RewardOptions):
    tau: float | None = option(
        None, "time constant of overexposure, in turns; 0 is off; auto is the fitted one", **TAU_LIMITS
    )
    gamma_exposure: float | None = option(
        None,
        "weight of overexposure; auto is the fitted one, raised until an exact repeat loses 35%",
        low=0,
        idle=without_overexposure,
    )
    is_ab: bool = option(True, "use the fitted alpha and beta", off="no_ab", idle=without_overexposure)
    r_decay: float = option(
        1,
        "factor on the planning reward for each earlier showing",
        low=0,
        high=1,
        idle=lambda options: vars(options).get("head") == "guided" and "--head guided never repeats a video",
    )
    scale_interest: bool = option(False, "scale predicted interest to [0, 1]", off="no_scale_interest")
    shift_interest: bool = option(False, "subtract the lowest predicted interest", off="no_shift_interest")


@torch.no_grad()
def planned_exposure(model: VideoModel, options: CatalogueRewardOptions) -> Exposure | None:
    """The intervention, with `auto` settings taken from what stage 1 fitted."""
    fitted = model.effect.summary()
    evident = fitted["mean_exposure"] >= LEAST_EVIDENCE
    tau, weight, floor = options.tau, options.gamma_exposure, 0.0
    if tau is None:
        tau = fitted["tau"] / fitted["turn_seconds"] if evident else SHORT_TAU
    if weight is None:
        weight, floor = fitted["strength"] if evident else 0.0, REPEAT_LOSS / (1 - REPEAT_LOSS)
    alpha, beta = model.effect.alpha[model.catalogue.env_users], model.effect.beta[model.catalogue.env_videos]
    if not options.is_ab:
        alpha, beta = torch.ones_like(alpha), torch.ones_like(beta)
    return Exposure(tau, weight * alpha.clamp(min=0), beta.clamp(min=0), floor) if tau else None


@PLANNING_REWARDS.register("of planning")
class CatalogueReward(PlanningReward[CatalogueWorld]):
    kind = CATALOGUE
    Options = CatalogueRewardOptions

    def __init__(self, options: CatalogueRewardOptions, model: VideoModel, log: Log | None = None) -> None:
        super().__init__(options, model, log)
        matrix, self.exposure, self.decay = model.matrix, planned_exposure(model, options), options.r_decay
        if options.shift_interest or options.scale_interest:
            matrix = matrix - matrix.min()
        if options.scale_interest:
            matrix = matrix / matrix.max().clamp(min=1e-12)
        self.predicted = MatrixReward(matrix.clamp(min=0))
        if self.exposure:
            self.memory = max(self.memory, self.exposure.memory)
        if self.decay < 1:
            self.memory = options.max_turn

    def interest(self, world: CatalogueWorld, action: Tensor) -> Tensor:
        return self.predicted(world, action)

    def overexposure(self, world: CatalogueWorld, action: Tensor) -> Tensor:
        if self.exposure is None:
            return torch.zeros(len(action), device=action.device)
        return self.exposure(world, action.unsqueeze(1)).squeeze(1)

    def __call__(self, world: CatalogueWorld, action: Tensor) -> Tensor:
        reward = super().__call__(world, action)
        return reward * self.decay ** (world.recent == action.unsqueeze(1)).sum(1) if self.decay < 1 else reward

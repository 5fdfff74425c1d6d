"""The planning reward: predicted interest, less the overexposure that the policy's own history would cause."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from core.options import KuaishouPlan, Plan, TaobaoPlan
from core.registry import REWARD_TERMS
from core.user_model.kuaishou import VideoModel
from core.user_model.taobao import ClickModel
from environments import overexposure
from environments.KuaishouRec.world import Exposure, KuaishouWorld, MatrixReward
from environments.VirtualTaobao.world import TaobaoWorld
from environments.world import spread, take

REPEAT_LOSS = 0.35  # with `--gamma_exposure auto`, the least share of its reward that an exact repeat loses
SHORT_TAU = 0.3  # turns; for logs that show no overexposure, so that little but an immediate repeat is punished
LEAST_EVIDENCE = 0.02  # a fitted mean e below this counts as none


class PlanningReward:
    """p / (1 + e), or max(p - e, 0), where p is interest plus any further terms.

    `exposure` maps [episodes, candidates, ...] to e, and is None for CIRS w/o CI.
    """

    def __init__(
        self, interest: Callable, exposure: Callable | None, memory: int, options: Plan, model: Any, log: Any
    ) -> None:
        self.interest, self.exposure, self.version = interest, exposure, options.version
        self.terms = [(weight, REWARD_TERMS[name](model, log)) for name, weight in options.term_weights().items()]
        self.memory = max([memory, *(term.memory for _, term in self.terms)])

    def overexposure(self, world: Any, action: Tensor) -> Tensor:
        if self.exposure is None:
            return torch.zeros(len(action), device=action.device)
        return self.exposure(world, action.unsqueeze(1)).squeeze(1)

    def __call__(self, world: Any, action: Tensor) -> Tensor:
        interest, exposure = self.interest(world, action), self.overexposure(world, action)
        for weight, term in self.terms:
            interest = interest + weight * term(world, action)
        return interest / (1 + exposure) if self.version == "v1" else (interest - exposure).clamp(min=0)


class TaobaoReward(PlanningReward):
    def __init__(self, model: ClickModel, options: TaobaoPlan, log: Any = None) -> None:
        anchor = model.anchor

        def interest(world: TaobaoWorld, action: Tensor) -> Tensor:
            action = take(action, world.rows)
            clicks = model.interest(take(world.observe(), world.rows), action, options.pessimism)
            # Far from its evidence the model promises a full page almost everywhere, and a policy would drift there.
            trust = (-options.caution * (action - anchor).square().mean(1)).exp()
            return spread(clicks * trust, world.rows, len(world.user))

        def exposure(world: TaobaoWorld, candidates: Tensor) -> Tensor:
            distances = world.distances(candidates, world.steps)
            return options.gamma_exposure * overexposure.over_turns(distances, options.tau)

        on = options.tau > 0
        super().__init__(interest, exposure if on else None, options.max_turn if on else 0, options, model, log)


@torch.no_grad()
def planned_exposure(model: VideoModel, options: KuaishouPlan) -> Exposure | None:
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


class KuaishouReward(PlanningReward):
    def __init__(self, model: VideoModel, options: KuaishouPlan, log: Any = None) -> None:
        matrix, exposure, self.decay = model.matrix, planned_exposure(model, options), options.r_decay
        if options.scale_interest:
            matrix = (matrix - matrix.min()) / (matrix.max() - matrix.min()).clamp(min=1e-12)
        memory = options.max_turn if self.decay < 1 else exposure.memory if exposure else 0
        super().__init__(MatrixReward(matrix.clamp(min=0)), exposure, memory, options, model, log)

    def __call__(self, world: KuaishouWorld, action: Tensor) -> Tensor:
        reward = super().__call__(world, action)
        return reward * self.decay ** (world.recent == action.unsqueeze(1)).sum(1) if self.decay < 1 else reward

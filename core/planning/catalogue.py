"""The planning reward in a catalogue."""

import functools

import torch
from torch import Tensor

from core.config.options import TAU_LIMITS, CataloguePlan, without_overexposure
from core.planning.belief import Belief, Responses
from core.planning.constraints import Bonuses
from core.planning.population import Population
from core.planning.reward import PlanningReward, RewardOptions
from core.registry import CATALOGUE, PLANNING_REWARDS, option
from core.user_model.kuaishou import VideoModel
from environments.catalogue.data import Log
from environments.catalogue.world import CatalogueWorld, Exposure

REPEAT_LOSS = 0.35  # with `--gamma_exposure auto`, the least share of its reward that an exact repeat loses
SHORT_TAU = 0.3  # turns; for logs that show no overexposure, so that little but an immediate repeat is punished
LEAST_EVIDENCE = 0.02  # a fitted mean e below this counts as none


class CatalogueRewardOptions(RewardOptions, CataloguePlan):
    tau: float | None = option(
        None, "time constant of overexposure, in turns; 0 is off; auto is the fitted one", **TAU_LIMITS
    )
    gamma_exposure: float | None = option(
        None,
        "weight of overexposure; auto is the fitted one, raised until an exact repeat loses 35%",
        low=0,
        idle=without_overexposure,
    )
    check_effect: bool = option(
        True,
        "auto plans with the fitted effect only if it stands clear of 0 and of its placebo",
        off="no_check_effect",
        idle=without_overexposure,
    )
    is_ab: bool = option(True, "use the fitted alpha and beta", off="no_ab", idle=without_overexposure)
    r_decay: float = option(
        1,
        "factor on the planning reward for each earlier showing",
        low=0,
        high=1,
        idle=lambda options: (
            vars(options).get("head") == "guided" and not options.repeats and "--head guided never repeats a video"
        ),
    )
    interest_weight: float = option(1, "weight of predicted interest beside the --reward_terms", low=0)
    scale_interest: bool = option(False, "scale predicted interest to [0, 1]", off="no_scale_interest")
    shift_interest: bool = option(False, "subtract the lowest predicted interest", off="no_shift_interest")


def planned_exposure(people: Population, options: CatalogueRewardOptions) -> Exposure | None:
    """The intervention, with `auto` settings taken from what stage 1 fitted."""
    fitted = people.model.effect.summary()
    evidence = people.model.evidence if options.check_effect else None
    evident = fitted["mean_exposure"] >= LEAST_EVIDENCE and (evidence is None or evidence.found)
    tau, weight, floor = options.tau, options.gamma_exposure, 0.0
    if tau is None:
        tau = fitted["tau"] / fitted["turn_seconds"] if evident else SHORT_TAU
    if weight is None:
        weight, floor = fitted["strength"] if evident else 0.0, REPEAT_LOSS / (1 - REPEAT_LOSS)
    alpha, beta = (
        each.clamp(min=0) if options.is_ab else torch.ones_like(each) for each in (people.alpha, people.beta)
    )
    return Exposure(tau, weight * alpha, beta, floor) if tau else None


@PLANNING_REWARDS.register("of planning")
class CatalogueReward(PlanningReward[CatalogueWorld]):
    """With `adapt`, a user's true taste is unknown, and each feedback is drawn from what is believed of it so far.

    That is the same as drawing a user at the start. The reward is the feedback's expectation, which has less noise.
    """

    kind = CATALOGUE
    Options = CatalogueRewardOptions
    options: CatalogueRewardOptions
    model: VideoModel
    bonuses: Bonuses | None = None  # those of a policy's constraints

    def __init__(self, options: CatalogueRewardOptions, model: VideoModel, log: Log | None = None) -> None:
        super().__init__(options, model, log)
        self.people = Population(model, options.new_users, options.adapt)  # what a policy may know
        # Without `adapt`, planning has the model's own users, even if the policy is not told which.
        self.simulated = self.people if options.adapt or not options.new_users else Population(model, use_tastes=False)
        self.exposure = planned_exposure(self.people, options)
        if self.exposure:
            self.memory = max(self.memory, self.exposure.memory)
        if options.r_decay < 1:
            self.memory = options.max_turn

    @functools.cached_property
    def _range(self) -> tuple[Tensor, Tensor]:
        return self.model.matrix.min(), self.model.matrix.max()

    @property
    def all_alike(self) -> bool:
        """Nothing tells one user from another. With `--min_cv`, even new ones differ in the videos assigned to them."""
        return self.options.new_users and vars(self.options).get("min_cv") is None

    def rescaled(self, interest: Tensor) -> Tensor:
        if self.options.shift_interest or self.options.scale_interest:
            interest = interest - self._range[0]
        if self.options.scale_interest:
            interest = interest / (self._range[1] - self._range[0]).clamp(min=1e-12)
        return interest.clamp(min=0) * self.options.interest_weight

    def decayed(self, reward: Tensor, recent: Tensor, candidates: Tensor) -> Tensor:
        """`reward` and `candidates` are [episodes, candidates]."""
        decay = self.options.r_decay
        return reward * decay ** (recent.unsqueeze(1) == candidates.unsqueeze(2)).sum(2) if decay < 1 else reward

    def begin(self, world: CatalogueWorld) -> None:
        self.belief = Belief(self.people.variance[world.user]) if self.options.adapt else None
        self.responses = self.no_responses(len(world.user)) if self.belief else None

    def no_responses(self, episodes: int) -> Responses | None:
        return Responses(episodes, self.people.blank, self.model.top) if self.options.repeats else None

    def _expected(self, world: CatalogueWorld, videos: Tensor) -> Tensor:
        first_guess = self.simulated.in_world(world.user, videos)
        revised = first_guess + self.belief.shift(self.people.factors[videos]) if self.belief else first_guess
        return self.responses.recall(videos, revised) if self.responses else revised

    def interest(self, world: CatalogueWorld, action: Tensor) -> Tensor:
        return self.rescaled(self._expected(world, action.unsqueeze(1)).squeeze(1))

    def overexposure(self, world: CatalogueWorld, action: Tensor) -> Tensor:
        if self.exposure is None:
            return torch.zeros(len(action), device=action.device)
        return self.exposure(world, action.unsqueeze(1)).squeeze(1)

    def for_constraints(self, user: Tensor, videos: Tensor, responses: Responses | None) -> Tensor:
        assert self.bonuses is not None
        return self.bonuses(user, videos, responses.is_known(videos) if responses else None)

    def __call__(self, world: CatalogueWorld, action: Tensor) -> Tensor:
        self._exposure = self.overexposure(world, action)  # `respond` needs it too
        value = self.interest(world, action) + self.bonus(world, action)
        if self.bonuses is not None:
            value = value + self.for_constraints(world.user, action.unsqueeze(1), self.responses).squeeze(1)
        reward = self.satisfaction(value, self._exposure)
        return self.decayed(reward.unsqueeze(1), world.recent, action.unsqueeze(1)).squeeze(1)

    def respond(self, world: CatalogueWorld, action: Tensor, reward: Tensor) -> Tensor:
        if not self.belief:
            return reward
        videos, damping = action.unsqueeze(1), 1 + self._exposure.unsqueeze(1)
        factors, expected = self.people.factors[videos], self._expected(world, videos)
        noise = self.people.noise(self.people.in_world(world.user, videos)) * damping.square()
        surprise = torch.randn_like(noise) * (self.belief.variance(factors) + noise).sqrt()
        if self.responses:
            noise = self.responses.record(videos, expected + surprise, noise)
            surprise = self.responses.recall(videos, expected) - expected
        self.belief.update(factors, surprise, noise)
        return ((expected + surprise) / damping).squeeze(1)

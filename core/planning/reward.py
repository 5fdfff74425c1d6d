"""The planning reward: predicted interest, less the overexposure that the policy's own history would cause."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Generic, cast

from torch import Tensor

from core.config.options import PlanOptions, RunOptions, without_overexposure
from core.registry import DATASETS, PLANNING_REWARDS, REWARD_TERMS, Part, option
from core.user_model.base import UserModel
from environments.exits import W
from environments.world import Reward, SimulatedUsers
from util.errors import UserError


def term_weights(terms: Sequence[str]) -> dict[str, float]:
    try:
        weights = {name: float(weight) for name, weight in (term.split("=") for term in terms)}
        if len(weights) == len(terms) and all(0 <= weight < math.inf for weight in weights.values()):
            return weights
    except ValueError:
        pass
    raise UserError("--reward_terms takes NAME=WEIGHT pairs, each name once, with weights of 0 or more: variance=0.05")


class RewardOptions(PlanOptions):
    version: str = option(
        "v1", "planning reward: p / (1 + e), or max(p - e, 0)", choices=("v1", "v2"), idle=without_overexposure
    )
    reward_terms: tuple[str, ...] = option(
        (),
        "terms added to predicted interest, such as variance=0.05 entropy=5",
        registry=REWARD_TERMS,
        names=term_weights,
    )


def _term(name: str, options: RewardOptions, model: UserModel, log: object) -> Reward:
    entry = REWARD_TERMS.entry(name, options.kind)
    return cast(Reward, entry(model, log, options) if hasattr(entry, "Options") else entry(model, log))


class PlanningReward(Part, SimulatedUsers, ABC, Generic[W]):
    """p / (1 + e), or max(p - e, 0), where p is interest plus any further terms."""

    Options: ClassVar[type[RewardOptions]]

    def __init__(self, options: RewardOptions, model: UserModel, log: object) -> None:
        self.options, self.model = options, model
        weights = term_weights(options.reward_terms)
        self.terms = [(weight, _term(name, options, model, log)) for name, weight in weights.items()]
        self.memory = max((term.memory for _, term in self.terms), default=0)

    @abstractmethod
    def interest(self, world: W, action: Tensor) -> Tensor:
        """p without the terms, [episodes]."""

    @abstractmethod
    def overexposure(self, world: W, action: Tensor) -> Tensor:
        """e, [episodes]. It is 0 for CIRS w/o CI."""

    def bonus(self, world: W, action: Tensor) -> Tensor | float:
        return sum((weight * term(world, action) for weight, term in self.terms), 0.0)

    def satisfaction(self, interest: Tensor, exposure: Tensor) -> Tensor:
        return interest / (1 + exposure) if self.options.version == "v1" else (interest - exposure).clamp(min=0)

    def __call__(self, world: W, action: Tensor) -> Tensor:
        interest = self.interest(world, action) + self.bonus(world, action)
        return self.satisfaction(interest, self.overexposure(world, action))


def planning_reward(options: RunOptions, model: UserModel, log: object = None) -> PlanningReward:
    """The reward that a run plans on. For one that never planned it is the default, and online it has no overexposure.

    Terms are made from the log, so without one they are left out.
    """
    cls: type[PlanningReward] = PLANNING_REWARDS.find("of planning", options.kind, PlanningReward)
    if not isinstance(options, RewardOptions):
        shared = {
            name: value
            for name, value in vars(options).items()
            if name in ("env", "max_turn", "new_users", "adapt", "repeats")
        }
        usual = getattr(DATASETS.of_kind(None).get(options.env), "defaults", {})
        shared = {name: value for name, value in usual.items() if name == "repeats"} | shared
        options = cls.Options(**shared, **({"tau": 0} if vars(options).get("online") else {}))
    return cls(options if log is not None else options.changed(reward_terms=()), model, log)

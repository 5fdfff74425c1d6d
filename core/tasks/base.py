"""What training and evaluation need of an environment and its data."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from core.metrics import Metrics, episode_metrics
from core.options import Fit, Plan
from core.planning import PlanningReward
from core.policy.actor import PolicyAgent
from core.policy.planner import OnPolicyPlanner, Planner
from core.rollout import FREE, Agent, Episodes, Protocol
from core.user_model.base import Rows, UserModel
from environments.sources import Source
from environments.world import Reward, World
from util.errors import UserError

RANDOM, GREEDY, ORACLE = "Random", "Rule-aware greedy", "Oracle"


class Task(ABC):
    """Class methods rebuild saved models without any data. An instance has loaded the data that its options name."""

    fit_options: ClassVar[type[Fit]]
    plan_options: ClassVar[type[Plan]]
    source: Source
    log: Any
    protocols: tuple[Protocol, ...]
    headline: Protocol
    yardstick_episodes: int | None = None  # None is the final test's users

    def __init__(self, options: Any, device: torch.device) -> None:
        self.options, self.device = options, device

    @classmethod
    @abstractmethod
    def build_user_model(cls, options: Any, setup: dict[str, Any]) -> UserModel: ...

    @classmethod
    @abstractmethod
    def build_actor(cls, options: Any, model: Any) -> nn.Module: ...

    @classmethod
    def unpack_user_model(cls, packed: dict[str, Any], device: torch.device) -> UserModel:
        model = cls.build_user_model(cls.fit_options(**packed["options"]), packed["setup"])
        model.load_state_dict(packed["weights"])
        return model.to(device).freeze()

    def keep_protocol(self, name: str) -> None:
        named = {protocol.name: protocol for protocol in self.protocols}
        if name not in named:
            raise UserError(f"--protocol must be one of {', '.join(named)}, not {name}")
        self.protocols, self.headline = (named[name],), named[name]

    def setup(self) -> dict[str, Any]:
        """What `build_user_model` needs of the data."""
        return {}

    @abstractmethod
    def world(self, protocol: Protocol = FREE, reward: Reward | None = None) -> World:
        """The environment, with its true rewards unless another source is given."""

    @abstractmethod
    def planning_reward(self, model: Any, options: Any) -> PlanningReward: ...

    def planner(self, world: Any, actor: Any) -> Planner:
        return OnPolicyPlanner(world, self.options, actor)

    def policy_agent(self, actor: Any) -> Agent:
        return PolicyAgent(actor, greedy=self.options.is_greedy)

    @abstractmethod
    def static_agent(self, model: Any) -> Agent: ...

    @abstractmethod
    def yardsticks(self, model: Any) -> dict[str, Agent]: ...

    def calibrate(self, model: Any, validation: Rows) -> None:  # noqa: B027
        """Set whatever a static policy chooses on validation rows."""

    @abstractmethod
    def fit_quality(self, model: Any) -> dict[str, Any]:
        """For `result.json`: the model's `fit` to the true environment. It never steers training."""

    @abstractmethod
    def final_users(self, world: World) -> Tensor: ...

    def some_users(self, world: World, count: int) -> Tensor:
        return world.draw_users(count)

    @abstractmethod
    def find_user(self, world: World, name: str) -> Tensor:
        """The user that `--user` names, as a batch of one."""

    def metrics(self, episodes: Episodes) -> Metrics:
        return episode_metrics(episodes)

    @abstractmethod
    def export(self, episodes: Episodes) -> tuple[np.ndarray, np.ndarray]:
        """Users and actions as the data files spell them."""

    @abstractmethod
    def describe(self, action: Tensor) -> dict[str, str]:
        """One action, for a reader."""

    @abstractmethod
    def why_left(self, actions: Tensor) -> str:
        """What set off the exit rule at the last of an episode's actions."""


def errors(predicted: Tensor, actual: Tensor) -> dict[str, Any]:
    """Mean squared and absolute error over the entries that were observed."""
    miss = predicted.cpu() - actual
    return {"mse": float(miss.square().nanmean()), "mae": float(miss.abs().nanmean())}

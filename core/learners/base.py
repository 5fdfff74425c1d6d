"""What a learner is: it builds a policy, gathers experience in a world, and improves the policy."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

import torch
from torch import nn

from core.config.options import PlanOptions
from core.policy.actor import Policy
from core.registry import LEARNERS, METHODS, PLANNING_REWARDS, Part, option
from core.user_model.base import UserModel
from environments.catalogue.data import Catalogue
from environments.rollout import Episodes
from environments.world import World
from util.files import Stored
from util.tensors import load_weights

Losses = dict[str, float]  # by name; "loss" is what is minimised


def mean_by_name(records: Sequence[Losses]) -> Losses:
    values = defaultdict(list)
    for record in records:
        for name, value in record.items():
            values[name].append(value)
    return {name: fmean(each) if all(map(math.isfinite, each)) else math.nan for name, each in values.items()}


class UserModelChoice(PlanOptions):
    """A learner whose options include these is given a user model."""

    user_model_name: str = option("DeepFM", "the kind of user model to plan against")
    read_message: str = option("UserModel1", "the --message of the user model to plan against")
    online: bool = option(
        False,
        "train on the true rewards: a reference that is not offline RL",
        registry=PLANNING_REWARDS,
        names=lambda online: [] if online else ["of planning"],
    )


@LEARNERS.holds
class Learner(nn.Module, Part, ABC):
    """Its modules and buffers are saved and resumed with the run, as are its `optimizers`."""

    class Options(PlanOptions):
        step_per_epoch: int = option(15_000, "training steps an epoch", low=1)
        episode_per_collect: int = option(100, "episodes played at once between updates", low=2, high=100_000)
        repeat_per_collect: int = option(2, "passes over each collection", low=1)
        batch_size: int = option(1024, "steps in a minibatch", low=1)
        lr_half_life: float = option(6, "epochs in which the learning rate halves; 0 is never", low=0)

    def __init__(self, options: Options, policy: Policy, world: World, log: object) -> None:
        super().__init__()
        self.options, self.policy, self.world, self.log = options, policy, world, log

    @classmethod
    @abstractmethod
    def build_policy(cls, options: Options, model: UserModel | Catalogue | None) -> Policy:
        """It needs no data, so that a saved run can be opened anywhere. Without a user model, it gets any catalogue."""

    @abstractmethod
    def collect_and_update(self) -> tuple[Episodes | None, Losses]:
        """One collection and the updates that follow it. A learner that plays no episodes does a whole epoch."""

    @property
    @abstractmethod
    def optimizers(self) -> Sequence[torch.optim.Optimizer]: ...

    def begin_epoch(self, epoch: int, lr_factor: float) -> None:
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = self.options.lr * lr_factor

    def train_epoch(self, epoch: int) -> dict[str, float]:
        """The schedule depends on the epoch alone, so an extended run equals one that was long from the start."""
        options = self.options
        self.begin_epoch(epoch, 0.5 ** ((epoch - 1) / (options.lr_half_life or math.inf)))
        steps, records = 0, []
        while steps < options.step_per_epoch:
            episodes, losses = self.collect_and_update()
            if episodes is None:
                return {"steps": options.step_per_epoch, **losses}
            played, reward, count = int(episodes.played.sum()), float(episodes.reward.sum()), len(episodes.user)
            steps += played
            records.append({**losses, "R_tra": reward / count, "len_tra": played / count})
            if not math.isfinite(losses["loss"]):
                break
        return {"steps": steps, **mean_by_name(records)}

    def state(self) -> Stored:
        return {"weights": dict(self.state_dict()), "optimizers": [each.state_dict() for each in self.optimizers]}

    def restore(self, state: Stored) -> None:
        load_weights(self, state["weights"], "learner")
        for optimizer, stored in zip(self.optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(stored)


@METHODS.holds
class Method(Part):
    """A name for `--model_name` that stands for its `defaults`."""

    @classmethod
    def check_model(cls, options: PlanOptions, model: UserModel) -> None:
        """Raise `UserError` for a user model with which this would be another method."""

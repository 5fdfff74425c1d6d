"""The two kinds of training, each behind the interface that `core.runs.training` drives."""

from typing import Protocol

import torch
from torch import Tensor

from core.baselines.static import StaticPlayer
from core.config.options import FitOptions, RunOptions
from core.evaluation.fit_quality import fit_quality
from core.evaluation.testing import Player, always
from core.learners.base import Learner, Method, UserModelChoice
from core.planning.reward import planning_reward
from core.registry import LEARNERS, METHODS
from core.runs.saved import SavedRun, build_policy
from core.tasks import CatalogueTask, Task, load_task
from core.user_model.base import UserModel, model_class
from core.user_model.fitter import Fitter
from core.user_model.kuaishou import VideoModel
from core.user_model.taobao import ClickModel
from environments.world import World
from util.compute import reseed
from util.errors import UserError
from util.files import Stored
from util.runs import RunFolder


class Stage(Protocol):
    task: Task

    @property
    def model(self) -> UserModel | None: ...

    def train_epoch(self, epoch: int) -> dict[str, float]: ...

    def review(self) -> dict[str, float]:
        """After an epoch: judge it, without the true rewards."""

    def player(self) -> Player: ...

    def state(self) -> Stored:
        """For the checkpoint."""

    def conclude(self) -> None:
        """After the last epoch."""

    def extras(self) -> Stored:
        """For `result.json`."""


class UserModelStage:
    """Stage 1."""

    def __init__(self, options: FitOptions, device: torch.device, resumed: SavedRun | None = None) -> None:
        self.task = task = resumed.task_on_same_data(options) if resumed else load_task(options, device)
        reseed(options.seed, "weights")
        model = model_class(options.env, options.user_model_name).from_setup(options, task.setup())
        self.fitter = Fitter(model.to(device), task.log)
        if resumed:
            self.fitter.restore(resumed.checkpoint)
        self._player = StaticPlayer(task, self.model, watched=True)

    @property
    def model(self) -> UserModel:
        return self.fitter.best

    def train_epoch(self, epoch: int) -> dict[str, float]:
        return self.fitter.train_epoch(epoch)

    def review(self) -> dict[str, float]:
        return self.fitter.review()

    def player(self) -> Player:
        if self._player.model is not self.model:
            self._player = StaticPlayer(self.task, self.model, watched=True)
        return self._player

    def state(self) -> Stored:
        return self.fitter.state()

    def conclude(self) -> None:
        self.model.conclude(self.task.log)
        self._player = StaticPlayer(self.task, self.model)

    def extras(self) -> Stored:
        return fit_quality(self.task, self.model)


def open_user_model(options: RunOptions, device: torch.device, folder: RunFolder | None = None) -> SavedRun | None:
    """The finished run of stage 1 in `folder`, or else the one that `options` name, if their learner needs one."""
    if not isinstance(options, UserModelChoice):
        return None
    folder = folder or RunFolder.named(options.out, options.env, options.user_model_name, options.read_message)
    if not folder.config.exists():
        raise UserError(
            f"there is no user model at {folder.path}; train it with the CIRS-UserModel script, or check"
            " --read_message, --user_model_name and --out"
        )
    run = SavedRun(folder, device)
    if not isinstance(run.options, FitOptions):
        raise UserError(f"{folder.path} is a policy, not a user model")
    if not folder.result.exists():  # checked last: a new run may have taken its place
        raise run.unfinished()
    if not isinstance(run.model, VideoModel | ClickModel):
        raise UserError("a policy needs a user model that predicts the clicks of an action, such as MLP")
    if options.model_name in METHODS.of_kind(options.kind):
        METHODS.find(options.model_name, options.kind, Method).check_model(options, run.model)
    return run


class _NoReward:
    """For a learner that has only the log: its world knows the exit rule, and nothing of the true rewards."""

    memory = 0

    def __call__(self, world: World, action: Tensor) -> Tensor:
        raise UserError(
            "a learner that plays episodes needs a user model (extend its Options from UserModelChoice), or an option"
            " `online` that is on, for the true rewards"
        )


class PolicyStage:
    """Stage 2. Its checkpoints hold a copy of the user model, so nothing that happens to that run can affect it.

    `source` is the run that has the user model: one of stage 1, or this policy's own if it is being resumed.
    """

    def __init__(self, options: Learner.Options, device: torch.device, source: SavedRun | None) -> None:
        self.task = task = source.task_on_same_data(options) if source else load_task(options, device)
        self.model = source.model if source else None
        if self.model:
            self.model.conclude(task.log)  # models of format 1 have not been
        self.packed = self.model.pack() if self.model else None
        reseed(options.seed, "weights")
        self.policy = build_policy(options, self.model or getattr(task, "catalogue", None)).to(device)
        reward = planning_reward(options, self.model, task.log) if self.model else None
        if reward:
            self.policy.connect(reward)
        online = vars(options).get("online")
        world = task.world(reward=None if online else reward or _NoReward())
        log = task.data.seen if isinstance(task, CatalogueTask) and not self.model else task.log
        learner = LEARNERS.find(options.algorithm, options.kind, Learner)
        self.learner = learner(options, self.policy, world, log).to(device)
        if source and "policy" in source.checkpoint:
            self.learner.restore(source.checkpoint["trainer"])

    def train_epoch(self, epoch: int) -> dict[str, float]:
        return self.learner.train_epoch(epoch)

    def review(self) -> dict[str, float]:
        """Nothing chooses among a policy's epochs: the last one counts."""
        return {}

    def player(self) -> Player:
        return always(self.policy.agent(self.task.options))

    def state(self) -> Stored:
        known = {"user_model": self.packed, "catalogue": None if self.packed else self.task.setup()}
        return {**known, "policy": dict(self.policy.state_dict()), "trainer": self.learner.state()}

    def conclude(self) -> None:
        pass

    def extras(self) -> Stored:
        return {}

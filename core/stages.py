"""The two kinds of training, each behind the interface that `core.training` drives."""

from typing import Any

import torch

from core.options import Fit, Plan, Run
from core.rollout import Agent
from core.saved import task_on_same_data
from core.tasks import TASKS, Task
from core.user_model.base import Rows, UserModel
from core.user_model.fitter import Fitter
from util.compute import reseed
from util.errors import UserError
from util.runs import RunFolder
from util.tensors import load_tensors


def _task(options: Run, device: torch.device, checkpoint: dict[str, Any] | None) -> Task:
    if not checkpoint:
        return TASKS[options.env](options, device)
    folder = RunFolder.named(options.out, *options.run_name)
    return task_on_same_data(options, device, folder, folder.read_config())


class UserModelStage:
    """Stage 1."""

    def __init__(self, options: Fit, device: torch.device, checkpoint: dict[str, Any] | None) -> None:
        self.task = task = _task(options, device, checkpoint)
        reseed(options.seed, "weights")
        self.fitter = Fitter(task.build_user_model(options, task.setup()).to(device), task.log, self._rebuild)
        if checkpoint:
            self.fitter.restore(checkpoint)
        self.train_epoch, self.review, self.state = self.fitter.train_epoch, self.fitter.review, self.fitter.state

    def _rebuild(self, packed: dict[str, Any], validation: Rows) -> UserModel:
        model = self.task.unpack_user_model(packed, self.task.device)
        if validation:
            self.task.calibrate(model, validation)
        return model

    @property
    def finished(self) -> bool:
        return self.fitter.finished

    @property
    def model(self) -> UserModel:
        return self.fitter.best

    def agent(self) -> Agent:
        return self.task.static_agent(self.model)

    def extras(self) -> dict[str, Any]:
        return self.task.fit_quality(self.model)


def _read_user_model(options: Plan) -> tuple[RunFolder, dict[str, Any], dict[str, Any]]:
    """The folder, config and packed model of the run of stage 1 that `options` name."""
    folder = RunFolder.named(options.out, options.env, options.user_model_name, options.read_message)
    if not folder.config.exists():
        raise UserError(
            f"there is no user model at {folder.path}; train it with CIRS-UserModel-{options.short_name}.py, or check"
            " --read_message, --user_model_name and --out"
        )
    config, packed = folder.read_config(), load_tensors(folder.checkpoint)["user_model"]
    if config["stage"] != Fit.stage or not folder.result.exists():  # checked last: a new run may have taken its place
        raise UserError(f"{folder.path} is not a finished user model; wait for it, or finish it with --resume")
    return folder, config, packed


class PolicyStage:
    """Stage 2. Its checkpoints hold a copy of the user model, so nothing that happens to that run can affect it."""

    finished = False

    def __init__(self, options: Plan, device: torch.device, checkpoint: dict[str, Any] | None) -> None:
        if checkpoint or options.algorithm == "ddpg":
            self.packed = checkpoint["user_model"] if checkpoint else None
            self.task = task = _task(options, device, checkpoint)
        else:
            folder, config, self.packed = _read_user_model(options)
            located = options.changed(data=options.data or config["data"]["path"])
            self.task = task = task_on_same_data(located, device, folder, config)
        self.model = task.unpack_user_model(self.packed, device) if self.packed else None
        reseed(options.seed, "weights")
        self.actor = task.build_actor(options, self.model).to(device)
        world = task.world(reward=None if options.online else task.planning_reward(self.model, options))
        self.planner = task.planner(world, self.actor)
        if checkpoint:
            self.planner.restore(checkpoint["trainer"])
        self.train_epoch = self.planner.train_epoch

    def review(self) -> dict[str, float]:
        """Nothing chooses among a policy's epochs: the last one counts."""
        return {}

    def state(self) -> dict[str, Any]:
        return {"user_model": self.packed, "policy": dict(self.actor.state_dict()), "trainer": self.planner.state()}

    def agent(self) -> Agent:
        return self.task.policy_agent(self.actor)

    def extras(self) -> dict[str, Any]:
        return {}

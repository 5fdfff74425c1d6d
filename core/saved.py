"""Opening a saved run."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from core.options import Fit, Run
from core.rollout import Agent
from core.tasks import TASKS, Task
from core.user_model.base import UserModel
from util.errors import UserError
from util.runs import RunFolder
from util.tensors import load_tensors


@dataclass(frozen=True)
class SavedRun:
    folder: RunFolder
    config: dict[str, Any]
    options: Run
    model: UserModel | None  # None only for DDPG
    actor: nn.Module | None  # None for a run of stage 1

    def task(self, device: torch.device, **changes: Any) -> Task:
        """The run's environment, under other settings if some are given, but never with other data."""
        return task_on_same_data(self.options.changed(**changes), device, self.folder, self.config)

    def agent(self, task: Task) -> Agent:
        return task.static_agent(self.model) if self.actor is None else task.policy_agent(self.actor)


def task_on_same_data(options: Run, device: torch.device, folder: RunFolder, config: dict[str, Any]) -> Task:
    """The task of `options`, whose data must be what the run in `folder` was trained on."""
    task = TASKS[options.env](options, device)
    if task.source.fingerprint != config["data"]["fingerprint"]:
        raise UserError(
            f"{folder.path} was trained on other data ({config['data']['name']}, from {config['data']['path']}) than"
            f" what is now in {task.source.path}"
        )
    return task


def open_run(folder: RunFolder, device: torch.device, epoch: int | None = None) -> SavedRun:
    """The models as last saved, or a policy's weights of an `epoch` that `--is_save` kept."""
    config = folder.read_config()
    task = TASKS[config["options"]["env"]]
    options = (task.fit_options if config["stage"] == Fit.stage else task.plan_options)(**config["options"])
    checkpoint = load_tensors(folder.checkpoint)
    if epoch is not None:
        if not folder.weights(epoch).exists():
            raise UserError(f"{folder.path} has no weights of epoch {epoch}; policies trained with --is_save keep them")
        checkpoint["policy"] = load_tensors(folder.weights(epoch))
    actor = None
    with torch.random.fork_rng(devices=[]):  # building a network draws weights, which callers should not notice
        model = task.unpack_user_model(checkpoint["user_model"], device) if checkpoint["user_model"] else None
        if "policy" in checkpoint:
            actor = task.build_actor(options, model).to(device).eval().requires_grad_(False)
            actor.load_state_dict(checkpoint["policy"])
    return SavedRun(folder, config, options, model, actor)

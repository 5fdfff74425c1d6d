"""Opening a saved run."""

import functools
from pathlib import Path

import torch

from core.baselines.static import StaticPlayer
from core.config.options import RunOptions
from core.config.scripts import Given, script_of
from core.evaluation.testing import Player, always
from core.learners.base import Learner
from core.planning.reward import planning_reward
from core.policy.actor import Policy
from core.registry import LEARNERS, USER_MODELS
from core.runs import migrations
from core.runs.provenance import require_plugins, require_same_parts
from core.runs.stored_log import StoredLog
from core.tasks import Task, load_task
from core.user_model.base import UserModel, unpack
from core.user_model.kuaishou import VideoModel
from environments.catalogue.data import Catalogue, Log
from environments.sources import DEMO
from util.compose import Choice
from util.errors import UserError
from util.files import Stored
from util.runs import RunFolder
from util.tensors import load_weights

CPU = torch.device("cpu")


def build_policy(options: RunOptions, model: UserModel | Catalogue | None) -> Policy:
    assert isinstance(options, Learner.Options)
    return LEARNERS.find(options.algorithm, options.kind, Learner).build_policy(options, model)


class SavedRun:
    """A run's folder, read and checked. Its models are built when they are first asked for."""

    def __init__(self, folder: RunFolder, device: torch.device = CPU) -> None:
        self.folder, self.device = folder, device
        self.config = config = migrations.read_config(folder)
        require_plugins(folder.path, config)
        self.script = script_of(config["options"]["env"], config["stage"])
        try:
            parts = self.script.compose(config["options"]).parts
            known = self.script.schema.all_specs().keys() | set(config.get("metric_options", ()))
            if unknown := sorted(config["options"].keys() - known):
                raise UserError(
                    f"there is no option {unknown[0]}; remove it, or upgrade CIRS if a later release wrote it"
                )
            self.options = self.script.resolve({}, config["options"])
        except UserError as error:
            raise UserError(f"{folder.config}: {error}") from error
        self.checkpoint = migrations.read_checkpoint(folder)
        if packed := self.checkpoint["user_model"]:
            models, name = USER_MODELS[self.script.kind], packed["options"]["user_model_name"]
            parts.append(Choice(None, models, name, models[name]))
        require_same_parts(folder.path, config, parts)

    @property
    def epochs_done(self) -> int:
        return len(self.checkpoint["records"])

    def unfinished(self) -> UserError:
        as_it_is = f", or end it where it is with --resume --epoch {self.epochs_done}" if self.epochs_done else ""
        return UserError(
            f"{self.folder.path} is unfinished, after {self.epochs_done} of {self.options.epoch} epochs; wait for it,"
            f" or finish it with {self.script.name} --resume{as_it_is}"
        )

    def use_epoch(self, epoch: int) -> None:
        """Take the policy's weights from an epoch that `--is_save` kept."""
        if not self.folder.weights(epoch).exists():
            raise UserError(f"{self.folder.path} has no weights of epoch {epoch}; a policy keeps them with --is_save")
        self.checkpoint["policy"] = migrations.read_weights(self.folder, epoch)

    @functools.cached_property
    def model(self) -> UserModel | None:
        """None for a learner that needs none."""
        return unpack(self.checkpoint["user_model"], self.device) if self.checkpoint["user_model"] else None

    @functools.cached_property
    def catalogue(self) -> Catalogue | None:
        if isinstance(self.model, VideoModel):
            return self.model.catalogue
        return Catalogue.from_plain(self.checkpoint["catalogue"]) if self.checkpoint.get("catalogue") else None

    @functools.cached_property
    def log(self) -> StoredLog:
        if not self.folder.log.exists():
            raise UserError(
                f"{self.folder.path} has no {self.folder.log.name}, as runs of format 1 do not; train it again"
            )
        return StoredLog(self.folder)

    def _log_for_terms(self) -> Log | None:
        """Only a head whose prior is the planning reward consults the terms."""
        options = vars(self.options)
        return self.log.whole() if options.get("reward_terms") and options.get("prior") == "reward" else None

    @functools.cached_property
    def policy(self) -> Policy | None:
        """None for a run of stage 1."""
        if "policy" not in self.checkpoint:
            return None
        with torch.random.fork_rng(devices=[]):  # building a network draws weights, which callers should not notice
            policy = build_policy(self.options, self.model or self.catalogue)
        load_weights(policy, self.checkpoint["policy"], f"policy of {self.folder.path}")
        if self.model:
            policy.connect(planning_reward(self.options, self.model, self._log_for_terms()))
        return policy.to(self.device).eval().requires_grad_(False)

    def task(self, changes: Given) -> Task:
        """The run's environment, under other settings if some are given."""
        stored: Stored = self.config["options"] | self.checkpoint.get("test_options", {})
        return self.task_on_same_data(self.script.resolve(changes, stored))

    def task_on_same_data(self, options: RunOptions) -> Task:
        """The task of `options`, whose data must be what this run was trained on."""
        path, trained_on = self.folder.path, self.config["data"]
        data = options.data or trained_on["path"]
        if data == trained_on["path"] != DEMO and not Path(data).is_dir():
            raise UserError(f"the data of {path} is no longer in {data}; say where it is now with --data")
        task = load_task(options.changed(data=data), self.device)
        if task.source.fingerprint != trained_on["fingerprint"]:
            raise UserError(
                f"{path} was trained on other data ({trained_on['name']}, from {trained_on['path']}) than what is now"
                f" in {task.source.path}"
            )
        return task

    def player(self, task: Task) -> Player:
        if self.policy:
            return always(self.policy.agent(task.options))
        assert self.model
        return StaticPlayer(task, self.model)

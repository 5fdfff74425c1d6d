"""A run from start to finish: its folder, its epochs and checkpoints, and its final test."""

import importlib.metadata
import math
import sys
import time
from collections.abc import Callable
from datetime import datetime

import torch

from core.config.options import FitOptions, Machine, PlanOptions, RunOptions
from core.config.scripts import Given, Script, warn_of_idle
from core.evaluation.testing import Tester
from core.learners.base import Learner
from core.runs.curves import draw_curves
from core.runs.provenance import provenance
from core.runs.saved import SavedRun
from core.runs.stages import PolicyStage, Stage, UserModelStage, open_user_model
from core.runs.stopping import is_trained
from core.runs.stored_log import save_log
from util.compute import choose_device, reseed
from util.errors import UserError
from util.files import Stored, write_json
from util.options import shown
from util.plugins import load_plugins
from util.progress import progress
from util.runs import FORMAT_VERSION, Record, RunFolder
from util.tensors import save_tensors

_PACKAGES = ("cirs", "torch", "tianshou", "deepctr_torch", "gymnasium", "numpy")
_LENGTH = ("epoch", "patience", "final_lr")
_MAY_CHANGE = ("resume", "out", "data", *_LENGTH, *Machine.specs)  # on resuming


def _versions() -> dict[str, str]:
    found = {name: next(iter(importlib.metadata.distributions(name=name)), None) for name in _PACKAGES}
    return {"python": sys.version.split()[0], **{name: each.version for name, each in found.items() if each}}


def _finite(value: object) -> bool:
    if isinstance(value, dict):
        return all(map(_finite, value.values()))
    return not isinstance(value, torch.Tensor) or bool(value.isfinite().all())


class _Training:
    """A stage being trained in a folder that we hold the lock of."""

    def __init__(self, folder: RunFolder, stage: Stage, resumed: SavedRun | None, began: float) -> None:
        self.folder, self.stage, self.tester, self.options = folder, stage, Tester(stage.task), stage.task.options
        self.checkpoint = resumed.checkpoint if resumed else {}  # the last one saved
        self.records: list[Record] = resumed.checkpoint["records"] if resumed else []
        self.began = began - (resumed.checkpoint["total_seconds"] if resumed else 0)

    def save(self) -> None:
        state = self.stage.state()
        if not _finite(state):
            raise self._diverged("a weight", len(self.records))
        if self.records and isinstance(self.options, PlanOptions) and self.options.is_save:
            save_tensors(self.folder.weights(len(self.records)), state["policy"])
        so_far = {"records": self.records, "total_seconds": time.perf_counter() - self.began}
        self.checkpoint = {"format_version": FORMAT_VERSION, **state, **so_far}
        save_tensors(self.folder.checkpoint, self.checkpoint)

    def _diverged(self, what: str, epoch: int) -> UserError:
        return UserError(
            f"{what} stopped being finite in epoch {epoch}; {self.folder.checkpoint} still holds epoch {epoch - 1}."
            " Try a lower --lr"
        )

    def _epoch(self, epoch: int) -> Record:
        reseed(self.options.seed, "epoch", epoch)
        began = time.perf_counter()
        train = self.stage.train_epoch(epoch)
        train["seconds"] = time.perf_counter() - began
        if not math.isfinite(train["loss"]):
            raise self._diverged("the loss", epoch)
        train |= self.stage.review()
        test = self.tester.score(self.stage.player(), self.options.watched_episodes)
        return {"epoch": epoch, "time": time.time(), "train": train, "test": test}

    def train(self) -> None:
        self.folder.rewrite_records(self.records)
        headline = self.stage.task.headline.name
        with progress(self.options.epoch, "training", initial=len(self.records), unit="epoch") as bar:
            while not is_trained(self.options, self.checkpoint):
                self.records.append(self._epoch(len(self.records) + 1))
                self.save()
                self.folder.append_record(self.records[-1])
                bar.set_postfix_str(f"{headline} R_tra {self.records[-1]['test'][headline]['R_tra']:.2f}", False)
                bar.update()

    def finish(self) -> None:
        self.stage.conclude()
        self.save()
        scores, played = self.tester.final_test(self.stage.player(), self.stage.model)
        result = {**scores, **self.stage.extras(), "epochs": len(self.records)}
        self.tester.save_episodes(self.folder.episodes, played)
        draw_curves(self.folder, self.records, f"{self.options.method} on {self.stage.task.source.caption}")
        result["timing"] = {
            "train_steps": sum(record["train"]["steps"] for record in self.records),
            "train_seconds": sum(record["train"]["seconds"] for record in self.records),
            "total_seconds": time.perf_counter() - self.began,
        }
        write_json(self.folder.result, result)


def resumed_options(run: SavedRun, given: Given) -> RunOptions:
    """The options of a saved run. Only its length and where it runs may be given anew."""
    stored = run.config["options"] | ({"cpu": False} if "cuda" in given else {})
    asked, earlier = run.script.resolve(given, stored).plain(), run.options.plain()
    for name in given:
        if name not in _MAY_CHANGE and name in earlier and asked[name] != earlier[name]:
            raise UserError(f"--resume cannot change --{name} from {shown(earlier[name])} to {shown(asked[name])}")
    if asked["epoch"] < run.epochs_done:
        raise UserError(f"--resume cannot go back to --epoch {asked['epoch']}: the run has done {run.epochs_done}")
    # A value that is repeated must not imply anew what the run overrode.
    return run.script.resolve(
        {name: given[name] for name in given if name in _MAY_CHANGE or name not in earlier}, stored
    )


def _build_stage(
    options: RunOptions, device: torch.device, resumed: SavedRun | None, user_model: RunFolder | None
) -> tuple[Stage, Stored | None]:
    """The stage, and the config of the run that it builds on."""
    if isinstance(options, FitOptions):
        return UserModelStage(options, device, resumed), resumed.config if resumed else None
    assert isinstance(options, Learner.Options)
    source = resumed or open_user_model(options, device, user_model)
    return PolicyStage(options, device, source), source.config if source else None


def train(script: Script, given: Given, say: Callable[[str], object], user_model: RunFolder | None = None) -> RunFolder:
    """Train with the options `given`, or resume. A policy plans against `user_model`, or the one that they name."""
    began = time.perf_counter()
    plugins = load_plugins(given.get("plugin", ()))
    named = script.own(**{name: value for name, value in given.items() if name in script.own.specs})
    folder = RunFolder.named(named.out, named.env, named.method, named.message)
    if not named.resume:
        script.resolve(given)  # so that a mistake leaves no folder behind
    with folder.locked():
        resumed = SavedRun(folder) if named.resume and folder.config.exists() else None
        if resumed and resumed.script != script:
            raise UserError(f"--resume: the run of this name was made by {resumed.script.name}")
        options = resumed_options(resumed, given) if resumed else script.resolve(given)
        warn_of_idle(options, given)
        device = choose_device(options.cuda, cpu=options.cpu, threads=options.threads)
        if resumed:
            resumed.device = device
        stage, earlier = _build_stage(options, device, resumed, user_model)
        source, training = stage.task.source, _Training(folder, stage, resumed, began)
        say(f"{options.env} on {source.caption}; recipe {options.recipe}; {device}")
        stage.task.world().warn_of_idle_rule()
        if resumed:
            same_length = all(vars(options).get(name) == vars(resumed.options).get(name) for name in _LENGTH)
            if folder.result.exists() and same_length:
                return folder
            folder.result.unlink(missing_ok=True)
        else:
            if aside := folder.make_room():
                say(f"The earlier run of this name is now {aside}")
            training.save()  # before the config, so that a folder with a config can always be resumed
        config = {
            "format_version": FORMAT_VERSION,
            "stage": options.stage,
            "started": resumed.config["started"] if resumed else datetime.now().astimezone().isoformat(),
            "versions": _versions(),
            "device": str(device),
            "data": vars(source),
            **provenance(plugins, script.compose(options.plain()).parts, earlier),
            "options": {**options.plain(), "data": source.path},
        }
        save_log(folder, stage.task)
        write_json(folder.config, config)
        training.train()
        training.finish()
    return folder

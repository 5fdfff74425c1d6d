"""A run from start to finish: its folder, its epochs and checkpoints, and its final test."""

import importlib.metadata
import math
import sys
import time
from collections.abc import Mapping
from datetime import datetime
from typing import Any

import torch

from core import evaluation
from core.curves import draw_curves
from core.options import Fit, Plan, Run
from core.recipes import resolve, resumed
from core.registry import load_plugins
from core.stages import PolicyStage, UserModelStage
from util.compute import choose_device, reseed
from util.errors import UserError
from util.files import read_json, write_json
from util.progress import progress
from util.runs import FORMAT_VERSION, Record, RunFolder
from util.tensors import load_tensors, save_tensors

Stage = UserModelStage | PolicyStage
_PACKAGES = ("cirs", "torch", "tianshou", "deepctr_torch", "gymnasium", "numpy")


def _versions() -> dict[str, str]:
    found = {name: next(iter(importlib.metadata.distributions(name=name)), None) for name in _PACKAGES}
    return {"python": sys.version.split()[0], **{name: each.version for name, each in found.items() if each}}


def _finite(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(_finite, value.values()))
    return not isinstance(value, torch.Tensor) or bool(value.isfinite().all())


class _Session:
    """A stage being trained in a folder that we hold the lock of."""

    def __init__(self, folder: RunFolder, stage: Stage, checkpoint: dict[str, Any] | None, began: float) -> None:
        self.folder, self.stage, self.task, self.options = folder, stage, stage.task, stage.task.options
        self.records: list[Record] = checkpoint["records"] if checkpoint else []
        self.began = began - (checkpoint["total_seconds"] if checkpoint else 0)

    def save(self) -> None:
        state = self.stage.state()
        if not _finite(state):
            raise self._diverged("a weight", len(self.records))
        if self.records and isinstance(self.options, Plan) and self.options.is_save:
            save_tensors(self.folder.weights(len(self.records)), state["policy"])
        so_far = {"records": self.records, "total_seconds": time.perf_counter() - self.began}
        save_tensors(self.folder.checkpoint, {"format_version": FORMAT_VERSION, **state, **so_far})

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
        played = evaluation.play(self.task, self.stage.agent(), self.options.watched_episodes)
        return {"epoch": epoch, "time": time.time(), "train": train, "test": evaluation.measure(self.task, played)}

    def train(self) -> None:
        self.folder.rewrite_records(self.records)
        headline = self.task.headline.name
        with progress(self.options.epoch, "training", initial=len(self.records), unit="epoch") as bar:
            while len(self.records) < self.options.epoch and not self.stage.finished:
                self.records.append(self._epoch(len(self.records) + 1))
                self.save()
                self.folder.append_record(self.records[-1])
                bar.set_postfix_str(f"{headline} R_tra {self.records[-1]['test'][headline]['R_tra']:.2f}", False)
                bar.update()

    def finish(self) -> dict[str, Any]:
        scores, played = evaluation.final_test(self.task, self.stage.agent(), self.stage.model)
        result = {**scores, **self.stage.extras(), "epochs": len(self.records)}
        evaluation.save_episodes(self.folder.episodes, self.task, played)
        draw_curves(self.folder, self.records, f"{self.options.run_name[1]} on {self.task.source.caption}")
        result["timing"] = {
            "train_steps": sum(record["train"]["steps"] for record in self.records),
            "train_seconds": sum(record["train"]["seconds"] for record in self.records),
            "total_seconds": time.perf_counter() - self.began,
        }
        write_json(self.folder.result, result)
        return result


def train(cls: type[Run], given: Mapping[str, Any]) -> tuple[RunFolder, dict[str, Any]]:
    """Train with the options `given`, or resume, and return the run's folder and the content of its `result.json`."""
    began, options = time.perf_counter(), resolve(cls, given)
    load_plugins(options.plugin)
    folder = RunFolder.named(options.out, *options.run_name)
    with folder.locked():
        config = folder.read_config() if options.resume and folder.config.exists() else None
        checkpoint = load_tensors(folder.checkpoint) if config else None
        if config and checkpoint:
            options = resumed(options, given, config, len(checkpoint["records"]))
        device = choose_device(options.cuda, cpu=options.cpu, threads=options.threads)
        stage: Stage = (
            UserModelStage(options, device, checkpoint)
            if isinstance(options, Fit)
            else PolicyStage(options, device, checkpoint)  # type: ignore[arg-type]
        )
        source, session = stage.task.source, _Session(folder, stage, checkpoint, began)
        print(f"{options.env} on {source.caption}; recipe {options.recipe}; {device}", flush=True)
        if config:
            if folder.result.exists() and options.epoch == config["options"]["epoch"]:
                return folder, read_json(folder.result)
            folder.result.unlink(missing_ok=True)
        else:
            if aside := folder.make_room():
                print(f"The earlier run of this name is now {aside}")
            session.save()  # before the config, so that a folder with a config can always be resumed
        started = config["started"] if config else datetime.now().astimezone().isoformat(timespec="seconds")
        header = {"format_version": FORMAT_VERSION, "stage": options.stage, "started": started, "versions": _versions()}
        write_json(folder.config, {**header, "data": vars(source), "options": {**options.plain(), "data": source.path}})
        session.train()
        return folder, session.finish()

"""`study.json`, which says where each cell's run is, and the numbers read back from those runs."""

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from scipy import stats

from core.study.jobs import Cell, Job
from environments.sources import Source
from util.errors import UserError
from util.files import read_json, write_json
from util.runs import FORMAT_VERSION, RunFolder

MANIFEST = "study.json"


def record(out: Path, cells: Sequence[Cell], failures: Mapping[Job, str]) -> None:
    """Note the cells. Those of other experiments and recipes stay, so that one report can gather several commands."""
    out.mkdir(parents=True, exist_ok=True)
    entries = [
        {
            **{name: value for name, value in vars(cell).items() if name != "job"},
            "folder": cell.job.folder.relative_to(out.resolve()).as_posix(),
            "failure": failures.get(cell.job),
        }
        for cell in cells
    ]
    with FileLock(out / f".{MANIFEST}.lock"):
        earlier = read_json(out / MANIFEST)["cells"] if (out / MANIFEST).exists() else []
        replaced = {(cell.experiment, cell.recipe) for cell in cells}
        kept = [entry for entry in earlier if (entry["experiment"], entry["recipe"]) not in replaced]
        write_json(out / MANIFEST, {"format_version": FORMAT_VERSION, "cells": kept + entries})


def interval(values: Any) -> tuple[Any, Any]:
    """The mean over the first axis, and half the width of its 95% Student interval (0 for one value)."""
    values = np.asarray(values, float)
    half = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values) if len(values) > 1 else 0 * values[0]
    return values.mean(0), half


@dataclass
class Row:
    """One method in one setting, over seeds. A yardstick's row reads the runs of the method that it stands beside."""

    method: str
    folders: list[RunFolder]
    yardstick: str | None = None

    @functools.cached_property
    def results(self) -> list[dict[str, Any]]:
        return [read_json(folder.result) for folder in self.folders]

    @property
    def source(self) -> Source:
        return Source(**self.results[0]["data"])

    @functools.cached_property
    def records(self) -> list[list[dict[str, Any]]]:
        """Each seed's epochs, if this is a policy."""
        is_policy = not self.yardstick and "epochs" in self.results[0] and "fit" not in self.results[0]
        return [folder.read_records() for folder in self.folders] if is_policy else []

    def final(self, protocol: str, metric: str) -> list[float]:
        tests = (each["yardsticks"][self.yardstick] if self.yardstick else each["test"] for each in self.results)
        return [test[protocol][metric] for test in tests]

    def curves(self, protocol: str, metric: str) -> np.ndarray:
        """[seeds, epochs]"""
        return np.array([[record["test"][protocol][metric] for record in seed] for seed in self.records])

    def yardsticks(self, suffix: str = "") -> list["Row"]:
        return [Row(name + suffix, self.folders, name) for name in self.results[0]["yardsticks"]]


@dataclass
class Group:
    """The methods that were run in one setting."""

    env: str
    setting: dict[str, Any]
    methods: list[Row]

    @property
    def rows(self) -> list[Row]:
        return [*self.methods, *self.methods[0].yardsticks()]

    @property
    def source(self) -> Source:
        return self.methods[0].source


def read(out: Path) -> tuple[dict[tuple[str, str], list[Group]], dict[str, str]]:
    """The finished runs by experiment and recipe, and the reason for each run that is missing."""
    if not (out / MANIFEST).exists():
        raise UserError(f"{out} holds no study: it has no {MANIFEST}")
    groups: dict[tuple, dict[str, dict[str, RunFolder]]] = defaultdict(lambda: defaultdict(dict))
    missing = {}
    for cell in read_json(out / MANIFEST)["cells"]:
        if (folder := RunFolder(out / cell["folder"])).result.exists():
            key = cell["experiment"], cell["recipe"], cell["env"], tuple(cell["setting"].items())
            groups[key][cell["method"]][cell["folder"]] = folder
        else:
            missing[cell["folder"]] = f"{cell['method']}: {cell['failure'] or 'not finished'}"
    found = defaultdict(list)
    for (experiment, recipe, env, setting), methods in groups.items():
        rows = [Row(method, list(folders.values())) for method, folders in methods.items()]
        found[experiment, recipe].append(Group(env, dict(setting), rows))
    return found, missing

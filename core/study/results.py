"""The numbers of a study, read back from its runs."""

import functools
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from core.runs.results import score_frame
from core.study.code import code_version
from core.study.manifest import MANIFEST, read_cells
from environments.sources import Source
from util.errors import UserError
from util.files import Stored, read_json
from util.options import Values, shown
from util.runs import Record, RunFolder


def interval(values: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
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
    varied: Values = field(default_factory=dict)  # in a sweep, what tells it from the other rows

    @functools.cached_property
    def results(self) -> list[Stored]:
        return [read_json(folder.result) for folder in self.folders]

    @property
    def source(self) -> Source:
        return Source(**self.results[0]["data"])

    @property
    def columns(self) -> Values:
        """`varied`, one value a cell. A score's own `data` already names the data."""
        return {
            key: shown(each) if isinstance(each, list) else each for key, each in self.varied.items() if key != "data"
        }

    @property
    def seeds(self) -> list[int]:
        """A study names each of its folders by the recipe, the seed and a checksum."""
        return [int(re.findall(r"-seed(\d+)-", folder.path.name)[0]) for folder in self.folders]

    @property
    def epochs(self) -> list[int]:
        """For how long each seed's model or policy was trained."""
        return [self._epochs(folder, result) for folder, result in zip(self.folders, self.results, strict=True)]

    @staticmethod
    def _epochs(folder: RunFolder, result: Stored) -> int:
        if "run" in result:  # a test of another run, which is in this study wherever that has moved
            result = read_json(RunFolder(folder.path.parents[1].joinpath(*Path(result["run"]).parts[-3:])).result)
        return result["epochs"]

    @functools.cached_property
    def records(self) -> list[list[Record]]:
        """Each seed's epochs, if this is a policy."""
        is_policy = not self.yardstick and "epochs" in self.results[0] and "fit" not in self.results[0]
        return [folder.read_records() for folder in self.folders] if is_policy else []

    def final(self, protocol: str, metric: str) -> list[float]:
        tests = (each["yardsticks"][self.yardstick] if self.yardstick else each["test"] for each in self.results)
        return [test[protocol][metric] for test in tests]

    def curves(self, protocol: str, metric: str) -> np.ndarray:
        """[seeds, epochs]"""
        return np.array([[record["test"][protocol][metric] for record in seed] for seed in self.records])

    def yardsticks(self) -> list["Row"]:
        return [Row(name, self.folders, name) for name in self.results[0]["yardsticks"]]


@dataclass
class Group:
    """The methods that were run in one setting."""

    env: str
    setting: Values
    methods: list[Row]

    @property
    def rows(self) -> list[Row]:
        return [*self.methods, *self.methods[0].yardsticks()]

    @property
    def source(self) -> Source:
        return self.methods[0].source


class Section(NamedTuple):
    experiment: str
    recipe: str
    quick: bool


class Results(NamedTuple):
    sections: dict[Section, list[Group]]  # of the finished runs
    outdated: set[Section]  # made by other code than today's
    missing: dict[str, str]  # the reason for each run that is not finished

    def frame(self) -> pd.DataFrame:
        """A row for each run, protocol and method. A run's yardsticks name it in the column `beside`."""
        frames = [
            score_frame(row.method, result).assign(
                **{**section._asdict(), "env": group.env, **group.setting, **row.columns},
                beside=row.method,
                seed=seed,
                epochs=epochs,
            )
            for section, groups in self.sections.items()
            for group in groups
            for row in group.methods
            for result, seed, epochs in zip(row.results, row.seeds, row.epochs, strict=True)
        ]
        return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()


def read(out: Path) -> Results:
    if not (cells := read_cells(out)):
        raise UserError(f"{out} holds no study: it has no {MANIFEST}")
    groups: dict[tuple, dict[str, dict[str, RunFolder]]] = defaultdict(lambda: defaultdict(dict))
    results, current = Results(defaultdict(list), set(), {}), functools.cache(code_version)
    varied = {}
    for cell in cells:
        section = Section(cell["experiment"], cell["recipe"], cell["quick"])
        varied[section, cell["method"]] = cell["varied"]
        if (folder := RunFolder(out / cell["folder"])).result.exists():
            groups[section, cell["env"], tuple(cell["setting"].items())][cell["method"]][cell["folder"]] = folder
            if cell["code"] != current(tuple(cell["plugins"])):
                results.outdated.add(section)
        else:
            results.missing[cell["folder"]] = f"{cell['method']}: {cell['failure'] or 'not finished'}"
    for (section, env, setting), methods in groups.items():
        rows = [
            Row(method, list(folders.values()), varied=varied[section, method]) for method, folders in methods.items()
        ]
        results.sections[section].append(Group(env, dict(setting), rows))
    return results

"""The numbers of a study, read back from its runs."""

import functools
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from core.registry import BUILT_IN_COLUMNS, DATASETS
from core.runs.results import score_frame
from core.study.code import code_version
from core.study.manifest import MANIFEST, read_cells
from core.study.statistics import ANY, Range
from environments.catalogue.data import MAX_REWARD
from environments.rules import TAOBAO
from environments.sources import Source
from environments.VirtualTaobao.simulator import MAX_CLICKS
from util.errors import UserError
from util.files import Stored, read_json
from util.options import Values, shown
from util.runs import Record, RunFolder

_TIDY = (
    "experiment",
    "recipe",
    "quick",
    "env",
    "data",
    "run",
    "seed",
    "beside",
    "method",
    "protocol",
    "metric",
    "value",
)
_SHARES = ("CTR", "CV", "CV_turn", "MCD", "repeat_rate", "diversity", "exposure_gini")


def _run_of(folder: RunFolder, result: Stored) -> RunFolder:
    """A test of another run names it. That run is in this study, wherever that has moved."""
    return RunFolder(folder.path.parents[1].joinpath(*Path(result["run"]).parts[-3:])) if "run" in result else folder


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
        return [read_json(_run_of(*each).result)["epochs"] for each in zip(self.folders, self.results, strict=True)]

    @functools.cached_property
    def records(self) -> list[list[Record]]:
        """Each seed's epochs, if this is a policy."""
        is_policy = not self.yardstick and "epochs" in self.results[0] and "fit" not in self.results[0]
        return [folder.read_records() for folder in self.folders] if is_policy else []

    def final(self, protocol: str, metric: str) -> list[float]:
        tests = (each["yardsticks"][self.yardstick] if self.yardstick else each["test"] for each in self.results)
        return [test[protocol][metric] for test in tests]

    def has(self, protocol: str, metric: str) -> bool:
        return all(metric in each["test"].get(protocol, ()) for each in self.results)

    @functools.cached_property
    def options(self) -> Values:
        """Of the first seed's test."""
        folder, result = self.folders[0], self.results[0]
        return read_json(_run_of(folder, result).config)["options"] | result.get("changes", {})

    @property
    def protocols(self) -> list[str]:
        """Those that end by the exit rule, the headline first."""
        headline = getattr(DATASETS.of_kind(None).get(self.options["env"]), "headline", "NX_0")
        return [name for name in dict.fromkeys((headline, "NX_0", "FB")) if name in self.results[0]["test"]]

    def possible(self, metric: str) -> Range:
        """The range of a metric. Nothing is known of a plugin's."""
        turns, top = self.options["max_turn"], MAX_CLICKS if self.options["env"] == TAOBAO else MAX_REWARD
        if metric.removesuffix("_sample") in _SHARES:
            return 0, 1
        known: dict[str, Range] = {"R_tra": (0, turns * top), "len_tra": (1, turns), "ctr": (0, top)}
        return known.get(metric, (0, np.inf) if metric in BUILT_IN_COLUMNS else ANY)

    def curves(self, protocol: str, metric: str) -> np.ndarray:
        """[seeds, epochs]. A seed that stopped before the others stays at its last score."""
        curves = [[record["test"][protocol][metric] for record in seed] for seed in self.records]
        return np.array([np.pad(curve, (0, max(map(len, curves)) - len(curve)), "edge") for curve in curves])

    def yardsticks(self) -> list["Row"]:
        return [Row(name, self.folders, name) for name in self.results[0]["yardsticks"]]


@dataclass
class Group:
    """The methods that were run in one setting."""

    env: str
    setting: Values
    methods: list[Row]
    table: Values = field(default_factory=dict)  # a sweep's `metrics` and `reference`

    @functools.cached_property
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

    def tidy(self) -> list[list[str]]:
        """A row for each run, method, protocol and metric, under a header."""
        records = [
            {
                **{**group.setting, **row.columns, **section._asdict(), "env": group.env, "data": row.source.caption},
                **{"run": folder.path.name, "seed": seed, "beside": row.method, "method": method},
                **{"protocol": protocol, "metric": metric, "value": value},
            }
            for section, groups in self.sections.items()
            for group in groups
            for row in group.methods
            for folder, result, seed in zip(row.folders, row.results, row.seeds, strict=True)
            for method, tests in [(row.method, result["test"]), *result["yardsticks"].items()]
            for protocol, scores in tests.items()
            for metric, value in scores.items()
        ]
        header = list(dict.fromkeys([*_TIDY, *(key for record in records for key in record)]))
        return [header, *([str(record.get(key, "")) for key in header] for record in records)]


def read(out: Path) -> Results:
    if not (cells := read_cells(out)):
        raise UserError(f"{out} holds no study: it has no {MANIFEST}")
    groups: dict[tuple, dict[str, dict[str, RunFolder]]] = defaultdict(lambda: defaultdict(dict))
    results, current = Results(defaultdict(list), set(), {}), functools.cache(code_version)
    varied, asked = {}, {}
    for cell in cells:
        section = Section(cell["experiment"], cell["recipe"], cell["quick"])
        varied[section, cell["method"]], asked[section] = cell["varied"], cell["table"]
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
        results.sections[section].append(Group(env, dict(setting), rows, asked[section]))
    return results

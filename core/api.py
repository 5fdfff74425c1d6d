"""CIRS from Python. The scripts and studies call the same functions, and keywords are their flags.

model = api.fit("KuaishouEnv-v0", data="demo", epoch=1)
policy = api.plan(model, epoch=1)
api.evaluate(policy, max_turn=10)
api.load(policy).recommend(user=21, history=[(103, 0.0), (109, 1.0)], k=5)
"""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from util.imports import long_lived

with long_lived():
    import numpy as np
    import pandas as pd

    from core.datasets.options import Build
    from core.runs.commands import Folder, evaluate, fit, plan
    from core.runs.contract import check_part
    from core.runs.recommender import Recommender
    from core.runs.results import Run
    from core.runs.saved import SavedRun
    from core.runs.serving import Ranker, serve
    from util.plugins import load_plugins
    from util.runs import RunFolder
    from util.tables import TableSource

if TYPE_CHECKING:
    from core.study.running import Study

__all__ = ["Ranker", "Recommender", "Run", "build", "check_part", "evaluate", "fit", "load", "plan", "study"]
_TABLES = ("log", "tags", "matrix", "test_log", "user_features")


def load(run: Folder, *, plugins: Folder | Iterable[Folder] = ()) -> Recommender | Ranker:
    """Open a run to recommend with it. No data is read. `plugins` are the files that it was trained with, if any."""
    load_plugins(plugins)
    return serve(SavedRun(RunFolder(Path(run))))


def build(log: TableSource, tags: TableSource | None = None, *, verbose: bool = False, **flags: object) -> Path:
    """Make a data set, and return its folder. Keywords are the flags of `CIRS-data.py build`.

    Each table may be a DataFrame, and `matrix` also an array.
    """
    from core.datasets.build import build_set

    given = {"log": log, "tags": tags, **flags}
    frames = {
        name: value for name, value in given.items() if isinstance(value, pd.DataFrame | np.ndarray) and name in _TABLES
    }
    options = Build(**(given | {name: name for name in frames}))
    understood = build_set(options, frames)
    if verbose:
        print(understood)
    return Path(options.out)


def study(*, verbose: bool = False, **flags: object) -> "Study":
    """Run the paper's experiments or a sweep, and write the report. Keywords are the flags of `CIRS-reproduce.py`."""
    from core.study.options import StudyOptions
    from core.study.running import run_study  # it imports Matplotlib, which serving should not wait for

    return run_study(StudyOptions(**flags), verbose)

"""CIRS from Python. The scripts and studies call the same functions, and keywords are their flags.

model = api.fit("KuaishouEnv-v0", data="demo", epoch=1)
policy = api.plan(model, epoch=1)
api.evaluate(policy, max_turn=10)
api.load(policy).recommend(user=21, history=[(103, 0.0), (109, 1.0)], k=5)
"""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from core.runs.commands import Folder, evaluate, fit, plan
from core.runs.contract import check_part
from core.runs.results import Run
from core.runs.saved import SavedRun
from core.runs.serving import Ranker, Recommender, serve
from util.plugins import load_plugins
from util.runs import RunFolder

if TYPE_CHECKING:
    from core.study.running import Study

__all__ = ["Ranker", "Recommender", "Run", "check_part", "evaluate", "fit", "load", "plan", "study"]


def load(run: Folder, *, plugins: Folder | Iterable[Folder] = ()) -> Recommender | Ranker:
    """Open a run to recommend with it. No data is read. `plugins` are the files that it was trained with, if any."""
    load_plugins(plugins)
    return serve(SavedRun(RunFolder(Path(run))))


def study(*, verbose: bool = False, **flags: object) -> "Study":
    """Run the paper's experiments or a sweep, and write the report. Keywords are the flags of `CIRS-reproduce.py`."""
    from core.study.options import StudyOptions
    from core.study.running import run_study  # it imports Matplotlib, which serving should not wait for

    return run_study(StudyOptions(**flags), verbose)

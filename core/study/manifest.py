"""`study.json`, which says where each cell's run is."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from filelock import FileLock

from core.study.jobs import Cell, Job, Jobs
from util.errors import UserError
from util.files import Stored, read_json, write_json
from util.runs import FORMAT_VERSION

MANIFEST = "study.json"
_ADDED_LATER: Stored = {"table": {}, "quick": False, "sweep": None, "varied": {}, "plugins": [], "code": None}


def read_cells(out: Path) -> list[Stored]:
    if not (out / MANIFEST).exists():
        return []
    manifest = read_json(out / MANIFEST)
    if manifest["format_version"] > FORMAT_VERSION:
        raise UserError(f"{out} was written by a later release of CIRS; upgrade to open it")
    return [_ADDED_LATER | cell for cell in manifest["cells"]]


def record(jobs: Jobs, cells: Sequence[Cell], failures: Mapping[Job, str]) -> None:
    """Note the cells. Those of other experiments and recipes stay, so that one report can gather several commands.

    A quick study replaces only quick ones.
    """
    out, quick = jobs.runs.parent, jobs.study.quick
    out.mkdir(parents=True, exist_ok=True)
    entries = [
        {
            **{name: value for name, value in vars(cell).items() if name != "job"},
            "quick": quick,
            "plugins": cell.job.plugins,
            "code": jobs.code_version(tuple(cell.job.plugins)),
            "folder": cell.job.folder.relative_to(out).as_posix(),
            "failure": failures.get(cell.job),
        }
        for cell in cells
    ]
    named = {(cell.experiment, cell.recipe) for cell in cells}
    with FileLock(out / f".{MANIFEST}.lock"):
        kept = [
            entry
            for entry in read_cells(out)
            if (entry["experiment"], entry["recipe"]) not in named or (quick and not entry["quick"])
        ]
        write_json(out / MANIFEST, {"format_version": FORMAT_VERSION, "cells": kept + entries})

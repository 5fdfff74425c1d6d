"""A study from its options to its report."""

import functools
import time
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from core.registry import METRICS
from core.study import execution, experiments, manifest, results, sweeps
from core.study.jobs import Cell, Jobs
from core.study.options import PAPERS_OWN, StudyOptions
from core.study.report import write_report
from util.errors import notice
from util.plugins import plugin_of
from util.registry import is_built_in


@dataclass(frozen=True)
class Study:
    results: pd.DataFrame  # a row for each finished run, protocol and method
    report: Path | None  # the HTML page; None after a dry run
    missing: dict[str, str]  # the runs that failed or are unfinished, with the reason


def _cells(jobs: Jobs) -> list[Cell]:
    study, cells = jobs.study, []
    seeds = study.seeds or ((1, 2) if study.quick else (1, 2, 3))
    earlier = {cell["sweep"]: cell["experiment"] for cell in manifest.read_cells(Path(study.out)) if cell["sweep"]}
    for recipe in ("tuned", "paper") if study.recipe == "both" else (study.recipe,):
        for name in study.experiments or (() if study.sweep else PAPERS_OWN):
            cells += [cell for seed in seeds for cell in experiments.cells(jobs, name, recipe, seed)]
        for path, title in sweeps.titles(study.sweep, earlier).items():
            cells += sweeps.cells(jobs, path, title, recipe, seeds)
    if left_out := [
        name for name, entry in METRICS.of_kind(None).items() if not (is_built_in(entry) or plugin_of(entry))
    ]:
        notice(f"The study's runs will lack the metric {left_out[0]}, which is not in a plugin file.")
    return cells


def run_study(study: StudyOptions, verbose: bool) -> Study:
    say = functools.partial(print, flush=True) if verbose else str
    out, failures = Path(study.out), {}
    if not study.report_only:
        cells = _cells(jobs := Jobs(study))
        wanted = [cell.job for cell in cells]
        everything = [job for wave in execution.in_order(wanted) for job in wave]
        if study.dry_run:
            print("\n".join(job.command() for job in everything))
            return Study(pd.DataFrame(), None, {})
        data = ", ".join(source.caption for source in jobs.sources)
        say(f"{len(everything)} runs on {data}; {sum(job.finished for job in everything)} are finished")
        began = time.perf_counter()
        manifest.record(jobs, cells, {})
        failed = execution.run_all(wanted, study)
        manifest.record(jobs, cells, failed)
        failures = {str(job.folder): reason for job, reason in failed.items()}
        say(f"The runs took {(time.perf_counter() - began) / 60:.1f} minutes")
    found = results.read(out)
    page = write_report(out, found, study.reference)
    say(f"Wrote {page}")
    for section in sorted(found.outdated):
        notice(f"{section.experiment}, {section.recipe} recipe: the code has changed since these runs were made.")
    for folder, reason in failures.items():
        notice(f"failed: {folder}: {reason}")
    return Study(found.frame(), page, found.missing if study.report_only else failures)

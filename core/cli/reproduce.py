"""`CIRS-reproduce.py`."""

import shlex
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from core.study.options import EXPERIMENTS, Study
from util import flags
from util.errors import UserError, run_or_exit

SCRIPT = "CIRS-reproduce.py"


def run(arguments: Sequence[str]) -> None:
    study = Study(**flags.parse(Study, arguments, prog=SCRIPT, about=Study.__doc__ or ""))

    from core.study import execution, experiments, results, sweeps
    from core.study.jobs import Cell, Jobs
    from core.study.report import write_report

    out, failures = Path(study.out), {}
    if not study.report_only:
        jobs, seeds = Jobs(study), study.seeds or ((1, 2) if study.quick else (1, 2, 3))
        cells: list[Cell] = []
        for recipe in ("tuned", "paper") if study.recipe == "both" else (study.recipe,):
            for name in study.experiments or (() if study.sweep else EXPERIMENTS):
                cells += [cell for seed in seeds for cell in experiments.cells(jobs, name, recipe, seed)]
            for path in study.sweep:
                cells += sweeps.cells(jobs, Path(path), recipe, seeds)
        wanted = [cell.job for cell in cells]
        everything = [job for wave in execution.in_order(wanted) for job in wave]
        if study.dry_run:
            print("\n".join(shlex.join(["python3", job.script, *job.arguments]) for job in everything))
            return
        data = ", ".join(source.caption for source in jobs.sources)
        print(f"{len(everything)} runs on {data}; {sum(job.finished for job in everything)} are finished", flush=True)
        began = time.perf_counter()
        results.record(out, cells, {})
        failures = execution.run_all(wanted, study)
        results.record(out, cells, failures)
        print(f"The runs took {(time.perf_counter() - began) / 60:.1f} minutes")
    page, missing = write_report(out)
    print(f"Wrote {page}")
    for job, reason in failures.items():
        print(f"failed: {job.folder}: {reason}", file=sys.stderr)
    if count := len(failures) or (study.report_only and missing):
        raise UserError(f"{count} runs failed or are unfinished; the report names them")


def main() -> None:
    run_or_exit(lambda: run(sys.argv[1:]))

"""Running jobs, each in a process of its own with one thread: on this machine, or through Ray."""

import contextlib
import logging
import multiprocessing
import os
import queue
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from pathlib import Path

import joblib

from core.cli import evaluate, train
from core.study.jobs import SCRIPTS, Job
from core.study.options import Study
from util.errors import UserError
from util.progress import progress

Submit = Callable[[Job], Future]


def log_file(job: Job) -> Path:
    return job.folder.with_name(f"{job.folder.name}.log")


def execute(job: Job, cuda: int | None) -> str | None:
    """Run a job's script in this process, with its output in a file. Returns what went wrong, if anything."""
    if job.finished:  # Ray repeats a job whose worker died, even at the very end
        return None
    arguments = [*job.arguments, *([] if cuda is None else ["--cuda", str(cuda)])]
    job.folder.parent.mkdir(parents=True, exist_ok=True)
    with (
        log_file(job).open("a", encoding="utf-8") as log,
        contextlib.redirect_stdout(log),
        contextlib.redirect_stderr(log),
    ):
        try:
            if job.script in SCRIPTS:
                train.run(SCRIPTS[job.script], arguments)
            else:
                evaluate.run(arguments)
        except Exception as error:
            traceback.print_exc()
            return str(error) or type(error).__name__
    return None


@contextlib.contextmanager
def _local(study: Study) -> Iterator[Submit]:
    workers = study.workers or len(study.cuda) or joblib.cpu_count()
    devices: queue.SimpleQueue[int | None] = queue.SimpleQueue()
    for slot in range(workers):
        devices.put(study.cuda[slot % len(study.cuda)] if study.cuda else None)
    # A fork server imports the libraries once, rather than for some seconds in every run.
    context = multiprocessing.get_context("spawn" if os.name == "nt" else "forkserver")
    context.set_forkserver_preload([__name__, "core.training", "torch._dynamo"])

    def run(job: Job) -> str | None:
        device = devices.get()
        try:
            with ProcessPoolExecutor(1, context) as process:  # its own pool, so that a crash takes no other run down
                return process.submit(execute, job, device).result()
        finally:
            devices.put(device)

    pool = ThreadPoolExecutor(workers)
    try:
        yield lambda job: pool.submit(run, job)
    finally:
        pool.shutdown(cancel_futures=True)


@contextlib.contextmanager
def _cluster(study: Study) -> Iterator[Submit]:
    try:
        import ray
    except ImportError as error:
        raise UserError('--ray_address needs Ray: pip install ".[ray]"') from error
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    ray.init(address=study.ray_address, log_to_driver=False, logging_level=logging.ERROR)
    try:
        if study.cuda and not ray.cluster_resources().get("GPU"):
            raise UserError("--cuda: the Ray cluster has no GPU")
        remote = ray.remote(num_cpus=1, num_gpus=int(bool(study.cuda)), max_calls=1, max_retries=3)(execute)
        yield lambda job: remote.remote(job, 0 if study.cuda else None).future()
    finally:
        ray.shutdown()


def in_order(jobs: Sequence[Job]) -> tuple[list[Job], list[Job]]:
    """The distinct jobs that need no other, and those that do."""
    distinct = dict.fromkeys(each for job in jobs for each in (job.needs, job) if each)
    return [job for job in distinct if not job.needs], [job for job in distinct if job.needs]


def run_all(jobs: Sequence[Job], study: Study) -> dict[Job, str]:
    """Run what is not finished. Returns the jobs that failed, with the reason."""
    waves = [[job for job in wave if not job.finished] for wave in in_order(jobs)]
    failures: dict[Job, str] = {}
    if not any(waves):
        return failures
    backend = _cluster if study.ray_address else _local
    with backend(study) as submit, progress(sum(map(len, waves)), "runs", unit="run", smoothing=0) as bar:
        for wave in waves:
            blocked = {job: f"its user model failed: {failures[job.needs]}" for job in wave if job.needs in failures}
            failures |= blocked
            bar.update(len(blocked))
            running = {submit(job): job for job in wave if job not in blocked}
            for future in as_completed(running):
                if fault := future.exception() or future.result():
                    failures[running[future]] = " ".join(str(fault).split())
                bar.update()
    return failures

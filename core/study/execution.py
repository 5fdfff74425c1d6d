"""Running jobs in other processes, each with one thread: on this machine, or through Ray."""

import contextlib
import functools
import logging
import multiprocessing
import multiprocessing.connection
import os
import queue
import sys
import threading
import traceback
import types
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from pathlib import Path

import joblib

from core.config.options import FitOptions
from core.runs import commands
from core.study.jobs import Job
from core.study.options import StudyOptions
from util.compute import check_gpu, has_usable_gpu
from util.errors import UserError
from util.progress import progress

Submit = Callable[[Job], Future]


def log_file(job: Job) -> Path:
    return job.folder.with_name(f"{job.folder.name}.log")


def _call(job: Job, cuda: int | None) -> None:
    values = {**job.values, **({} if cuda is None else {"cuda": cuda})}
    if job.is_test and job.needs:
        commands.evaluate(job.needs.folder, save=job.folder, **values)
    else:
        train = commands.fit if job.script.own.stage == FitOptions.stage else commands.plan
        train(values.pop("env"), verbose=True, **values)


def execute(job: Job, cuda: int | None) -> str | None:
    """Run a job in this process, with its output in a file. Returns what went wrong, if anything."""
    if job.finished:  # Ray repeats a job whose worker died, even at the very end
        return None
    job.folder.parent.mkdir(parents=True, exist_ok=True)
    with (
        log_file(job).open("a", encoding="utf-8") as log,
        contextlib.redirect_stdout(log),
        contextlib.redirect_stderr(log),
    ):
        try:
            _call(job, cuda)
        except Exception as error:
            traceback.print_exc()
            return str(error) or type(error).__name__
    return None


def _end_with_study(lifeline: multiprocessing.connection.Connection) -> None:
    """In a worker: stop as soon as the study closes its end of the pipe, which it also does by dying."""

    def watch() -> None:
        multiprocessing.connection.wait([lifeline])
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextlib.contextmanager
def _hidden_main() -> Iterator[None]:
    """A new process would run the user's own program again, and with it the study."""
    main, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


class _Worker:
    """A process that takes one job after another. It has a pool to itself, so that a crash takes no other run down."""

    def __init__(self, start: Callable[[], ProcessPoolExecutor], cuda: int | None) -> None:
        self.start, self.cuda = start, cuda
        self.process: ProcessPoolExecutor | None = None

    def execute(self, job: Job) -> str | None:
        self.process = self.process or self.start()
        outcome = self.process.submit(execute, job, self.cuda)
        if outcome.exception() or outcome.result() or job.plugins:  # these may leave something behind for the next
            self.stop()
        return outcome.result()

    def stop(self) -> None:
        if self.process:
            self.process.shutdown()
        self.process = None


@contextlib.contextmanager
def _local(study: StudyOptions) -> Iterator[Submit]:
    gpus = study.cuda if study.cuda and has_usable_gpu() else ()
    for index in gpus:
        check_gpu(index)
    count = study.workers or len(gpus) or joblib.cpu_count()
    # A fork server imports the libraries once, rather than for some seconds in every process.
    context = multiprocessing.get_context("spawn" if os.name == "nt" else "forkserver")
    context.set_forkserver_preload([__name__, "core.learners.tianshou", "util.plots"])
    lifeline, our_end = context.Pipe(duplex=False)
    start = functools.partial(ProcessPoolExecutor, 1, context, _end_with_study, (lifeline,))
    workers = [_Worker(start, gpus[slot % len(gpus)] if gpus else None) for slot in range(count)]
    idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def run(job: Job) -> str | None:
        worker = idle.get()
        try:
            return worker.execute(job)
        finally:
            idle.put(worker)

    pool = ThreadPoolExecutor(count)
    with _hidden_main():
        try:
            yield lambda job: pool.submit(run, job)
            pool.shutdown()
            for worker in workers:
                worker.stop()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            our_end.close()  # which ends any that are in the middle of a run
            pool.shutdown()


@contextlib.contextmanager
def _cluster(study: StudyOptions) -> Iterator[Submit]:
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


def run_all(jobs: Sequence[Job], study: StudyOptions) -> dict[Job, str]:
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

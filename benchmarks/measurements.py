"""Each function measures one thing, and is called in a new process so that its peak memory is its own."""

import resource
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import gymnasium
import torch
from torch.utils.flop_counter import FlopCounterMode

import environments  # noqa: F401  (registers them)
from benchmarks.processes import gigabytes
from util.options import Values
from util.runs import RunFolder

Measured = dict[str, float]
CPU = torch.device("cpu")


def peak_gigabytes() -> float:
    return gigabytes(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def _operations(work: Callable[[], int]) -> float:
    """Floating-point operations in matrix products, for each step that `work` says it took."""
    with FlopCounterMode(display=False) as counter:
        steps = work()
    return counter.get_total_flops() / steps


def matrix_rate() -> Measured:
    matrix = torch.randn(2048, 2048)
    return {"rate": 2 * 2048**3 / min(seconds(lambda: matrix @ matrix) for _ in range(8))}


def loading(data: str) -> Measured:
    from core.user_model.effect import cached_exposure
    from environments.KuaishouRec.dataset import load_kuaishou

    def load() -> None:
        loaded = load_kuaishou(data)
        cached_exposure(loaded.log, loaded.catalogue.tags, tau=1000)

    return {"seconds": seconds(load), "memory": peak_gigabytes()}


def user_model(env: str, given: Values) -> Measured:
    """Rows a second for each network of the ensemble, as `result.json` counts them."""
    from core import api
    from core.config.options import FitOptions
    from core.evaluation.fit_quality import fit_quality
    from core.evaluation.testing import Tester
    from core.runs.saved import SavedRun
    from core.runs.stages import UserModelStage

    run = api.fit(env, **given)
    memory, saved, ensemble = peak_gigabytes(), SavedRun(RunFolder(run.path)), run.options["ensemble"]
    model = saved.model
    assert isinstance(saved.options, FitOptions) and model
    stage = UserModelStage(saved.options, CPU)

    def test() -> None:
        fit_quality(stage.task, model)
        Tester(stage.task).score(saved.player(stage.task), 200)

    fitter = stage.fitter
    fitter.model.refresh(fitter.log, fitter.rows)
    batch = {name: column[: fitter.batch_size] for name, column in fitter.rows.items()}

    def step() -> int:
        fitter.model.loss(batch).backward()
        return fitter.batch_size * ensemble

    rate = ensemble * run.result["timing"]["train_steps"] / run.result["timing"]["train_seconds"]
    return {"rate": rate, "memory": memory, "seconds": seconds(test), "operations": _operations(step)}


def policy(env: str, given: Values, epochs: int) -> Measured:
    """Training steps a second, from the first epoch on: collection and updates."""
    from core.config.scripts import script_of
    from core.learners.base import Learner
    from core.runs.stages import PolicyStage, open_user_model
    from util.compute import choose_device

    options = script_of(env, "RL").resolve(given)
    assert isinstance(options, Learner.Options)
    device = choose_device(options.cuda)
    stage, steps = PolicyStage(options, device, open_user_model(options, device)), list[float]()
    stage.state()  # as a run does before its first epoch; it builds the optimiser
    took = seconds(lambda: steps.extend(stage.train_epoch(epoch)["steps"] for epoch in range(1, epochs + 1)))
    measured = {"rate": sum(steps) / took, "memory": peak_gigabytes()}
    stage.learner.options = options.changed(step_per_epoch=1)
    return {**measured, "operations": _operations(lambda: int(stage.train_epoch(epochs)["steps"]))}


def gym_steps(name: str, data: str, episodes: int | None) -> Measured:
    """With random actions, resets included."""
    env: Any = gymnasium.make_vec(name, episodes, data=data) if episodes else gymnasium.make(name, data=data)
    env.reset(seed=0)
    actions = [env.action_space.sample() for _ in range(200)] * (5 if episodes else 100)

    def play() -> None:
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if not episodes and (terminated or truncated):
                env.reset()

    return {"rate": len(actions) * (episodes or 1) / seconds(play)}


def serving(run: Path, pool: Literal["all"] | None = None) -> Measured:
    from core.api import Recommender, load

    recommender = load(run)
    assert isinstance(recommender, Recommender)
    history = [(video, 1.0) for video in recommender.videos[:30]]
    times = sorted(
        seconds(lambda: recommender.recommend(recommender.users[0], history, 10, candidates=pool)) for _ in range(201)
    )
    return {"seconds": times[100]}


def first_line(script: Path, *arguments: str) -> Measured:
    """A training script prints its first line once everything is loaded and built."""
    began = time.perf_counter()
    with subprocess.Popen([sys.executable, script, *arguments], stdout=subprocess.PIPE) as process:
        assert process.stdout and process.stdout.readline()
        took = time.perf_counter() - began
        process.stdout.read()
    return {"seconds": took}

"""Each function measures one thing, and is called in a new process so that its peak memory is its own."""

import resource
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import torch
from torch.utils.flop_counter import FlopCounterMode

import environments  # noqa: F401  (registers them)

Measured = dict[str, float]
CPU = torch.device("cpu")


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)


def seconds(work: Callable[[], Any]) -> float:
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
    from environments.KuaishouRec.data import load_kuaishou, log_exposure

    def load() -> None:
        loaded = load_kuaishou(data)
        log_exposure(loaded.log, loaded.catalogue, tau=1000)

    return {"seconds": seconds(load), "memory": peak_gigabytes()}


def user_model(cls: Any, given: dict[str, Any]) -> Measured:
    """Rows a second for each network of the ensemble, as `result.json` counts them."""
    from core import evaluation
    from core.saved import open_run
    from core.stages import UserModelStage
    from core.training import train

    folder, result = train(cls, given)
    memory, run = peak_gigabytes(), open_run(folder, CPU)
    options: Any = run.options
    stage = UserModelStage(options, CPU, None)

    def test() -> None:
        stage.task.fit_quality(run.model)
        evaluation.measure(stage.task, evaluation.play(stage.task, run.agent(stage.task), 200))

    fitter = stage.fitter
    fitter.model.refresh(fitter.log, fitter.rows)
    batch = {name: column[: fitter.batch_size] for name, column in fitter.rows.items()}

    def step() -> int:
        fitter.model.loss(batch).backward()
        return fitter.batch_size * options.ensemble

    rate = options.ensemble * result["timing"]["train_steps"] / result["timing"]["train_seconds"]
    return {"rate": rate, "memory": memory, "seconds": seconds(test), "operations": _operations(step)}


def policy(cls: Any, given: dict[str, Any], epochs: int) -> Measured:
    """Training steps a second, from the first epoch on: collection and updates."""
    from core.recipes import resolve
    from core.stages import PolicyStage
    from util.compute import choose_device

    options = resolve(cls, given)
    stage, began = PolicyStage(options, choose_device(options.cuda), None), time.perf_counter()
    steps = sum(stage.train_epoch(epoch)["steps"] for epoch in range(1, epochs + 1))
    measured = {"rate": steps / (time.perf_counter() - began), "memory": peak_gigabytes()}
    stage.planner.options = options.changed(step_per_epoch=1)
    measured["operations"] = _operations(lambda: int(stage.train_epoch(epochs)["steps"]))
    return measured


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


def serving(run: Path) -> Measured:
    from core.api import load

    recommender: Any = load(run)
    history = [(video, 1.0) for video in recommender.videos[:30]]
    times = sorted(seconds(lambda: recommender.recommend(recommender.users[0], history, 10)) for _ in range(201))
    return {"seconds": times[100]}


def first_line(script: Path, *arguments: str) -> Measured:
    """A training script prints its first line once everything is loaded and built."""
    began = time.perf_counter()
    with subprocess.Popen([sys.executable, script, *arguments], stdout=subprocess.PIPE) as process:
        assert process.stdout and process.stdout.readline()
        took = time.perf_counter() - began
        process.stdout.read()
    return {"seconds": took}

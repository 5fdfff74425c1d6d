"""Stage 3: testing an agent against the true rewards."""

from pathlib import Path
from typing import Any

import numpy as np

from core.metrics import Metrics
from core.rollout import Agent, Episodes, rollout
from core.tasks import Task
from core.user_model.base import UserModel
from util.compute import reseed
from util.files import atomic_file

Played = dict[str, Episodes]  # by protocol


def begin_test(task: Task) -> None:
    reseed(task.options.seed, "test", 0)


def play(task: Task, agent: Agent, episodes: int | None = None) -> Played:
    """Play every protocol with the final test's users, or with only some. They are the same at every call."""
    played = {}
    for protocol in task.protocols:
        begin_test(task)
        world = task.world(protocol)
        user = task.final_users(world) if episodes is None else task.some_users(world, episodes)
        played[protocol.name] = rollout(world, agent, user, protocol)
    return played


def measure(task: Task, played: Played) -> dict[str, Metrics]:
    return {name: task.metrics(episodes) for name, episodes in played.items()}


def final_test(task: Task, agent: Agent, model: UserModel | None) -> tuple[dict[str, Any], Played]:
    """The scores of `result.json`, and the episodes behind them."""
    played = play(task, agent)
    yardsticks = {
        name: measure(task, play(task, each, task.yardstick_episodes)) for name, each in task.yardsticks(model).items()
    }
    offline = not getattr(task.options, "online", False)
    return {
        "data": vars(task.source),
        "offline": offline,
        "test": measure(task, played),
        "yardsticks": yardsticks,
    }, played


def save_episodes(path: Path, task: Task, played: Played) -> None:
    arrays: dict[str, Any] = {}
    for name, episodes in played.items():
        arrays[f"{name}_user"], arrays[f"{name}_action"] = task.export(episodes)
        arrays[f"{name}_reward"], arrays[f"{name}_length"] = (
            episodes.reward.cpu().numpy(),
            episodes.length.cpu().numpy(),
        )
    with atomic_file(path) as file:
        np.savez_compressed(file, **arrays)

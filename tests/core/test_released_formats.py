"""Runs stored by each release keep opening. They were trained on synthetic data, and are never regenerated."""

import numpy as np
import pytest
from helpers import CPU, ROOT

from core.api import load
from core.recipes import resumed
from core.saved import open_run
from util.runs import RunFolder

RUNS = sorted((ROOT / "tests" / "released").glob("*/*"))


@pytest.mark.parametrize("path", RUNS, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_released_policy_still_plays_its_episodes(path):
    run, episodes = open_run(RunFolder(path), CPU), np.load(path / "episodes.npz")
    assert resumed(run.options, {"epoch": 9}, run.config, 1).plain() == {**run.options.plain(), "epoch": 9}
    protocol = "NX_0" if "NX_0_user" in episodes else "FB"
    user, action, reward, length = (
        episodes[f"{protocol}_{name}"][0] for name in ("user", "action", "reward", "length")
    )
    history = list(zip(action, reward, strict=True))[: length - 1]
    assert load(path).recommend(user, history) == pytest.approx(np.atleast_1d(action[length - 1]), abs=1e-4)

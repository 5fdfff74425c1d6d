"""Runs stored by each release keep opening. They were trained on synthetic data, and are never regenerated."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import CPU, ROOT

from core.api import load
from core.cli import evaluate, reproduce, train
from core.options import KuaishouFit, KuaishouPlan, TaobaoPlan
from core.recipes import resumed
from core.saved import open_run
from util.runs import RunFolder, flatten

RUNS = sorted((ROOT / "tests" / "released").glob("*/*-*"))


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


PROJECT = ROOT / "tests" / "released" / "format-1" / "project"
FINISHED = sorted(str(path.parent.relative_to(PROJECT)) for path in PROJECT.glob("saved_models/*/*/*/result.json"))


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A working folder as the release left it, moved to another place."""
    monkeypatch.chdir(shutil.copytree(PROJECT, tmp_path / "project"))


def flags_of(folder):
    config = json.loads(Path(folder, "config.json").read_text())
    plugins = config["options"]["plugin"]
    return ["--data", Path(config["data"]["path"]).name, *(["--plugin", *plugins] if plugins else [])]


def scores(folder):
    result = json.loads(Path(folder, "result.json").read_text())
    return flatten({"test": result["test"], "Random": result["yardsticks"]["Random"]})


@pytest.mark.parametrize("folder", FINISHED)
def test_a_released_run_scores_the_same(project, folder):
    evaluate.run([folder, "--save", "again", *flags_of(folder)])
    assert scores("again") == pytest.approx(scores(folder), rel=1e-4)


@pytest.mark.parametrize(("cls", "folder"), [(KuaishouFit, "DeepFM"), (KuaishouPlan, "CIRS")])
def test_an_unfinished_released_run_ends_as_it_would_have(project, cls, folder):
    train.run(cls, ["--resume", "--message", "unfinished", "--data", "videos"])
    records = RunFolder(Path("saved_models/KuaishouEnv-v0", folder, "unfinished")).read_records()
    unbroken = json.loads(Path("unbroken-losses.json").read_text())[folder]
    assert [record["train"]["loss"] for record in records] == pytest.approx(unbroken, rel=1e-3)


@pytest.mark.parametrize(
    ("cls", "data", "name"), [(KuaishouPlan, "built", "built"), (TaobaoPlan, "shop", "UserModel1")]
)
def test_a_released_user_model_can_be_planned_against(project, cls, data, name):
    short = ["--epoch", "1", "--max_turn", "6", "--step_per_epoch", "100", "--message", "new"]
    train.run(cls, ["--data", data, "--read_message", name, *short])
    assert scores(f"saved_models/{cls.env}/CIRS/new")["test/FB/R_tra"] > 0


def test_a_released_study_reports_the_same(project):
    rows = [line for line in Path("study/report.md").read_text().splitlines() if line.startswith("| tau")]
    Path("study/report.md").unlink()
    reproduce.run(["--report_only", "--out", "study"])
    assert len(rows) == 2 and all(row in Path("study/report.md").read_text() for row in rows)

"""Runs stored by each release keep opening. They were trained on synthetic data, and are never regenerated."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import KUAISHOU_FIT, KUAISHOU_PLAN, ROOT, TAOBAO_PLAN

from core.api import Run, load
from core.api import evaluate as evaluate_run
from core.cli import evaluate, reproduce, train
from core.config.scripts import script_of
from core.runs.saved import SavedRun
from core.runs.training import resumed_options
from util.errors import UserError
from util.runs import RunFolder, flatten

RUNS = sorted((ROOT / "tests" / "released").glob("*/*-*"))


@pytest.mark.parametrize("path", RUNS, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_released_policy_still_plays_its_episodes(path):
    run, episodes = SavedRun(RunFolder(path)), np.load(path / "episodes.npz")
    assert resumed_options(run, {"epoch": 9}).plain() == {**run.options.plain(), "epoch": 9}
    protocol = "NX_0" if "NX_0_user" in episodes else "FB"
    user, action, reward, length = (
        episodes[f"{protocol}_{name}"][0] for name in ("user", "action", "reward", "length")
    )
    history = list(zip(action, reward, strict=True))[: length - 1]
    assert load(path).recommend(user, history) == pytest.approx(np.atleast_1d(action[length - 1]), abs=1e-4)


RELEASED = ROOT / "tests" / "released"
FINISHED = pytest.mark.parametrize(
    ("project", "folder"),
    [
        (project.parent.name, str(path.parent.relative_to(project)))
        for project in sorted(RELEASED.glob("*/project"))
        for path in sorted(project.glob("saved_models/*/*/*/result.json"))
    ],
    indirect=["project"],
)


@pytest.fixture
def project(request, tmp_path, monkeypatch):
    """A working folder as a release left it, moved to another place. All were trained on the first one's data."""
    monkeypatch.chdir(shutil.copytree(RELEASED / getattr(request, "param", "format-1") / "project", tmp_path / "moved"))
    for data in ("videos", "shop", "built"):
        shutil.copytree(RELEASED / "format-1" / "project" / data, data, dirs_exist_ok=True)


def flags_of(folder):
    config = json.loads(Path(folder, "config.json").read_text())
    plugins = config["options"]["plugin"]
    return ["--data", Path(config["data"]["path"]).name, *(["--plugin", *plugins] if plugins else [])]


def scores(folder):
    result = json.loads(Path(folder, "result.json").read_text())
    return flatten({"test": result["test"], "Random": result["yardsticks"]["Random"]})


@FINISHED
def test_a_released_run_scores_the_same(project, folder):
    evaluate.run([folder, "--save", "again", *flags_of(folder)])
    stored = scores(folder)
    assert {name: scores("again")[name] for name in stored} == pytest.approx(stored, rel=1e-4)


@pytest.mark.parametrize(("cls", "folder"), [(KUAISHOU_FIT, "DeepFM"), (KUAISHOU_PLAN, "CIRS")])
def test_an_unfinished_released_run_ends_as_it_would_have(project, cls, folder):
    train.run(cls.name, ["--resume", "--message", "unfinished", "--data", "videos"])
    records = RunFolder(Path("saved_models/KuaishouEnv-v0", folder, "unfinished")).read_records()
    unbroken = json.loads(Path("unbroken-losses.json").read_text())[folder]
    assert [record["train"]["loss"] for record in records] == pytest.approx(unbroken, rel=1e-3)


@pytest.mark.parametrize(
    ("cls", "data", "name"), [(KUAISHOU_PLAN, "built", "built"), (TAOBAO_PLAN, "shop", "UserModel1")]
)
def test_a_released_user_model_can_be_planned_against(project, cls, data, name):
    short = ["--epoch", "1", "--max_turn", "6", "--step_per_epoch", "100", "--message", "new"]
    train.run(cls.name, ["--data", data, "--read_message", name, *short])
    assert scores(f"saved_models/{cls.own.specs['env'].default}/CIRS/new")["test/FB/R_tra"] > 0


def test_a_released_study_reports_the_same(project):
    def rewards():
        lines = Path("study/report.md").read_text().splitlines()
        return [[cell.split(" ± ")[0] for cell in line.split(" | ")[:3]] for line in lines if line.startswith("| tau")]

    released = rewards()
    Path("study/report.md").unlink()
    reproduce.run(["--report_only", "--out", "study"])
    assert len(released) == 2 and rewards() == released


@FINISHED
def test_a_released_run_can_be_extended(project, folder):
    config = json.loads(Path(folder, "config.json").read_text())
    options, names = config["options"], ("user_model_name",) if config["stage"] == "UserModel" else ("model_name",)
    named = [word for name in (*names, "message") for word in (f"--{name}", options[name])]
    train.run(script_of(options["env"], config["stage"]).name, ["--resume", "--epoch", "3", *named, *flags_of(folder)])
    assert len(RunFolder(Path(folder)).read_records()) == 3
    assert evaluate_run(folder).equals(Run(folder).scores)


def test_a_released_runs_kept_weights_and_plugins(project):
    folder = Path("saved_models/KuaishouEnv-v0/CIRS/CIRS")
    assert evaluate_run(folder, data="videos", epoch=2).equals(evaluate_run(folder, data="videos"))
    with pytest.raises(UserError, match=r"made with the plugin my_parts.py"):
        load(folder.with_name("plugin"))

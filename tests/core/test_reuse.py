"""Yardsticks' scores come from the cache only where computing them again would give the same."""

import shutil

import pandas as pd
import pytest

from core import api
from core.evaluation import testing
from environments.rules import KUAISHOU, TAOBAO

SHORT = {"max_turn": 6, "step_per_epoch": 100, "test_num": 2, "epoch": 1}


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CIRS_CACHE", str(tmp_path / "cache"))


def forget(tmp_path):
    entries = list(tmp_path.glob("cache/yardsticks-*.npz"))
    assert entries
    for entry in entries:
        entry.unlink()


@pytest.mark.parametrize("env", [KUAISHOU, TAOBAO])
def test_a_second_test_plays_no_yardstick(runs, monkeypatch, env):
    first = api.evaluate(runs / env / "CIRS" / "CIRS")
    monkeypatch.setattr(testing, "with_model", None)
    monkeypatch.setattr(testing, "without_model", None)
    assert api.evaluate(runs / env / "CIRS" / "CIRS").equals(first)


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 5},
        {"max_turn": 5},
        {"num_leave_compute": 3},
        {"force_length": 4},
        {"top_rate": 0.3},
        {"satiation": True},
        {"tau": 0},
        {"gamma_exposure": 50},
        {"adapt": False},
        {"new_users": True},
        {"max_mcd": 0.1},
        {"reward_terms": "novelty=1"},
    ],
    ids=str,
)
def test_other_settings_get_their_own_scores(runs, tmp_path, change):
    def yardsticks(**given):
        return api.plan(runs / KUAISHOU / "DeepFM" / "UserModel1", out=tmp_path, **SHORT | given).result["yardsticks"]

    usual, changed = yardsticks(), yardsticks(**change)
    forget(tmp_path)
    assert yardsticks(**change) == changed != usual


def test_another_model_and_other_rewards_get_their_own_scores(videos, tmp_path):
    def yardsticks(data, **given):
        short = {"epoch": 1, "max_turn": 6, "num_trajectory": 2}
        return api.fit(KUAISHOU, data=data, out=tmp_path, **short, **given).result["yardsticks"]

    usual = yardsticks(videos)
    assert yardsticks(videos, lr=0.02)["Rule-aware greedy"] != usual["Rule-aware greedy"]
    path = shutil.copytree(videos, tmp_path / "halved") / "small_matrix.csv"
    pd.read_csv(path).eval("watch_ratio = watch_ratio / 2").to_csv(path, index=False)
    halved = yardsticks(path.parent)
    assert all(halved[name]["NX_0"]["R_tra"] < usual[name]["NX_0"]["R_tra"] for name in usual)


def test_a_protocol_that_is_not_played_still_counts(runs, tmp_path):
    """The longest protocol sets the length of Myopic's shortlist."""
    for turns in (10, 100):
        api.evaluate(runs / KUAISHOU / "DeepFM" / "UserModel1", protocol="NX_0", force_length=turns)
    assert len(list(tmp_path.glob("cache/yardsticks-*.npz"))) == 4

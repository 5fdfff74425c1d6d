"""Training ends when it has stopped paying, and a given number of epochs is trained in full."""

import pytest
from helpers import KUAISHOU_PLAN, same_weights

from core import api
from core.cli import train
from core.runs.stopping import is_trained
from environments.rules import KUAISHOU, TAOBAO

SHORT = {"max_turn": 6, "step_per_epoch": 600, "test_num": 2}


@pytest.mark.parametrize(
    ("returns", "converged"),
    [
        ([10, 10, 10], False),
        ([10, 10.05, 9, 10], True),
        ([10, 10, 10, 10.2], False),
        ([5, 10, 9, 9], False),
        ([5, 10, 9, 9, 9], True),
        ([-10, -9.95, -10, -10], True),
        ([-10, -9, -10, -10], False),
    ],
)
def test_convergence_is_judged_by_the_planning_return(returns, converged):
    checkpoint = {"records": [{"train": {"R_tra": each}} for each in returns]}
    assert is_trained(KUAISHOU_PLAN.resolve({}), checkpoint) == converged
    for given in ({"epoch": 20}, {"online": True}, {"recipe": "paper"}):
        assert not is_trained(KUAISHOU_PLAN.resolve(given), checkpoint)


def test_a_policy_stops_by_itself_and_can_go_on(runs, tmp_path):
    model = runs / KUAISHOU / "DeepFM" / "UserModel1"
    run = api.plan(model, out=tmp_path, **SHORT)
    epochs = run.result["epochs"]
    assert 4 <= epochs < 20 and api.plan(model, out=tmp_path, resume=True).result["epochs"] == epochs
    assert api.plan(model, out=tmp_path, resume=True, epoch=30, patience=3).result["epochs"] == epochs
    assert api.plan(model, out=tmp_path, resume=True, epoch=epochs + 2).result["epochs"] == epochs + 2
    assert same_weights(run, api.plan(model, out=tmp_path, message="whole", epoch=epochs + 2, **SHORT))


def test_a_user_model_stops_when_its_steps_are_small(videos, tmp_path):
    """An epoch is 19 steps, so the rates are down to a tenth in the fourth."""
    given = {
        "data": videos,
        "out": tmp_path,
        "max_turn": 6,
        "num_trajectory": 2,
        "lr_half_life": 19,
        "batch_size": 1000,
    }
    assert api.fit(KUAISHOU, **given).result["epochs"] == 4
    assert api.fit(KUAISHOU, **given, epoch=5, resume=True).result["epochs"] == 5


def test_a_user_model_that_ran_out_of_patience_says_so_and_can_be_given_more(shop, tmp_path, capsys):
    flags = ["--data", shop, "--out", str(tmp_path), "--max_turn", "2", "--ensemble", "1", "--lr", "auto"]
    train.run("CIRS-UserModel-taobao.py", [*flags, "--patience", "1", "--epoch", "12"])
    epochs = api.Run(tmp_path / TAOBAO / "MLP" / "UserModel1").result["epochs"]
    assert f"converged after {epochs} of at most 12 epochs" in capsys.readouterr().out
    assert api.fit(TAOBAO, out=tmp_path, resume=True, patience=12).result["epochs"] == 12

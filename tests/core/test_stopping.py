"""Training ends when it has stopped paying, and a given number of epochs is trained in full."""

import pytest
from helpers import KUAISHOU_PLAN, same_weights

from core import api
from core.runs.stopping import has_converged
from environments.rules import KUAISHOU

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
    records = [{"train": {"R_tra": each}} for each in returns]
    assert has_converged(KUAISHOU_PLAN.resolve({}), records) == converged
    for given in ({"epoch": 20}, {"online": True}, {"recipe": "paper"}):
        assert not has_converged(KUAISHOU_PLAN.resolve(given), records)


def test_a_policy_stops_by_itself_and_can_go_on(runs, tmp_path):
    model = runs / KUAISHOU / "DeepFM" / "UserModel1"
    run = api.plan(model, out=tmp_path, **SHORT)
    epochs = run.result["epochs"]
    assert 4 <= epochs < 20 and api.plan(model, out=tmp_path, resume=True).result["epochs"] == epochs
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

"""Coat, and the distance rule."""

import shutil

import gymnasium
import numpy as np
import pytest
import torch
from helpers import COAT_FIT, COAT_PLAN, CPU, KUAISHOU_PLAN

from core import api
from core.baselines.static import ScoreAgent
from core.cli import data as data_cli
from core.cli import evaluate, train
from core.tasks import load_task
from environments.rollout import rollout
from util.errors import UserError


@pytest.fixture
def coat(reference):
    return str(reference / "data" / "coat")


@pytest.mark.parametrize("rule", ["distance", "distance-paper"])
def test_the_distance_rule_against_its_definition(videos, rule):
    task = load_task(KUAISHOU_PLAN.resolve({"data": videos, "exit_rule": rule, "num_leave_compute": 4}), CPU)
    columns = np.nan_to_num(task.data.matrix).T[:12]
    distance = np.linalg.norm(columns[:, None] - columns, axis=2)
    task.options = task.options.changed(leave_threshold=(threshold := np.quantile(distance, 0.2) + 1e-3))
    actions, world = torch.randint(12, (9, 40), generator=torch.manual_seed(0)), task.world()
    world.reset(torch.zeros(40, dtype=torch.long))
    for turn, action in enumerate(actions):
        size = min(turn, 4 - turn) if rule == "distance-paper" and turn < 4 else min(turn, 4)
        wanted = (distance[actions[turn - size : turn], action] < threshold).any(0)
        assert world.step(action)[1].tolist() == wanted.tolist()


@pytest.mark.parametrize(("rule", "score"), [("paper", 28.6), ("bubble", 26.2)])
def test_published_checks(coat, rule, score):
    task = load_task(COAT_FIT.resolve({"data": coat, "exit_rule": rule}), CPU)
    distances = task.data.squared_distances.sqrt()
    assert np.percentile(distances, [10, 50, 90]) == pytest.approx([7.48331477, 10.67707825, 16.1245155])
    assert task.source.paper and task.headline.name == "FB" and task.catalogue.user_answers.shape == (290, 14)
    torch.manual_seed(0)
    episodes = rollout(task.world(), ScoreAgent(task.truth.matrix, epsilon=1), torch.arange(290).repeat(40))
    assert episodes.reward.sum(1).mean() == pytest.approx(score, abs=0.5)


def test_without_data_it_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for start in (lambda: train.run(COAT_FIT.name, []), lambda: gymnasium.make("CoatEnv-v0")):
        with pytest.raises(UserError, match="download coat"):
            start()


def test_from_download_to_serving(coat, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    data_cli.run(["download", "coat", "--mirror", f"file://{shutil.copytree(coat, tmp_path / 'mirror')}"])
    (tmp_path / "data" / "coat" / "test.ascii").write_text("never read")
    train.run(COAT_FIT.name, ["--epoch", "6"])
    train.run(COAT_PLAN.name, ["--epoch", "2", "--exit_rule", "paper"])
    run = api.Run("saved_models/CoatEnv-v0/CIRS/CIRS")
    test, episodes = run.result["test"], np.load(run.path / "episodes.npz")
    assert test["FB"]["R_tra"] > 80 and test["FB"]["repeat_rate"] > 0.2 and test["NX_0"]["repeat_rate"] == 0
    assert api.evaluate(run, max_turn=60, protocol="FB").len_tra[0] > 55
    assert episodes["FB_user"].tolist() == list(range(290))
    history = list(zip(episodes["FB_action"][5], episodes["FB_reward"][5], strict=True))
    served = api.load(run)
    assert [served.recommend(5, history[:turn], repeats=True)[0] for turn in range(12)] == [a for a, _ in history[:12]]
    assert len(served.recommend({"gender": "men", "age": "20-30"}, k=3)) == 3
    evaluate.run(["saved_models/CoatEnv-v0/DeepFM/UserModel1", "--user", "5", "--not_softmax"])
    assert "The user left: the item of turn 0 is 0 away" in capsys.readouterr().out
    env = gymnasium.make("CoatEnv-v0")
    env.reset(seed=0)
    assert [env.step(3)[2] for _ in range(2)] == [False, True]

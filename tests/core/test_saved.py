"""Using what was trained: `CIRS-evaluate.py` and `core.api`."""

import json
import shutil

import numpy as np
import pytest
from helpers import KUAISHOU_FIT, KUAISHOU_PLAN, train

from core.api import load
from core.cli import evaluate
from util.errors import UserError

POLICY, MODEL = "KuaishouEnv-v0/CIRS/CIRS", "KuaishouEnv-v0/DeepFM/UserModel1"


def retest(folder, scratch, *flags):
    evaluate.run([str(folder), "--save", str(scratch), *flags])
    return json.loads((scratch / "result.json").read_text())


@pytest.mark.parametrize("name", [POLICY, MODEL, "VirtualTB-v0/CIRS/CIRS", "VirtualTB-v0/MLP/UserModel1"])
def test_defaults_reproduce_the_result(runs, tmp_path, name):
    again, stored = retest(runs / name, tmp_path), json.loads((runs / name / "result.json").read_text())
    assert (again["test"], again["yardsticks"]) == (stored["test"], stored["yardsticks"])


def test_other_settings(runs, tmp_path):
    test = retest(
        runs / POLICY,
        tmp_path / "a",
        "--max-turn",
        "40",
        "--leave_threshold",
        "9",
        "--protocol",
        "NX_0",
        "--epoch",
        "1",
    )["test"]
    assert list(test) == ["NX_0"] and test["NX_0"]["len_tra"] == 40
    tired, fresh = (
        retest(runs / POLICY, tmp_path / flag, f"--{flag}")["test"]["FB"] for flag in ("satiation", "no_satiation")
    )
    assert tired["R_tra"] < fresh["R_tra"]
    assert retest(runs / MODEL, tmp_path / "c", "--not_softmax")["test"]["FB"]["len_tra"] == 2
    with pytest.raises(UserError, match="--epsilon does not apply"):
        evaluate.run([str(runs / POLICY), "--epsilon", "0.1"])


def test_a_session_and_the_bubble(runs, tmp_path, capsys):
    episodes = np.load(runs / POLICY / "episodes.npz")
    user, shown = str(episodes["NX_0_user"][3]), episodes["NX_0_action"][3, : episodes["NX_0_length"][3]]
    evaluate.run([str(runs / POLICY), "--user", user])
    assert [int(line.split()[1]) for line in capsys.readouterr().out.splitlines()[3:-1]] == shown.tolist()
    evaluate.run([str(runs / MODEL), "--user", user, "--not_softmax", "--protocol", "FB"])
    assert "was also shown at turn 0" in capsys.readouterr().out
    evaluate.run([str(runs / "VirtualTB-v0/MLP/UserModel1"), "--user", "3"])
    assert "The user left: the weights were 0.00 from" in capsys.readouterr().out
    evaluate.run([str(runs / MODEL), str(runs / POLICY), "--bubble", str(tmp_path / "bubble.pdf")])
    assert (tmp_path / "bubble.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize("recipe", ["tuned", "paper"])
def test_the_api_agrees_with_evaluation_and_needs_no_data(tmp_path, videos, recipe):
    shared = {"out": str(tmp_path), "epoch": 1, "max_turn": 12, "recipe": recipe}
    train(KUAISHOU_FIT, {**shared, "data": str(shutil.copytree(videos, tmp_path / "data"))})
    folder, _ = train(KUAISHOU_PLAN, {**shared, "step_per_epoch": 2000, "is_greedy": True})
    shutil.rmtree(tmp_path / "data")
    recommender, episodes = load(folder.path), np.load(folder.episodes)
    asked = [
        (user, list(zip(shown[:turn], reward[:turn], strict=True)), shown[turn])
        for user, shown, reward in zip(
            *(episodes[f"NX_10_{name}"] for name in ("user", "action", "reward")), strict=True
        )
        for turn in range(10)
    ]
    users, histories, expected = zip(*asked, strict=True)
    answers = recommender.recommend_many(users, histories, k=3)
    assert [answer[0] for answer in answers] == list(expected)
    assert recommender.recommend(users[7], histories[7], k=3) == answers[7]


def test_taobao_api_agrees_with_evaluation(runs):
    episodes = np.load(runs / "VirtualTB-v0/CIRS/CIRS/episodes.npz")
    action, reward, last = episodes["FB_action"][0], episodes["FB_reward"][0], episodes["FB_length"][0] - 1
    for turn in (0, last):
        history = list(zip(action[:turn], reward[:turn], strict=True))
        assert load(runs / "VirtualTB-v0/CIRS/CIRS").recommend(episodes["FB_user"][0], history) == pytest.approx(
            action[turn], abs=1e-4
        )


def test_api_errors_and_edges(runs):
    recommender = load(runs / MODEL)
    user, video = recommender.users[0], recommender.videos[0]
    assert sorted(recommender.recommend(user, [(video, 1)], k=999)) == recommender.videos[1:]
    for arguments, message in (
        ((-5,), "unknown user -5"),
        ((user, [("x", 1)]), "unknown video 'x'"),
        ((user, [video]), "pairs"),
    ):
        with pytest.raises(UserError, match=message):
            recommender.recommend(*arguments)

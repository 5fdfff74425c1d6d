"""Against outputs of the authors' code."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import (
    KUAISHOU_FIT,
    KUAISHOU_PLAN,
    TAOBAO_PLAN,
    catalogue_of,
    episodes_of,
    golden_catalogue,
    log_of,
    metrics_of,
    options_of,
    rules_of,
    step_through,
)
from pytest import approx

from core.planning.catalogue import CatalogueReward
from core.planning.taobao import TaobaoReward
from core.user_model.kuaishou import VideoModel
from environments import overexposure
from environments.catalogue.dominance import dominant_tags
from environments.catalogue.world import CatalogueWorld, MatrixReward
from environments.rules import CatalogueRules, TaobaoRules
from environments.VirtualTaobao.data import load_simulator
from environments.VirtualTaobao.simulator import ATTRIBUTE_SIZES
from environments.VirtualTaobao.world import TaobaoWorld


@pytest.fixture(scope="module")
def simulator(reference):
    return load_simulator(reference / "data" / "virtualtaobao")[0]


def settings(case):
    return {name: case[name] for name in ("num_leave_compute", "leave_threshold", "max_turn")}


def done(left, max_turn):
    return [each or turn >= max_turn - 1 for turn, each in enumerate(left)]


def test_taobao_networks(golden, simulator):
    stored = {name: torch.tensor(values).float() for name, values in golden("taobao_networks").items()}
    groups = simulator.logits("generator_model", stored["z"]).split(ATTRIBUTE_SIZES, 1)
    assert torch.cat([each.softmax(1) for each in groups], 1) == approx(stored["generator_probs"], abs=1e-5)
    inputs = torch.column_stack((stored["user"], stored["page"], stored["action"]))
    for name, given, key in (
        ("action_model", inputs, "action_logits"),
        ("leave_model", stored["user"], "leave_logits"),
    ):
        assert ((simulator.logits(name, given) - stored[key]).abs().amax(1) <= 1e-5 * stored[key].abs().amax(1)).all()


def test_taobao_clicks(golden, simulator):
    torch.manual_seed(0)
    for case in golden("taobao_clicks"):
        count, (low, high) = case["n"], {"zero": (0, 0), "uniform_-1_1": (-1, 1), "uniform_0_1": (0, 1)}[case["action"]]
        page = torch.arange(count) % (1 if case["pages"] == "0" else 50)
        inputs = simulator.draw_users(count), page, low + (high - low) * torch.rand(count, 27)
        clicks = simulator.respond(*inputs)[0]
        assert float(clicks.double().mean()) == approx(case["mean"], abs=6 * case["se"])
        assert float(simulator.expected_clicks(*inputs).mean()) == approx(
            case["expected_mean"], abs=6 * case["expected_se"]
        )
        ours, theirs = np.bincount(clicks, minlength=11), np.array(case["histogram"])
        assert (abs(ours - theirs) <= 4.5 * np.sqrt(ours + theirs)).all()  # both are samples


def test_taobao_exit(golden, simulator):
    user = simulator.draw_users(1)[0]
    for case in golden("taobao_exit"):
        for rule, key in (("bubble", "leave_readme"), ("paper", "leave")):
            world = TaobaoWorld(simulator, rules_of(TaobaoRules, exit_rule=rule, **settings(case)))
            left = step_through(world, user, torch.tensor(case["actions"]).float())[1]
            assert left == case[key], case["kind"]
        assert done(left, case["max_turn"]) == case["done"]


def test_kuaishou_exit(golden):
    stored = golden("kuaishou_exit")
    catalogue = golden_catalogue(stored["catalogue"])
    reward = MatrixReward(torch.tensor(stored["catalogue"]["watch_ratio"], dtype=torch.float64))
    for case in stored["cases"]:
        for rule, key in (("bubble", "leave_readme"), ("paper", "leave")):
            world = CatalogueWorld(catalogue, rules_of(CatalogueRules, exit_rule=rule, **settings(case)), reward)
            rewards, left = step_through(world, case["user"], case["actions"])
            assert left == case[key], case["kind"]
        assert (rewards, done(left, case["max_turn"])) == (approx(case["reward"], abs=1e-9), case["done"])
    tags = torch.tensor(catalogue.tags).double()
    assert overexposure.jaccard(tags, tags).numpy() == approx(np.array(stored["catalogue"]["jaccard_by_raw_id"]))


def test_exposure_of_logs(golden):
    taobao, kuaishou = golden("exposure_logs")["taobao"], golden("exposure_logs")["kuaishou"]
    for case in taobao["cases"]:
        found = overexposure.over_sessions(np.array(taobao["page"]) - 1, np.array(taobao["actions"]), case["tau"])
        assert found == approx(case["exposure"], abs=1e-5)
    log = log_of(kuaishou["user"], kuaishou["item"], time=kuaishou["timestamp"])
    for case in kuaishou["cases"]:
        found, _ = overexposure.over_log(
            log.user, log.time, log.video, catalogue_of(kuaishou["tags_by_raw_id"]).tags, case["tau"], ties=True
        )
        assert found == approx(case["exposure"], rel=1e-6, abs=1e-8)  # stored in single precision


def check_planning(world, case, actions):
    rewards, left = step_through(world, torch.tensor(case["user"]), actions)
    assert rewards == approx([max(reward, 0) for reward in case["reward"]], rel=1e-5, abs=1e-5)
    assert done(left, world.rules.max_turn) == case["done"]
    world.reset(world.user)
    for action, exposure in zip(actions.split(1), case["exposure"], strict=True):
        assert float(world.reward.overexposure(world, action)) == approx(exposure, rel=1e-5, abs=1e-6)
        world.step(action)


def test_kuaishou_planning(golden):
    stored = golden("simulated_env")["kuaishou"]
    catalogue = golden_catalogue(stored["catalogue"])
    model = VideoModel(options_of(KUAISHOU_FIT, objective="squared"), catalogue).freeze()
    model.matrix = torch.tensor(stored["normed_mat"])
    model.effect.user.copy_(torch.tensor(stored["alpha_by_raw_user"]))
    model.effect.video.copy_(torch.tensor(stored["beta_by_raw_item"]))
    for case in stored["cases"]:
        given = {name: case[name] for name in ("version", "tau", "gamma_exposure", "r_decay")}
        options = options_of(KUAISHOU_PLAN, exit_rule="paper", adapt=False, is_ab=case["use_alpha_beta"], **given)
        check_planning(
            CatalogueWorld(model.catalogue, options, CatalogueReward(options, model)),
            case,
            torch.tensor(case["actions"]),
        )


def test_taobao_planning(golden, simulator):
    stored, seen = golden("simulated_env")["taobao"], []

    def interest(observation, action, *doubts):
        seen.append(observation[0, 88:].tolist())
        return (
            torch.cat((observation, action), 1) @ torch.tensor(stored["model_weights"]) + stored["model_bias"]
        ).clamp(0, 10)

    for case in stored["cases"]:
        if min(case["reward"]) < 0:  # the authors' unclipped v2 reward feeds back into the model, so stop after it
            turns = 1 + next(turn for turn, reward in enumerate(case["reward"]) if reward < 0)
            case = {
                name: value[:turns] if name != "user" and isinstance(value, list) else value
                for name, value in case.items()
            }
        options = options_of(
            TAOBAO_PLAN,
            exit_rule="paper",
            caution=0,
            **{name: case[name] for name in ("version", "tau", "gamma_exposure")},
        )
        seen.clear()
        world = TaobaoWorld(
            simulator, options, TaobaoReward(options, SimpleNamespace(doubted_interest=interest, anchor=0))
        )
        check_planning(world, case, torch.tensor(case["actions"]).float())
        assert np.array(seen[: len(case["actions"])]) == approx(np.array(case["model_dynamic_input"]), abs=1e-4)


def test_metrics(golden):
    stored = golden("metrics")
    catalogue, matrix = golden_catalogue(stored["catalogue"]), torch.tensor(stored["catalogue"]["watch_ratio"])
    log = log_of([0] * len(stored["train_item"]), stored["train_item"], stored["train_watch_ratio"])
    assert np.flatnonzero(dominant_tags(log, catalogue.tags, 0.01)).tolist() == [stored["domination"][0][0] - 1]
    for case in stored["cases"]:
        episodes = episodes_of(
            *zip(*((each["user"], each["actions"]) for each in case["episodes"]), strict=True), matrix
        )
        found = metrics_of(catalogue, log, top_rate=case["top_rate"])(episodes)
        expected = {**case["result"], "MCD": case["result"]["ifeat_feat"]}
        for name in ("R_tra", "len_tra", "ctr", "CV", "CV_turn", "MCD"):
            assert found[name] == approx(float(expected[name]), abs=1e-5), (name, case["top_rate"])

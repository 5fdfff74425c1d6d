"""Exit rules and overexposure against slow, obvious versions."""

import math

import numpy as np
import pytest
import torch
from helpers import catalogue_of, random_tags, rules_of, step_through
from pytest import approx

from environments import overexposure
from environments.catalogue.world import CatalogueWorld, Exposure, MatrixReward
from environments.exits import ExitRule
from environments.rules import EXIT_RULES, CatalogueRules, TaobaoRules
from environments.VirtualTaobao.demo import make_simulator
from environments.VirtualTaobao.world import TaobaoWorld


def tag_distance(first, second):
    shared = set(first) & set(second)
    return len({*first, *second}) / len(shared) if shared else math.inf


@pytest.mark.parametrize("rule", ["bubble", "paper"])
@pytest.mark.parametrize("seed", range(12))
def test_kuaishou_exit(rule, seed):
    rng = np.random.default_rng(seed)
    tags, size, threshold = random_tags(rng, 15), int(rng.integers(1, 7)), int(rng.integers(3))
    rules = rules_of(CatalogueRules, exit_rule=rule, num_leave_compute=size, leave_threshold=threshold)
    actions, expected = rng.integers(15, size=25), []
    for turn, action in enumerate(actions):
        length = size if rule == "bubble" or turn >= size else min(turn, size - turn)
        window = [tags[each] for each in actions[max(0, turn - length) : turn]]
        if rule == "bubble":
            expected.append(sum(bool(set(each) & set(tags[action])) for each in window) > threshold)
        else:
            expected.append(any(sum(tag in each for each in window) > threshold for tag in tags[action]))
    world = CatalogueWorld(catalogue_of(tags), rules, MatrixReward(torch.zeros(3, 15)))
    assert step_through(world, 0, actions)[1] == expected


@pytest.mark.parametrize("rule", ["bubble", "paper"])
@pytest.mark.parametrize("size", [1, 2, 5])
def test_taobao_exit(rule, size):
    simulator = make_simulator(0)
    actions = np.pad(np.random.default_rng(size).integers(-1, 2, (60, 3)), ((0, 0), (0, 24))).astype("f")
    lags = range(1, size + 1 if rule == "bubble" else size)
    near = (lambda distance: distance < 1) if rule == "bubble" else (lambda distance: distance <= 1)
    expected = [any(near(math.dist(actions[t], actions[t - lag])) for lag in lags if lag <= t) for t in range(60)]
    world = TaobaoWorld(simulator, rules_of(TaobaoRules, exit_rule=rule, num_leave_compute=size, leave_threshold=1))
    assert step_through(world, simulator.draw_users(1)[0], actions)[1] == expected


def test_original_rule_ends_at_the_drawn_length():
    simulator = make_simulator(0)
    world = TaobaoWorld(simulator, rules_of(TaobaoRules, exit_rule="original"))
    world.reset(world.draw_users(200))
    left = torch.stack([world.step(torch.zeros(200, 27))[1] for _ in range(100)], 1)
    assert torch.equal(left.int().argmax(1) + 1, world.exit_rule.length) and len(world.exit_rule.length.unique()) > 5


@pytest.mark.parametrize("tau", [0.5, 30, 1000])
@pytest.mark.parametrize("ties", [False, True])
def test_exposure_of_a_log(tau, ties):
    rng = np.random.default_rng(0)
    tags = [[tag * 13 for tag in each] for each in random_tags(rng, 12)]  # more tags than one word of bits holds
    user, video = np.repeat(np.arange(3, dtype=np.int32), 40), rng.integers(12, size=120, dtype=np.int32)
    time = np.cumsum(rng.choice([0, 0.25, 7, 900], 120))
    time[37:40] = np.nan

    def slow(tau):
        def term(row, other):
            gap = time[row] - time[other]
            counts = gap > 0 or (ties and gap == 0)
            return math.exp(-(gap or 1) * tag_distance(tags[video[row]], tags[video[other]]) / tau) if counts else 0

        return np.array(
            [sum(term(row, other) for other in range(row) if user[other] == user[row]) for row in range(120)]
        )

    sums, slopes = overexposure.over_log(user, time, video, catalogue_of(tags).tags, tau, ties=ties)
    assert sums == approx(slow(tau), rel=1e-5, abs=1e-7)
    assert sums * slopes == approx((slow(tau * 1.0001) - slow(tau)) / 1e-4, rel=1e-2, abs=1e-5)


def test_exposure_of_a_log_longer_than_one_threads_share():
    rows = 150_000
    user, tags = np.arange(rows, dtype=np.int32) // 3, catalogue_of([[0]]).tags
    sums, _ = overexposure.over_log(user, np.arange(rows, dtype=float), np.zeros(rows, np.int32), tags, 1)
    assert np.allclose(sums.reshape(-1, 3), [0, math.exp(-1), math.exp(-1) + math.exp(-2)])


def test_exposure_of_sessions():
    page, action = np.array([3, 4, 0, 1, 2, 0, 0, 1]), np.random.default_rng(0).uniform(-1, 1, (8, 27))
    starts = [0, 0, 2, 2, 2, 5, 6, 6]
    expected = [
        sum(math.exp(-(row - k) * math.dist(action[row], action[k]) / 9) for k in range(starts[row], row))
        for row in range(8)
    ]
    assert overexposure.over_sessions(page, action, 9) == approx(expected, rel=1e-5)


@pytest.mark.parametrize("tau", [0.001, 0.7, 20])
def test_satiation_over_turns(tau):
    rng = np.random.default_rng(1)
    tags, actions, beta = random_tags(rng, 10), rng.integers(10, size=28), torch.linspace(0.5, 2, 10)
    reward = MatrixReward(torch.full((3, 10), 2.0), Exposure(tau, torch.tensor([1, 3.0, 1]), beta))
    sums = [
        sum(math.exp(-(t - k) * tag_distance(tags[actions[t]], tags[actions[k]]) / tau) for k in range(t))
        for t in range(28)
    ]
    expected = [2 / (1 + 3 * float(beta[action]) * total) for action, total in zip(actions, sums, strict=True)]
    assert step_through(
        CatalogueWorld(
            catalogue_of(tags),
            rules_of(
                CatalogueRules,
            ),
            reward,
        ),
        1,
        actions,
    )[0] == approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("tags", "given", "caveat"),
    [
        ([[0], [0], [1]], {}, None),
        ([[0], [0], [1]], {"leave_threshold": 1}, "can never fire"),
        ([[0], [0], [1]], {"num_leave_compute": 5, "leave_threshold": 2, "max_turn": 3}, "can never fire"),
        ([[0], [1], [2]], {}, "only on an exact repeat"),
        ([[0, 1], [0], [0, 2]], {}, "always fires"),
        (None, {}, None),
        (None, {"leave_threshold": 0}, "can never fire"),
        (None, {"exit_rule": "paper", "num_leave_compute": 1}, "can never fire"),
        (None, {"leave_threshold": 10.5}, "always fires"),
    ],
)
def test_a_rule_that_decides_nothing_says_so(tags, given, caveat, capsys):
    if tags:
        world = CatalogueWorld(catalogue_of(tags), rules_of(CatalogueRules, **given), MatrixReward(torch.zeros(3, 3)))
    else:
        world = TaobaoWorld(make_simulator(0), rules_of(TaobaoRules, **given))
    world.warn_of_idle_rule()
    said = capsys.readouterr().err
    assert caveat in said if caveat else not said


@pytest.mark.parametrize(("declared", "seen"), [({}, 30), ({"memory": 3}, 3)])
def test_a_rule_sees_the_same_turns_whatever_the_reward_remembers(declared, seen):
    def leaves(self, world, candidates):
        assert world.recent.shape[1] == seen
        return candidates < 0

    EXIT_RULES.register("mine")(type("Mine", (ExitRule,), {**declared, "leaves": leaves}))
    for satiation in (None, Exposure(5, torch.ones(3), torch.ones(2))):
        reward = MatrixReward(torch.ones(3, 2), satiation)
        world = CatalogueWorld(catalogue_of([[0], [1]]), rules_of(CatalogueRules, exit_rule="mine"), reward)
        assert step_through(world, 0, [0, 1])[1] == [False, False]

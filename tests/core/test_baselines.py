import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import (
    CPU,
    KUAISHOU_FIT,
    KUAISHOU_PLAN,
    catalogue_of,
    episodes_of,
    log_of,
    metrics_of,
    options_of,
    rules_of,
    stage_of,
    step_through,
    yardsticks,
)
from pytest import approx

from core import api
from core.baselines.static import ScoreAgent, StaticPlayer
from core.baselines.successors import GaussianEnsemble, LogEntropy, LowVariance
from core.evaluation.testing import Tester as Examiner
from core.evaluation.testing import always
from core.evaluation.yardsticks import RuleAwareGreedy
from core.runs.saved import SavedRun
from core.user_model.kuaishou import VideoModel
from environments.catalogue.dominance import dominant_tags, liked
from environments.catalogue.world import CatalogueWorld, MatrixReward
from environments.rollout import FREE, NO_REPEAT, Protocol, rollout
from environments.rules import KUAISHOU, CatalogueRules
from environments.VirtualTaobao.agents import WeightAgent
from util.errors import UserError
from util.runs import RunFolder

CATALOGUE = catalogue_of([[0], [0], [0, 1], [2]])
SCORES = torch.tensor([[4.0, 3, 2, 1]]).repeat(3, 1)


def play(agent, protocol, episodes=1):
    torch.manual_seed(0)
    world = CatalogueWorld(CATALOGUE, rules_of(CatalogueRules, max_turn=4), MatrixReward(SCORES))
    return rollout(world, agent, torch.zeros(episodes, dtype=torch.long), protocol)


def test_protocols():
    greedy = ScoreAgent(SCORES)
    assert play(greedy, FREE).action.tolist() == [[0, 0]]
    assert play(greedy, NO_REPEAT).reward.tolist() == [[4, 3]]  # the turn on which the user leaves is rewarded
    assert play(greedy, Protocol("NX_4", True, 4)).action.tolist() == [[0, 1, 2, 3]]


def test_rule_aware_greedy():
    agent = RuleAwareGreedy(SCORES)
    assert play(agent, FREE).action.tolist() == [[0, 3, 0, 3]]
    assert play(agent, NO_REPEAT).action.tolist() == [[0, 3, 1, 2]]


@pytest.mark.parametrize(
    ("choice", "expected"),
    [
        ({"epsilon": 0.2}, [0.85, 0.05, 0.05, 0.05]),
        ({"epsilon": 1}, [0.25] * 4),
        ({"temperature": 2.0}, (SCORES[0] / 2).softmax(0).tolist()),
    ],
)
def test_random_choices(choice, expected):
    action = play(ScoreAgent(SCORES, **choice), Protocol("NX_4", True, 4), 20_000).action
    assert (action[:, 0].bincount() / 20_000).tolist() == approx(expected, abs=0.015)
    assert (action.sort(1).values == torch.arange(4)).all()


def test_ucb_bonus():
    agent, counts, expected = ScoreAgent(SCORES / 10, ucb=True), np.ones(4), []
    for _ in range(9):
        expected.append(int(np.argmax(SCORES[0].numpy() / 10 + np.sqrt(2 * np.log(counts.sum()) / counts))))
        counts[expected[-1]] += 2
    assert play(agent, Protocol("", False, 9), 2).action.tolist() == [expected] * 2 and len(set(expected)) == 4


def test_taobao_epsilon_is_uniform_over_the_whole_space():
    world = SimpleNamespace(user=torch.zeros(5000), device=CPU)
    action = WeightAgent(lambda _: torch.zeros(5000, 27), 0.1).act(world, None)
    assert float(action.any(1).float().mean()) == approx(0.1, abs=0.02) and action.min() < -0.99 < 0.99 < action.max()


def test_entropy_term_on_a_tiny_log():
    log = log_of([0] * 6 + [1] * 3 + [2] * 3, [0, 1, 2, 0, 1, 3, 1, 0, 2, 0, 1, 2], time=range(12))
    term = LogEntropy(
        VideoModel(
            options_of(
                KUAISHOU_FIT,
            ),
            CATALOGUE,
        ),
        log,
    )

    def entropy(*counts):
        return -sum(count / sum(counts) * math.log(count / sum(counts)) for count in counts) / math.log(len(counts))

    # After 0 come 1, 1, 2, 1; after 1 come 2, 3, 0, 2; after {0, 1} come 2, 3, 2, 2; nothing follows 3.
    expected = np.array([entropy(3, 1) + 1, entropy(2, 1, 1) + entropy(3, 1), 2 * entropy(3, 1), 2])
    expected -= 2 * entropy(3, 1)  # the least of H1, and of H2
    assert step_through(
        CatalogueWorld(
            CATALOGUE,
            rules_of(
                CatalogueRules,
            ),
            term,
        ),
        0,
        [0, 1, 0, 3],
    )[0] == approx(expected)


def test_variance_term_takes_the_largest():
    model = GaussianEnsemble(options_of(KUAISHOU_FIT, ensemble=3, init_std=0.5), CATALOGUE).eval().requires_grad_(False)
    pairs = torch.cartesian_prod(torch.arange(3), torch.arange(4)).T
    largest = torch.stack([member(*pairs)[:, 1].clamp(-10, 5).exp() for member in model.members]).amax(0)
    assert LowVariance(model, None).matrix.flatten() == approx(largest.max() - largest, abs=1e-3)


def test_repeats_diversity_and_novelty():
    metrics = metrics_of(CATALOGUE, log_of([0] * 4, [0, 0, 1, 2]), test_num=2)
    found = metrics(episodes_of([0, 1, 2], [[0, 2, 0], [1], [3, 0]], SCORES))
    assert found["repeat_rate"] == approx(1 / 6) and found["diversity"] == approx((1 / 3 + 1) / 2)
    assert found["novelty"] == approx((3 * math.log(2) + 3 * math.log(4)) / 6)
    assert (found["CV"], found["CV_sample"]) == (1, 0.75)


@pytest.mark.parametrize("name", ["KuaishouEnv-v0/DeepFM", "VirtualTB-v0/MLP"])
def test_yardsticks_keep_users_and_rank_as_they_should(runs, name):
    run = SavedRun(RunFolder(runs / name / "UserModel1"))
    task = run.task({})
    scores = {
        name: Examiner(task).score(always(agent), 50)["FB"] for name, agent in yardsticks(task, run.model).items()
    }
    random, greedy, oracle = (scores[name] for name in ("Random", "Rule-aware greedy", "Oracle"))
    assert greedy["len_tra"] == oracle["len_tra"] == 12 and 2 * random["R_tra"] < greedy["R_tra"] < oracle["R_tra"]


@pytest.mark.parametrize("time", [None, [0] * 6 + [86_400] * 6])
def test_a_log_without_an_order_has_no_entropy_term(time, capsys):
    log = log_of([0] * 12, [0, 1, 2, 0, 1, 3, 1, 0, 2, 0, 1, 2], time=time)
    term = LogEntropy(VideoModel(options_of(KUAISHOU_FIT), CATALOGUE), log)
    assert step_through(CatalogueWorld(CATALOGUE, rules_of(CatalogueRules), term), 0, [0, 1, 0, 3])[0] == [0] * 4
    assert "no order" in capsys.readouterr().err


def test_dorl_plans_on_plain_deepfms_with_its_lowest_reward_at_zero(tmp_path, videos):
    fit = {"data": videos, "out": tmp_path, "user_model_name": "DeepFM-Gaussian", "epoch": 1, "max_turn": 12}
    assert api.fit(KUAISHOU, **fit).result["fit"]["effect"] == {"mean_exposure": 0}
    stage = stage_of(tmp_path, KUAISHOU_PLAN, model_name="DORL")
    reward, mean = stage.learner.world.reward, stage.model.matrix
    (first, variance), (second, entropy) = reward.terms
    assert (first, second, reward.exposure, len(stage.model.members)) == (0.05, 5, None, 5)
    assert torch.equal(reward.rescaled(mean), mean - mean.min()) and mean.min() > 0
    assert variance.matrix.min() == 0 and [float(values.min()) for _, values in entropy.tables] == [0, 0]

    api.fit(KUAISHOU, **fit, tau=60)
    with pytest.raises(UserError, match="MOPO plans on a user model without CIRS's overexposure term"):
        stage_of(tmp_path, KUAISHOU_PLAN, model_name="MOPO")
    assert stage_of(tmp_path, KUAISHOU_PLAN, model_name="DORL", tau=None).learner.world.reward.exposure


def test_each_protocol_has_its_own_temperature(runs):
    run = SavedRun(RunFolder(runs / "KuaishouEnv-v0/DeepFM/UserModel1"))
    task = run.task({})
    player = StaticPlayer(task, run.model)
    free, no_repeat, forced = (player(protocol).temperature for protocol in task.protocols)
    assert forced is None and free > 0 and no_repeat > 0  # nobody can leave NX_10, and greedy play loses the others
    assert StaticPlayer(run.task({"leave_threshold": 1}), run.model)(NO_REPEAT).temperature is None  # no exits
    sampled, greedy = (api.evaluate(run.folder.path, protocol="NX_10", is_softmax=each) for each in (True, False))
    assert sampled.R_tra[0] == greedy.R_tra[0]


@pytest.mark.parametrize("share", [0.05, 0.2, 0.5, 0.9])
def test_the_liked_rows_of_a_log_of_likes_are_the_likes(share):
    reward = (np.arange(100) < 100 * share).astype("f")
    assert (liked(reward) == reward).all()
    assert (liked(1 + 4 * reward) == reward).all()


def test_dominant_tags_come_from_the_likes():
    log = log_of([0] * 100, [3] * 5 + [0] * 95, [1] * 5 + [0] * 95)
    assert dominant_tags(log, CATALOGUE.tags, 0.8).tolist() == [False, False, True]

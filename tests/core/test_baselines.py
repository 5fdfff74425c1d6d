import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import CPU, catalogue_of, episodes_of, log_of, step_through
from pytest import approx

from core import evaluation
from core.baselines.successors import GaussianEnsemble, LogEntropy, LowVariance
from core.baselines.video_agents import RuleAwareGreedy, ScoreAgent
from core.baselines.weight_agents import WeightAgent
from core.metrics import VideoMetrics
from core.options import KuaishouFit
from core.rollout import FREE, NO_REPEAT, Protocol, rollout
from core.saved import open_run
from core.tag_sets import TagSets
from core.user_model.kuaishou import VideoModel
from environments.KuaishouRec.world import KuaishouWorld, MatrixReward
from environments.rules import KuaishouRules
from util.runs import RunFolder

CATALOGUE = catalogue_of([[0], [0], [0, 1], [2]])
SCORES = torch.tensor([[4.0, 3, 2, 1]]).repeat(3, 1)


def play(agent, protocol, episodes=1):
    torch.manual_seed(0)
    world = KuaishouWorld(CATALOGUE, KuaishouRules(max_turn=4), MatrixReward(SCORES))
    return rollout(world, agent, torch.zeros(episodes, dtype=torch.long), protocol)


def test_protocols():
    greedy = ScoreAgent(SCORES)
    assert play(greedy, FREE).action.tolist() == [[0, 0]]
    assert play(greedy, NO_REPEAT).reward.tolist() == [[4, 3]]  # the turn on which the user leaves is rewarded
    assert play(greedy, Protocol("NX_4", True, 4)).action.tolist() == [[0, 1, 2, 3]]


def test_rule_aware_greedy():
    agent = RuleAwareGreedy(SCORES, TagSets(CATALOGUE))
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
    log = log_of([0] * 6 + [1] * 3 + [2] * 3, [0, 1, 2, 0, 1, 3, 1, 0, 2, 0, 1, 2])
    term = LogEntropy(VideoModel(KuaishouFit(), CATALOGUE), log)

    def entropy(*counts):
        return -sum(count / sum(counts) * math.log(count / sum(counts)) for count in counts) / math.log(len(counts))

    # After 0 come 1, 1, 2, 1; after 1 come 2, 3, 0, 2; after {0, 1} come 2, 3, 2, 2; nothing follows 3.
    expected = [entropy(3, 1) + 1, entropy(2, 1, 1) + entropy(3, 1), 2 * entropy(3, 1), 2]
    assert step_through(KuaishouWorld(CATALOGUE, KuaishouRules(), term), 0, [0, 1, 0, 3])[0] == approx(expected)


def test_variance_term_takes_the_largest():
    model = GaussianEnsemble(KuaishouFit(ensemble=3, init_std=0.5), CATALOGUE).eval().requires_grad_(False)
    pairs = torch.cartesian_prod(torch.arange(3), torch.arange(4)).T
    largest = torch.stack([member(*pairs)[:, 1].clamp(-10, 5).exp() for member in model.members]).amax(0)
    assert LowVariance(model, None).matrix.flatten() == approx(largest.max() - largest, abs=1e-3)


def test_repeats_diversity_and_novelty():
    metrics = VideoMetrics(CATALOGUE, log_of([0] * 4, [0, 0, 1, 2]), 0.8, 2)
    found = metrics(episodes_of([0, 1, 2], [[0, 2, 0], [1], [3, 0]], SCORES))
    assert found["repeat_rate"] == approx(1 / 6) and found["diversity"] == approx((1 / 3 + 1) / 2)
    assert found["novelty"] == approx((3 * math.log(2) + 3 * math.log(4)) / 6)
    assert (found["CV"], found["CV_sample"]) == (1, 0.75)


@pytest.mark.parametrize("name", ["KuaishouEnv-v0/DeepFM", "VirtualTB-v0/MLP"])
def test_yardsticks_keep_users_and_rank_as_they_should(runs, name):
    run = open_run(RunFolder(runs / name / "UserModel1"), CPU)
    task = run.task(CPU)
    scores = [
        evaluation.measure(task, evaluation.play(task, agent, 50))["FB"]
        for agent in task.yardsticks(run.model).values()
    ]
    random, greedy, oracle = scores
    assert greedy["len_tra"] == oracle["len_tra"] == 12 and 2 * random["R_tra"] < greedy["R_tra"] < oracle["R_tra"]

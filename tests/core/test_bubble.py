"""Bursting the bubble on request, the usual alternatives, and the metrics that show it."""

import itertools
import shutil

import numpy as np
import pytest
import torch
from helpers import KUAISHOU_FIT, catalogue_of, episodes_of, log_of, metrics_of, rules_of, same_weights

from core import api
from core.baselines.reranking import Reranker
from core.planning.constraints import assign
from environments.catalogue.dominance import dominant_tags
from environments.catalogue.world import CatalogueWorld, MatrixReward
from environments.KuaishouRec.dataset import load_kuaishou
from environments.overexposure import jaccard
from environments.rollout import Protocol, rollout
from environments.rules import CatalogueRules
from util.errors import UserError

SHORT = {"max_turn": 12, "step_per_epoch": 3000, "epoch": 3}


@pytest.fixture
def model(runs, tmp_path):
    return shutil.copytree(runs / "KuaishouEnv-v0/DeepFM/UserModel1", tmp_path / "KuaishouEnv-v0/DeepFM/UserModel1")


@pytest.mark.parametrize("more", [{}, {"new_users": True}, {"repeats": True}])
def test_constraints_are_met_and_served(model, videos, more):
    run = api.plan(model, max_mcd=0.4, min_cv=0.8, **SHORT, **more)
    test, free = run.result["test"]["NX_0"], run.result["yardsticks"]["Rule-aware greedy"]["NX_0"]
    assert free["MCD"] > 0.6 and free["CV"] < 0.6 and test["MCD"] < 0.44 and test["CV"] >= 0.79
    assert test["R_tra"] > 0.7 * free["R_tra"] and run.result["constraints"]["min_cv"]["met"]

    data, served, shown = load_kuaishou(videos), api.load(run), []
    for row, user in enumerate(served.users):
        history = []
        for _ in range(12):
            (video,) = served.recommend(user, history)
            history.append((video, float(np.nan_to_num(data.matrix[row, served.videos.index(video)]))))
        shown += [video for video, _ in history]
    is_dominant = data.catalogue.tags @ dominant_tags(data.log.without_copies(), data.catalogue.tags, 0.8)
    assert is_dominant[shown].mean() == pytest.approx(test["MCD"], abs=0.02) and len(set(shown)) >= 0.79 * 110


def test_a_constrained_run_resumes_exactly(model):
    whole = api.plan(model, max_mcd=0.5, min_cv=0.7, **SHORT | {"epoch": 2}, message="whole")
    api.plan(model, max_mcd=0.5, min_cv=0.7, **SHORT | {"epoch": 1})
    parts = api.plan(model, resume=True, epoch=2)
    assert same_weights(whole, parts) and api.evaluate(parts).equals(whole.scores)


def test_what_cannot_be_met_is_said(model, capsys):
    """Thirty users see 90 videos at most, of 110."""
    run = api.plan(model, min_cv=1, max_turn=3, epoch=1, step_per_epoch=300)
    assert "Could not meet --min_cv 1" in capsys.readouterr().err and not run.result["constraints"]["min_cv"]["met"]
    for flags in ({"head": "plain"}, {"online": True}, {"algorithm": "dqn"}):
        with pytest.raises(UserError, match="--max_mcd"):
            api.plan(model, max_mcd=0.5, **flags)


def test_a_tail_video_goes_to_whoever_loses_least():
    values = torch.tensor([[9.0, 8, 0, 0, 0], [0.9, 0.8, 0.1, 0.7, 0], [5, 4, 3.9, 0, 0]])
    owners = dict(zip(*(each.tolist() for each in assign(values, count=4, turns=2)[::-1]), strict=True))
    assert owners.keys() == {0, 1, 2, 3} and (owners[2], owners[3]) == (2, 1)


TAGS = [[0], [0], [0, 1], [1], [2], [1, 2], [3]]
SCORES = torch.tensor([[1.0, 0.95, 0.9, 0.6, 0.4, 0.7, 0]])


def reranked(rerank, weight):
    world = CatalogueWorld(catalogue_of(TAGS), rules_of(CatalogueRules), MatrixReward(SCORES))
    agent = Reranker(SCORES, KUAISHOU_FIT.resolve({"rerank": rerank, "rerank_weight": weight, "rerank_window": 5}))
    return rollout(world, agent, torch.zeros(1, dtype=torch.long), Protocol("", True, 5)).action[0].tolist()


@pytest.mark.parametrize(("rerank", "weight"), [*itertools.product(["mmr", "dpp"], [0, 0.3, 0.7])])
def test_reranking_against_its_definition(rerank, weight):
    tags = catalogue_of(TAGS).env_tags[:-1]
    similarity, shown = jaccard(tags, tags), [0]

    def gain(video):
        kernel = (similarity + 0.05 * torch.eye(7))[[*shown, video]][:, [*shown, video]]
        novelty = -similarity[video, shown].max() if rerank == "mmr" else kernel.logdet()
        return (1 - weight) * SCORES[0, video] + weight * novelty

    for _ in range(4):
        shown.append(max(set(range(7)) - set(shown), key=gain))
    assert reranked(rerank, weight) == shown


def test_token_showings_raise_coverage_but_hardly_lower_the_gini():
    metrics, ones = metrics_of(catalogue_of([[0], [1], [0, 1], [2]]), log_of([0] * 4, range(4))), torch.ones(3, 4)
    even, token = (
        metrics(episodes_of([0] * len(each), each, ones))
        for each in ([[0, 1], [2, 3]], [[0, 0]] * 98 + [[1, 2], [3, 0]])
    )
    assert (even["CV"], token["CV"], even["exposure_gini"]) == (1, 1, 0) and token["exposure_gini"] == pytest.approx(
        0.735
    )
    assert even["tag_entropy"] == pytest.approx((1 + 1.5) / 2)

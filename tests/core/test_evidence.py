"""Overexposure is found where it was planted, and not where something else looks like it."""

import numpy as np
import pytest
from helpers import KUAISHOU_PLAN, log_of

from core.planning.reward import planning_reward
from core.runs.saved import SavedRun
from core.user_model.evidence import Residuals, usual_gap
from environments.catalogue.assembly import log_order
from environments.KuaishouRec import demo
from environments.KuaishouRec.dataset import load_kuaishou
from environments.overexposure import over_log
from util.runs import RunFolder

USERS, VIDEOS, SESSIONS, TURNS = 150, 120, 6, 20


def made_up(seed, confounder, strength=0):
    """Users see more of the tags that they like, as with any recommender."""
    rng = np.random.default_rng(seed)
    tags = np.eye(8, dtype=bool)[rng.integers(8, size=VIDEOS)]
    taste = rng.normal(size=(USERS, 8)) @ tags.T * rng.uniform(0.1, 0.7, (USERS, 1))
    video = (2 * taste[:, None] + rng.gumbel(size=(USERS, SESSIONS, VIDEOS))).argsort()[..., -TURNS:]
    video, user = rng.permuted(video, axis=2), np.arange(USERS)[:, None, None]
    reward = 2.5 + taste[user, video] + rng.normal(0, 0.4, VIDEOS)[video] + rng.normal(0, 0.4, video.shape)
    time = 86_400 * np.arange(SESSIONS)[:, None] + rng.exponential(12, video.shape).cumsum(2)
    if confounder == "drift":
        reward -= np.linspace(0, 1, TURNS)
    elif confounder == "drift by the clock":
        reward -= (time % 86_400) / 200
    elif confounder.startswith("favourites first"):
        shape = (USERS, 1, -1) if "ever" in confounder else video.shape
        order = (-reward.reshape(shape)).argsort()
        video, reward = (
            np.take_along_axis(each.reshape(shape), order, 2).reshape(time.shape) for each in (video, reward)
        )
    elif confounder == "coarse times":
        reward, time = reward - np.linspace(0, 1, TURNS), time // 60 * 60
    elif confounder == "dates":
        time = time // 86_400 * 86_400
    log = log_of(user.repeat(SESSIONS * TURNS), video.ravel(), reward.ravel().clip(0, 5), time.ravel())
    log = log.rows(log_order(*vars(log).values()))
    log.reward[:] /= 1 + strength * over_log(log.user, log.time, log.video, tags, 60)[0]
    return log, tags


def evidence(log, tags):
    return Residuals(log, tags, 5 * usual_gap(log)).evidence()


@pytest.mark.parametrize(
    "confounder",
    ["none", "drift", "drift by the clock", "favourites first", "favourites first, ever", "coarse times", "dates"],
)
def test_no_false_finding_in_20_seeds(confounder):
    assert not [seed for seed in range(20) if evidence(*made_up(seed, confounder)).found]


@pytest.mark.parametrize("confounder", ["none", "drift", "coarse times"])
def test_a_planted_effect_is_found_through_them(confounder):
    assert all(evidence(*made_up(seed, confounder, strength=0.2)).found for seed in range(5))


def test_the_demos_effect_is_found_in_20_seeds(tmp_path):
    for seed in range(20):
        demo.write_data(tmp_path, demo.Size(80, 200, 10_000, 10, 20), "tiny", seed)
        data = load_kuaishou(tmp_path)
        assert evidence(data.log, data.catalogue.tags).found, seed


def test_auto_plans_only_with_an_effect_that_stands_clear(runs):
    run = SavedRun(RunFolder(runs / "KuaishouEnv-v0/DeepFM/UserModel1"))
    model = run.model

    def planned_tau(**given):
        return planning_reward(KUAISHOU_PLAN.resolve(given), model).exposure.tau

    assert model.evidence.found and planned_tau() > 2
    model.evidence = model.evidence._replace(placebo_loss=model.evidence.loss)
    assert planned_tau() == 0.3 and planned_tau(check_effect=False) > 2

"""The policy listens: to the reward that it is given, and to the user in front of it."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import KUAISHOU_PLAN, stage_of
from pytest import approx

from core import api
from core.planning.belief import Belief
from core.planning.shortlists import Shortlists
from core.registry import REWARD_TERMS
from core.runs import serving
from environments.rules import KUAISHOU
from util.errors import UserError

USERS, STRANGERS, VIDEOS, IN_ENVIRONMENT = 400, 60, 60, 50
SHORT = {"epoch": 3, "max_turn": 12, "step_per_epoch": 2500}


@pytest.fixture(scope="module")
def camps(tmp_path_factory):
    """Runs on a catalogue where half of the users like the even videos, and half the odd ones. Tags say nothing of it.

    The environment's users are not in the log.
    """
    folder, rng = tmp_path_factory.mktemp("camps"), np.random.default_rng(0)
    user, video = np.divmod(np.arange((USERS + STRANGERS) * VIDEOS), VIDEOS)
    ratio = (1.5 + 2 * (user % 2 == video % 2) + rng.normal(0, 0.5, len(user))).clip(0, 5)
    rows = pd.DataFrame({"user_id": user, "video_id": video, "watch_ratio": ratio})
    rows[(user < USERS) & (rng.random(len(user)) < 0.5)].to_csv(folder / "big_matrix.csv")
    rows[(user >= USERS) & (video < IN_ENVIRONMENT)].to_csv(folder / "small_matrix.csv")
    pd.DataFrame({"video_id": range(VIDEOS), "feat": np.arange(VIDEOS) // 2 % 5}).to_csv(folder / "item_categories.csv")
    model = api.fit(KUAISHOU, data=folder, out=folder / "out", epoch=8, num_trajectory=1)
    return model, api.plan(model, **SHORT)


def headline(run):
    return run.scores.query("protocol == 'NX_0'").set_index("method").R_tra


def test_new_users_are_learned_about_from_their_feedback(camps):
    model, policy = camps
    scores = headline(policy)
    assert scores["One list"] == approx(12 * 2.5, rel=0.08) and scores["CIRS"] > 12 * 3.25
    assert scores["CIRS"] > 0.98 * scores["Myopic"]
    assert headline(api.plan(model, **SHORT, adapt=False, message="deaf"))["CIRS"] < 1.1 * scores["One list"]


@pytest.mark.parametrize("flags", [{}, {"recipe": "paper", "is_greedy": True}])
def test_with_new_users_nothing_tells_the_policy_who_it_is_talking_to(runs, tmp_path, flags):
    def first_videos(**more):
        run = api.plan(
            runs / KUAISHOU / "DeepFM" / "UserModel1", out=tmp_path, **{**SHORT, "epoch": 1}, **flags, **more
        )
        return set(np.load(run.path / "episodes.npz")["NX_0_action"][:, 0])

    assert len(first_videos(new_users=True)) == 1 and (flags or len(first_videos()) > 1)


def test_a_term_is_heard_in_play_and_in_serving(runs, tmp_path):
    @REWARD_TERMS.register("thirds")
    class Thirds:
        memory = 0

        def __init__(self, model, log):
            self.paid = torch.from_numpy(model.catalogue.env_video_ids[:-1] % 3 == 0)
            assert len(log.user) == 20_000

        def __call__(self, world, action):
            return self.paid[action].float()

    def share(**flags):
        run = api.plan(runs / KUAISHOU / "DeepFM" / "UserModel1", out=tmp_path, **SHORT, shortlist=24, **flags)
        episodes, recommender = np.load(run.path / "episodes.npz"), api.load(run)
        served = np.array(recommender.recommend(recommender.users[0], k=10))
        return (episodes["NX_10_action"] % 3 == 0).mean(), (served % 3 == 0).mean()

    assert max(share()) < 0.7 and min(share(reward_terms="thirds=3")) >= 0.95


def test_kalmans_update_gives_the_exact_posterior():
    torch.manual_seed(0)
    variance, factors, rewards, noise = (
        torch.rand(3, 4),
        torch.randn(3, 6, 4),
        torch.randn(3, 6),
        0.5 + torch.rand(3, 6),
    )
    covariance = (variance.reciprocal().diag_embed() + factors.mT @ (factors / noise.unsqueeze(2))).inverse()
    mean = (covariance @ factors.mT @ (rewards / noise).unsqueeze(2)).squeeze(2)
    for at_once in (1, 6):
        belief = Belief(variance)
        for some, reward, its_noise in zip(
            *(each.split(at_once, 1) for each in (factors, rewards, noise)), strict=True
        ):
            belief.update(some, reward - belief.shift(some), its_noise)
        assert torch.allclose(belief.mean, mean, atol=1e-4) and torch.allclose(belief.covariance, covariance, atol=1e-4)


@pytest.mark.parametrize("flags", [{}, {"version": "v2", "scale_interest": True}, {"new_users": True}])
def test_the_heads_prior_is_what_planning_then_pays(runs, flags):
    """Also with a term that reads the history, and whether the history comes turn by turn or at once."""

    @REWARD_TERMS.register("fresh")
    class Fresh:
        memory = 2

        def __init__(self, model, log):
            pass

        def __call__(self, world, action):
            return world.distances(action.unsqueeze(1))[:, :2, 0].isinf().all(1) + world.turn / 10

    world = stage_of(runs, KUAISHOU_PLAN, reward_terms="fresh=0.5", **flags).learner.world
    world.reset(world.draw_users(20))
    shortlists, history = Shortlists(world.reward, 0, 12), []
    outlook, candidates = shortlists.begin(world.user), shortlists.of(world.user)
    for action in torch.randint(110, (8, 20, 1)):
        expected = outlook.rewards(candidates).gather(1, action).squeeze(1)
        assert world.step(action.squeeze(1))[0] == approx(expected, abs=1e-4)
        history.append((action, world.feedback.unsqueeze(1)))
        outlook.record(*history[-1])
    at_once = shortlists.begin(world.user)
    at_once.record(*(torch.cat(each, 1) for each in zip(*history, strict=True)))
    assert torch.allclose(at_once.rewards(candidates), outlook.rewards(candidates), atol=1e-3)
    computed = outlook.rewards(candidates._replace(sums_of_sets=None))
    assert candidates.sums_of_sets and torch.allclose(computed, outlook.rewards(candidates), atol=1e-5)


def test_a_shortlist_has_the_best_videos_and_one_of_each_set_of_tags(runs):
    reward = stage_of(runs, KUAISHOU_PLAN, adapt=False).learner.world.reward
    shortlists = Shortlists(reward, 16, 12)
    assert shortlists.videos.shape[1] == 16 + shortlists.sets.count < 110
    for videos, interest in zip(shortlists.videos, reward.model.matrix, strict=True):
        assert set(interest.topk(12).indices.tolist()) <= set(videos.tolist())
        assert len(shortlists.sets.set_of[videos].unique()) == shortlists.sets.count


@pytest.mark.parametrize("which", [0, 1], ids=["user model", "policy"])
def test_serving_a_new_user_adapts_to_their_ratings(camps, which):
    recommender = api.load(camps[which])
    for rating, parity in ((4, 0), (1, 1)):
        history = [(video, rating) for video in (0, 2, 4)]
        assert {video % 2 for video in recommender.recommend(None, history, k=5)} == {parity}


@pytest.mark.parametrize("narrowed", [False, True])
def test_serving_knows_the_whole_log(camps, narrowed, monkeypatch):
    if narrowed:  # as a catalogue of many thousands is
        monkeypatch.setattr(serving, "_SCORED_WHOLE", 20)
        monkeypatch.setattr(serving, "_RETRIEVED", 10)
    recommender = api.load(camps[1])
    assert 7 not in recommender.users and 7 in recommender.all_users and len(recommender.all_videos) == VIDEOS
    assert {video % 2 for video in recommender.recommend(7, [(59, 3.5)], k=5)} == {1}
    assert sorted(recommender.recommend(7, k=99)) == list(range(IN_ENVIRONMENT))
    assert sorted(recommender.recommend(7, [(3, 3.5)], k=99, candidates="all")) == [0, 1, 2, *range(4, VIDEOS)]

    log = pd.read_csv(camps[0].path.parents[3] / "big_matrix.csv")
    unseen = set(range(VIDEOS)) - set(log.video_id[log.user_id == 7])
    assert set(recommender.recommend(7, k=99, candidates="all", unseen=True)) == unseen

    scored = recommender.recommend(7, k=9, candidates=[58, 57, 58], scores=True)
    assert [video for video, _ in scored] == [57, 58] and scored[0][1] > scored[1][1]
    assert scored[0][1] == approx(dict(recommender.recommend(7, k=99, candidates="all", scores=True))[57], abs=1e-5)
    assert recommender.recommend(7, candidates=[]) == []
    with pytest.raises(UserError, match="unknown video 60"):
        recommender.recommend(7, candidates=[60])


def test_a_policy_of_ids_says_whom_it_cannot_serve(camps):
    recommender = api.load(api.plan(camps[0], **{**SHORT, "epoch": 1}, recipe="paper", message="ids"))
    for user, message in ((None, "cannot serve a new user"), (7, "unknown user 7: the environment has")):
        with pytest.raises(UserError, match=message):
            recommender.recommend(user)


def test_a_shortlist_does_not_run_out_in_a_longer_test(camps):
    policy = api.plan(camps[0], **{**SHORT, "epoch": 1}, shortlist=12, message="short")
    scores = api.evaluate(policy, force_length=IN_ENVIRONMENT, protocol=f"NX_{IN_ENVIRONMENT}")
    assert not scores.repeat_rate.any()


@pytest.mark.parametrize("flags", [{"adapt": False}, {"new_users": True}])
def test_a_new_user_starts_from_the_mean_and_has_seen_nothing(runs, tmp_path, flags):
    model = runs / KUAISHOU / "DeepFM" / "UserModel1"
    recommender = api.load(api.plan(model, out=tmp_path, **{**SHORT, "epoch": 1}, **flags))
    ranked = recommender.recommend(None, k=999, candidates="all", unseen=True)
    assert len(ranked) == len(recommender.all_videos) and ranked[0] in api.load(model).recommend(
        None, k=3, candidates="all"
    )

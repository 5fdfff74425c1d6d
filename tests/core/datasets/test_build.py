"""Building from what people have: clicks alone, no tags, a matrix, a test log, users' attributes."""

import numpy as np
import pandas as pd
import pytest
import torch

from core import api
from environments.catalogue import assembly, world
from environments.catalogue.overlap import TagTable
from environments.KuaishouRec.dataset import load_kuaishou
from environments.overexposure import jaccard
from util.errors import UserError

USERS, ITEMS = 120, 40
GROUP, KIND = np.arange(USERS) % 2, np.arange(ITEMS) % 2
TRUTH = np.where(GROUP[:, None] == KIND, 4.5, 1.0) + np.arange(ITEMS) / 100  # each group likes one kind of item
TAGS = pd.DataFrame({"item": range(ITEMS), "tags": [f"t{each % 5}" for each in range(ITEMS)]})
SHORT = {"max_turn": 6, "force_length": 0}


def sampled(share, seed=0):
    user, item = np.nonzero(np.random.default_rng(seed).random(TRUTH.shape) < share)
    return pd.DataFrame({"user": user, "item": item, "rating": TRUTH[user, item]})


@pytest.fixture
def build(tmp_path):
    def built(log, tags=TAGS, **flags):
        return load_kuaishou(api.build(log, tags, out=tmp_path / str(len(list(tmp_path.iterdir()))), **flags))

    return built


def test_clicks_alone_and_no_tags(build, tmp_path):
    clicks = sampled(0.9).query("rating > 3")
    data = build(clicks[["user", "item"]], None, clusters=2)
    assert data.source.fingerprint == build(clicks.assign(rating=1), None, clusters=2).source.fingerprint
    assert "unseen pairs stand in for 0; model-labelled tags" in data.source.caption
    assert abs(np.corrcoef(data.catalogue.tags[:, 0], KIND)[0, 1]) == pytest.approx(1)
    assert data.matrix[TRUTH > 3].mean() > data.matrix[TRUTH < 3].mean() + 0.3
    zeros = data.log.rows(data.log.reward == 0)
    assert not set(zip(zeros.user, zeros.video, strict=True)) & set(zip(clicks.user, clicks["item"], strict=True))
    served = api.load(api.fit("KuaishouEnv-v0", data=data.source.path, out=tmp_path / "runs", epoch=1, **SHORT))
    assert len(served.recommend(0, k=ITEMS, unseen=True)) == ITEMS - (data.seen.user == 0).sum()


def test_ratings_under_an_unknown_header_do_not_pass_for_clicks(build):
    with pytest.raises(UserError, match="--feedback_column 'Note'"):
        build(sampled(0.5).rename(columns={"rating": "Note"}))


def test_a_shops_events(build, capsys):
    log = sampled(0.5)
    events = pd.DataFrame({"visitorid": log.user.where(log.index > 2), "itemid": log["item"]})
    events["event"] = np.where(log.rating > 3, "buy", "view")
    with pytest.raises(UserError, match="'view' has no number"):
        build(events, feedback_values=["buy=5"])
    data = build(events, feedback_values=["view=1", "buy=5"], verbose=True)
    assert set(data.log.reward) == {1, 5} and "left out: no user 3" in " ".join(capsys.readouterr().out.split())


def test_a_matrix_in_any_form_is_the_environment(build, tmp_path):
    log, long = sampled(0.2), sampled(1).sample(frac=1, random_state=0)
    wide = pd.DataFrame(TRUTH).iloc[::-1, ::-1]
    np.save(tmp_path / "m.npy", TRUTH)
    np.savetxt(tmp_path / "m.ascii", TRUTH)
    long.to_csv(tmp_path / "long.csv", index=False)
    long.to_parquet(tmp_path / "long.parquet")
    wide.to_csv(tmp_path / "wide.csv")
    wide.rename(columns=str).rename_axis("user_id").to_parquet(tmp_path / "wide.parquet")
    for matrix in (TRUTH, long, wide, *tmp_path.glob("*.*")):
        data = build(log, matrix=matrix)
        np.testing.assert_allclose(data.matrix, TRUTH, rtol=1e-6, err_msg=str(matrix))
        assert len(data.log.user) == len(log) and not data.source.estimated
    assert build(log, matrix=TRUTH, users=7, items=9).matrix.shape == (7, 9)


def test_a_matrix_without_ids_is_never_shifted_by_one(build):
    log, tags = sampled(0.3) + np.array([1, 1, 0]), TAGS.assign(item=TAGS["item"] + 1)
    log = log.astype({"user": int, "item": int})
    assert build(log, tags, matrix=TRUTH).catalogue.env_user_ids[0] == 1
    inner = log.query("user < 100 and item < 30")
    with pytest.raises(UserError, match="--first_id"):
        build(inner, tags, matrix=TRUTH)
    assert build(inner, tags, matrix=TRUTH, first_id=1).catalogue.env_user_ids[0] == 1


def test_a_transposed_matrix_is_refused(build):
    for matrix, flags in ((pd.DataFrame(TRUTH.T).iloc[::-1], {}), (TRUTH.T, {"first_id": 0})):
        with pytest.raises(UserError, match=r"transposed|rows must be the users"):
            build(sampled(0.3), matrix=matrix, **flags)


def test_a_matrix_over_the_limit_is_refused(build, monkeypatch):
    monkeypatch.setattr(assembly, "MAX_CELLS", TRUTH.size - 1)
    with pytest.raises(UserError, match="over the limit"):
        build(sampled(0.3), matrix=TRUTH)


def test_a_test_log_alone_makes_the_rewards(build):
    log = sampled(0.2)
    data = build(log.assign(rating=5 - log.rating), test_log=sampled(0.6, seed=1))
    assert np.abs(data.matrix - TRUTH).mean() < 0.3 and len(data.log.user) == len(log) and data.source.estimated
    assert not data.source.uninformative


def test_noise_cannot_tell_methods_apart(build, capsys):
    log = sampled(0.6)
    data = build(log.assign(rating=np.random.default_rng(0).integers(1, 6, len(log))))
    assert "cannot tell methods apart" in capsys.readouterr().err and "cannot tell" in data.source.caption


def test_users_are_known_by_their_attributes(build, tmp_path):
    """The last twenty users have no row in the log."""
    people = pd.DataFrame({"user": range(USERS), "club": np.array(["red", "blue"])[GROUP], "age": range(USERS)})
    data = build(sampled(0.4).query("user < 100"), matrix=TRUTH, user_features=people)
    model = api.fit("KuaishouEnv-v0", data=data.source.path, out=tmp_path / "runs", **SHORT)
    policy = api.plan(model, epoch=1, step_per_epoch=600, **SHORT)
    assert model.result["fit"]["mse"] < 0.2  # guessing for those twenty would cost 0.5
    for served in map(api.load, (model, policy)):
        for group, club in enumerate(["red", "blue"]):
            for user in ({"club": club, "age": 31}, {"club": club}, 110 + group):
                assert set(KIND[served.recommend(user, k=5)]) == {group}
        with pytest.raises(UserError, match="unknown attribute 'Club'"):
            served.recommend({"Club": "red"})


def test_a_large_environment_is_tested_in_blocks_with_the_same_result(runs, monkeypatch, tmp_path):
    def scores():
        return api.evaluate(runs / "KuaishouEnv-v0/CIRS/CIRS").query("method != 'Random'").select_dtypes(float)

    whole = scores()
    monkeypatch.setattr(world, "_CELLS_AT_ONCE", 800)
    monkeypatch.setenv("CIRS_CACHE", str(tmp_path))  # which has no yardstick's score
    np.testing.assert_allclose(scores(), whole, rtol=1e-5)


@pytest.mark.parametrize("tags", [5, 200])
@pytest.mark.parametrize("candidates", [(1, 3), (1, 90), (6, 4)])
def test_products_with_many_tags_equal_the_dense_ones(tags, candidates):
    torch.manual_seed(tags)
    dense = torch.zeros(100, tags).scatter_(1, torch.randint(tags, (100, 4)), 1)
    table, shown, asked = TagTable(dense), torch.randint(100, (6, 5)), torch.randint(100, candidates)
    weights, similarity = torch.randn(6, 2, tags), jaccard(dense[shown], dense[asked])
    assert table.is_sparse == (tags == 200)
    torch.testing.assert_close(table.jaccard(shown, asked), similarity)
    torch.testing.assert_close(table.weigh(weights, asked), weights @ dense[asked].mT)
    assert torch.equal(table.sharing(shown, asked).long(), (similarity > 0).sum(1))

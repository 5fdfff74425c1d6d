import math
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import CPU, KUAISHOU_FIT, TAOBAO_FIT, catalogue_of, log_of, options_of, random_tags
from pytest import approx

from core.baselines.debiasing import DICE, IPS, PD, period_shares
from core.baselines.imitation import Imitator
from core.cli import data as cli
from core.registry import KUAISHOU_MODELS, TAOBAO_MODELS
from core.runs.stages import UserModelStage
from core.user_model import networks
from core.user_model.base import unpack
from core.user_model.fitter import has_converged
from core.user_model.kuaishou import VideoModel
from core.user_model.negatives import Negatives
from core.user_model.taobao import ClickModel
from environments.KuaishouRec import demo
from environments.VirtualTaobao.demo import roll_log
from util.compute import reseed

PAPER = KUAISHOU_FIT.resolve({"recipe": "paper", "init_std": 0.3, "tau": 0})
LOG = log_of([0, 0, 1, 1, 2], [0, 1, 0, 2, 0], [1, 2, 0, 3, 1], [0, 10, 15, 95, 100])
CATALOGUE = catalogue_of([[0], [1], [0, 1], [2]])


def fitted(cls, **given):
    stage = UserModelStage(options := cls.resolve(given), CPU)
    for epoch in range(1, options.epoch + 1):
        reseed(0, epoch)
        stage.train_epoch(epoch)
        stage.review()
    return stage


def test_deepfm_equals_the_librarys():
    from deepctr_torch.inputs import DenseFeat, SparseFeat
    from deepctr_torch.models import DeepFM

    catalogue = catalogue_of(random_tags(np.random.default_rng(0), 9))
    model = VideoModel(PAPER, catalogue)
    (ours,) = model.members
    fields = ours.fields
    torch.nn.init.normal_(ours.bias), torch.nn.init.normal_(fields.duration_weight)
    slots = [SparseFeat(f"tag{slot}", 7, 16, embedding_name="tag") for slot in range(4)]
    columns = [SparseFeat("user", 3, 16), SparseFeat("video", 9, 16), *slots, DenseFeat("duration", 1)]
    theirs = DeepFM(columns, columns, dnn_hidden_units=(64, 64), task="regression")
    tables = {
        "user": fields.users.mean,
        "video": fields.videos.mean,
        "tag": torch.cat((torch.zeros(1, 17), fields.tags.mean)),
    }
    theirs.load_state_dict({
        **{f"embedding_dict.{name}.weight": table[:, 1:] for name, table in tables.items()},
        **{f"linear_model.embedding_dict.{name}.weight": table[:, :1] for name, table in tables.items()},
        **{f"dnn.{name}": value for name, value in ours.network.dnn.state_dict().items()},
        "linear_model.weight": fields.duration_weight.view(1, 1), "dnn_linear.weight": ours.network.out.weight,
        "out.bias": ours.bias,
    })  # fmt: skip
    user, video = torch.cartesian_prod(torch.arange(3), torch.arange(9)).T
    expected = theirs(torch.column_stack((user, video, fields.video_tags[video], fields.duration[video]))).detach()
    assert model.interest(user[:5], video[:5]).detach() == approx(expected[:5, 0], abs=1e-4)
    assert model.matrix == approx(expected.view(3, 9), abs=1e-4)


def test_deepfms_gradient_equals_the_librarys():
    from deepctr_torch.layers import FM

    network, fields = networks.DeepFM(6, PAPER), torch.randn(5, 6, 16, requires_grad=True)
    flat, weights = torch.randn(5, 97), torch.randn(5, 1)
    ours, theirs = (torch.autograd.grad(each, fields, weights) for each in (network(fields, flat), FM()(fields)))
    torch.testing.assert_close(ours, theirs)


def test_negatives_are_uniform_over_unseen_videos():
    torch.manual_seed(0)
    negatives = Negatives(log_of([0, 0, 0, 0, 2, 2], [0, 3, 3, 4, 1, 5]), 3, 6, CPU)
    for user, unseen in enumerate(([1, 2, 5], [0, 1, 2, 3, 4, 5], [0, 2, 3, 4])):
        videos, counts = negatives.draw(torch.full((6000,), user)).unique(return_counts=True)
        assert videos.tolist() == unseen and counts.tolist() == approx([6000 / len(unseen)] * len(unseen), rel=0.12)


def test_each_epoch_has_new_negatives():
    torch.manual_seed(0)
    model, drawn = VideoModel(PAPER.changed(tau=0), CATALOGUE), set()
    rows = model.prepare(LOG)
    for _ in range(20):
        model.refresh(LOG, rows)
        drawn |= set(zip(LOG.user.tolist(), rows["negative"].tolist(), strict=True))
    seen = set(zip(LOG.user.tolist(), LOG.video.tolist(), strict=True))
    assert drawn == {(user, video) for user in LOG.user.tolist() for video in range(len(CATALOGUE.video_ids))} - seen


def losses_of(cls, options=PAPER):
    torch.manual_seed(0)
    model = cls(options, CATALOGUE).requires_grad_(False)
    batch = model.prepare(LOG) | {"negative": torch.tensor([3, 2, 3, 1, 1])}
    member = model.members[0]
    outputs, other = member(batch["user"], batch["video"]), member(batch["user"], batch["negative"])
    ranking = -(outputs - other)[:, 0].sigmoid().log()
    scored, batch = model.score(member, batch)
    losses = model.row_losses(member, batch, scored, model.expected(scored[:, 0], batch))
    return model, batch, outputs[:, 0], ranking, losses


def test_ips_divides_by_the_videos_rows():
    _, batch, score, ranking, losses = losses_of(IPS)
    assert losses == approx(((score - batch["reward"]) ** 2 + ranking) / torch.tensor([3, 1, 3, 1, 3]), rel=1e-4)


def test_pd_multiplies_by_the_share_of_the_period():
    shares = torch.tensor([2 / 3, 1 / 3, 2 / 3, 1 / 2, 1 / 2])
    _, batch, score, ranking, losses = losses_of(PD)
    assert losses == approx((score * shares**0.1 - batch["reward"]) ** 2 + ranking, rel=1e-4)
    assert period_shares(log_of(LOG.user, LOG.video)) == approx([0.6, 0.2, 0.6, 0.2, 0.6])


def test_dice_blames_conformity_for_the_more_popular_video():
    model, batch, score, ranking, losses = losses_of(DICE)
    interest, conformity = model.pair_margins(model.members[0], batch).T
    popular = torch.tensor([True, False, True, False, True])
    causes = -torch.where(popular, conformity.sigmoid(), (-conformity).sigmoid() * interest.sigmoid()).log()
    assert losses == approx((score - batch["reward"]) ** 2 + ranking + causes, rel=1e-3)


def test_click_likelihood_has_the_mean_p_over_1_plus_e():
    member = (
        ClickModel(
            options_of(
                TAOBAO_FIT,
            )
        )
        .members[0]
        .requires_grad_(False)
    )
    inputs, exposure = torch.randn(1, 118), torch.tensor([0.7])
    chances = [math.exp(-member.loss(inputs, torch.tensor([float(clicks)]), exposure)) for clicks in range(11)]
    assert sum(chances) == approx(1, rel=1e-5)
    assert np.dot(chances, range(11)) == approx(float(member(inputs)) / 1.7, rel=1e-5)


class OwnMembers(ClickModel):
    def __init__(self, options):
        super().__init__(options)
        self.members[0].net = torch.nn.Sequential(torch.nn.Linear(118, 11), torch.nn.Tanh())


@pytest.mark.parametrize("cls", [ClickModel, OwnMembers])
def test_freezing_changes_no_prediction(cls):
    model, pages = cls(options_of(TAOBAO_FIT, dnn=(32, 16), init_std=0.3)), (torch.rand(9000, 91), torch.rand(9000, 27))
    before = model.interest(*pages, pessimism=0.5)
    assert torch.allclose(model.freeze().interest(*pages, pessimism=0.5), before, atol=1e-3)


def test_row_losses_use_the_negatives_that_they_are_given():
    model, batch, score, _, _ = losses_of(VideoModel)
    (member,) = model.members
    losses = model.row_losses(member, {**batch, "negative": batch["video"]}, score.unsqueeze(1), score)
    assert losses == approx((score - batch["reward"]) ** 2 + math.log(2), rel=1e-4)


def personal(matrix):
    """What is left of a matrix when each user's mean times each video's mean is taken out."""
    return (matrix - matrix.mean(1, keepdims=True) * matrix.mean(0) / matrix.mean()).ravel()


@pytest.mark.parametrize("name", KUAISHOU_MODELS.of_kind(None))
def test_kuaishou_models_learn(videos, name):
    """User mean x video mean has a correlation of 0.42 with the truth, so the test is also of what lies beyond that."""
    # Without a factorisation machine, 20,000 rows are too few: the prior switches embeddings off before they pay.
    more = {"variational": False, "lr": 0.01} if name in ("DCN", "xDeepFM", "AutoInt") else {}
    stage = fitted(KUAISHOU_FIT, data=videos, user_model_name=name, epoch=6, tau=0, ensemble=1, **more)
    truth, predicted = stage.task.data.matrix, stage.model.matrix.numpy()
    truth = np.where(np.isnan(truth), np.nanmean(truth), truth)
    assert np.corrcoef(predicted.ravel(), truth.ravel())[0, 1] > 0.44
    assert np.corrcoef(personal(predicted), personal(truth))[0, 1] > 0.13


@pytest.mark.parametrize("given", [{}, {"recipe": "paper", "l2_reg_dnn": 1e-3, "lr": 0.003}])
def test_click_models_learn(shop, given):
    stage = fitted(TAOBAO_FIT, data=shop, epoch=8, **given)
    pages = roll_log(stage.task.simulator, 2000, seed=7)
    predicted = stage.model.interest(torch.from_numpy(pages.observation), torch.from_numpy(pages.action))
    assert np.corrcoef(predicted, pages.clicks)[0, 1] > (0.44 if given else 0.5)


@pytest.mark.parametrize("name", [name for name in TAOBAO_MODELS.of_kind(None) if name != "MLP"])
def test_imitators_play_actions_that_get_clicks(shop, name):
    stage = fitted(TAOBAO_FIT, data=shop, user_model_name=name, epoch=4)
    observation, simulator = torch.from_numpy(stage.task.log.observation[:500]), stage.task.simulator
    played = stage.model.action(observation)
    clicks = [
        simulator.expected_clicks(observation[:, :88], observation[:, 90], each).mean() for each in (played, 0 * played)
    ]
    assert clicks[0] > 1.5 * clicks[1]


def test_the_planted_effect_is_recovered_and_helps():
    causal, plain = (fitted(KUAISHOU_FIT, data="demo", epoch=10, tau=tau).extras()["fit"] for tau in (None, 0))
    assert causal["effect"]["tau"] == approx(demo.TAU_SECONDS, rel=0.25)
    assert min(causal["effect"]["alpha_correlation"], causal["effect"]["beta_correlation"]) > 0.6
    assert causal["mse"] < 0.9 * plain["mse"]


def test_no_effect_is_found_where_none_was_planted(tmp_path):
    demo.write_data(tmp_path, demo.SIZES["small"], "no effect", seed=1, strength=0)
    assert fitted(KUAISHOU_FIT, data=str(tmp_path), epoch=10).extras()["fit"]["effect"]["mean_exposure"] < 0.02


def test_paper_l2_drives_alpha_to_its_share_of_rows(videos):
    stage = fitted(KUAISHOU_FIT, data=videos, recipe="paper", epoch=30, tau=0, embedding_lr=0.01)
    share = np.bincount(stage.task.log.user) / len(stage.task.log.user)
    assert stage.model.effect.alpha.numpy() == approx(100 * share / (1 + 100 * share), abs=0.05)


def test_the_best_epoch_is_kept(videos):
    stage = fitted(KUAISHOU_FIT, data=videos, epoch=3, patience=1)
    fitter, best = stage.fitter, stage.model.matrix.clone()
    assert torch.equal(best, unpack(fitter.model.pack(), CPU).matrix) and not has_converged(
        fitter.options, fitter.state()
    )
    fitter.model.members[0].bias.data += 2  # an epoch that made it worse
    assert stage.review()["validation_loss"] > fitter.best_loss and has_converged(fitter.options, fitter.state())
    assert torch.equal(stage.model.matrix, best) and torch.equal(unpack(stage.state()["user_model"], CPU).matrix, best)


def rewritten(videos, folder, change):
    """A copy of a data set with another log."""
    shutil.copytree(videos, folder)
    change(pd.read_csv(folder / "big_matrix.csv", dtype=str)).to_csv(folder / "big_matrix.csv", index=False)
    return folder


def test_copies_of_a_row_count_once_unless_the_recipe_is_the_papers(videos, tmp_path, capsys):
    copied = rewritten(videos, tmp_path / "copied", lambda log: pd.concat([log, log.sample(1500, random_state=0)]))
    clean, tuned = (fitted(KUAISHOU_FIT, data=data, epoch=2) for data in (videos, copied))
    assert torch.equal(clean.model.matrix, tuned.model.matrix) and clean.extras() == tuned.extras()
    assert len(fitted(KUAISHOU_FIT, data=copied, epoch=1, recipe="paper").task.log.user) == 21_500
    cli.run(["check", "--data", str(copied), "--out", str(tmp_path)])
    assert re.search(r"copy another.* 1,500\n", capsys.readouterr().out)


def test_rows_that_differ_or_have_no_time_are_not_copies():
    log = log_of([0] * 6 + [1], [0, 0, 0, 1, 2, 2, 2], [1, 1, 2, 2, 1, 1, 1], [5, 5, 5, 5, np.nan, np.nan, 5])
    assert log.without_copies().reward.tolist() == [1, 2, 2, 1, 1, 1]


@pytest.mark.parametrize("order_ties", [False, True])
def test_dates_alone_invent_no_overexposure(tmp_path, order_ties):
    """Low ids are better liked, as older films are. Ordered by id, each day would seem to go downhill."""
    rng, users, items = np.random.default_rng(0), 150, 300
    user, item = np.nonzero(rng.random((users, items)) < 0.3)
    ratio = (4.2 - 1.5 * item / items + rng.normal(0, 0.7, len(user))).clip(0, 5).round(1)
    day = 1_600_041_600 + 86_400 * rng.integers(0, 2, len(user))
    log = pd.DataFrame({"user_id": user, "video_id": item, "watch_ratio": ratio, "timestamp": day})
    log.to_csv(tmp_path / "big_matrix.csv", index=False)
    log[log.user_id == 0].to_csv(tmp_path / "small_matrix.csv", index=False)
    pd.DataFrame({"video_id": range(items), "feat": rng.integers(0, 8, items)}).to_csv(tmp_path / "item_categories.csv")
    stage = fitted(KUAISHOU_FIT, data=tmp_path, epoch=1, tau=200, order_ties=order_ties)
    sums = stage.fitter.rows["sum"].numpy()
    assert abs(np.corrcoef(sums, stage.task.log.video)[0, 1]) < 0.05 if order_ties else not sums.any()


def test_an_imitator_of_ones_own_keeps_its_learning_rate():
    @TAOBAO_MODELS.register("mine")
    class Mine(Imitator):
        defaults = Imitator.defaults | {"lr": 0.123}

        def action(self, observation): ...

        def loss(self, batch): ...

    assert TAOBAO_FIT.resolve({"user_model_name": "mine"}).lr == 0.123
    for recipe, lr in (("tuned", 5e-3), ("paper", 1e-3)):
        for name in ("MLP-policy", "Supervised"):
            assert TAOBAO_FIT.resolve({"user_model_name": name, "recipe": recipe}).lr == lr

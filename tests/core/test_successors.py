"""The field's other methods: what defines each, and that each learns."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import CPU, KUAISHOU_PLAN, catalogue_of, episodes_of, log_of, rules_of, stage_of

from core import api
from core.baselines.intrinsic import Diversity, Novelty
from core.baselines.roler import NeighbourOptions, neighbours_mean
from core.evaluation.testing import Tester as Judge
from core.learners.experience import Experience, logged_experience
from core.policy.risk import ExitRisk
from core.policy.window import observation
from core.registry import TRACKERS
from core.study import successors
from core.study.jobs import Jobs
from core.study.options import StudyOptions
from core.user_model.kuaishou import VideoModel
from environments.catalogue.world import CatalogueWorld, MatrixReward
from environments.rules import KUAISHOU, CatalogueRules
from util.compute import reseed

PAYS = np.array([4.0, 3.8, 1.0, 1.0, 0.5, 0.5, 0.2, 0.2])
SHORT = {"max_turn": 5, "force_length": 0}


@pytest.fixture(scope="module")
def shelf(tmp_path_factory):
    """Eight items with a tag each. Two pay well, and the log shows those most; the last one it never shows."""
    folder, rng = tmp_path_factory.mktemp("shelf"), np.random.default_rng(0)
    item = rng.choice(7, 3000, p=[0.3, 0.3, 0.08, 0.08, 0.08, 0.08, 0.08])
    log = pd.DataFrame({"user": np.arange(3000) % 50, "item": item, "rating": PAYS[item]})
    tags = pd.DataFrame({"item": range(8), "tags": list("abcdefgh")})
    data = api.build(log, tags, matrix=np.tile(PAYS, (50, 1)), out=folder / "data")
    for name in ("DeepFM", "DeepFM-Gaussian"):
        api.fit(KUAISHOU, data=data, out=folder, user_model_name=name, ensemble=1, epoch=12, **SHORT)
    return folder


def trained(shelf, epochs=3, **given):
    stage = stage_of(shelf, KUAISHOU_PLAN, data=str(shelf / "data"), **SHORT, **given)
    for epoch in range(1, epochs + 1):
        reseed(0, epoch)
        stage.train_epoch(epoch)
    return stage


def first_state(stage):
    none = torch.full((1, stage.task.options.history), -1)
    return stage.policy.state(observation(torch.zeros(1), none, 0 * none)).detach()


VALUE = {"lr": 0.01, "target_update_freq": 10, "batch_size": 64, "episode_per_collect": 100, "repeat_per_collect": 1}
PLAIN = {"head": "plain", "lr": 0.01, "batch_size": 128}
MUST_LEARN = {
    **{name: {"model_name": name, **VALUE} for name in ("DQN", "C51", "BCQ", "CQL", "CRR", "SQN")},
    **{name: {"model_name": name} for name in ("DORL", "MOPO", "MBPO", "ROLeR", "Intrinsic")},
    **{name: {"tracker": name, **PLAIN} for name in ("caser", "nextitnet")},
}


@pytest.mark.parametrize("name", MUST_LEARN)
def test_it_learns_to_show_what_pays(shelf, name):
    """Two turns, of which Random makes 2.8 and the best 7.8."""
    stage = trained(shelf, 4, **MUST_LEARN[name], is_greedy=True)
    stage.task.options = stage.task.options.changed(max_turn=2)
    assert Judge(stage.task).score(stage.player())["NX_0"]["R_tra"] > 7.5


@pytest.mark.parametrize("name", ["dqn", "c51"])
def test_values_are_discounted_returns(shelf, name):
    """Alternating the two good items for five turns is worth 7.6 at a discount of a half. A repeat ends the episode."""
    stage = trained(
        shelf, 12, algorithm=name, gamma=0.5, tau=0, eps_train=0.2, n_step=1, history=5, new_users=True, **VALUE
    )
    values = stage.policy.scores(first_state(stage), None)[0] * getattr(stage.learner, "v_max", 1)
    assert values.max().item() == pytest.approx(7.6, abs=0.7) and values[2].item() == pytest.approx(4.7, abs=0.9)
    assert Judge(stage.task).score(stage.player())["FB"]["len_tra"] == 5


def test_bcq_never_takes_what_the_log_did_not(shelf):
    stage = trained(shelf, algorithm="bcq", **VALUE)
    stage.policy.q.layer.bias.data[7] += 100
    assert stage.policy.scores(first_state(stage), torch.zeros(1, 8, dtype=torch.bool)).argmax() in (0, 1)


def test_cql_holds_down_what_the_log_did_not_show(shelf):
    def gap(weight):
        stage = trained(shelf, algorithm="cql", min_q_weight=weight, **VALUE)
        return stage.policy.scores(first_state(stage), None)[0, 7]

    assert gap(10) < gap(0) - 1


def test_sqn_imitates_and_crr_prefers_what_paid(shelf):
    def share_of_the_good(**given):
        stage = trained(shelf, 5, **given, **VALUE)
        return stage.policy.scores(first_state(stage), None).softmax(1)[0, :2].sum(), stage.learner.experience

    imitated, log = share_of_the_good(algorithm="sqn")
    assert imitated.item() == pytest.approx((log.action[log.turn == 0] < 2).float().mean().item(), abs=0.06)
    assert share_of_the_good(algorithm="crr", min_q_weight=0)[0] > imitated + 0.1


def test_an_offline_learner_needs_no_user_model_and_never_sees_the_truth(shelf, tmp_path):
    run = api.plan(
        KUAISHOU, data=shelf / "data", out=tmp_path, algorithm="sqn", epoch=1, step_per_epoch=5000, **VALUE, **SHORT
    )
    assert list(run.result["yardsticks"]) == ["Random", "One list", "Oracle"]
    assert set(api.load(run).recommend(None, k=2)) == {0, 1} and api.load(run).recommend(3, [(0, 4)]) == [1]
    assert not isinstance(trained(shelf, 0, algorithm="sqn").learner.world.reward, MatrixReward)


def world_of(tags, **rules):
    catalogue = catalogue_of(tags, env_videos=range(len(tags) - 1))
    return CatalogueWorld(catalogue, rules_of(CatalogueRules, **rules), MatrixReward(torch.zeros(3, len(tags) - 1)))


def test_a_logs_episodes_end_at_exits_and_at_the_last_turn():
    world = world_of([[0], [0], [1], [2], [3]], max_turn=3)
    log = log_of([0] * 7 + [1] * 2, [0, 4, 1, 2, 3, 2, 0, 2, 3], range(9), range(9))
    steps = logged_experience(world, log, seed=0)
    assert steps.turn.tolist() == [0, 1, 0, 1, 2, 0, 0, 1] and steps.remaining.tolist() == [1, 0, 2, 1, 0, 0, 1, 0]
    assert steps.reward.tolist() == [0, 2, 3, 4, 5, 6, 7, 8]


def test_replayed_steps_have_n_step_returns_and_windows():
    steps = Experience.of(episodes_of([0, 1], [[0, 1, 2], [3]], torch.tensor([[1.0, 2, 4, 8]] * 2)))
    torch.manual_seed(0)
    drawn = steps.sample(40, history=2, n_step=2, gamma=0.5)
    found = {int(a): (float(r), bool(d), o.tolist()) for o, a, r, _, d in zip(*drawn, strict=True)}
    assert found == {
        0: (2, False, [0, -1, -1, 0, 0]), 1: (4, True, [0, -1, 0, 0, 1]), 2: (4, True, [0, 0, 1, 1, 2]),
        3: (8, True, [1, -1, -1, 0, 0]),
    }  # fmt: skip
    assert drawn.obs_next[drawn.act == 0][0].tolist() == [0, 0, 1, 1, 2]


def model_of(catalogue):
    return VideoModel(VideoModel.Options(env=KUAISHOU), catalogue).to(CPU).freeze()


def test_rolers_neighbours():
    model = model_of(catalogue_of([[0], [1], [2]], users=4))
    log = log_of([0, 1, 1, 2, 2, 3], [0, 0, 1, 0, 2, 2], [4, 4, 1, 2, 3, 5])
    by_log = neighbours_mean(model, log, NeighbourOptions(neighbours=2))
    assert by_log[0].tolist() == [3, 0.5, 1.5] and by_log[3].tolist() == [2, 0, 3]
    model.matrix = torch.tensor([[1.0, 0, 0], [3, 4, 0], [4, 3, 0], [0, 0, 9]])
    by_predictions = neighbours_mean(model, log, NeighbourOptions(neighbours=2, neighbours_by="predictions"))
    assert by_predictions[0].tolist() == pytest.approx([(0.6 * 3 + 0.8 * 4) / 1.4, (0.6 * 4 + 0.8 * 3) / 1.4, 0])


def test_intrinsics_bonuses():
    world = world_of([[0], [0, 1], [2], [3]], num_leave_compute=5)
    model, log = model_of(world.catalogue), log_of([0] * 7, [0, 0, 0, 0, 1, 1, 2])
    world.reset(torch.zeros(3, dtype=torch.long))
    for shown in (0, 2):
        world.step(torch.full((3,), shown))
    assert Diversity(model, log)(world, torch.arange(3)).tolist() == [0.5, 0.75, 0.5]
    assert Novelty(model, log)(world, torch.arange(3)).tolist() == pytest.approx([0, 0.5, 1])


@pytest.mark.parametrize(
    ("name", "given", "reach"), [("caser", {}, 5), ("nextitnet", {}, 37), ("average", {"window_size": 3}, 3)]
)
def test_a_tracker_sees_just_its_last_turns(name, given, reach):
    torch.manual_seed(0)
    tracker = TRACKERS[name](KUAISHOU_PLAN.resolve({"tracker": name, **given})).double()
    tokens, cache = torch.randn(3, 45, 32, dtype=torch.float64, requires_grad=True), {}
    states = tracker(tokens)
    (gradient,) = torch.autograd.grad(states[:, 40].square().sum(), tokens)
    assert (gradient.abs().sum((0, 2)) > 1e-13).nonzero().flatten().tolist() == list(range(41 - reach, 41))
    torch.testing.assert_close(torch.stack([tracker.step(tokens[:, t], t, 45, cache) for t in range(45)], 1), states)


def test_the_pair_that_makes_users_leave_is_found_among_the_innocent():
    risk, ones = ExitRisk(videos=5, lags=2), torch.ones(1, 5)
    for _ in range(5):
        risk.observe(episodes_of([0] * 3, [[0, 1, 2], [3, 1, 2, 4], [4, 0, 1, 3]], ones))
    stay = risk.log_stay(torch.tensor([[0, 3], [1, 3]]), torch.tensor([[2, 4]] * 2), turn=2).exp()
    assert stay[0, 0] < 0.5 and stay[1, 0] > 0.85 and stay[:, 1].tolist() == [1, 1]


def test_every_published_method_that_we_have_gets_a_row(videos):
    cells = list(successors.cells(Jobs(StudyOptions(data=videos)), "successors", "tuned", 1))
    by_paper = {paper: {each.method for each in cells if each.setting["paper"] == paper} for paper in ("DORL", "ROLeR")}
    assert by_paper["ROLeR"] == {"CIRS", "CIRS, new users", "ROLeR", "GT Reward"} and "MOPO" in by_paper["DORL"]
    cql = next(each.job for each in cells if each.method == "CQL")
    assert cql.needs is None and cql.script.resolve(cql.values).min_q_weight == 0.3


def test_online_it_learns_what_the_log_never_showed(shelf):
    stage = trained(shelf, 0, online=True)
    stage.task.truth.matrix = stage.task.truth.matrix.index_fill(1, torch.tensor(7), 5)
    for epoch in (1, 2):
        stage.train_epoch(epoch)
    assert Judge(stage.task).play(stage.player())["NX_0"].action[:, 0].unique().tolist() == [7]

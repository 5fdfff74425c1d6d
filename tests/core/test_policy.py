import numpy as np
import pytest
import torch
from helpers import KUAISHOU_PLAN, TAOBAO_PLAN, catalogue_of, options_of, stage_of, yardsticks
from pytest import approx

from core import api
from core.evaluation.testing import Tester as Examiner
from core.evaluation.testing import always
from core.learners.tianshou import Buffer
from core.planning.catalogue import planned_exposure
from core.policy import packing
from core.policy.distributions import MASKED, Categorical, Gaussian, LinearCategorical
from core.registry import TRACKERS
from environments.catalogue.groups import BestOfEachSet, TagSets
from environments.rules import KUAISHOU
from util.compute import reseed

BOTH = pytest.mark.parametrize("cls", [KUAISHOU_PLAN, TAOBAO_PLAN])
RECIPES = pytest.mark.parametrize("recipe", ["tuned", "paper"])


def collect(stage):
    collection = stage.learner.collect()
    return collection.episodes, collection


@pytest.mark.parametrize("name", TRACKERS.of_kind(None))
def test_cached_states_equal_whole_episode_states(name):
    tracker = TRACKERS[name](options_of(KUAISHOU_PLAN, tracker=name)).requires_grad_(False)
    tokens, cache = torch.randn(5, 9, 32), {}
    stepped = torch.stack([tracker.step(tokens[:, turn], turn, 9, cache) for turn in range(9)], 1)
    assert stepped == approx(tracker(tokens), abs=1e-4)


def test_a_batch_too_large_for_one_block_is_tracked_alike():
    tracker, tokens = (
        TRACKERS["transformer"](
            options_of(
                KUAISHOU_PLAN,
            )
        ),
        torch.randn(3, 700, 32, requires_grad=True),
    )
    whole, apart = tracker(tokens), torch.cat([tracker(each) for each in tokens.split(1)])
    gradients = [torch.autograd.grad(each[..., 0].sum(), tokens)[0] for each in (whole, apart)]
    assert torch.allclose(whole, apart, atol=1e-4) and torch.allclose(*gradients, atol=1e-3)


def test_a_subclasss_forward_is_what_acts_and_learns(runs):
    class Squashed(TRACKERS["transformer"]):
        def forward(self, tokens):
            return super().forward(tokens).sigmoid()

    stage = stage_of(runs, TAOBAO_PLAN)
    stage.policy.tracker = Squashed(stage.task.options)
    episodes, collection = collect(stage)
    lengths = episodes.length.numpy()
    tracked = stage.policy.track(episodes.user, collection.action, collection.feedback, lengths)
    assert tracked.min() > 0
    assert torch.allclose(stage.policy.features(tracked, collection.view.context), collection.features, atol=1e-4)


def test_recomputing_advantages_has_a_second_pass_to_act_on():
    assert TAOBAO_PLAN.resolve({"recompute_adv": 1}).repeat_per_collect == 2


@pytest.mark.parametrize("seed", range(5))
def test_packed_episodes_fill_their_rows_without_overlap(seed):
    lengths = np.random.default_rng(seed).geometric(0.15, 100).clip(max=30)
    (rows, turns), starts = packing.packed(lengths)
    ends, order = starts + lengths, starts.argsort()
    assert (ends[order][:-1] <= starts[order][1:]).all() and (starts // turns == (ends - 1) // turns).all()
    assert ends.max() <= rows * turns < 1.2 * lengths.sum()


@pytest.mark.parametrize("tracker", ["transformer", "gru", "average"])
def test_an_episode_is_tracked_alike_alone_and_in_a_batch(runs, tracker):
    actor, lengths = stage_of(runs, TAOBAO_PLAN, tracker=tracker).policy, [2, 9, 1, 4, 3, 1]
    user, action, reward = torch.rand(6, 88), torch.randn(20, 27), torch.rand(20)
    alone = [
        actor.tracker(torch.cat((actor.encoder.user_vector(one), actor.action_token(*past)[:-1])).unsqueeze(0))[0]
        for one, *past in zip(user.split(1), action.split(lengths), reward.split(lengths), strict=True)
    ]
    assert torch.allclose(actor.track(user, action, reward, np.array(lengths)), torch.cat(alone), atol=1e-4)


@BOTH
@RECIPES
def test_the_update_sees_what_the_rollout_saw(runs, cls, recipe):
    stage = stage_of(runs, cls, recipe=recipe)
    episodes, collection = collect(stage)
    batches = list(collection.minibatches(60))
    assert len(batches) > 1 and sum(len(batch.choice) for batch in batches) == episodes.played.sum()
    for batch in batches:
        assert batch.log_prob.detach() == approx(batch.old_log_prob, abs=1e-3)


@BOTH
def test_advantages_by_hand(runs, cls):
    stage = stage_of(runs, cls, recipe="paper", gamma=0.9, gae_lambda=0.8, rew_norm=0)
    episodes, collection = collect(stage)
    buffer = Buffer(collection)
    targets = stage.learner.algorithm._preprocess_batch(buffer, buffer, buffer.sample(0)[1]).targets
    expected = []
    for rewards, values in zip(episodes.reward, targets["v_s"].split(collection.lengths.tolist()), strict=True):
        errors = [
            rewards[t] + 0.9 * (values[t + 1] if t + 1 < len(values) else 0) - values[t] for t in range(len(values))
        ]
        expected += [float(sum(0.72**k * error for k, error in enumerate(errors[t:]))) for t in range(len(values))]
    assert targets["adv"].tolist() == approx(expected, abs=1e-4)


def test_shaping_moves_every_return_by_a_constant_of_the_user(runs):
    stage = stage_of(runs, KUAISHOU_PLAN, adapt=False)
    episodes, collection = collect(stage)
    discounts = stage.task.options.gamma ** torch.arange(12.0)
    shaped = [
        each.float() @ discounts[: len(each)] for each in collection.shaped_reward.split(collection.lengths.tolist())
    ]
    real = episodes.reward @ discounts[: episodes.reward.shape[1]]
    assert torch.stack(shaped) == approx(
        real - stage.policy.head.potential(episodes.user, torch.ones(len(real), 1, 1))[0][:, 0], abs=1e-3
    )


def test_distributions_agree_with_torchs():
    torch.manual_seed(0)
    logits = torch.tensor([[MASKED, 0, 1, MASKED, -1, MASKED]]).repeat(20_000, 1)
    ours, theirs = Categorical(logits), torch.distributions.Categorical(logits=logits)
    drawn = ours.sample()
    assert drawn.bincount(minlength=6) / 20_000 == approx(theirs.probs[0], abs=0.015) and set(drawn.tolist()) == {
        1,
        2,
        4,
    }
    assert torch.allclose(ours.log_prob(drawn), theirs.log_prob(drawn)) and torch.allclose(
        ours.entropy(), theirs.entropy()
    )
    mean, log_sd = torch.randn(4, 27), torch.randn(27)
    ours, theirs = Gaussian(mean, log_sd), torch.distributions.Normal(mean, log_sd.exp())
    assert ours.log_prob(drawn := ours.sample()) == approx(theirs.log_prob(drawn).sum(1), abs=1e-3)
    assert float(ours.entropy()[0]) == approx(float(theirs.entropy()[0].sum()), abs=1e-3)


def test_the_linear_softmax_has_autograds_values_and_gradients():
    torch.manual_seed(0)
    layer, features = torch.nn.Linear(6, 40), (3 * torch.randn(9, 6)).requires_grad_()
    choice, advantages, outcomes = torch.randint(40, (9,)), torch.randn(9), []
    for distribution in (LinearCategorical(features, layer), Categorical(layer(features))):
        distribution.log_prob(choice)  # which must use nothing up
        log_prob = distribution.log_prob(choice)
        outcomes.append(
            (
                log_prob,
                distribution.entropy(),
                *torch.autograd.grad(log_prob.exp() @ advantages, (features, *layer.parameters())),
            )
        )
    torch.testing.assert_close(*outcomes)


def test_choosing_among_sets_ranks_like_choosing_among_videos():
    scores = torch.randn(4, 30)
    best = BestOfEachSet(TagSets(catalogue_of([[video % 3, video % 4] for video in range(30)])), scores.clone())
    picked = torch.stack([best.pick(best.score.argmax(1), remove=True) for _ in range(30)], 1)
    assert torch.equal(picked, scores.argsort(1, descending=True))


@pytest.mark.parametrize(
    ("cls", "given", "share"),
    [
        (KUAISHOU_PLAN, {"tau": 0}, 0.97),
        (KUAISHOU_PLAN, {"algorithm": "a2c", "tracker": "gru", "tau": 0}, 0.95),
        (KUAISHOU_PLAN, {"algorithm": "reinforce", "tracker": "average", "tau": 0}, 0.95),
        (KUAISHOU_PLAN, {"online": True, "recompute_adv": 1, "dual_clip": 3, "ent_coef": 0.01}, 0.97),
        (KUAISHOU_PLAN, {"recipe": "paper", "lr": 0.003, "gamma_exposure": 0.1}, 0.5),
        (TAOBAO_PLAN, {"leave_threshold": 3.5}, 0.9),
        (TAOBAO_PLAN, {"recipe": "paper", "lr": 0.003}, 0.4),
        (TAOBAO_PLAN, {"model_name": "DDPG", "exit_rule": "original", "step_per_epoch": 500}, 0.75),
    ],
)
def test_policies_learn(runs, cls, given, share):
    """Each must reach a share of the best yardstick that it can know of, which it did not reach untrained.

    Overexposure in the prior would keep most users by itself, so it is off: only learning can keep them.
    """
    stage = stage_of(runs, cls, **given)
    examiner, agents = Examiner(stage.task), yardsticks(stage.task, stage.model)
    yardstick = always(agents.get("Rule-aware greedy") or agents["Oracle"])
    bar = share * examiner.score(yardstick, 100)[stage.task.headline.name]["R_tra"]
    before = examiner.score(stage.player(), 100)["FB"]["R_tra"]
    for epoch in range(1, 7):
        reseed(0, epoch)
        stage.train_epoch(epoch)
    after = examiner.score(stage.player(), 100)["FB"]["R_tra"]
    assert after > bar > before and after > 1.5 * before


@BOTH
def test_an_exact_repeat_loses_a_third(runs, cls):
    world = stage_of(runs, cls).learner.world
    world.reset(world.draw_users(300))
    action = torch.randint(110, (300,)) if cls is KUAISHOU_PLAN else torch.rand(300, 27)
    world.step(action)
    assert (world.reward(world, action) <= 2 / 3 * world.reward.interest(world, action)).all()


def test_skipping_ended_episodes_leaves_the_others_rewards(runs):
    world = stage_of(runs, TAOBAO_PLAN).learner.world
    world.reset(world.draw_users(8))
    action, rows = torch.rand(8, 27), torch.tensor([1, 4, 5])
    everyone, world.rows = world.reward(world, action), rows
    assert everyone.min() > 0 and world.reward(world, action)[rows] == approx(everyone[rows], rel=1e-4)


@pytest.mark.parametrize("threshold", [1, 5])
def test_taobaos_head_keeps_users_from_its_first_epoch(runs, threshold):
    stage = stage_of(runs, TAOBAO_PLAN, leave_threshold=threshold, step_per_epoch=1)
    stage.train_epoch(1)
    assert Examiner(stage.task).score(stage.player(), 50)["FB"]["len_tra"] == 12


def test_returns_are_discounted_sums(runs):
    episodes, collection = collect(stage_of(runs, TAOBAO_PLAN, gamma=0.5))
    expected = [
        sum(0.5**lag * reward for lag, reward in enumerate(rewards[turn:]))
        for rewards, length in zip(episodes.reward.tolist(), episodes.length, strict=True)
        for turn in range(length)
    ]
    assert collection.returns.tolist() == approx(expected, rel=1e-4)


def test_the_fitted_tau_is_turned_from_seconds_into_turns(runs):
    stage = stage_of(runs, KUAISHOU_PLAN)
    log, fitted = stage.task.log, stage.model.effect.summary()
    gap = np.median(np.diff(log.time)[np.diff(log.user) == 0])
    assert gap == approx(12, abs=1) and fitted["tau"] > 30
    assert stage.learner.world.reward.exposure.tau == approx(fitted["tau"] / gap, rel=1e-4)
    assert planned_exposure(stage.learner.world.reward.people, options_of(KUAISHOU_PLAN, tau=2.5)).tau == 2.5


def test_cirs_beats_its_ablation_where_users_tire(tmp_path):
    def reward(**given):
        model = api.fit(KUAISHOU, data="demo", out=tmp_path, epoch=8, num_trajectory=1, **given)
        return api.plan(model, epoch=4, satiation=True, test_num=1, **given).result["test"]["NX_0"]["R_tra"]

    cirs, ablation = reward(), reward(tau=0)
    assert cirs > 1.04 * ablation

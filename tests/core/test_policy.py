import numpy as np
import pytest
import torch
from helpers import CPU, catalogue_of
from pytest import approx

from core import evaluation
from core.distributions import MASKED, Categorical, Gaussian, LinearCategorical
from core.options import KuaishouPlan, TaobaoPlan
from core.policy import packing
from core.policy.algorithms import Collection
from core.recipes import resolve
from core.registry import TRACKERS
from core.rollout import rollout
from core.stages import PolicyStage
from core.tag_sets import BestOfEachSet, TagSets
from util.compute import reseed

BOTH = pytest.mark.parametrize("cls", [KuaishouPlan, TaobaoPlan])
RECIPES = pytest.mark.parametrize("recipe", ["tuned", "paper"])


def stage_of(runs, cls, device=CPU, **given):
    return PolicyStage(resolve(cls, {"out": str(runs), "max_turn": 12, "step_per_epoch": 2500, **given}), device, None)


def collect(stage, episodes=40):
    world, agent = stage.planner.world, stage.planner.agent
    played = rollout(world, agent, world.draw_users(episodes))
    return played, Collection(stage.actor, played, agent.decisions)


@pytest.mark.parametrize("name", ["transformer", "gru", "average"])
def test_cached_states_equal_whole_episode_states(name):
    tracker, tokens, cache = TRACKERS[name](KuaishouPlan()).requires_grad_(False), torch.randn(5, 9, 32), {}
    stepped = torch.stack([tracker.step(tokens[:, turn], turn, 9, cache) for turn in range(9)], 1)
    assert stepped == approx(tracker(tokens), abs=1e-4)


def test_a_batch_too_large_for_one_block_is_tracked_alike():
    tracker, tokens = TRACKERS["transformer"](KuaishouPlan()), torch.randn(3, 700, 32, requires_grad=True)
    whole, apart = tracker(tokens), torch.cat([tracker(each) for each in tokens.split(1)])
    gradients = [torch.autograd.grad(each[..., 0].sum(), tokens)[0] for each in (whole, apart)]
    assert torch.allclose(whole, apart, atol=1e-4) and torch.allclose(*gradients, atol=1e-3)


def test_a_subclasss_forward_is_what_acts_and_learns(runs):
    class Squashed(TRACKERS["transformer"]):
        def forward(self, tokens):
            return super().forward(tokens).sigmoid()

    stage = stage_of(runs, TaobaoPlan)
    stage.actor.tracker = Squashed(stage.task.options)
    episodes, collection = collect(stage)
    lengths = episodes.length.numpy()
    tracked = stage.actor.track(collection.user, collection.action, collection.reward, lengths)
    assert tracked.min() > 0
    assert torch.allclose(stage.actor.features(tracked, collection.steps.cues), collection.steps.features, atol=1e-4)


def test_recomputing_advantages_has_a_second_pass_to_act_on():
    assert resolve(TaobaoPlan, {"recompute_adv": 1}).repeat_per_collect == 2


@pytest.mark.parametrize("seed", range(5))
def test_packed_episodes_fill_their_rows_without_overlap(seed):
    lengths = np.random.default_rng(seed).geometric(0.15, 100).clip(max=30)
    (rows, turns), starts = packing.packed(lengths)
    ends, order = starts + lengths, starts.argsort()
    assert (ends[order][:-1] <= starts[order][1:]).all() and (starts // turns == (ends - 1) // turns).all()
    assert ends.max() <= rows * turns < 1.2 * lengths.sum()


@pytest.mark.parametrize("tracker", ["transformer", "gru", "average"])
def test_an_episode_is_tracked_alike_alone_and_in_a_batch(runs, tracker):
    actor, lengths = stage_of(runs, TaobaoPlan, tracker=tracker).actor, [2, 9, 1, 4, 3, 1]
    user, action, reward = torch.rand(6, 88), torch.randn(20, 27), torch.rand(20)
    alone = [
        actor.tracker(torch.cat((actor.user_token(one), actor.action_token(*past)[:-1])).unsqueeze(0))[0]
        for one, *past in zip(user.split(1), action.split(lengths), reward.split(lengths), strict=True)
    ]
    assert torch.allclose(actor.track(user, action, reward, np.array(lengths)), torch.cat(alone), atol=1e-4)


@BOTH
@RECIPES
def test_the_update_sees_what_the_rollout_saw(runs, cls, recipe):
    stage = stage_of(runs, cls, recipe=recipe)
    episodes, collection = collect(stage)
    batches = list(collection.split(60))
    assert len(batches) > 1 and sum(len(batch.act) for batch in batches) == episodes.played.sum()
    for batch in batches:
        assert stage.planner.algorithm.policy(batch).dist.log_prob(batch.act).detach() == approx(
            batch.logp_old, abs=1e-3
        )


@BOTH
def test_advantages_by_hand(runs, cls):
    stage = stage_of(runs, cls, recipe="paper", gamma=0.9, gae_lambda=0.8, rew_norm=0)
    episodes, collection = collect(stage)
    targets = stage.planner.algorithm._preprocess_batch(collection, collection, collection.sample(0)[1]).targets
    expected = []
    for rewards, values in zip(episodes.reward, targets["v_s"].split(collection.lengths.tolist()), strict=True):
        errors = [
            rewards[t] + 0.9 * (values[t + 1] if t + 1 < len(values) else 0) - values[t] for t in range(len(values))
        ]
        expected += [float(sum(0.72**k * error for k, error in enumerate(errors[t:]))) for t in range(len(values))]
    assert targets["adv"].tolist() == approx(expected, abs=1e-4)


def test_shaping_moves_every_return_by_a_constant_of_the_user(runs):
    stage = stage_of(runs, KuaishouPlan)
    episodes, collection = collect(stage)
    discounts = stage.task.options.gamma ** torch.arange(12.0)
    shaped = [
        each.float() @ discounts[: len(each)]
        for each in torch.tensor(collection.rew).split(collection.lengths.tolist())
    ]
    real = episodes.reward @ discounts[: episodes.reward.shape[1]]
    assert torch.stack(shaped) == approx(real - stage.actor.potential(episodes.user, 1)[:, 0], abs=1e-3)


def test_distributions_agree_with_torchs():
    torch.manual_seed(0)
    logits = torch.tensor([[MASKED, 0, 1, MASKED, -1, MASKED]]).repeat(20_000, 1)
    ours, theirs = Categorical(logits, with_entropy=True), torch.distributions.Categorical(logits=logits)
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
    assert float(ours.entropy()) == approx(float(theirs.entropy()[0].sum()), abs=1e-3)


def test_the_linear_softmax_has_autograds_values_and_gradients():
    torch.manual_seed(0)
    layer, features = torch.nn.Linear(6, 40), (3 * torch.randn(9, 6)).requires_grad_()
    choice, advantages, outcomes = torch.randint(40, (9,)), torch.randn(9), []
    for distribution in (LinearCategorical(features, layer), Categorical(layer(features))):
        log_prob = distribution.log_prob(choice)
        outcomes.append((log_prob, *torch.autograd.grad(log_prob.exp() @ advantages, (features, *layer.parameters()))))
    torch.testing.assert_close(*outcomes)


def test_choosing_among_sets_ranks_like_choosing_among_videos():
    scores = torch.randn(4, 30)
    best = BestOfEachSet(TagSets(catalogue_of([[video % 3, video % 4] for video in range(30)])), scores.clone())
    picked = torch.stack([best.pick(best.score.argmax(1), remove=True) for _ in range(30)], 1)
    assert torch.equal(picked, scores.argsort(1, descending=True))


@pytest.mark.parametrize(
    ("cls", "given"),
    [
        (KuaishouPlan, {}),
        (KuaishouPlan, {"algorithm": "a2c", "tracker": "gru"}),
        (KuaishouPlan, {"algorithm": "reinforce", "tracker": "average"}),
        (KuaishouPlan, {"online": True, "recompute_adv": 1, "dual_clip": 3, "ent_coef": 0.01}),
        (KuaishouPlan, {"recipe": "paper", "lr": 0.003, "gamma_exposure": 0.1}),
        (TaobaoPlan, {"leave_threshold": 3.5}),
        (TaobaoPlan, {"recipe": "paper", "lr": 0.003}),
        (TaobaoPlan, {"model_name": "DDPG", "exit_rule": "original", "step_per_epoch": 500}),
    ],
)
def test_policies_learn(runs, cls, given):
    stage = stage_of(runs, cls, **given)

    def score():
        return evaluation.measure(stage.task, evaluation.play(stage.task, stage.agent(), 300))["FB"]["R_tra"]

    before = score()
    for epoch in range(1, 7):
        reseed(0, epoch)
        stage.train_epoch(epoch)
    assert score() > 1.5 * before


@BOTH
def test_an_exact_repeat_loses_a_third(runs, cls):
    world = stage_of(runs, cls).planner.world
    world.reset(world.draw_users(300))
    action = torch.randint(110, (300,)) if cls is KuaishouPlan else torch.rand(300, 27)
    world.step(action)
    assert (world.reward(world, action) <= 2 / 3 * world.reward.interest(world, action)).all()


def test_skipping_ended_episodes_leaves_the_others_rewards(runs):
    world = stage_of(runs, TaobaoPlan).planner.world
    world.reset(world.draw_users(8))
    action, rows = torch.rand(8, 27), torch.tensor([1, 4, 5])
    everyone, world.rows = world.reward(world, action), rows
    assert everyone.min() > 0 and world.reward(world, action)[rows] == approx(everyone[rows], rel=1e-4)


def test_a_high_threshold_is_approached_in_training_only(runs):
    def thresholds(**given):
        stage = stage_of(runs, TaobaoPlan, step_per_epoch=1, **given)
        for epoch in (1, 8, 15, 40):
            stage.train_epoch(epoch)
            assert stage.task.world().rules.leave_threshold == given["leave_threshold"]
            yield stage.planner.world.rules.leave_threshold

    assert list(thresholds(leave_threshold=5)) == [3, 4, 5, 5]
    assert list(thresholds(leave_threshold=2)) == [2] * 4
    assert list(thresholds(leave_threshold=5, recipe="paper")) == [5] * 4

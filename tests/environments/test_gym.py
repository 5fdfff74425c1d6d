import copy
import functools
import pickle
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import ROOT

from environments.KuaishouRec.dataset import load_kuaishou
from environments.rules import KUAISHOU, TAOBAO
from util.errors import UserError


@pytest.fixture(params=[KUAISHOU, TAOBAO])
def named(request, videos, shop):
    return {"id": request.param, "data": videos if request.param == KUAISHOU else shop}


def test_passes_gymnasium_checks(named):
    env = gymnasium.make(**named, render_mode="ansi")
    check_env(env.unwrapped)
    env.reset(seed=0)
    env.step(env.action_space.sample())
    assert env.render().startswith("turn 0")


def test_repeating_terminates_and_the_last_turn_truncates(named):
    for rules, expected in (
        ({}, (True, False)),
        ({"max_turn": 2, "exit_rule": "paper", "num_leave_compute": 1, "leave_threshold": 9}, (False, True)),
    ):
        env = gymnasium.make(**named, **rules)
        env.reset(seed=0)
        action = env.action_space.sample()
        assert env.step(action)[2:4] == (False, False)
        assert env.step(action)[2:4] == expected


def test_vector_env_resets_on_the_next_step(named):
    envs = gymnasium.make_vec(**named, num_envs=64, max_turn=4)
    assert envs.metadata["autoreset_mode"] == gymnasium.vector.AutoresetMode.NEXT_STEP
    first, _ = envs.reset(seed=1)
    envs.action_space.seed(0)
    ended, turns, kept = np.zeros(64, bool), np.zeros(64), first.copy()
    for _ in range(15):
        observation, reward, terminated, truncated, _ = envs.step(envs.action_space.sample())
        turns = np.where(ended, 0, turns + 1)
        assert envs.observation_space.contains(observation)
        assert (truncated == (turns == 4)).all() and not (terminated[ended].any() or reward[ended].any())
        assert (observation[ended, -1] == first[0, -1]).all()
        ended = terminated | truncated
    assert (first == kept).all() and (envs.reset(seed=1)[0] == kept).all()


def test_kuaishou_rewards_ids_and_mask(videos):
    data, env = load_kuaishou(videos), gymnasium.make(KUAISHOU, data=videos)
    (user, last), info = env.reset(seed=2)
    assert last == env.action_space.n and info["user_id"] == data.catalogue.env_user_ids[user]
    _, reward, _, _, info = env.step(7)
    assert reward == data.matrix[user, 7] and info["video_id"] == data.catalogue.env_video_ids[7]
    assert (
        np.flatnonzero(info["action_mask"] == 0).tolist()
        == np.flatnonzero(~env.unwrapped.action_masks()).tolist()
        == [7]
    )
    assert env.action_space.sample(info["action_mask"]) != 7
    assert env.reset()[1]["action_mask"].all()


def test_taobao_ctr(shop):
    env = gymnasium.make(TAOBAO, data=shop, leave_threshold=0)
    env.reset(seed=0)
    env.action_space.seed(0)
    steps = [env.step(env.action_space.sample()) for _ in range(40)]
    assert 0 < steps[-1][4]["CTR"] == pytest.approx(sum(step[1] for step in steps) / 40 / 10)
    assert [step[0][88] for step in steps] == [step[1] for step in steps]


def test_bad_actions_and_settings_are_refused(videos, shop):
    for name, data, actions in ((KUAISHOU, videos, (-1, 110, 1.5)), (TAOBAO, shop, (np.full(27, np.nan), np.zeros(3)))):
        env = gymnasium.make(name, data=data).unwrapped
        env.reset()
        for action in actions:
            with pytest.raises(ValueError, match="an action is"):
                env.step(action)
    with pytest.raises(UserError, match="exit_rule"):
        gymnasium.make(KUAISHOU, data=videos, exit_rule="original")


def test_stable_baselines_learns(named):
    from stable_baselines3 import PPO
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.monitor import Monitor

    env = Monitor(gymnasium.make(**named, max_turn=1))
    model = PPO("MlpPolicy", env, n_steps=512, batch_size=128, learning_rate=2e-3, seed=0, device="cpu")
    before, _ = evaluate_policy(model, env, 300, deterministic=False)
    after, _ = evaluate_policy(model.learn(4096), env, 300)
    assert after > 1.25 * before


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
@pytest.mark.parametrize("make", [gymnasium.make, functools.partial(gymnasium.make_vec, num_envs=3)])
def test_a_copy_plays_on_as_the_original_does(named, make, duplicate):
    env = make(**named, max_turn=3, exit_rule="paper", num_leave_compute=1, leave_threshold=9)
    env.reset(seed=0)
    action = env.action_space.sample()
    env.step(action)
    twin = duplicate(env)
    steps = [[each.step(action) for _ in range(2)] for each in (env, twin)]
    np.testing.assert_equal(*steps)
    assert [np.all(step[3]) for step in steps[1]] == [False, True]


def test_vector_reset_takes_a_seed_for_each_episode(named):
    envs, env = gymnasium.make_vec(**named, num_envs=3), gymnasium.make(**named)
    np.testing.assert_equal(envs.reset(seed=[4, 9, 4])[0], [env.reset(seed=seed)[0] for seed in (4, 9, 4)])
    with pytest.raises(ValueError, match="3 environments and 2 seeds"):
        envs.reset(seed=[1, 2])


def test_vector_reset_leaves_unmasked_episodes_alone(named):
    envs = gymnasium.make_vec(**named, num_envs=3, max_turn=2)
    first, _ = envs.reset(seed=0)
    action = envs.action_space.sample()
    before = envs.step(action)[0]
    after, _ = envs.reset(options={"reset_mask": np.array([False, True, False])})
    assert (after[[0, 2]] == before[[0, 2]]).all() and after[1, -1] == first[1, -1] != before[1, -1]
    _, _, terminated, truncated, _ = envs.step(action)
    assert terminated.tolist() == truncated.tolist() == [True, False, True]


def test_forked_environments_step_after_torch_has_started_threads():
    program = """
import gymnasium, torch, environments
torch.set_num_threads(2)
torch.rand(2_000_000).exp()
envs = gymnasium.make_vec("KuaishouEnv-v0", 2, vectorization_mode="async", data="demo")
envs.reset(seed=0)
assert envs.step(envs.action_space.sample())[1].shape == (2,)
"""
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True, timeout=200)

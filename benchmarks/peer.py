"""Stock Tianshou on our single environments: `DummyVectorEnv`, `Collector` and `PPO`.

It has the paper's PPO settings and 64x64 net. It has no state tracker and no user model to evaluate, so each of its
steps does less than one of ours.
"""

from typing import Any

import gymnasium
import numpy as np
import torch
from tianshou.algorithm import PPO
from tianshou.algorithm.modelfree.reinforce import ProbabilisticActorPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.utils.net.common import Net
from tianshou.utils.net.continuous import ContinuousActorProbabilistic, ContinuousCritic
from tianshou.utils.net.discrete import DiscreteActor, DiscreteCritic
from tianshou.utils.torch_utils import policy_within_training_step
from torch.distributions import Categorical, Independent, Normal

from benchmarks.measurements import Measured, seconds

ENVIRONMENTS = 20
STEPS = 5000


def stock_tianshou(name: str, data: str) -> Measured:
    envs = DummyVectorEnv([lambda: gymnasium.make(name, data=data)] * ENVIRONMENTS)
    space: Any = envs.action_space[0]
    net = Net(state_shape=envs.observation_space[0].shape, hidden_sizes=(64, 64))
    parts: Any
    if isinstance(space, gymnasium.spaces.Discrete):
        parts = (
            DiscreteActor(preprocess_net=net, action_shape=int(space.n)),
            DiscreteCritic(preprocess_net=net),
            Categorical,
        )
    else:
        actor = ContinuousActorProbabilistic(preprocess_net=net, action_shape=space.shape)
        parts = actor, ContinuousCritic(preprocess_net=net), lambda each: Independent(Normal(*each), 1)
    policy = ProbabilisticActorPolicy(actor=parts[0], dist_fn=parts[2], action_space=space, action_scaling=False)
    algorithm = PPO(policy=policy, critic=parts[1], optim=AdamOptimizerFactory(), gamma=0.95, value_clip=True)
    collector: Any = Collector(algorithm, envs, VectorReplayBuffer(STEPS, ENVIRONMENTS))
    collector.reset()
    np.random.seed(0)
    torch.manual_seed(0)

    def train() -> None:
        with policy_within_training_step(policy):
            collector.collect(n_step=STEPS)
            algorithm.update(collector.buffer, batch_size=1024, repeat=2)
            collector.reset_buffer()

    train()
    return {"rate": STEPS / min(seconds(train) for _ in range(3))}

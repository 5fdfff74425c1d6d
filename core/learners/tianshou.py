"""The only place that imports Tianshou or uses its private names. It is slow to import, so learners do so late.

Tianshou's losses and update loops are untouched. What changes for its policy gradients is what they iterate over: a
minibatch is a group of whole episodes, whose states come from one causal pass of the tracker.
"""

import inspect
import sys
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from core.learners.base import Losses
from core.learners.collection import Collection, Minibatch

# Where Ray is installed, Tianshou imports it for a vector environment that we do not use. That opens a socket.
_hide_ray = "ray" not in sys.modules
if _hide_ray:
    sys.modules["ray"] = None  # type: ignore[assignment]
try:
    from tianshou.algorithm import A2C, DDPG, PPO, Reinforce, algorithm_base
    from tianshou.algorithm.modelfree.ddpg import ContinuousDeterministicPolicy
    from tianshou.algorithm.modelfree.reinforce import ProbabilisticActorPolicy
    from tianshou.algorithm.optim import TorchOptimizerFactory
    from tianshou.data import ReplayBuffer
    from tianshou.utils.torch_utils import policy_within_training_step
finally:
    if _hide_ray:
        del sys.modules["ray"]

# Compiling this loop takes 0.6 s in every process, which it would win back only after 4 million steps.
algorithm_base._gae = inspect.unwrap(algorithm_base._gae)


def adam(lr: float) -> TorchOptimizerFactory:
    return TorchOptimizerFactory(torch.optim.Adam, lr=lr, fused=True)


def optimizers(algorithm: Any) -> list[torch.optim.Optimizer]:
    return [each._optim for each in algorithm._optimizers]


def ddpg(actor: Any, critic: nn.Module, actions: spaces.Box, lr: float, gamma: float) -> DDPG:
    policy = ContinuousDeterministicPolicy(actor=actor, action_space=actions, action_scaling=False)
    return DDPG(policy=policy, critic=critic, policy_optim=adam(lr), critic_optim=adam(lr), gamma=gamma)


def replay(algorithm: Any, steps: dict[str, Tensor], batch_size: int, updates: int) -> list[Losses]:
    """Run an off-policy algorithm's updates on samples of `obs`, `act`, `rew`, `obs_next` and `done`."""
    arrays = {name: values.numpy() for name, values in steps.items()}
    buffer = ReplayBuffer.from_data(**arrays, terminated=arrays["done"], truncated=np.zeros_like(arrays["done"]))
    buffer._random_state = np.random.RandomState(int(torch.randint(2**31, ())))
    with policy_within_training_step(algorithm.policy):
        return [algorithm.update(buffer, batch_size).get_loss_stats_dict() for _ in range(updates)]


class Buffer:
    """A `Collection` as both the buffer and the batch that Tianshou's on-policy algorithms expect."""

    def __init__(self, collection: Collection, with_entropy: bool = False) -> None:
        self.collection, self.with_entropy = collection, with_entropy
        self.rew = collection.shaped_reward.double().cpu().numpy()
        self.terminated, self.truncated = np.zeros((2, len(collection)), bool)
        self.terminated[collection.firsts + collection.lengths - 1] = True
        self.targets: dict[str, Tensor] = {"logp_old": collection.log_prob}
        self.kls: list[Tensor] = []

    def sample(self, size: int) -> tuple["Buffer", np.ndarray]:
        return self, np.arange(len(self.rew))

    def unfinished_index(self) -> np.ndarray:
        return np.empty(0, int)

    def set_targets(self, **values: np.ndarray | Tensor) -> None:
        device = self.collection.log_prob.device
        self.targets |= {name: torch.as_tensor(each, dtype=torch.float32).to(device) for name, each in values.items()}

    def _translated(self, batch: Minibatch) -> SimpleNamespace:
        self.kls.append(batch.kl())
        # Tianshou asks for the entropy even when its weight is 0, and over thousands of videos it is dear.
        entropy = batch.distribution.entropy() if self.with_entropy else batch.features.new_zeros(1)
        dist = SimpleNamespace(log_prob=lambda _: batch.log_prob, entropy=lambda: entropy)
        targets = {name: values[batch.steps] for name, values in self.targets.items()}
        return SimpleNamespace(obs=batch.features, act=batch.choice, dist=dist, **targets)

    def split(self, size: int, merge_last: bool = True) -> Iterator[SimpleNamespace]:
        return map(self._translated, self.collection.minibatches(size))


class EpisodePolicy(ProbabilisticActorPolicy):
    """Acting is `ActorAgent`'s job, and a minibatch brings its distribution. So this only holds the weights."""

    def __init__(self, actor: Any) -> None:
        distribution = actor.head.distribution
        super().__init__(actor=actor, dist_fn=distribution, action_space=spaces.Discrete(1), action_scaling=False)

    @staticmethod
    def _compile() -> None:
        """Tianshou would spend seconds compiling variants of functions that we do not call."""

    def forward(self, batch: Any, state: Any = None) -> Any:
        return batch


class EpisodeA2C(A2C):
    critic: nn.Module

    def _preprocess_batch(self, batch: Any, buffer: Any, indices: np.ndarray) -> Any:
        self._buffer, self._indices = buffer, indices
        return self._estimate(batch, batch.collection.features)

    @torch.no_grad()
    def _add_returns_and_advantages(self, batch: Any, buffer: Any, indices: np.ndarray) -> Any:
        everything = torch.arange(len(batch.collection.lengths))
        return self._estimate(batch, batch.collection.minibatch(everything).features)

    @torch.no_grad()
    def _estimate(self, batch: Any, features: Tensor) -> Any:
        values = self.critic(features).flatten()
        scale = np.sqrt(self.ret_rms.var + self._eps) if self.return_scaling else 1.0
        now = values.double().cpu().numpy() * scale
        returns, advantages = self.compute_episodic_return(
            batch, batch, self._indices, np.roll(now, -1), now, self.gamma, self.gae_lambda
        )
        if self.return_scaling:
            self.ret_rms.update(returns)
        batch.set_targets(v_s=values, returns=returns / scale, adv=advantages)
        return batch


class EpisodePPO(EpisodeA2C, PPO):
    pass


class EpisodeReinforce(Reinforce):
    @property
    def ret_rms(self) -> Any:
        return self.discounted_return_computation.ret_rms

    def _preprocess_batch(self, batch: Any, buffer: Any, indices: np.ndarray) -> Any:
        batch.set_targets(returns=super()._preprocess_batch(batch, buffer, indices).returns)
        return batch


def update(algorithm: Any, collection: Collection, batch_size: int, passes: int) -> Losses:
    """Run a policy gradient's update, and name what it reports."""
    buffer = Buffer(collection, with_entropy=getattr(algorithm, "ent_coef", 0) > 0)
    with policy_within_training_step(algorithm.policy):
        stats = algorithm.update(buffer, batch_size, passes)
    names = {"loss": "loss", "actor_loss": "policy_loss", "vf_loss": "value_loss"}
    losses = {ours: getattr(stats, theirs).mean for theirs, ours in names.items() if hasattr(stats, theirs)}
    return {**losses, "kl": float(torch.stack(buffer.kls).mean())}

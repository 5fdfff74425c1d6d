"""The only place that imports Tianshou or uses its private names. It is slow to import, so learners do so late.

Tianshou's losses and update loops are untouched. What changes for its policy gradients is what they iterate over: a
minibatch is a group of whole episodes, whose states come from one causal pass of the tracker.
"""

import inspect
import sys
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from core.learners.base import Losses
from core.learners.collection import Collection, Minibatch
from core.learners.experience import Transitions
from util.adam import Adam
from util.files import Stored
from util.imports import long_lived

# Where Ray is installed, Tianshou imports it for a vector environment that we do not use. That opens a socket.
_hide_ray = "ray" not in sys.modules
if _hide_ray:
    sys.modules["ray"] = None  # type: ignore[assignment]
try:
    with long_lived():
        from tianshou.algorithm import A2C, C51, DDPG, DQN, PPO, DiscreteBCQ, DiscreteCQL, Reinforce, algorithm_base
        from tianshou.algorithm.algorithm_base import Algorithm, LaggedNetworkFullUpdateAlgorithmMixin, OfflineAlgorithm
        from tianshou.algorithm.imitation.discrete_bcq import DiscreteBCQPolicy
        from tianshou.algorithm.modelfree.c51 import C51Policy
        from tianshou.algorithm.modelfree.ddpg import ContinuousDeterministicPolicy
        from tianshou.algorithm.modelfree.dqn import DiscreteQLearningPolicy
        from tianshou.algorithm.modelfree.qrdqn import QRDQNPolicy
        from tianshou.algorithm.modelfree.reinforce import ProbabilisticActorPolicy
        from tianshou.algorithm.optim import TorchOptimizerFactory
        from tianshou.data import ReplayBuffer
        from tianshou.utils.torch_utils import policy_within_training_step
finally:
    if _hide_ray:
        del sys.modules["ray"]

__all__ = [
    "C51", "DQN", "Algorithm", "C51Policy", "DiscreteBCQ", "DiscreteBCQPolicy", "DiscreteCQL",
    "DiscreteQLearningPolicy", "QRDQNPolicy",
]  # fmt: skip

# Compiling these loops takes seconds in every process, which they would win back only after millions of steps.
algorithm_base._gae = inspect.unwrap(algorithm_base._gae)
algorithm_base._nstep_return = inspect.unwrap(algorithm_base._nstep_return)
algorithm_base.Policy._compile = staticmethod(lambda: None)  # type: ignore[method-assign]


def adam(lr: float) -> TorchOptimizerFactory:
    return TorchOptimizerFactory(Adam, lr=lr)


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


def updates_done(algorithm: Any) -> int:
    """The count by which the target network is copied. Tianshou's own state leaves it out."""
    return int(algorithm._iter)


def restore(algorithm: Any, state: Stored, updates: int) -> None:
    algorithm.load_state_dict(state)
    algorithm._iter = updates


class OwnLosses(OfflineAlgorithm, LaggedNetworkFullUpdateAlgorithmMixin):
    """Minimises the sum of `losses(steps, target network, gamma)`."""

    def __init__(
        self, network: nn.Module, actions: spaces.Discrete, losses: Callable[..., dict[str, Tensor]], *,
        optim: TorchOptimizerFactory, gamma: float, target_update_freq: int,
    ) -> None:  # fmt: skip
        super().__init__(policy=DiscreteQLearningPolicy(model=network, action_space=actions))
        LaggedNetworkFullUpdateAlgorithmMixin.__init__(self)
        self.optim, self.target = self._create_optimizer(network, optim), self._add_lagged_network(network)
        self.losses, self.gamma, self.every, self._iter = losses, gamma, target_update_freq, 0

    def _update_with_batch(self, batch: Any) -> Any:
        if self._iter % self.every == 0:
            self._update_lagged_network_weights()
        self._iter += 1
        device = next(self.parameters()).device
        steps = Transitions(*(torch.as_tensor(batch[name]).to(device) for name in Transitions._fields))
        losses = self.losses(steps._replace(rew=steps.rew.float()), self.target.module, self.gamma)
        losses["loss"] = torch.stack(list(losses.values())).sum()
        self.optim.step(losses["loss"])
        return SimpleNamespace(get_loss_stats_dict=lambda: {name: each.item() for name, each in losses.items()})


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

"""DDPG (Lillicrap et al., ICLR 2016), as in VirtualTaobao's own example: online, on the simulator's observations.

Its experience is replayed. The critic fits r + gamma Q'(s', mu'(s')), and the actor climbs Q(s, mu(s)).
"""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from core.config.options import RunOptions
from core.learners.base import Learner, Losses, Method, mean_by_name
from core.policy.actor import Policy
from core.policy.heads import Head
from core.registry import LEARNERS, METHODS, WEIGHTS, option
from core.user_model.base import UserModel
from environments.catalogue.data import Catalogue
from environments.rollout import Episodes, rollout
from environments.VirtualTaobao.agents import WeightAgent
from environments.VirtualTaobao.simulator import ACTION_WIDTH, MAX_CLICKS, OBSERVATION_WIDTH, USER_WIDTH
from environments.VirtualTaobao.world import TaobaoWorld
from util.errors import UserError
from util.files import Stored

if TYPE_CHECKING:
    from core.learners import tianshou

CAPACITY = 50_000
NOISE = 0.3
REPLAYS = 8  # samples for each new step, in each pass
_MAX_STEPS = 2_000_000  # of one collection
_SCALE = [1.0] * USER_WIDTH + [0.1, 0.1, 0.02]  # brings the two responses and the turn to about 0..1


class _Net(nn.Module):
    scale: Tensor

    def __init__(self, extra: int, hidden: Sequence[int], outputs: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, width in zip((OBSERVATION_WIDTH + extra, *hidden), hidden, strict=False):
            layers += [nn.Linear(inputs, width), nn.LayerNorm(width), nn.ReLU()]
        self.layers = nn.Sequential(*layers, nn.Linear(hidden[-1], outputs))
        self.register_buffer("scale", torch.tensor(_SCALE + [1.0] * extra))

    def read(self, *inputs: np.ndarray | Tensor) -> Tensor:
        joined = torch.cat([torch.as_tensor(each, device=self.scale.device) for each in inputs], 1)
        return self.layers(joined * self.scale)


class _Critic(_Net):
    def forward(self, observation: np.ndarray | Tensor, action: np.ndarray | Tensor) -> Tensor:
        return self.read(observation, action)


class DeterministicActor(_Net, Policy):
    def forward(self, observation: np.ndarray | Tensor, state: None = None, info: object = None) -> tuple[Tensor, None]:
        return self.read(observation).tanh(), None

    def agent(self, options: RunOptions) -> WeightAgent:
        return WeightAgent(lambda world: self(world.observe())[0])


@LEARNERS.register("ddpg")
class DDPG(Learner):
    kind = WEIGHTS

    class Options(Learner.Options, Head.Options):
        online: bool = option(True, "DDPG always trains on the true rewards")

        def check(self) -> None:
            if not self.online:
                raise UserError("DDPG trains in the simulator itself, so it cannot be offline")
            if self.episode_per_collect * self.max_turn > _MAX_STEPS:
                raise UserError(f"--episode_per_collect times --max_turn must be at most {_MAX_STEPS:,}")

    world: TaobaoWorld

    def __init__(self, options: Options, policy: DeterministicActor, world: TaobaoWorld, log: object) -> None:
        super().__init__(options, policy, world, log)
        self.critic = _Critic(ACTION_WIDTH, options.hidden_sizes, 1)
        self.memory: dict[str, Tensor] = {}

    @classmethod
    def build_policy(cls, options: Learner.Options, model: UserModel | Catalogue | None) -> DeterministicActor:
        assert isinstance(options, DDPG.Options)
        return DeterministicActor(0, options.hidden_sizes, ACTION_WIDTH)

    @functools.cached_property
    def algorithm(self) -> "tianshou.DDPG":
        from core.learners import tianshou

        actions = spaces.Box(-1, 1, (ACTION_WIDTH,))
        return tianshou.ddpg(self.policy, self.critic, actions, self.options.lr, self.options.gamma)

    @property
    def optimizers(self) -> Sequence[torch.optim.Optimizer]:
        from core.learners import tianshou

        return tianshou.optimizers(self.algorithm)

    def _collect(self) -> Episodes:
        seen = []

        def explore(world: TaobaoWorld) -> Tensor:
            seen.append(world.observe())
            action = self.policy(seen[-1])[0]
            return action + NOISE * torch.randn_like(action)

        episodes = rollout(self.world, WeightAgent(explore), self.world.draw_users(self.options.episode_per_collect))
        observed, played = torch.stack([*seen, self.world.observe()], 1), episodes.played
        last = played & ~nn.functional.pad(played[:, 1:], (0, 1))
        new = {"obs": observed[:, :-1], "obs_next": observed[:, 1:], "act": episodes.action, "done": last}
        for name, values in {**new, "rew": episodes.reward / MAX_CLICKS}.items():
            earlier = [self.memory[name]] if name in self.memory else []
            self.memory[name] = torch.cat([*earlier, values[played].cpu()])[-CAPACITY:].clone()
        return episodes

    def collect_and_update(self) -> tuple[Episodes, Losses]:
        from core.learners import tianshou

        episodes, options = self._collect(), self.options
        updates = max(1, REPLAYS * options.repeat_per_collect * int(episodes.played.sum()) // options.batch_size)
        losses = mean_by_name(tianshou.replay(self.algorithm, self.memory, options.batch_size, updates))
        return episodes, {"loss": losses["critic_loss"], "policy_loss": losses["actor_loss"]}

    def state(self) -> Stored:
        """Tianshou's own state has the target networks too."""
        return {"algorithm": dict(self.algorithm.state_dict()), "memory": self.memory}

    def restore(self, state: Stored) -> None:
        self.algorithm.load_state_dict(state["algorithm"])
        self.memory = state["memory"]


@METHODS.register("DDPG")
class OriginalExample(Method):
    kind = WEIGHTS
    defaults: ClassVar = {
        "algorithm": "ddpg", "hidden_sizes": (128, 128), "batch_size": 256, "gamma": 0.7, "lr": 1e-3,
        "lr_half_life": 0, "repeat_per_collect": 2,
    }  # fmt: skip

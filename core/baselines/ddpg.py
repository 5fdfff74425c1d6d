"""VirtualTaobao's own RL example: Tianshou's DDPG, trained online on the simulator's observations."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from core.baselines.weight_agents import WeightAgent
from core.options import Plan
from core.policy.algorithms import adam
from core.policy.library import DDPG, ContinuousDeterministicPolicy, ReplayBuffer
from core.policy.planner import Planner
from core.rollout import Episodes, rollout
from environments.VirtualTaobao.simulator import ACTION_WIDTH, MAX_CLICKS, OBSERVATION_WIDTH
from environments.VirtualTaobao.world import TaobaoWorld

CAPACITY = 50_000
NOISE = 0.3


class _Net(nn.Module):
    scale: Tensor

    def __init__(self, extra: int, hidden: Sequence[int], outputs: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, width in zip((OBSERVATION_WIDTH + extra, *hidden), hidden, strict=False):
            layers += [nn.Linear(inputs, width), nn.LayerNorm(width), nn.ReLU()]
        self.layers = nn.Sequential(*layers, nn.Linear(hidden[-1], outputs))
        self.register_buffer("scale", torch.tensor([1.0] * (OBSERVATION_WIDTH - 3) + [0.1, 0.1, 0.02] + [1.0] * extra))

    def forward(self, *inputs: Any) -> Any:
        return self.layers(
            torch.cat([torch.as_tensor(each, device=self.scale.device) for each in inputs], 1) * self.scale
        )


class DeterministicActor(_Net):
    def __init__(self, options: Plan) -> None:
        super().__init__(0, options.hidden_sizes, ACTION_WIDTH)

    def forward(self, observation: Any, state: Any = None, info: Any = None) -> Any:
        return super().forward(observation).tanh(), None

    def agent(self) -> WeightAgent:
        return WeightAgent(lambda world: self(world.observe())[0])


class DDPGPlanner(Planner):
    """After each collection it replays `repeat_per_collect` times 8 samples for every new step."""

    def __init__(self, world: TaobaoWorld, options: Plan, actor: Any) -> None:
        space = spaces.Box(-1, 1, (ACTION_WIDTH,))
        algorithm = DDPG(
            policy=ContinuousDeterministicPolicy(actor=actor, action_space=space, action_scaling=False),
            critic=_Net(ACTION_WIDTH, options.hidden_sizes, 1).to(world.device),
            policy_optim=adam(options.lr),
            critic_optim=adam(options.lr),
            gamma=options.gamma,
        )
        super().__init__(world, options, algorithm)
        self.actor = actor
        self.memory: dict[str, Tensor] = {}

    def _collect(self) -> Episodes:
        seen = []

        def explore(world: TaobaoWorld) -> Tensor:
            seen.append(world.observe())
            action = self.actor(seen[-1])[0]
            return action + NOISE * torch.randn_like(action)

        episodes = rollout(self.world, WeightAgent(explore), self.world.draw_users(self.options.episode_per_collect))
        observed, played = torch.stack([*seen, self.world.observe()], 1), episodes.played
        last = played & ~nn.functional.pad(played[:, 1:], (0, 1))
        new = {"obs": observed[:, :-1], "obs_next": observed[:, 1:], "act": episodes.action, "done": last}
        for name, values in {**new, "rew": episodes.reward / MAX_CLICKS}.items():
            earlier = [self.memory[name]] if name in self.memory else []
            self.memory[name] = torch.cat([*earlier, values[played].cpu()])[-CAPACITY:].clone()
        return episodes

    def collect_and_update(self) -> tuple[Episodes, float]:
        episodes, options = self._collect(), self.options
        memory = {name: values.numpy() for name, values in self.memory.items()}
        buffer = ReplayBuffer.from_data(**memory, terminated=memory["done"], truncated=np.zeros_like(memory["done"]))
        buffer._random_state = np.random.RandomState(int(torch.randint(2**31, ())))
        updates = max(1, 8 * options.repeat_per_collect * int(episodes.played.sum()) // options.batch_size)
        losses = [self.algorithm.update(buffer, options.batch_size).critic_loss for _ in range(updates)]
        return episodes, float(np.mean(losses))

    def state(self) -> dict[str, Any]:
        return {**super().state(), "memory": self.memory}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.memory = state["memory"]

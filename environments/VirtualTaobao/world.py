"""Batched VirtualTaobao episodes."""

import numpy as np
import torch
from torch import Tensor

import environments.VirtualTaobao.exits  # noqa: F401  (registers the built-in rules)
from environments.rules import WEIGHTS, Rules
from environments.VirtualTaobao.simulator import ACTION_WIDTH, Simulator
from environments.world import Reward, World


class TrueClicks:
    """Reward from the simulator's action model, which also gives the observation's second response."""

    memory = 0

    def __call__(self, world: "TaobaoWorld", action: Tensor) -> Tensor:
        clicks, world.second_response = world.simulator.respond(world.user, world.turn, action, world.generator)
        return clicks.float()


class TaobaoWorld(World):
    """A user is [88], one-hot in each attribute. An action is [27], in [-1, 1]."""

    kind = WEIGHTS

    def __init__(self, simulator: Simulator, rules: Rules, reward: Reward | None = None) -> None:
        self.simulator = simulator
        super().__init__(rules, reward or TrueClicks(), torch.full((ACTION_WIDTH,), torch.inf, device=simulator.device))

    def draw_users(self, count: int) -> Tensor:
        return self.simulator.draw_users(count, self.generator)

    def reset(self, user: Tensor) -> None:
        super().reset(user)
        self.last_reward = torch.zeros(user.shape[0], device=self.device)
        self.second_response = torch.zeros_like(self.turn)

    def restart(self, rows: Tensor) -> None:
        super().restart(rows)
        self.last_reward = self.last_reward.index_fill(0, rows, 0)
        self.second_response.index_fill_(0, rows, 0)

    def step(self, action: Tensor) -> tuple[Tensor, Tensor]:
        self.last_reward, left = super().step(action)
        return self.last_reward, left

    def observe(self) -> Tensor:
        return torch.column_stack((self.user, self.last_reward, self.second_response, self.turn))

    def distances(self, candidates: Tensor, turns: int | None = None) -> Tensor:
        recent = self.recent if turns is None else self.recent[:, :turns]
        return torch.linalg.vector_norm(recent.unsqueeze(2) - candidates.unsqueeze(1), dim=3)

    def describe(self, action: Tensor) -> dict[str, str]:
        return {"first weights": " ".join(f"{weight:+.2f}" for weight in action[:5].tolist())}

    def export(self, user: Tensor, action: Tensor, played: Tensor) -> tuple[np.ndarray, np.ndarray]:
        return user.cpu().numpy(), (action * played.unsqueeze(2)).cpu().numpy()

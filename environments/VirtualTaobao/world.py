"""Batched VirtualTaobao episodes and their exit rules."""

import torch
from torch import Tensor

from environments.rules import Rules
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

    def __init__(self, simulator: Simulator, rules: Rules, reward: Reward | None = None) -> None:
        super().__init__(rules, reward or TrueClicks(), torch.full((ACTION_WIDTH,), torch.inf, device=simulator.device))
        self.simulator = simulator

    def draw_users(self, count: int) -> Tensor:
        return self.simulator.draw_users(count, self.generator)

    def reset(self, user: Tensor) -> None:
        super().reset(user)
        self.last_reward = torch.zeros(user.shape[0], device=self.device)
        self.second_response = torch.zeros_like(self.turn)
        if self.rules.exit_rule == "original":
            self.length = self.simulator.draw_lengths(user, self.generator)

    def restart(self, rows: Tensor) -> None:
        super().restart(rows)
        self.last_reward = self.last_reward.index_fill(0, rows, 0)
        self.second_response.index_fill_(0, rows, 0)
        if self.rules.exit_rule == "original":
            self.length[rows] = self.simulator.draw_lengths(self.user[rows], self.generator)

    def step(self, action: Tensor) -> tuple[Tensor, Tensor]:
        self.last_reward, left = super().step(action)
        return self.last_reward, left

    def observe(self) -> Tensor:
        return torch.column_stack((self.user, self.last_reward, self.second_response, self.turn))

    def distances(self, candidates: Tensor, turns: int | None = None) -> Tensor:
        recent = self.recent if turns is None else self.window(turns)
        return torch.linalg.vector_norm(recent.unsqueeze(2) - candidates.unsqueeze(1), dim=3)

    def leaves(self, candidates: Tensor) -> Tensor:
        rules = self.rules
        if rules.exit_rule == "bubble":
            return (self.distances(candidates, rules.num_leave_compute) < rules.leave_threshold).any(1)
        if rules.exit_rule == "paper":
            return (self.distances(candidates, rules.num_leave_compute - 1) <= rules.leave_threshold).any(1)
        return (self.turn + 1 >= self.length).unsqueeze(1).repeat(1, candidates.shape[1])

"""Playing any function of the world as an agent."""

from collections.abc import Callable

import torch
from torch import Tensor

from environments.rollout import Turn
from environments.VirtualTaobao.simulator import ACTION_WIDTH
from environments.VirtualTaobao.world import TaobaoWorld


def uniform_actions(count: int, device: torch.device) -> Tensor:
    return torch.rand(count, ACTION_WIDTH, device=device) * 2 - 1


class WeightAgent:
    """Plays `choose(world)`, or with probability `epsilon` a uniform action. `choose` sees `memory` turns back."""

    def __init__(self, choose: Callable[[TaobaoWorld], Tensor] | None, epsilon: float = 0, memory: int = 0) -> None:
        self.choose, self.epsilon, self.memory = choose, epsilon, memory

    def begin(self, world: TaobaoWorld, no_repeat: bool) -> None:
        world.remember(self.memory)

    def act(self, world: TaobaoWorld, turn: Turn) -> Tensor:
        uniform = uniform_actions(len(world.user), world.device)
        if self.choose is None or self.epsilon == 1:
            return uniform
        explores = torch.rand(len(uniform), 1, device=world.device) < self.epsilon
        return torch.where(explores, uniform, self.choose(world).clamp(-1, 1))

"""VirtualTaobao."""

import torch
from torch import Tensor

from core.config.options import RunOptions
from core.tasks.base import Task
from environments.rollout import FREE, Protocol
from environments.VirtualTaobao.data import TaobaoData, load_taobao
from environments.VirtualTaobao.simulator import Simulator
from environments.VirtualTaobao.world import TaobaoWorld
from environments.world import Reward, World
from util.errors import UserError

FINAL_USERS = 1000


class TaobaoTask(Task):
    data: TaobaoData
    protocols, headline = (FREE,), FREE

    def __init__(self, options: RunOptions, device: torch.device) -> None:
        super().__init__(options, device)
        self.data = load_taobao(options.data)
        self.simulator = Simulator(self.data.simulator.weights, device)

    def world(self, protocol: Protocol = FREE, reward: Reward | None = None) -> TaobaoWorld:
        return TaobaoWorld(self.simulator, self.options, reward)

    def test_users(self, world: World, count: int | None = None) -> Tensor:
        return world.draw_users(count or FINAL_USERS)

    def find_user(self, world: World, name: str) -> Tensor:
        if not name.isdecimal() or int(name) >= FINAL_USERS:
            raise UserError(f"Taobao's users have no ids: --user is a number from 0 to {FINAL_USERS - 1}")
        return self.test_users(world)[int(name)].unsqueeze(0)

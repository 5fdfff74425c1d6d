"""Taobao agents that do not learn, and the search that stands in for "the best action" in a continuous space."""

from collections.abc import Callable

import torch
from torch import Tensor

from core.rollout import Turn
from environments.VirtualTaobao.simulator import ACTION_WIDTH
from environments.VirtualTaobao.world import TaobaoWorld

Value = Callable[[Tensor, Tensor], Tensor]  # observations [rows, 91] and actions [rows, 27] to expected clicks
_SEARCH_STEPS = 150
_POOL = 72


def _uniform(count: int, device: torch.device) -> Tensor:
    return torch.rand(count, ACTION_WIDTH, device=device) * 2 - 1


class WeightAgent:
    """Plays `choose(world)`, or with probability `epsilon` a uniform action."""

    def __init__(self, choose: Callable[[TaobaoWorld], Tensor] | None, epsilon: float = 0) -> None:
        self.choose, self.epsilon = choose, epsilon

    def begin(self, world: TaobaoWorld, no_repeat: bool) -> None:
        pass

    def act(self, world: TaobaoWorld, turn: Turn) -> Tensor:
        uniform = _uniform(len(world.user), world.device)
        if self.choose is None or self.epsilon == 1:
            return uniform
        explores = torch.rand(len(uniform), 1, device=world.device) < self.epsilon
        return torch.where(explores, uniform, self.choose(world).clamp(-1, 1))


def best_of(pool: Tensor, value: Value, *, rule_aware: bool) -> Callable[[TaobaoWorld], Tensor]:
    """Each user's best action of a pool [actions, 27]; if `rule_aware`, among those that will not make them leave."""

    def choose(world: TaobaoWorld) -> Tensor:
        blocks = world.observe().split(64)
        values = [value(each.repeat_interleave(len(pool), 0), pool.repeat(len(each), 1)) for each in blocks]
        scores = torch.cat(values).view(-1, len(pool))
        return pool[(scores - 1e3 * world.leaves(pool.unsqueeze(0)) if rule_aware else scores).argmax(1)]

    return choose


@torch.enable_grad()
def search_pool(world: TaobaoWorld, value: Value) -> Tensor:
    """Good actions for a greedy choice: groups of N + 1 that climb `value` while they are pushed apart.

    Groups are spread to 1.05 to 1.6 times the exit threshold, so that some action is allowed whatever was just shown.
    """
    rules, device = world.rules, world.device
    size = rules.num_leave_compute + 1
    groups = max(2, _POOL // size)

    def somewhere(count: int) -> Tensor:
        world.reset(world.draw_users(count))
        world.turn = torch.randint(rules.max_turn, (count,), device=device)
        return world.observe()

    with torch.no_grad():
        tried = _uniform(8192, device)
        centre = tried[value(somewhere(len(tried)), tried).topk(64).indices].mean(0)
    raw = (2 * centre + 0.2 * torch.randn(groups, size, ACTION_WIDTH, device=device)).requires_grad_()
    apart = rules.leave_threshold * torch.linspace(1.05, 1.6, groups, device=device).view(-1, 1, 1)
    optimizer = torch.optim.Adam([raw], lr=0.05)
    for step in range(_SEARCH_STEPS):
        pool = raw.tanh()
        actions = pool.flatten(0, 1).repeat(2, 1)
        gain = value(somewhere(len(actions)), (actions + 0.1 * torch.randn_like(actions)).clamp(-1, 1)).sum() / 2
        crowding = (apart * min(1, 2 * step / _SEARCH_STEPS) - torch.cdist(pool, pool)).relu().triu(1).sum()
        (raw.grad,) = torch.autograd.grad(3 * crowding - gain, raw)
        optimizer.step()
    return raw.detach().tanh().flatten(0, 1)

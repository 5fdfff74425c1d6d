"""The search that stands in for "the best action" among Taobao's continuous weights."""

from collections.abc import Callable

import torch
from torch import Tensor

from environments.VirtualTaobao.agents import uniform_actions
from environments.VirtualTaobao.simulator import ACTION_WIDTH
from environments.VirtualTaobao.world import TaobaoWorld

Value = Callable[[Tensor, Tensor], Tensor]  # observations [rows, 91] and actions [rows, 27] to expected clicks
_STEPS = 150
_POOL = 72  # every turn scores the whole pool for every user, so it is small
_TRIED, _KEPT = 8192, 64  # the search starts near the mean of the best of some uniform actions
_JITTER = 0.1  # actions are judged with this much noise, so that they do not settle on a narrow peak
_CROWDING = 3  # clicks that it costs to be one unit too near another action
_WIDEST = 6.0  # the spacing of the widest group, for an exit rule that names none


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

    Groups are spread to 1.05 to 1.6 times the exit rule's spacing, so that some action is allowed whatever was just
    shown. If the rule names no spacing, the groups try many, and uniform actions of every size join them.
    """
    rule, device = world.exit_rule, world.device
    size = 1 + (rule.memory if rule.spacing is not None else min(rule.memory, 5))
    groups = max(2, _POOL // size)
    if rule.spacing is None:
        apart = torch.linspace(0, _WIDEST, groups, device=device)
    else:
        apart = rule.spacing * torch.linspace(1.05, 1.6, groups, device=device)

    def somewhere(count: int) -> Tensor:
        world.reset(world.draw_users(count))
        world.turn = torch.randint(world.rules.max_turn, (count,), device=device)
        return world.observe()

    with torch.no_grad():
        tried = uniform_actions(_TRIED, device)
        centre = tried[value(somewhere(len(tried)), tried).topk(_KEPT).indices].mean(0)
    raw = (2 * centre + 0.2 * torch.randn(groups, size, ACTION_WIDTH, device=device)).requires_grad_()
    optimizer = torch.optim.Adam([raw], lr=0.05)
    for step in range(_STEPS):
        pool = raw.tanh()
        actions = pool.flatten(0, 1).repeat(2, 1)
        gain = value(somewhere(len(actions)), (actions + _JITTER * torch.randn_like(actions)).clamp(-1, 1)).sum() / 2
        wanted = apart.view(-1, 1, 1) * min(1, 2 * step / _STEPS)
        crowding = (wanted - torch.cdist(pool, pool)).relu().triu(1).sum()
        (raw.grad,) = torch.autograd.grad(_CROWDING * crowding - gain, raw)
        optimizer.step()
    found = raw.detach().tanh().flatten(0, 1)
    if rule.spacing is None:
        return torch.cat((found, tried[:_POOL] * torch.linspace(0, 1, _POOL, device=device).unsqueeze(1)))
    return found

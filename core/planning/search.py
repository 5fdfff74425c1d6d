"""The search that stands in for "the best action" among Taobao's continuous weights."""

from collections.abc import Callable

import torch
from torch import Tensor

from environments.exits import ExitRule
from environments.VirtualTaobao.agents import uniform_actions
from environments.VirtualTaobao.simulator import ACTION_WIDTH
from environments.VirtualTaobao.world import TaobaoWorld
from util.adam import Adam

Value = Callable[[Tensor, Tensor], Tensor]  # observations [rows, 91] and actions [rows, 27] to expected clicks
Choice = Callable[[TaobaoWorld], Tensor]
_STEPS = 300
_POOL = 72  # every turn scores the whole pool for every user, so it is small
_TRIED, _KEPT = 8192, 64  # without a start, the search begins near the mean of the best of some uniform actions
_JITTER = 0.2  # actions are judged with this much noise, so that they do not settle on a narrow peak
_CROWDING = 3  # clicks that it costs to be one unit too near another action
_MARGIN = 1.04  # over the exit rule's spacing
_USUAL_SPACING = 3.0  # at which overexposure has all but gone
_WIDEST = 6.0  # the spacing of the widest group, for an exit rule that names none
_USUAL_SIZE = 6
_USERS = 512
_PAIRS_AT_ONCE = 4096  # of a user and an action


def best_of(
    pool: Tensor,
    value: Value,
    *,
    rule_aware: bool,
    adjusted: Callable[[TaobaoWorld, Tensor, Tensor], Tensor] | None = None,
) -> Choice:
    """Each user's best action of a pool [actions, 27]; if `rule_aware`, among those that will not make them leave.

    `adjusted` may change the values, [episodes, actions], for what each user has been shown.
    """

    def choose(world: TaobaoWorld) -> Tensor:
        observation, scores = world.observe(), torch.zeros(len(world.user), len(pool), device=pool.device)
        allowed = torch.ones_like(scores, dtype=torch.bool)
        if rule_aware:
            leaves = world.leaves(pool.unsqueeze(0))
            allowed = ~leaves | leaves.all(1, keepdim=True)
        for user, action in (pairs.T for pairs in allowed.nonzero().split(_PAIRS_AT_ONCE)):
            scores[user, action] = value(observation[user], pool[action])
        if adjusted:
            scores = adjusted(world, pool, scores)
        return pool[scores.masked_fill(~allowed, -torch.inf).argmax(1)]

    return choose


def _spacings(rule: ExitRule, groups: int, roomy: bool) -> Tensor:
    if rule.spacing is None:
        return torch.linspace(0, _WIDEST, groups)
    if roomy:
        return rule.spacing * torch.linspace(_MARGIN, 1.6, groups)
    return torch.linspace(0, _USUAL_SPACING, groups).clamp(min=_MARGIN * rule.spacing)


@torch.enable_grad()
def search_groups(
    world: TaobaoWorld, value: Value, start: Tensor | None = None, largest: int = _POOL, roomy: bool = False
) -> Tensor:
    """[groups, actions, 27]: groups of actions that climb `value` while they are pushed apart.

    A group has one action more than the exit rule looks back, so that playing it in turn can keep a user. `roomy`
    groups are up to 1.6 times as far apart as they need to be, which leaves a choice to one who mixes them.
    """
    rule, device = world.exit_rule, world.device
    size = min(1 + rule.memory, largest if rule.spacing is not None else min(largest, _USUAL_SIZE))
    groups = max(2, _POOL // max(size, _USUAL_SIZE))
    apart = _spacings(rule, groups, roomy).to(device).view(-1, 1, 1)
    world.reset(world.draw_users(_USERS))
    world.turn = torch.randint(world.rules.max_turn, (_USERS,), device=device)
    observations = world.observe()

    def value_for_anyone(actions: Tensor) -> Tensor:
        return value(observations[torch.randint(_USERS, (len(actions),), device=device)], actions)

    steps, jitter = _STEPS, _JITTER
    if start is None:  # with nothing to go by but `value`, a long climb would only find its errors
        steps, jitter = _STEPS // 2, _JITTER / 2
        with torch.no_grad():
            tried = uniform_actions(_TRIED, device)
            start = (2 * tried[value_for_anyone(tried).topk(_KEPT).indices].mean(0)).tanh()
    raw = (start.atanh() + 0.2 * torch.randn(groups, size, ACTION_WIDTH, device=device)).requires_grad_()
    optimizer = Adam([raw])
    for step in range(steps):
        done = step / steps  # the groups spread out in the first half, and the steps shrink in the last third
        optimizer.param_groups[0]["lr"] = 0.05 * min(1, 3 * (1 - done))
        pool = raw.tanh()
        twice = pool.flatten(0, 1).repeat(2, 1)
        gain = value_for_anyone(twice + jitter * torch.randn_like(twice)).sum() / 2
        crowding = (apart * min(1, 2 * done) - torch.cdist(pool, pool)).relu().triu(1).sum()
        (raw.grad,) = torch.autograd.grad(_CROWDING * crowding - gain, raw)
        optimizer.step()
    return raw.detach().tanh()


def search_pool(world: TaobaoWorld, value: Value, start: Tensor | None = None) -> Tensor:
    """Good actions for a greedy choice. If the exit rule names no spacing, uniform ones of every size join them."""
    found = search_groups(world, value, start, roomy=True).flatten(0, 1)
    if world.exit_rule.spacing is not None:
        return found
    sizes = torch.linspace(0, 1, _POOL, device=world.device).unsqueeze(1)
    return torch.cat((found, uniform_actions(_POOL, world.device) * sizes))

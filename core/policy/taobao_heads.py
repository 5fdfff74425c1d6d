"""Heads that choose Taobao's ranking weights."""

import math
from typing import ClassVar

import torch
from torch import Tensor, nn

from core.planning.reward import PlanningReward
from core.planning.search import search_groups
from core.planning.taobao import TaobaoReward
from core.policy.distributions import Gaussian
from core.policy.heads import Head, Sessions, View, orthogonal
from core.registry import HEADS, WEIGHTS, option
from core.user_model.base import UserModel
from core.user_model.taobao import ClickModel
from environments.rollout import rollout
from environments.VirtualTaobao.agents import WeightAgent
from environments.VirtualTaobao.exits import DistanceOptions
from environments.VirtualTaobao.simulator import ACTION_WIDTH
from environments.VirtualTaobao.world import TaobaoWorld
from environments.world import World

_GAIN = 30  # Adam moves all weights at one pace, and the offsets have much further to go than those of the layers
_LEAST_NOISE = 0.04  # or the first noise, if that is less
_TRIAL_USERS = 32


class _Clipped(Sessions):
    def action(self, choice: Tensor) -> Tensor:
        return choice.clamp(-1, 1)


class TaobaoHead(Head):
    """Samples of its distribution are clipped to the action space. A subclass needs only `distribution`."""

    kind = WEIGHTS

    def begin(self, user: Tensor, no_repeat: bool) -> Sessions:
        return _Clipped(user)


@HEADS.register("plain")
class GaussianHead(TaobaoHead):
    """The paper's: a tanh mean and one learned log-sd a weight."""

    def __init__(self, options: Head.Options, model: ClickModel, gain: float = 1) -> None:
        super().__init__(options, model)
        self.mean = orthogonal(options.hidden_sizes[-1], ACTION_WIDTH, gain)
        self.log_sd = nn.Parameter(torch.zeros(ACTION_WIDTH))

    def distribution(self, features: Tensor, view: View) -> Gaussian:
        return Gaussian(self.mean(features).tanh(), self.log_sd)


class _Phased(_Clipped):
    def __init__(self, head: "CyclicHead", user: Tensor) -> None:
        super().__init__(user)
        self.head = head

    def view(self, turn: int) -> View:
        """The context is the turn's phase, one-hot, and how far the episode has got."""
        head, progress = self.head, min(turn / self.head.options.max_turn, 1)
        context = head.phases.index_select(0, turn % head.period).add(head.phases[-1], alpha=progress)
        return View(self.user, context.expand(len(self.user), -1), self.nothing)


@HEADS.register("guided")
class CyclicHead(GaussianHead):
    """Takes turns among a few actions: its mean has a learned offset for each turn of a cycle.

    The offsets start as the cycle that earns most in the planning environment, of those that gradient ascent on the
    planning reward finds. Learning then moves them, and adds what depends on the user and their feedback.
    """

    class Options(DistanceOptions, Head.Options):
        noise: float = option(0.03, "first deviation of the training actions; it fades with the learning rate", above=0)

    defaults: ClassVar = {"lr": 6e-4, "patience": 3}  # the start is good, and a few large steps would lose users
    options: Options
    phases: Tensor
    period: Tensor  # the length of the cycle, at most N + 1
    log_noise: Tensor

    def __init__(self, options: Options, model: ClickModel) -> None:
        super().__init__(options, model, gain=0.01)
        longest = options.num_leave_compute + 1
        self.offsets = nn.Parameter(torch.zeros(longest, ACTION_WIDTH))
        self.register_buffer("phases", torch.eye(longest + 1), persistent=False)
        self.register_buffer("period", torch.tensor([longest]))
        self.register_buffer("log_noise", torch.tensor(math.log(options.noise)))

    @classmethod
    def context_width(cls, options: Head.Options, model: UserModel) -> int:
        assert isinstance(options, DistanceOptions)
        return options.num_leave_compute + 2

    def connect(self, reward: PlanningReward) -> None:
        assert isinstance(reward, TaobaoReward)
        self.reward = reward

    @torch.no_grad()
    def warm_start(self, world: World) -> None:
        assert isinstance(world, TaobaoWorld)
        cycles = search_groups(world, self.reward.value, self.reward.anchor, largest=len(self.offsets))
        period, tried = cycles.shape[1], cycles.repeat_interleave(_TRIAL_USERS, 0)
        agent = WeightAgent(lambda world: tried[:, world.steps % period])
        returns = rollout(world, agent, world.draw_users(_TRIAL_USERS).repeat(len(cycles), 1)).reward
        best = cycles[returns.view(len(cycles), -1).sum(1).argmax()]
        self.offsets[:period] = best.clamp(-0.999, 0.999).atanh() / _GAIN
        self.period.fill_(period)

    def anneal(self, lr_factor: float) -> None:
        """Noise alone can keep actions apart, and the greedy policy has none. So it fades with the learning rate."""
        noise = self.options.noise
        self.log_noise.fill_(math.log(max(noise * lr_factor, min(noise, _LEAST_NOISE))))

    def begin(self, user: Tensor, no_repeat: bool) -> Sessions:
        return _Phased(self, user)

    def distribution(self, features: Tensor, view: View) -> Gaussian:
        mean = torch.addmm(self.mean(features), view.context[:, :-1], self.offsets, alpha=_GAIN)
        return Gaussian(mean.tanh(), self.log_sd + self.log_noise)

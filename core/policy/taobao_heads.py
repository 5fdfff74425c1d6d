"""Heads that choose Taobao's ranking weights."""

import math

import torch
from torch import Tensor, nn

from core.policy.distributions import Gaussian
from core.policy.heads import Head, Sessions, View, orthogonal
from core.registry import HEADS, WEIGHTS
from core.user_model.base import UserModel
from core.user_model.taobao import ClickModel
from environments.rules import Rules
from environments.VirtualTaobao.exits import DistanceOptions
from environments.VirtualTaobao.simulator import ACTION_WIDTH

_GAIN = 30  # Adam moves all weights at one pace, and the offsets have much further to go than those of the layers
_FIRST_OFFSET = 0.2
_LEAST_NOISE = 0.04
_EASY_THRESHOLD = 3  # about as far apart as noise alone can keep clipped actions
_EASING_EPOCHS = 14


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
        phases, progress = self.head.phases, min(turn / self.head.options.max_turn, 1)
        context = phases[turn % self.head.period].add(phases[-1], alpha=progress)
        return View(self.user, context.expand(len(self.user), -1), self.nothing)


@HEADS.register("guided")
class CyclicHead(GaussianHead):
    """Starts at an action that the log favours, and adds a learned offset for each turn modulo N + 1.

    That makes taking turns among distinct actions easy to learn. The offsets start small and random: how far apart
    they move is up to the planning reward.
    """

    class Options(DistanceOptions, Head.Options):
        pass

    options: Options
    phases: Tensor
    log_noise: Tensor

    def __init__(self, options: Options, model: ClickModel) -> None:
        super().__init__(options, model, gain=0.01)
        self.period = options.num_leave_compute + 1
        # Two samples lie about 7 deviations apart. Much less than the threshold, and no episode would get anywhere.
        self.first_noise = max(0.5, min(options.leave_threshold, _EASY_THRESHOLD) / 5)
        self.mean.bias.data.copy_(model.anchor.atanh())
        self.offsets = nn.Parameter(_FIRST_OFFSET / _GAIN * torch.randn(self.period, ACTION_WIDTH))
        self.register_buffer("phases", torch.eye(self.period + 1), persistent=False)
        self.register_buffer("log_noise", torch.tensor(math.log(self.first_noise)))

    @classmethod
    def context_width(cls, options: Head.Options, model: UserModel) -> int:
        assert isinstance(options, DistanceOptions)
        return options.num_leave_compute + 2

    def begin_epoch(self, epoch: int, lr_factor: float) -> Rules:
        # Noise alone would keep actions apart, and the greedy policy has none. So it fades with the learning rate.
        self.log_noise.fill_(math.log(max(self.first_noise * lr_factor, _LEAST_NOISE)))
        # A high threshold is approached by steps. Met at once, it ends episodes before the later offsets are tried.
        threshold = self.options.leave_threshold
        easing = max(0, threshold - _EASY_THRESHOLD) * max(0, 1 - (epoch - 1) / _EASING_EPOCHS)
        return self.options.changed(leave_threshold=threshold - easing)

    def begin(self, user: Tensor, no_repeat: bool) -> Sessions:
        return _Phased(self, user)

    def distribution(self, features: Tensor, view: View) -> Gaussian:
        mean = torch.addmm(self.mean(features), view.context[:, :-1], self.offsets, alpha=_GAIN)
        return Gaussian(mean.tanh(), self.log_sd + self.log_noise)

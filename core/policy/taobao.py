"""Actors that choose Taobao's ranking weights."""

import math

import torch
from torch import Tensor, nn

from core.distributions import Gaussian
from core.options import TaobaoPlan
from core.policy.actor import Actor, orthogonal
from environments.rules import Rules
from environments.VirtualTaobao.simulator import ACTION_WIDTH, USER_WIDTH

_GAIN = 30  # Adam moves all weights at one pace, and the offsets have much further to go than those of the layers
_LEAST_NOISE = 0.04
_EASY_THRESHOLD = 3  # about as far apart as noise alone can keep clipped actions
_EASING_EPOCHS = 14


class _AnyWeights:
    def __init__(self, user: Tensor) -> None:
        self._nothing = user[:, :0]

    def offer(self) -> Tensor:
        return self._nothing

    def serve(self, choice: Tensor) -> Tensor:
        return choice.clamp(-1, 1)


class GaussianActor(Actor):
    """The paper's: a tanh mean and one learned log-sd a weight. Samples are clipped."""

    def __init__(self, options: TaobaoPlan, cue_width: int = 0, gain: float = 1) -> None:
        super().__init__(options, torch.zeros(ACTION_WIDTH), cue_width)
        self.user = nn.Linear(USER_WIDTH, options.dim_model)
        same_width = options.dim_model == ACTION_WIDTH
        self.action = nn.Identity() if same_width else nn.Linear(ACTION_WIDTH, options.dim_model)
        self.mean = orthogonal(options.hidden_sizes[-1], ACTION_WIDTH, gain)
        self.log_sd = nn.Parameter(torch.zeros(ACTION_WIDTH))

    def user_token(self, user: Tensor) -> Tensor:
        return self.user(user)

    def action_vector(self, action: Tensor) -> Tensor:
        return self.action(action)

    def menu(self, user: Tensor, no_repeat: bool) -> _AnyWeights:
        return _AnyWeights(user)

    def distribution(self, features: Tensor, cues: Tensor, offer: Tensor) -> Gaussian:
        return Gaussian(self.mean(features).tanh(), self.log_sd)


class RotaActor(GaussianActor):
    """Starts at an action that the log favours, and adds a learned offset for each turn modulo N + 1.

    That makes taking turns among distinct actions easy to learn. The offsets start small and random: how far apart
    they move is up to the planning reward.
    """

    phases: Tensor
    log_noise: Tensor

    def __init__(self, options: TaobaoPlan, start: Tensor) -> None:
        self.period = options.num_leave_compute + 1
        super().__init__(options, self.period + 1, gain=0.01)
        # Two samples lie about 7 deviations apart. Much less than the threshold, and no episode would get anywhere.
        self.first_noise = max(0.5, min(options.leave_threshold, _EASY_THRESHOLD) / 5)
        self.mean.bias.data.copy_(start.atanh())
        self.rota = nn.Parameter(0.2 / _GAIN * torch.randn(self.period, ACTION_WIDTH))
        self.register_buffer("phases", torch.eye(self.period + 1), persistent=False)
        self.register_buffer("log_noise", torch.tensor(math.log(self.first_noise)))

    def anneal(self, factor: float) -> None:
        """Noise alone would keep actions apart, and the greedy policy has none. So it fades with the learning rate."""
        self.log_noise.fill_(math.log(max(self.first_noise * factor, _LEAST_NOISE)))

    def practice_rules(self, epoch: int) -> Rules:
        """A high threshold is approached by steps. Met at once, it ends episodes before the later offsets are tried."""
        threshold = self.options.leave_threshold
        easing = max(0, threshold - _EASY_THRESHOLD) * max(0, 1 - (epoch - 1) / _EASING_EPOCHS)
        return self.options.changed(leave_threshold=threshold - easing)

    def cues(self, user: Tensor, recent: Tensor, turn: int) -> Tensor:
        """The phase, one-hot, and how far the episode has got."""
        cues = self.phases[turn % self.period].add(self.phases[-1], alpha=min(turn / self.options.max_turn, 1))
        return cues.expand(len(user), -1)

    def distribution(self, features: Tensor, cues: Tensor, offer: Tensor) -> Gaussian:
        mean = torch.addmm(self.mean(features), cues[:, :-1], self.rota, alpha=_GAIN)
        return Gaussian(mean.tanh(), self.log_sd + self.log_noise)

"""Actors that choose Taobao's ranking weights."""

import math

import torch
from torch import Tensor, nn

from core.distributions import Gaussian
from core.options import TaobaoPlan
from core.policy.actor import Actor, orthogonal
from environments.VirtualTaobao.simulator import ACTION_WIDTH, USER_WIDTH

import os
_GAIN = float(os.environ.get("GAIN", 10))  # Adam moves every weight at one pace; these few have much further to go than the layers' weights


class _AnyWeights:
    def __init__(self, user: Tensor) -> None:
        self._nothing = user[:, :0]

    def offer(self) -> Tensor:
        return self._nothing

    def serve(self, choice: Tensor) -> Tensor:
        return choice.clamp(-1, 1)


class GaussianActor(Actor):
    """The paper's: a tanh mean and one learned log-sd a weight. Samples are clipped."""

    def __init__(self, options: TaobaoPlan, cue_width: int = 0, memory: int = 0, gain: float = 1) -> None:
        super().__init__(options, torch.zeros(ACTION_WIDTH), cue_width, memory)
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
    """Adds a learned offset for each turn modulo N + 1, so that taking turns among distinct actions is easy to learn.

    The offsets start at 0. Whether they move apart, and how far, is up to the planning reward.
    """

    phases: Tensor
    log_noise: Tensor

    def __init__(self, options: TaobaoPlan) -> None:
        self.period = options.num_leave_compute + 1
        super().__init__(options, self.period + 1, gain=0.01)
        self.rota = nn.Parameter(torch.zeros(self.period + 1, ACTION_WIDTH))
        self.register_buffer("log_noise", torch.tensor(0.0))
        self.anneal(1)
        self.register_buffer("phases", torch.eye(self.period, self.period + 1), persistent=False)

    def anneal(self, factor: float) -> None:
        """Noise alone would keep actions apart, and the greedy policy has none. So it fades with the learning rate."""
        self.log_noise.fill_(math.log(max(float(os.environ.get("SD", .5)) * factor, float(os.environ.get("SG", .04)))))

    def cues(self, user: Tensor, recent: Tensor, turn: int) -> Tensor:
        """The phase, one-hot, and how far the episode has got."""
        cues = self.phases[turn % self.period].repeat(len(user), 1)
        cues[:, -1] = min(turn / self.options.max_turn, 1)
        return cues

    def distribution(self, features: Tensor, cues: Tensor, offer: Tensor) -> Gaussian:
        return Gaussian((self.mean(features) + _GAIN * cues @ self.rota).tanh(), self.log_sd + self.log_noise)

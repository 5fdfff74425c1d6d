"""The causal user model of VirtualTaobao: clicks on a page, from the user and the ranking weights."""

import functools
from typing import Self, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from core.config.options import TAU_LIMITS
from core.registry import TAOBAO_MODELS, option
from core.user_model.base import NetworkOptions, Rows, UserModel
from core.user_model.deepctr import DNN
from core.user_model.stacked import StackedNets
from environments.overexposure import over_sessions
from environments.VirtualTaobao.log import PAGE, TaobaoLog
from environments.VirtualTaobao.simulator import ACTION_WIDTH, MAX_CLICKS, OBSERVATION_WIDTH, USER_WIDTH
from util.compute import stream

_INPUTS = OBSERVATION_WIDTH + ACTION_WIDTH
_FAVOURITES = 64
_USER_SCALE = 0.2  # small inputs are learned slowly, which keeps 88 user features from being memorised
_USUAL_PAGES = 50
_ANCHOR_LENGTH = 2.5  # about half way from 0 to a corner of the action space, which is sqrt(27) away


class ExpertOptions(NetworkOptions):
    objective: str = option(
        "likelihood", "what is minimised: a likelihood, or the paper's squared error", choices=("likelihood", "squared")
    )


class Experts(nn.Module):
    """A ReLU net, then a gated mixture of 4 linear experts of width 8 for each output, plus a linear term."""

    def __init__(self, inputs: int, outputs: tuple[int, ...], options: ExpertOptions) -> None:
        super().__init__()
        self.dnn = DNN(inputs, options.dnn, init_std=options.init_std)
        self.experts = nn.Linear(options.dnn[-1], 4 * 8)
        self.gates = nn.Linear(options.dnn[-1], 4 * len(outputs), bias=False)
        self.towers = nn.ModuleList(nn.Linear(8, width) for width in outputs)
        self.linear = nn.Linear(inputs, 1, bias=False)
        nn.init.normal_(self.linear.weight, std=options.init_std)
        if options.objective == "squared":  # as published
            nn.init.normal_(self.experts.weight)
            nn.init.normal_(self.gates.weight)

    def forward(self, inputs: Tensor) -> list[Tensor]:
        """One [rows, width] tensor an output. The linear term goes to the last."""
        hidden = self.dnn(inputs)
        mixed = self.gates(hidden).unflatten(1, (-1, 4)).softmax(2) @ self.experts(hidden).unflatten(1, (4, 8))
        *others, last = (tower(each) for tower, each in zip(self.towers, mixed.unbind(1), strict=True))
        return [*others, last + self.linear(inputs)]


class _Regression(nn.Module):
    """The paper's interest model. Loss: (y + 1) (p / (1 + e) - y)^2."""

    def __init__(self, options: ExpertOptions) -> None:
        super().__init__()
        self.net = Experts(_INPUTS, (1,), options)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.net(inputs)[0].squeeze(1)

    def loss(self, inputs: Tensor, clicks: Tensor, exposure: Tensor) -> Tensor:
        return ((clicks + 1) * (self(inputs) / (1 + exposure) - clicks).square()).mean()


def _mean_clicks(logits: Tensor) -> Tensor:
    """From [..., clicks, rows] to [..., rows]."""
    return torch.arange(MAX_CLICKS + 1.0, device=logits.device) @ logits.softmax(-2)


class _Classifier(nn.Module):
    """A softmax over 0..10 clicks, which cannot promise more than a page holds.

    The user responds with probability 1 / (1 + e), and otherwise clicks nothing: the mean is p / (1 + e).
    """

    def __init__(self, options: ExpertOptions) -> None:
        super().__init__()
        self.net = nn.Sequential(
            DNN(_INPUTS, options.dnn, init_std=options.init_std), nn.Linear(options.dnn[-1], MAX_CLICKS + 1)
        )

    def forward(self, inputs: Tensor) -> Tensor:
        return _mean_clicks(self.net(inputs).T)

    def loss(self, inputs: Tensor, clicks: Tensor, exposure: Tensor) -> Tensor:
        responds = -F.cross_entropy(self.net(inputs), clicks.round().long(), reduction="none")
        tired = torch.where(clicks > 0, 0, exposure).clamp(min=1e-30).log()
        return (exposure.log1p() - torch.logaddexp(responds, tired)).mean()


@TAOBAO_MODELS.register("MLP")
class ClickModel(UserModel[TaobaoLog]):
    class Options(ExpertOptions):
        tau: float = option(0.01, "time constant of overexposure in the log, in pages; 0 is off", **TAU_LIMITS)
        ensemble: int = option(4, "number of networks", low=1, high=64)

    options: Options
    scale: Tensor  # of each input
    favourites: Tensor  # the log's most clicked actions, among which the static policy chooses

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        member = _Classifier if options.objective == "likelihood" else _Regression
        members = nn.ModuleList(member(options) for _ in range(options.ensemble))
        self.members = cast(list[_Classifier | _Regression], members)
        self.stacked: StackedNets | None = None
        self.register_buffer("scale", torch.ones(_INPUTS))
        self.register_buffer("favourites", torch.zeros(_FAVOURITES, ACTION_WIDTH))

    def prepare(self, log: TaobaoLog) -> Rows:
        exposure = over_sessions(log.page, log.action, self.options.tau)
        rows = self.columns(inputs=log.rows[:, :-1], clicks=log.clicks.clip(max=MAX_CLICKS), exposure=exposure)
        action = rows["inputs"][:, OBSERVATION_WIDTH:]
        best = rows["clicks"].argsort(descending=True, stable=True)
        self.favourites.copy_(action[best[torch.arange(_FAVOURITES) % len(best)]])
        if self.options.objective == "likelihood":
            self.scale[:USER_WIDTH], self.scale[PAGE] = _USER_SCALE, _USER_SCALE / _USUAL_PAGES
            # The last responses are effects of earlier actions, and in planning there are no real ones.
            self.scale[USER_WIDTH:PAGE] = 0
            self.scale[OBSERVATION_WIDTH:] = 1 / action.square().mean().sqrt().clamp(min=1e-3)
        return {**rows, "inputs": rows["inputs"] * self.scale}

    def freeze(self) -> Self:
        """Planning asks for interest at every turn, so the members are stacked. A subclass's may be of any shape."""
        super().freeze()
        if type(self) is ClickModel and self.options.objective == "likelihood":
            nets = cast(list[tuple[DNN, nn.Linear]], [member.net for member in self.members])
            self.stacked = StackedNets([(*dnn.linears, out) for dnn, out in nets])
        return self

    @property
    def anchor(self) -> Tensor:
        """The direction in which the log saw most clicks. It stays inside (-1, 1), where tanh can reach it."""
        return (_ANCHOR_LENGTH * F.normalize(self.favourites.mean(0), dim=0)).clamp(-0.9, 0.9)

    def loss(self, batch: Rows) -> Tensor:
        return torch.stack([member.loss(**batch) for member in self.members]).mean()

    def interest(self, observation: Tensor, action: Tensor, pessimism: float = 0) -> Tensor:
        """Expected clicks without overexposure: the members' mean, moved towards their minimum by `pessimism`."""
        inputs = torch.cat((observation, action), 1) * self.scale
        stacked = self.stacked
        each = _mean_clicks(stacked(inputs)) if stacked else torch.stack([member(inputs) for member in self.members])
        return each.mean(0).lerp(each.amin(0), pessimism).clamp(0, MAX_CLICKS)

    @functools.cached_property
    def _lead_spread(self) -> Tensor:
        """[clicks, clicks]: the deviation of one logit less another, over uniform actions."""
        assert self.stacked
        actions = torch.rand(2048, ACTION_WIDTH, generator=stream(0, "lead spread")).to(self.device) * 2 - 1
        logits = self.stacked(F.pad(actions, (OBSERVATION_WIDTH, 0)) * self.scale).mean(0)
        return (logits.unsqueeze(1) - logits).std(2).clamp(min=1e-6)

    def doubted_interest(self, observation: Tensor, action: Tensor, pessimism: float, confidence: float) -> Tensor:
        """`interest`, with each lead of the likeliest number of clicks counted as `confidence` times its deviations.

        The softmax itself is sure of a full page almost everywhere beyond the log, and surest about the rarest numbers
        of clicks, of which it has seen least. This keeps a slope towards the middle of the region that earns most.
        """
        if not (confidence and self.stacked):
            return self.interest(observation, action, pessimism)
        logits = self.stacked(torch.cat((observation, action), 1) * self.scale)  # [members, clicks, rows]
        likeliest = logits.mean(0).argmax(0)
        lead = logits.gather(1, likeliest.expand(len(logits), 1, -1)) - logits
        each = _mean_clicks(-confidence * lead / self._lead_spread[likeliest].T)
        return each.mean(0).lerp(each.amin(0), pessimism)

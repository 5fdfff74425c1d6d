"""The learned overexposure effect in a catalogue: e = strength * alpha_u * beta_i * S(tau)."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from core.config.options import TAU_LIMITS, without_overexposure
from core.registry import Options, option
from core.user_model.base import Rows
from core.user_model.evidence import usual_gap
from environments.catalogue.data import Catalogue, Log
from environments.overexposure import over_log
from util.cache import cached_arrays, fingerprint

FIRST_TAU = 200.0  # seconds: where a learned tau starts, and the centre of its weak prior
_LOG_TAU_RANGE = (0.0, math.log(3 * 3600))  # a second to three hours; the cost of S grows with tau


class EffectOptions(Options):
    tau: float | None = option(
        None, "time constant of overexposure in the log, in seconds; 0 is off; auto learns it", **TAU_LIMITS
    )
    is_ab: bool = option(True, "learn an alpha for each user and a beta for each video", off="no_ab")
    lambda_ab: float = option(
        2,
        "weight of the pull of alpha and beta towards 1",
        low=0,
        idle=lambda options: without_overexposure(options) or (not options.is_ab and "--no_ab holds both at 1"),
    )
    log_effect: bool = option(
        True, "learn alpha, beta and an overall strength as logarithms, with one prior an id", off="no_log_effect"
    )
    order_ties: bool = option(
        False, "let log rows of one instant expose each other, 1 second apart in a random order", off="no_order_ties"
    )


def log_exposure(log: Log, tags: np.ndarray, tau: float, order_ties: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """S and d log S / d log tau for each row."""
    if not (order_ties and len(later := log.ties())):
        return over_log(log.user, log.time, log.video, tags, tau)
    # Tied rows are stored in the order of their videos' ids, which says something of how well those are liked.
    order, places = np.arange(len(log.user)), np.flatnonzero(log.tied())
    instant = (~np.isin(places, later)).cumsum()
    order[places] = places[np.lexsort((np.random.default_rng(0).random(len(places)), instant))]
    sums, slopes = over_log(log.user, log.time, log.video[order], tags, tau, ties=True)
    sums[order], slopes[order] = sums.copy(), slopes.copy()
    return sums, slopes


def cached_exposure(log: Log, tags: np.ndarray, tau: float, order_ties: bool = False) -> np.ndarray:
    key = [fingerprint((log.user, log.time, log.video, tags)), float(tau), order_ties]
    return cached_arrays("exposure", key, lambda: {"sum": log_exposure(log, tags, tau, order_ties)[0]})["sum"]


class Effect(nn.Module):
    """In the paper, alpha and beta are plain parameters and the strength is 1.

    With `log_effect`, all three are learned as logarithms, and each id has the same Gaussian prior around 1 however
    many rows it has.

    A learned tau cannot have S recomputed at every step. Between epochs S and g = d log S / d log tau are computed at
    an anchor, and within one S(tau) is taken as S * exp(g * (1 - anchor / tau)), which is exact for a single term.
    """

    log_anchor: Tensor
    turn_seconds: Tensor
    mean_sum: Tensor  # of S over the log; 0 where nothing was fitted
    user_rows: Tensor  # each id's number of log rows, against which Figure 7 draws alpha and beta
    video_rows: Tensor

    def __init__(self, catalogue: Catalogue, options: EffectOptions) -> None:
        super().__init__()
        self.catalogue, self.options, self.logarithmic = catalogue, options, options.log_effect
        one = 0.0 if self.logarithmic else 1.0
        self.user = nn.Parameter(torch.full((len(catalogue.user_ids),), one), options.is_ab)
        self.video = nn.Parameter(torch.full((len(catalogue.video_ids),), one), options.is_ab)
        self.log_strength = nn.Parameter(torch.tensor(-2.0 if self.logarithmic else 0.0), self.logarithmic)
        self.log_tau = nn.Parameter(torch.tensor(math.log(options.tau or FIRST_TAU)), options.tau is None)
        self.register_buffer("log_anchor", self.log_tau.detach().clone())
        self.register_buffer("turn_seconds", torch.tensor(1.0))
        self.register_buffer("mean_sum", torch.tensor(0.0))
        self.register_buffer("user_rows", torch.zeros(len(self.user), dtype=torch.long))
        self.register_buffer("video_rows", torch.zeros(len(self.video), dtype=torch.long))

    @property
    def alpha(self) -> Tensor:
        return self.user.exp() if self.logarithmic else self.user

    @property
    def beta(self) -> Tensor:
        return self.video.exp() if self.logarithmic else self.video

    @torch.no_grad()
    def summary(self) -> dict[str, float]:
        """What was fitted. `mean_exposure` is e on an average log row, for an average user and video."""
        if not self.mean_sum:
            return {"mean_exposure": 0.0}
        strength = self.log_strength.exp()
        mean = strength * self.alpha.mean() * self.beta.mean() * self.mean_sum
        values = {"tau": self._bounded_log_tau().exp(), "strength": strength, "turn_seconds": self.turn_seconds}
        return {name: float(value) for name, value in {**values, "mean_exposure": mean}.items()}

    def _bounded_log_tau(self) -> Tensor:
        if not self.log_tau.requires_grad:
            return self.log_tau
        return self.log_tau.clamp(self.log_anchor - 1, self.log_anchor + 1).clamp(*_LOG_TAU_RANGE)

    @torch.no_grad()
    def refresh(self, log: Log, rows: Rows) -> None:
        """Put S, and g if tau is learned, into `rows`."""
        if self.options.tau == 0 or not log.has_times:
            return
        self.log_tau.copy_(self._bounded_log_tau())
        if abs(self.log_tau - self.log_anchor) > 0.1:
            self.log_anchor.copy_(self.log_tau)
        elif "sum" in rows:
            return
        if "sum" not in rows:
            self.turn_seconds.fill_(usual_gap(log))
            self.user_rows.copy_(rows["user"].bincount(minlength=len(self.user)))
            self.video_rows.copy_(rows["video"].bincount(minlength=len(self.video)))
        tags, order_ties = self.catalogue.tags, self.options.order_ties
        if self.options.tau is None:
            sums, slopes = log_exposure(log, tags, float(self.log_anchor.exp()), order_ties)
            rows["slope"] = torch.from_numpy(slopes).to(self.user.device)
        else:
            sums = cached_exposure(log, tags, self.options.tau, order_ties)
        rows["sum"] = torch.from_numpy(sums).to(self.user.device)
        self.mean_sum.fill_(float(sums.mean()))

    @torch.no_grad()
    def of_log(self, log: Log) -> np.ndarray:
        """The fitted e of each row."""
        if "tau" not in (fitted := self.summary()):
            return np.zeros(len(log.user), np.float32)
        sums = log_exposure(log, self.catalogue.tags, fitted["tau"], self.options.order_ties)[0]
        alpha, beta = (each.clamp(min=0).cpu().numpy() for each in (self.alpha, self.beta))
        return fitted["strength"] * alpha[log.user] * beta[log.video] * sums

    def forward(self, batch: Rows) -> Tensor | float:
        if "sum" not in batch:
            return 0.0
        log_factor: Tensor = self.log_strength
        if "slope" in batch:
            log_factor = log_factor + batch["slope"] * (1 - (self.log_anchor - self._bounded_log_tau()).exp())
        weight = self.alpha.index_select(0, batch["user"]) * self.beta.index_select(0, batch["video"])
        return weight * log_factor.exp() * batch["sum"]

    def penalty(self, batch: Rows, log_rows: int) -> Tensor:
        if self.logarithmic:
            pull = self.options.lambda_ab * (self.user.square().sum() + self.video.square().sum())
            return (pull + (self.log_tau - math.log(FIRST_TAU)).square() / 8) / log_rows
        alpha, beta = self.user.index_select(0, batch["user"]), self.video.index_select(0, batch["video"])
        return self.options.lambda_ab * ((alpha - 1).square().mean() + (beta - 1).square().mean())

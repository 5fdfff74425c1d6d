"""The learned overexposure effect of the Kuaishou user model: e = strength * alpha_u * beta_i * S(tau)."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from core.options import KuaishouFit
from core.user_model.base import Rows
from environments.KuaishouRec.data import log_exposure
from environments.KuaishouRec.dataset import Catalogue, Log
from environments.overexposure import over_log

FIRST_TAU = 200.0
_LOG_TAU_RANGE = (0.0, math.log(3 * 3600))  # a second to three hours; the cost of S grows with tau


def _turn_seconds(log: Log) -> float:
    """The median gap between a user's consecutive rows."""
    gaps = np.diff(log.time)[np.diff(log.user) == 0]
    return float(np.median(gaps[gaps > 0])) if (gaps > 0).any() else 1.0


class Effect(nn.Module):
    """With the paper's objective, alpha and beta are plain parameters and the strength is 1.

    With a likelihood, all three are learned as logarithms, and each id has the same Gaussian prior around 1 however
    many rows it has.

    A learned tau cannot have S recomputed at every step. Between epochs S and g = d log S / d log tau are computed at
    an anchor, and within one S(tau) is taken as S * exp(g * (1 - anchor / tau)), which is exact for a single term.
    """

    log_anchor: Tensor
    turn_seconds: Tensor
    mean_sum: Tensor  # of S over the log; 0 where nothing was fitted
    user_rows: Tensor  # each id's number of log rows, against which Figure 7 draws alpha and beta
    video_rows: Tensor

    def __init__(self, catalogue: Catalogue, options: KuaishouFit) -> None:
        super().__init__()
        self.catalogue, self.options, self.logarithmic = catalogue, options, options.objective == "likelihood"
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
            self.turn_seconds.fill_(_turn_seconds(log))
            self.user_rows.copy_(rows["user"].bincount(minlength=len(self.user)))
            self.video_rows.copy_(rows["video"].bincount(minlength=len(self.video)))
        if self.options.tau is None:
            sums, slopes = over_log(log.user, log.time, log.video, self.catalogue.tags, float(self.log_anchor.exp()))
            rows["slope"] = torch.from_numpy(slopes).to(self.user.device)
        else:
            sums = log_exposure(log, self.catalogue, self.options.tau)
        rows["sum"] = torch.from_numpy(sums).to(self.user.device)
        self.mean_sum.fill_(float(sums.mean()))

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

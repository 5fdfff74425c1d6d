"""IPS, PD and DICE: DeepFM trained against popularity bias in three ways."""

from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from core.registry import KUAISHOU_MODELS
from core.user_model.base import Rows
from core.user_model.kuaishou import Scorer, VideoModel
from core.user_model.networks import DeepFM
from environments.catalogue.data import Log

PERIODS = 5


@KUAISHOU_MODELS.register("IPS")
class IPS(VideoModel):
    """Each row's loss is divided by its video's number of rows."""

    defaults: ClassVar = {"tau": 0}

    def prepare(self, log: Log) -> Rows:
        weight = 1 / np.bincount(log.video).clip(min=1).astype(np.float32)[log.video]
        if self.likelihood:  # a mean of 1 keeps the balance between the rows and the priors
            weight /= weight.mean()
        return super().prepare(log) | self.columns(weight=weight)

    def row_losses(self, member: Scorer, batch: Rows, outputs: Tensor, expected: Tensor) -> Tensor:
        return batch["weight"] * super().row_losses(member, batch, outputs, expected)


def period_shares(log: Log) -> np.ndarray:
    """For each row, its video's share of the rows in its period. Rows without a time are a period of their own."""
    period = np.full(len(log.video), PERIODS)
    if log.has_times:
        known = ~np.isnan(log.time)
        edges = np.linspace(log.time[known].min(), log.time[known].max(), PERIODS + 1)[1:-1]
        period[known] = np.searchsorted(edges, log.time[known], side="right")
    cell = log.video * (PERIODS + 1) + period
    return (np.bincount(cell)[cell] / np.bincount(period)[period]).astype(np.float32)


@KUAISHOU_MODELS.register("PD")
class PD(VideoModel):
    """Training explains rewards as interest * popularity^0.1; recommending uses interest alone."""

    defaults: ClassVar = {"tau": 0}

    def prepare(self, log: Log) -> Rows:
        popularity = period_shares(log) ** 0.1
        if self.likelihood:  # interest is bounded, so the factor must be able to reach 1
            popularity /= popularity.max()
        return super().prepare(log) | self.columns(popularity=popularity)

    def expected(self, interest: Tensor, batch: Rows) -> Tensor:
        return super().expected(interest, batch) * batch["popularity"]


@KUAISHOU_MODELS.register("DICE")
class DICE(VideoModel):
    """Users and videos have an interest and a conformity embedding, and a second DeepFM scores either pair."""

    defaults: ClassVar = {"tau": 0, "warm_up": 0}  # with twice the embeddings, a weak prior lets it overfit
    copies, needs_negatives = 2, True

    def new_member(self) -> Scorer:
        member = super().new_member()
        member.pair_network = DeepFM(2, self.options)
        return member

    def prepare(self, log: Log) -> Rows:
        self.counts = self.columns(rows=np.bincount(log.video, minlength=len(self.catalogue.video_ids)))["rows"]
        return super().prepare(log)

    def pair_margins(self, member: Scorer, batch: Rows) -> Tensor:
        """g(u, i) - g(u, j) as [rows, 2]: for the interest pair, then for the conformity pair."""
        width = self.options.feature_dim
        user = member.fields.user_side(batch["user"])[:, 1:].unflatten(1, (2, width))
        videos, scores = member.fields.videos()[:, 1:], []
        for column in ("video", "negative"):
            pairs = torch.stack((user, videos.index_select(0, batch[column]).view_as(user)), 2).flatten(0, 1)
            scores.append(member.get_submodule("pair_network")(pairs, F.pad(pairs.flatten(1), (0, 1))).view(-1, 2))
        return scores[0] - scores[1]

    def row_losses(self, member: Scorer, batch: Rows, outputs: Tensor, expected: Tensor) -> Tensor:
        """Adds B(g_con) where the video is more popular than the negative, else B(-g_con) + B(g_int)."""
        interest, conformity = self.pair_margins(member, batch).unbind(1)
        popular = self.counts[batch["video"]] > self.counts[batch["negative"]]
        causes = torch.where(popular, F.softplus(-conformity), F.softplus(conformity) + F.softplus(-interest))
        return super().row_losses(member, batch, outputs, expected) + causes

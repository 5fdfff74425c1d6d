"""Drawing, for a user, a video that they have no row for. Only the log is consulted."""

import numpy as np
import torch
from torch import Tensor

from environments.catalogue.data import Log


class Negatives:
    """If a user's distinct videos are s_0 < s_1 < ..., their r-th unseen video is r + #{j: s_j - j <= r}.

    So one binary search gives a uniform draw, with no rejection and no users x videos table.
    """

    def __init__(self, log: Log, users: int, videos: int, device: torch.device) -> None:
        self.videos = videos
        pairs = log.user.astype(np.int64) * videos + log.video
        pairs.sort()
        pairs = pairs[np.r_[True, pairs[1:] != pairs[:-1]]]
        bounds = np.searchsorted(pairs, np.arange(users + 1) * videos)
        pairs += bounds[:-1].repeat(np.diff(bounds))
        pairs -= np.arange(len(pairs))
        self.keys, self.first, self.unseen = (
            torch.from_numpy(each).to(device) for each in (pairs, bounds[:-1], videos - np.diff(bounds))
        )

    def draw(self, user: Tensor) -> Tensor:
        rank = (torch.rand(len(user), device=user.device) * self.unseen[user]).long()
        passed = torch.searchsorted(self.keys, user.long() * self.videos + rank, right=True) - self.first[user]
        return (rank + passed).clamp(max=self.videos - 1)  # a user who has seen everything gets the last video

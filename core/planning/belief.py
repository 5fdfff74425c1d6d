"""What is believed of each episode's user, and how a reward revises it."""

import torch
from torch import Tensor

_NO_NEWS = 1e9  # a variance


class Belief:
    """A Gaussian over how far each user's z lies from the first guess at it (see `core.user_model.tastes`)."""

    def __init__(self, variance: Tensor) -> None:
        self.mean, self.covariance = torch.zeros_like(variance), variance.diag_embed()

    def shift(self, factors: Tensor) -> Tensor:
        """From videos' factors [episodes, videos, k] to what the feedback so far adds to their interest."""
        return (self.mean.unsqueeze(1) @ factors.mT).squeeze(1)

    def variance(self, factors: Tensor) -> Tensor:
        """Of those videos' interest."""
        return ((factors @ self.covariance) * factors).sum(2)

    def update(self, factors: Tensor, surprise: Tensor, noise: Tensor) -> None:
        """Kalman's update, for rewards [episodes, videos] that were `surprise` above their expectation."""
        shared = factors @ self.covariance  # [episodes, videos, k]: the covariance of each reward with z
        if factors.shape[1] == 1:  # as in every turn of a rollout; tiny matrix products are slow
            gain = shared / ((shared * factors).sum(2) + noise).unsqueeze(2)
            self.covariance = torch.addcmul(self.covariance, gain.mT, shared, value=-1)
        else:
            gain = torch.linalg.solve(shared @ factors.mT + noise.diag_embed(), shared)
            self.covariance = self.covariance - gain.mT @ shared
        self.mean = self.mean + (gain * surprise.unsqueeze(2)).sum(1)


class Responses:
    """The interest that each episode's user has shown in videos. Shown again, a video is expected to meet the same."""

    def __init__(self, episodes: int, videos: int, top: Tensor) -> None:
        self.known, self.top = torch.full((episodes, videos), torch.nan, device=top.device), top

    def is_known(self, videos: Tensor) -> Tensor:
        return ~self.known.gather(1, videos).isnan()

    def recall(self, videos: Tensor, otherwise: Tensor) -> Tensor:
        known = self.known.gather(1, videos)
        return otherwise.where(known.isnan(), known)

    def record(self, videos: Tensor, interest: Tensor, noise: Tensor) -> Tensor:
        """Some turns, [episodes, turns] each. Returns the noise with which they count: a repeat tells nothing new."""
        repeated = []
        for video, each in zip(videos.split(1, 1), interest.clamp(min=0).minimum(self.top).split(1, 1), strict=True):
            repeated.append(self.is_known(video))
            self.known.scatter_(1, video, self.recall(video, each))
        return noise.masked_fill(torch.cat(repeated, 1), _NO_NEWS)

"""A user model's tables for every user and video, in a world's numbers: its own first, then the rest of the log's."""

import torch
from torch import Tensor
from torch.nn import functional as F

from core.planning.online import MetRewards
from core.user_model.kuaishou import VideoModel
from core.user_model.tastes import FACTORS, Tastes

_LEAST_SHARE = 0.05  # a reward is never taken to be surer than one expected at this share of the largest


def _no_tastes(users: int, videos: int) -> Tastes:
    """For a model that has none. Every user is then known, and nothing about them is in doubt."""
    coordinates, known = torch.zeros(users, FACTORS), torch.ones(users, dtype=torch.bool)
    return Tastes(torch.zeros(videos), torch.zeros(videos, FACTORS), coordinates, coordinates, known, torch.tensor(1.0))


class Population:
    """The last user is `stranger`, of whom nothing is known, and the last video is `blank`, which has no tags.

    With `anonymous`, every user is a stranger. Without `use_tastes`, the user model speaks even for users it never saw.
    """

    met: MetRewards | None = None  # an online policy's

    def __init__(self, model: VideoModel, anonymous: bool = False, use_tastes: bool = True) -> None:
        self.model, self.catalogue, self.device = model, model.catalogue, model.device
        self.stranger, self.blank = len(self.catalogue.user_ids), len(self.catalogue.video_ids)
        tastes = model.tastes or _no_tastes(self.stranger, self.blank)
        users, videos = torch.from_numpy(self.catalogue.all_users), torch.from_numpy(self.catalogue.all_videos)

        def of_videos(table: Tensor) -> Tensor:
            return torch.cat((table.cpu()[videos], table.new_zeros(1, *table.shape[1:], device="cpu"))).to(self.device)

        def of_users(table: Tensor, strangers: Tensor) -> Tensor:
            rows = torch.cat((table.cpu()[users], strangers.cpu().unsqueeze(0)))
            return (rows[-1:].expand_as(rows) if anonymous else rows).to(self.device)

        self.log_user, self.log_video = F.pad(users, (0, 1)).to(self.device), F.pad(videos, (0, 1)).to(self.device)
        self.tags, self.beta = of_videos(torch.from_numpy(self.catalogue.tags)), of_videos(model.effect.beta.detach())
        self.mean, self.factors = of_videos(tastes.mean), of_videos(tastes.factors)
        self.alpha = of_users(model.effect.alpha.detach(), model.effect.alpha.detach().mean())
        self.known = of_users(tastes.known | (not use_tastes), torch.tensor(False))
        self.coordinates = of_users(tastes.coordinates, torch.zeros(FACTORS))
        self.variance = of_users(tastes.variance, torch.ones(FACTORS))
        in_world = self.known[: len(self.catalogue.env_users)]
        self._knows_all, self._knows_any = bool(in_world.all()), bool(in_world.any())
        self._dispersion = tastes.noise.to(self.device) / self._bernoulli(self.mean[:-1]).mean()

    def _bernoulli(self, interest: Tensor) -> Tensor:
        share = (interest / self.model.top).clamp(_LEAST_SHARE, 1 - _LEAST_SHARE)
        return share * (1 - share)

    def noise(self, interest: Tensor) -> Tensor:
        """The variance of a reward. As in the user model's likelihood, it is least near either end of the scale."""
        return self._dispersion * self._bernoulli(interest)

    def _by_factors(self, user: Tensor, videos: Tensor) -> Tensor:
        """For users whom the model does not know. Their attributes, if any, have given them coordinates."""
        if self.catalogue.user_answers is None:
            return self.mean[videos]
        return self.mean[videos] + (self.factors[videos] @ self.coordinates[user].unsqueeze(2)).squeeze(2)

    def rows(self, user: Tensor) -> Tensor:
        """[users, env videos]: interest before any feedback, for the environment's users."""
        if self._knows_all:
            return self.model.matrix[user]
        videos = len(self.catalogue.env_videos)
        guess = torch.addmm(self.mean[:videos], self.coordinates[user], self.factors[:videos].T)
        return torch.where(self.known[user].unsqueeze(1), self.model.matrix[user], guess) if self._knows_any else guess

    def in_world(self, user: Tensor, videos: Tensor) -> Tensor:
        """The same for some videos, [episodes, candidates]."""
        return self._as_met(user, videos, self._in_world(user, videos))

    def anywhere(self, user: Tensor, videos: Tensor) -> Tensor:
        """The same for any user and video. The model is asked anew."""
        return self._as_met(user, videos, self._anywhere(user, videos))

    def _as_met(self, user: Tensor, videos: Tensor, guess: Tensor) -> Tensor:
        return guess if self.met is None else self.met(user, videos, guess)

    def _in_world(self, user: Tensor, videos: Tensor) -> Tensor:
        if not self._knows_any:
            return self._by_factors(user, videos)
        interest = self.model.matrix[user.unsqueeze(1), videos]
        return (
            interest
            if self._knows_all
            else interest.where(self.known[user].unsqueeze(1), self._by_factors(user, videos))
        )

    def _anywhere(self, user: Tensor, videos: Tensor) -> Tensor:
        if not (known := self.known[user].unsqueeze(1)).any():
            return self._by_factors(user, videos)
        pairs = self.log_user[user].repeat_interleave(videos.shape[1]), self.log_video[videos].flatten()
        interest = self.model.interest(*pairs).view_as(videos)
        return interest if known.all() else interest.where(known, self._by_factors(user, videos))

"""Actors that choose videos."""

from abc import abstractmethod

import torch
from torch import Tensor, nn

from core.distributions import MASKED, Categorical, LinearCategorical
from core.options import KuaishouPlan
from core.policy.actor import Actor, orthogonal
from core.tag_sets import BestOfEachSet, TagSets
from core.user_model.kuaishou import VideoModel

_GAIN = 5  # Adam moves all weights at one pace, and a few have much further to go than those of the layers
_FIRST_LOG_SHARPNESS = 2.7
_LEAST_INTEREST = 1e-4


class VideoActor(Actor):
    def __init__(self, options: KuaishouPlan, model: VideoModel, cue_width: int = 0, memory: int = 0) -> None:
        self.videos = len(model.catalogue.env_videos)
        super().__init__(options, torch.tensor(self.videos), cue_width, memory)
        self.user = nn.Sequential(
            nn.Embedding(len(model.catalogue.env_users), options.dim_model),
            nn.Linear(options.dim_model, options.dim_model),
        )
        self.video = nn.Embedding(self.videos, options.dim_model)
        for table in (next(self.user.parameters()), self.video.weight):
            nn.init.normal_(table, std=1e-4)

    def user_token(self, user: Tensor) -> Tensor:
        return self.user(user)

    def action_vector(self, action: Tensor) -> Tensor:
        return self.video(action)

    @abstractmethod
    def scores(self, user: Tensor, features: Tensor, cues: Tensor) -> Tensor:
        """[episodes, videos]. Acting greedily shows the best-scored video that is allowed."""


class _AllVideos:
    """The offer is [episodes, videos], true for those already shown, or empty where repeats are allowed."""

    def __init__(self, user: Tensor, masked: int) -> None:
        self._shown = torch.zeros(len(user), masked, dtype=torch.bool, device=user.device)

    def offer(self) -> Tensor:
        return self._shown

    def serve(self, choice: Tensor) -> Tensor:
        if self._shown.numel():
            self._shown = self._shown.scatter(1, choice.unsqueeze(1), True)
        return choice


class SoftmaxActor(VideoActor):
    """The paper's: a softmax over all videos. It trains with repeats allowed."""

    def __init__(self, options: KuaishouPlan, model: VideoModel) -> None:
        super().__init__(options, model)
        self.logits = orthogonal(options.hidden_sizes[-1], self.videos)

    def menu(self, user: Tensor, no_repeat: bool) -> _AllVideos:
        return _AllVideos(user, self.videos if no_repeat else 0)

    def scores(self, user: Tensor, features: Tensor, cues: Tensor) -> Tensor:
        return self.logits(features)

    def distribution(self, features: Tensor, cues: Tensor, offer: Tensor) -> Categorical:
        if features.requires_grad and not (offer.numel() or self.options.ent_coef):
            return LinearCategorical(features, self.logits)
        logits = self.logits(features)
        return Categorical(logits.masked_fill(offer, MASKED) if offer.numel() else logits, self.options.ent_coef > 0)


class _UnseenOfEachSet(BestOfEachSet):
    def offer(self) -> Tensor:
        return self.score

    def serve(self, choice: Tensor) -> Tensor:
        return self.pick(choice, remove=True)


class TagSetActor(VideoActor):
    """Chooses a set of tags, and shows the unseen video of that set that the user model likes best.

    A set's logit is sharpness * (that video's log interest + w . tags). The weight w of a tag comes from the state,
    plus a learned amount for each recent turn that showed it. Nothing tells it the exit rule.
    """

    tags: Tensor
    log_interest: Tensor
    level: Tensor
    ideal: Tensor  # [users, turns]: the return from showing each user their best videos in order, with no overexposure

    def __init__(self, options: KuaishouPlan, model: VideoModel) -> None:
        tags, lags = model.catalogue.env_tags, max(8, options.num_leave_compute)
        super().__init__(options, model, cue_width=2 + lags * tags.shape[1], memory=lags)
        self.sets = TagSets(model.catalogue)
        self.weights = orthogonal(options.hidden_sizes[-1], tags.shape[1] + lags, gain=0.01)
        self.lag_weights = nn.Parameter(torch.zeros(lags))
        self.log_sharpness = nn.Parameter(torch.zeros(()))
        interest = model.matrix.clamp(min=_LEAST_INTEREST)
        best = interest.topk(options.max_turn).values
        level, ahead = best.mean(1), torch.arange(options.max_turn, device=best.device)
        discounts = (options.gamma ** (ahead.unsqueeze(1) - ahead).clamp(min=0)).tril()
        self.register_buffer("ideal", best @ discounts, persistent=False)
        self.register_buffer("tags", tags, persistent=False)
        self.register_buffer("log_interest", interest.log_(), persistent=False)
        self.register_buffer("level", level / level.mean(), persistent=False)

    def menu(self, user: Tensor, no_repeat: bool) -> _UnseenOfEachSet:
        return _UnseenOfEachSet(self.sets, self.log_interest.index_select(0, user))

    def cues(self, user: Tensor, recent: Tensor, turn: int) -> Tensor:
        """How much this user likes their best videos, how far the episode has got, and the recent turns' tags."""
        level = self.level[user].unsqueeze(1)
        progress = torch.full_like(level, min(turn / self.options.max_turn, 1))
        return torch.cat((level, progress, torch.embedding(self.tags, recent).flatten(1)), 1)

    def potential(self, user: Tensor, turns: int) -> Tensor:
        return self.ideal[user, :turns]

    def _tag_weights(self, features: Tensor, cues: Tensor) -> Tensor:
        own, by_lag = (self.weights(features) / 3).tensor_split([-self.memory], 1)
        recent = cues[:, 2:].unflatten(1, (self.memory, -1))
        return own + ((by_lag + _GAIN * self.lag_weights).unsqueeze(2) * recent).sum(1)

    def scores(self, user: Tensor, features: Tensor, cues: Tensor) -> Tensor:
        return self.log_interest[user] + self._tag_weights(features, cues) @ self.tags[:-1].T

    def distribution(self, features: Tensor, cues: Tensor, offer: Tensor) -> Categorical:
        sharpness = (_FIRST_LOG_SHARPNESS + _GAIN * self.log_sharpness).exp()
        scores = torch.addmm(offer.clamp(min=MASKED), self._tag_weights(features, cues), self.sets.tags.T)
        return Categorical(sharpness * scores, self.options.ent_coef > 0)

"""Heads that choose an item from a catalogue."""

from abc import abstractmethod

import torch
from torch import Tensor, nn

from core.policy.distributions import MASKED, Categorical, LinearCategorical
from core.policy.heads import Head, Sessions, View, orthogonal
from core.registry import CATALOGUE, HEADS, option
from core.user_model.base import UserModel
from core.user_model.kuaishou import VideoModel
from environments.catalogue.groups import BestOfEachSet, TagSets

_GAIN = 5  # Adam moves all weights at one pace, and a few have much further to go than those of the layers
_FIRST_LOG_SHARPNESS = 2.7  # so a video of 10% more interest is at first drawn 4 times as often
_STATE_DAMPING = 3  # the state's say in the tags' weights grows slowly, beside that of the lags
_LEAST_INTEREST = 1e-4  # keeps the logarithm finite
_LEAST_LAGS = 8


class _Unshown(Sessions):
    """The candidates are [episodes, videos], true for those already shown, or empty where repeats are allowed."""

    def __init__(self, user: Tensor, masked: int) -> None:
        super().__init__(user)
        self.shown = torch.zeros(len(user), masked, dtype=torch.bool, device=user.device)

    def view(self, turn: int) -> View:
        return View(self.user, self.nothing, self.shown)

    def record(self, action: Tensor, reward: Tensor) -> None:
        if self.shown.numel():
            self.shown = self.shown.scatter(1, action.unsqueeze(1), True)


class CatalogueHead(Head):
    """A softmax over a score for every video. A subclass needs only `scores`."""

    kind = CATALOGUE
    repeats = True  # it may show a video twice, in training and under FB

    def __init__(self, options: Head.Options, model: VideoModel) -> None:
        super().__init__(options, model)
        self.videos = len(model.catalogue.env_videos)

    @abstractmethod
    def scores(self, features: Tensor, view: View) -> Tensor:
        """[steps, videos]. Acting greedily shows the best-scored video that is allowed."""

    def begin(self, user: Tensor, no_repeat: bool) -> Sessions:
        return _Unshown(user, self.videos if no_repeat or not self.repeats else 0)

    def distribution(self, features: Tensor, view: View) -> Categorical:
        scores = self.scores(features, view)
        return Categorical(scores.masked_fill(view.candidates, MASKED) if view.candidates.numel() else scores)


@HEADS.register("plain")
class SoftmaxHead(CatalogueHead):
    """The paper's: a linear layer with an output for every video."""

    def __init__(self, options: Head.Options, model: VideoModel) -> None:
        super().__init__(options, model)
        self.logits = orthogonal(options.hidden_sizes[-1], self.videos)

    def scores(self, features: Tensor, view: View) -> Tensor:
        return self.logits(features)

    def distribution(self, features: Tensor, view: View) -> Categorical:
        if features.requires_grad and not view.candidates.numel() and type(self) is SoftmaxHead:
            return LinearCategorical(features, self.logits)
        return super().distribution(features, view)


class _UnshownOfEachSet(Sessions):
    """The candidates are [episodes, sets]: the log interest of each tag set's best video that is left."""

    def __init__(self, head: "TagSetHead", user: Tensor) -> None:
        super().__init__(user)
        self.head, self.level = head, head.level[user].unsqueeze(1)
        self.best = BestOfEachSet(head.sets, head.log_interest.index_select(0, user))
        self.recent = torch.full((len(user), head.lags), head.videos, device=user.device)

    def view(self, turn: int) -> View:
        """The context is how much the user likes their best videos, how far the episode has got, and recent tags."""
        progress = torch.full_like(self.level, min(turn / self.head.options.max_turn, 1))
        recent_tags = torch.embedding(self.head.tags, self.recent).flatten(1)
        return View(self.user, torch.cat((self.level, progress, recent_tags), 1), self.best.score)

    def action(self, choice: Tensor) -> Tensor:
        return self.best.pick(choice, remove=True)

    def record(self, action: Tensor, reward: Tensor) -> None:
        self.recent = torch.cat((action.unsqueeze(1), self.recent[:, :-1]), 1)

    def replay(self, action: Tensor, reward: Tensor) -> None:
        self.recent = torch.cat((action.flip(1), self.recent), 1)[:, : self.head.lags]


def _lags(options: Head.Options) -> int:
    return max(_LEAST_LAGS, vars(options).get("num_leave_compute", 0))


@HEADS.register("guided")
class TagSetHead(CatalogueHead):
    """Chooses a set of tags, and shows the unseen video of that set that the user model likes best.

    A set's logit is sharpness * (that video's log interest + w . tags). The weight w of a tag comes from the state,
    plus a learned amount for each recent turn that showed it. Nothing tells it the exit rule.
    """

    class Options(Head.Options):
        shaping: bool = option(True, "the critic learns only the gap from the user's best videos", off="no_shaping")

    repeats = False
    tags: Tensor
    log_interest: Tensor
    level: Tensor
    ideal: Tensor  # [users, turns]: the return from showing each user their best videos in order, with no overexposure

    def __init__(self, options: Options, model: VideoModel) -> None:
        super().__init__(options, model)
        tags, self.lags = model.catalogue.env_tags, _lags(options)
        self.sets = TagSets(model.catalogue)
        self.weights = orthogonal(options.hidden_sizes[-1], tags.shape[1] + self.lags, gain=0.01)
        self.lag_weights = nn.Parameter(torch.zeros(self.lags))
        self.log_sharpness = nn.Parameter(torch.zeros(()))
        interest = model.matrix.clamp(min=_LEAST_INTEREST)
        best = interest.topk(options.max_turn).values
        level, ahead = best.mean(1), torch.arange(options.max_turn, device=best.device)
        discounts = (options.gamma ** (ahead.unsqueeze(1) - ahead).clamp(min=0)).tril()
        self.register_buffer("ideal", best @ discounts * options.shaping, persistent=False)
        self.register_buffer("tags", tags, persistent=False)
        self.register_buffer("log_interest", interest.log_(), persistent=False)
        self.register_buffer("level", level / level.mean(), persistent=False)

    @classmethod
    def context_width(cls, options: Head.Options, model: UserModel) -> int:
        assert isinstance(model, VideoModel)
        return 2 + _lags(options) * len(model.catalogue.tag_names)

    def begin(self, user: Tensor, no_repeat: bool) -> Sessions:
        return _UnshownOfEachSet(self, user)

    def potential(self, user: Tensor, turns: int) -> Tensor:
        return self.ideal[user, :turns]

    def _tag_weights(self, features: Tensor, view: View) -> Tensor:
        own, by_lag = (self.weights(features) / _STATE_DAMPING).tensor_split([-self.lags], 1)
        recent = view.context[:, 2:].unflatten(1, (self.lags, -1))  # [steps, lags, tags]
        return own + ((by_lag + _GAIN * self.lag_weights).unsqueeze(2) * recent).sum(1)

    def scores(self, features: Tensor, view: View) -> Tensor:
        return self.log_interest[view.user] + self._tag_weights(features, view) @ self.tags[:-1].T

    def distribution(self, features: Tensor, view: View) -> Categorical:
        sharpness = (_FIRST_LOG_SHARPNESS + _GAIN * self.log_sharpness).exp()
        scores = torch.addmm(view.candidates.clamp(min=MASKED), self._tag_weights(features, view), self.sets.tags.T)
        return Categorical(sharpness * scores)

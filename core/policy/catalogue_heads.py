"""Heads that choose an item from a catalogue."""

from abc import abstractmethod

import torch
from torch import Tensor

from core.config.options import PlanOptions
from core.policy.distributions import MASKED, Categorical, LinearCategorical
from core.policy.heads import Head, Sessions, View, orthogonal
from core.registry import CATALOGUE, HEADS, option
from core.user_model.kuaishou import VideoModel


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


class MaskOptions(PlanOptions):
    mask_shown: bool = option(False, "never show a video twice, in training or under any protocol", off="no_mask_shown")


class CatalogueHead(Head):
    """A softmax over a score for every video. A subclass needs only `scores`."""

    class Options(Head.Options, MaskOptions):
        pass

    kind = CATALOGUE
    repeats = True  # it may show a video twice, in training and under FB

    def __init__(self, options: Head.Options, model: VideoModel) -> None:
        super().__init__(options, model)
        self.videos = len(model.catalogue.env_videos)

    @abstractmethod
    def scores(self, features: Tensor, view: View) -> Tensor:
        """[steps, videos]. Acting greedily shows the best-scored video that is allowed."""

    def begin(self, user: Tensor, no_repeat: bool) -> Sessions:
        masked = no_repeat or not self.repeats or vars(self.options).get("mask_shown")
        return _Unshown(user, self.videos if masked else 0)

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

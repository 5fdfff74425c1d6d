"""Embeddings of a (user, video) pair: the input of every interest network in a catalogue."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from core.registry import option
from core.user_model.base import NetworkOptions
from environments.catalogue.data import Catalogue
from environments.catalogue.overlap import TagTable
from environments.world import take

TAG_SLOTS = 4  # the most tags that a video of KuaiRec has


class FieldOptions(NetworkOptions):
    feature_dim: int = option(8, "width of the embeddings", low=1, high=1024)
    variational: bool = option(True, "embeddings are Gaussian beliefs with a fitted prior", off="no_variational")
    warm_up: int = option(200, "steps in which the pull of that prior grows from 0", low=0)
    pool_tags: bool = option(True, "a video's tags are one field, not one each", off="no_pool_tags")
    log_duration: bool = option(True, "read a duration as its standardised logarithm", off="no_log_duration")


def _linear_and_rest(table: Tensor) -> tuple[Tensor, ...]:
    """By `split`: the gradient of each slice would be a whole table of zeros."""
    return table.split([1, table.shape[-1] - 1], -1)


class Embedding(nn.Module):
    """One vector an id. If `uncertain`, each entry is a Gaussian belief, and training sees samples of it.

    That is variational Bayes. Each column's prior is a zero-mean Gaussian whose variance is fitted too, so columns
    that the log cannot support switch themselves off, and no L2 weight has to be tuned to a data set.
    """

    def __init__(self, ids: int, width: int, init_std: float, uncertain: bool) -> None:
        super().__init__()
        self.mean = nn.Parameter(torch.randn(ids, width) * init_std)
        self.log_sd = nn.Parameter(torch.full((ids, width), -3.0)) if uncertain else None

    def forward(self, ids: Tensor | None = None) -> Tensor:
        """The vectors of these ids, or of all. Whichever is smaller is sampled: the rows asked for, or the table."""
        if ids is not None and len(ids) > len(self.mean):
            return self.vectors(None).index_select(0, ids)
        return self.vectors(ids)

    def vectors(self, ids: Tensor | None) -> Tensor:
        mean = take(self.mean, ids)
        if self.log_sd is None or not self.training:
            return mean
        return torch.addcmul(mean, take(self.log_sd, ids).exp(), torch.randn_like(mean))

    def divergence(self) -> Tensor | float:
        """KL from the best prior, whose variance is the mean of mean^2 + sd^2: sum of log(prior sd / sd)."""
        if self.log_sd is None:
            return 0.0
        prior_variance = (self.mean.square() + (2 * self.log_sd).exp()).mean(0)
        return len(self.mean) / 2 * prior_variance.log().sum() - self.log_sd.sum()


class DescribedEmbedding(Embedding):
    """An id's own vector is added to those of its attributes, so one with few rows stays near others like it."""

    attributes: Tensor  # [ids, questions]

    def __init__(self, attributes: Tensor, width: int, init_std: float, uncertain: bool) -> None:
        super().__init__(len(attributes), width, init_std, uncertain)
        self.of_attributes = Embedding(attributes.shape[1], width, init_std, uncertain)
        self.register_buffer("attributes", attributes, persistent=False)

    def vectors(self, ids: Tensor | None) -> Tensor:
        return torch.addmm(super().vectors(ids), take(self.attributes, ids), self.of_attributes())

    def divergence(self) -> Tensor | float:
        return super().divergence() + self.of_attributes.divergence()


class Fields(nn.Module):
    """Column 0 of each table is the id's linear weight. Tags fill slots, as published, or are pooled into one field.

    `copies` is the number of embeddings that each user and video has.
    """

    video_tags: Tensor
    duration: Tensor

    def __init__(self, catalogue: Catalogue, options: FieldOptions, pool_tags: bool, copies: int = 1) -> None:
        super().__init__()
        uncertain, self.width = options.variational, options.feature_dim
        self.pool_tags = pool_tags or options.pool_tags

        def of_ids(ids: int, attributes: Tensor | None) -> Embedding:
            shape = 1 + copies * self.width, options.init_std, uncertain
            return Embedding(ids, *shape) if attributes is None else DescribedEmbedding(attributes, *shape)

        self.users = of_ids(len(catalogue.user_ids), catalogue.attributes("user"))
        self.videos = of_ids(len(catalogue.video_ids), catalogue.attributes("video"))
        self.tags = Embedding(len(catalogue.tag_names), 1 + self.width, options.init_std, uncertain)
        self.duration_weight = nn.Parameter(torch.zeros(1))

        tags, duration = torch.tensor(catalogue.tags), catalogue.duration
        self.tag_table, slots = TagTable(tags), 1
        if not self.pool_tags:  # each slot holds a tag's number plus 1, or 0
            numbered = F.pad((self.tag_table.slots + 1) * self.tag_table.filled.long(), (0, TAG_SLOTS))
            slots = max(TAG_SLOTS, self.tag_table.slots.shape[1])
            self.register_buffer("video_tags", numbered.topk(slots).values, persistent=False)
        if options.log_duration:
            duration = np.log(duration.clip(min=0.01), dtype=np.float64)
            duration = (duration - duration.mean()) / max(duration.std(), 0.01)
        self.register_buffer("duration", torch.tensor(duration, dtype=torch.float32).unsqueeze(1), persistent=False)
        self.count = 2 * copies + slots

    def user_side(self, user: Tensor) -> Tensor:
        """[rows, 1 + embeddings]"""
        return self.users(user)

    def video_side(self, video: Tensor) -> Tensor:
        """[rows, 1 + embeddings + 1]: the linear term, the video's and its tags' embeddings, and the duration."""
        # Whichever is smaller is computed: the rows asked for, or the whole catalogue.
        whole = len(video) > len(self.duration)
        rows = slice(None) if whole else video
        own, duration = self.videos(None if whole else video), self.duration[rows]
        if self.pool_tags:
            tags = (self.tag_table.sums(self.tags(), rows) / self.tag_table.sizes[rows].unsqueeze(1)).unsqueeze(1)
        else:
            slots = self.video_tags[rows]
            tags = F.pad(self.tags(), (0, 0, 1, 0)).index_select(0, slots.flatten()).unflatten(0, slots.shape)
        (own_linear, own), (tags_linear, tags) = _linear_and_rest(own), _linear_and_rest(tags)
        linear = own_linear + tags_linear.sum(1) + self.duration_weight * duration
        side = torch.cat((linear, own, tags.flatten(1), duration), 1)
        return side.index_select(0, video) if whole else side

    def join(self, user_side: Tensor, video_side: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The linear term [rows, 1], the fields [rows, fields, width], and the fields flat beside the duration."""
        user_linear, user_fields = _linear_and_rest(user_side)
        video_linear, video_fields = _linear_and_rest(video_side)
        flat = torch.cat((user_fields, video_fields), 1)
        return user_linear + video_linear, flat[:, :-1].unflatten(1, (-1, self.width)), flat

    def divergence(self) -> Tensor | float:
        return self.users.divergence() + self.videos.divergence() + self.tags.divergence()

"""What is reported of a set of episodes. Every registered metric that fits the environment is computed."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from core import registry
from core.config.options import RunOptions
from core.registry import CATALOGUE, METRICS, WEIGHTS, Part, option
from environments.catalogue.data import CatalogueData
from environments.catalogue.dominance import dominant_tags
from environments.rollout import Episodes
from environments.VirtualTaobao.data import TaobaoData
from environments.VirtualTaobao.simulator import MAX_CLICKS
from util.errors import UserError
from util.registry import is_built_in

Scores = dict[str, float]
_PAIRS_AT_ONCE = 4_000_000


@METRICS.holds
class Metric(Part, ABC):
    Options: ClassVar[type[registry.Options]] = registry.Options

    def __init__(self, options: RunOptions, data: CatalogueData | TaobaoData) -> None:
        self.options, self.data = options, data

    @abstractmethod
    def __call__(self, episodes: Episodes) -> float | Mapping[str, float]:
        """One number, which takes the metric's name, or several by name. The episodes are on the CPU."""


def printed(names: Iterable[str]) -> list[str]:
    """The scores that tables show. The others are details that `result.json` keeps."""
    return [name for name in names if name not in ("episodes", "CV_turn") and not name.endswith(("_se", "_sample"))]


def _standard_error(values: Tensor) -> float:
    return float(values.std() / len(values) ** 0.5) if len(values) > 1 else 0.0


@METRICS.register("R_tra")
class Totals(Metric):
    def __call__(self, episodes: Episodes) -> Scores:
        total, length = episodes.reward.double().sum(1), episodes.length.double()
        return {
            "R_tra": float(total.mean()),
            "R_tra_se": _standard_error(total),
            "len_tra": float(length.mean()),
            "len_tra_se": _standard_error(length),
            "ctr": float(total.sum() / length.sum()),
            "episodes": len(total),
        }


@METRICS.register("CTR")
class ClickThroughRate(Metric):
    kind = WEIGHTS

    def __call__(self, episodes: Episodes) -> float:
        return float(episodes.reward.double().sum() / episodes.played.sum()) / MAX_CLICKS


class CatalogueMetric(Metric):
    kind = CATALOGUE
    data: CatalogueData

    def padded(self, episodes: Episodes) -> Tensor:
        """The actions, with "no video" after an episode's end."""
        return torch.where(episodes.played, episodes.action, len(self.data.catalogue.env_videos))


@METRICS.register("CV")
class Coverage(CatalogueMetric):
    """It grows with the number of episodes, so it is also given for a sample of as many as the paper plays."""

    def __call__(self, episodes: Episodes) -> Scores:
        count, scores = len(episodes.user), {}
        sample = torch.linspace(0, count - 1, min(self.options.watched_episodes, count)).round().long()
        for suffix, rows in (("", torch.arange(count)), ("_sample", sample)):
            videos = episodes.action[rows][episodes.played[rows]]
            distinct = len(videos.unique())
            scores[f"CV{suffix}"] = distinct / len(self.data.catalogue.env_videos)
            scores[f"CV_turn{suffix}"] = distinct / len(videos)
        return scores


@METRICS.register("MCD")
class MajorityCategoryDomination(CatalogueMetric):
    class Options(RunOptions):
        top_rate: float = option(0.8, "share of liked rows that the dominant tags of MCD may cover", above=0, high=1)

    def __init__(self, options: Options, data: CatalogueData) -> None:
        super().__init__(options, data)
        tags = data.catalogue.tags
        dominant = dominant_tags(data.log, tags, options.top_rate)
        self.is_dominant = torch.from_numpy(tags[data.catalogue.env_videos][:, dominant].any(1))

    def __call__(self, episodes: Episodes) -> float:
        return float(self.is_dominant[episodes.action[episodes.played]].double().mean())


@METRICS.register("repeat_rate")
class RepeatRate(CatalogueMetric):
    def __call__(self, episodes: Episodes) -> float:
        ordered = self.padded(episodes).sort(1).values  # "no video" sorts last, so the turns played stay in front
        repeats = (ordered[:, 1:] == ordered[:, :-1]) & episodes.played[:, 1:]
        return int(repeats.sum()) / int(episodes.played.sum())


@METRICS.register("diversity")
class Diversity(CatalogueMetric):
    """Mean over episodes of two or more turns of the mean pairwise 1 - Jaccard."""

    def __call__(self, episodes: Episodes) -> float:
        shown, length = self.padded(episodes), episodes.length
        blocks = shown.split(
            max(1, _PAIRS_AT_ONCE // shown.shape[1] ** 2 // self.data.catalogue.tag_table.slots.shape[1])
        )
        similarity = (
            torch.cat([self.data.catalogue.tag_table.jaccard(each, each).sum((1, 2)) for each in blocks]) - length
        )
        means = (1 - similarity / (length * (length - 1)))[length > 1]
        return float(means.mean()) if len(means) else 0.0


@METRICS.register("novelty")
class Novelty(CatalogueMetric):
    def __init__(self, options: RunOptions, data: CatalogueData) -> None:
        super().__init__(options, data)
        rows = np.bincount(data.seen.video, minlength=len(data.catalogue.video_ids))
        self.surprise = torch.from_numpy(-np.log(rows[data.catalogue.env_videos].clip(min=1) / rows.sum()))

    def __call__(self, episodes: Episodes) -> float:
        return float(self.surprise[episodes.action[episodes.played]].mean())


@METRICS.register("exposure_gini")
class ExposureGini(CatalogueMetric):
    """Of the number of times that each video is shown: 0 if all are shown alike, and near 1 if a few get every turn."""

    def __call__(self, episodes: Episodes) -> float:
        videos = len(self.data.catalogue.env_videos)
        counts = episodes.action[episodes.played].bincount(minlength=videos).sort().values.double()
        return float(((2 * torch.arange(videos) + 1 - videos) * counts).sum() / (videos * counts.sum()))


@METRICS.register("tag_entropy")
class TagEntropy(CatalogueMetric):
    """Mean over episodes of the entropy of their tags, in bits. A video's turn is shared among its tags."""

    def __call__(self, episodes: Episodes) -> float:
        table = self.data.catalogue.tag_table
        shares = torch.nn.functional.embedding_bag(
            shown := self.padded(episodes),
            table.dense,
            mode="sum",
            per_sample_weights=1 / table.sizes[shown].clamp(min=1),
        )
        return float(torch.special.entr(shares / episodes.length.unsqueeze(1)).sum(1).mean()) / math.log(2)


class AllMetrics:
    def __init__(self, options: RunOptions, data: CatalogueData | TaobaoData) -> None:
        classes = {name: METRICS.find(name, options.kind, Metric) for name in METRICS.of_kind(options.kind)}
        ours_first = sorted(classes, key=lambda name: not is_built_in(classes[name]))
        self.metrics = {name: classes[name](options, data) for name in ours_first}

    def __call__(self, episodes: Episodes) -> Scores:
        episodes, scores = Episodes(*(each.cpu() for each in vars(episodes).values())), Scores()
        for name, metric in self.metrics.items():
            value = metric(episodes)
            named = value if isinstance(value, Mapping) else {name: value}
            if taken := named.keys() & {*scores, "method", "protocol", "data"}:
                raise UserError(f"the metric {name} gives {taken.pop()}, which is already a column")
            if any(math.prod(np.shape(each)) != 1 for each in named.values()):
                raise UserError(f"the metric {name} must give one number, or a dictionary of them; take a mean")
            scores |= {key: each if isinstance(each, int) else float(each) for key, each in named.items()}
        return scores

"""What is reported of a set of episodes."""

import numpy as np
import torch
from torch import Tensor

from core.rollout import Episodes
from environments.KuaishouRec.dataset import Catalogue, Log
from environments.overexposure import jaccard

Metrics = dict[str, float]
_PAIRS_AT_ONCE = 4_000_000


def _standard_error(values: Tensor) -> float:
    return float(values.std() / len(values) ** 0.5) if len(values) > 1 else 0.0


def episode_metrics(episodes: Episodes) -> Metrics:
    total, length = episodes.reward.double().sum(1), episodes.length.double()
    return {
        "R_tra": float(total.mean()),
        "R_tra_se": _standard_error(total),
        "len_tra": float(length.mean()),
        "len_tra_se": _standard_error(length),
        "ctr": float(total.sum() / length.sum()),
        "episodes": len(total),
    }


def dominant_tags(log: Log, tags: np.ndarray, top_rate: float) -> np.ndarray:
    """[tags], bool: the commonest tags of the best-liked fifth of the log, up to a share of `top_rate`."""
    liked = log.video[log.reward >= np.percentile(log.reward, 80)]
    counts = np.bincount(liked, minlength=len(tags)) @ tags
    order = np.argsort(-counts, kind="stable")
    leading = max(1, int((counts[order].cumsum() / counts.sum() <= top_rate).sum()))
    return np.isin(np.arange(len(counts)), order[:leading])


class VideoMetrics:
    """The metrics that need a catalogue.

    Coverage grows with the number of episodes, so it is also given for a `sample` of as many as the paper plays.
    """

    def __init__(self, catalogue: Catalogue, log: Log, top_rate: float, sample: int) -> None:
        self.tags, self.sample = catalogue.env_tags, sample
        dominant = dominant_tags(log, catalogue.tags, top_rate)
        self.is_dominant = torch.from_numpy(catalogue.tags[catalogue.env_videos][:, dominant].any(1))
        rows = np.bincount(log.video, minlength=len(catalogue.video_ids))[catalogue.env_videos]
        self.surprise = torch.from_numpy(-np.log(rows.clip(min=1) / len(log.video)))

    def _diversity(self, shown: Tensor, length: Tensor) -> float:
        """Mean over episodes of two or more turns of the mean pairwise 1 - Jaccard."""
        blocks = (self.tags[block] for block in shown.split(max(1, _PAIRS_AT_ONCE // shown.shape[1] ** 2)))
        similarity = torch.cat([jaccard(tags, tags).sum((1, 2)) for tags in blocks]) - length
        means = (1 - similarity / (length * (length - 1)))[length > 1]
        return float(means.mean()) if len(means) else 0.0

    def _coverage(self, videos: Tensor, suffix: str) -> Metrics:
        distinct = len(videos.unique())
        return {f"CV{suffix}": distinct / len(self.is_dominant), f"CV_turn{suffix}": distinct / len(videos)}

    def __call__(self, episodes: Episodes) -> Metrics:
        action, played = episodes.action.cpu(), episodes.played.cpu()
        videos, none = action[played], len(self.is_dominant)
        shown = torch.where(played, action, none)
        ordered = shown.sort(1).values
        repeats = (ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] != none)
        rows = torch.linspace(0, len(action) - 1, min(self.sample, len(action))).round().long()
        return {
            **self._coverage(videos, ""),
            **self._coverage(action[rows][played[rows]], "_sample"),
            "MCD": float(self.is_dominant[videos].double().mean()),
            "repeat_rate": int(repeats.sum()) / len(videos),
            "diversity": self._diversity(shown, played.sum(1)),
            "novelty": float(self.surprise[videos].mean()),
        }

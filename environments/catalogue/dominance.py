"""Which tags dominate a log, as MCD defines it."""

import numpy as np

from environments.catalogue.data import Log


def liked(reward: np.ndarray) -> np.ndarray:
    """[rows], bool: those at or above the 80th percentile.

    Where most rows tie there, as the zeros of a log of likes do, only those above it are liked.
    """
    ordered, last = np.sort(reward), len(reward) - 1  # several times faster than `np.percentile`
    low, high = ordered[last // 5], ordered[last - last // 5]
    return reward > high if low == high < ordered[-1] else reward >= high


def dominant_tags(log: Log, tags: np.ndarray, top_rate: float) -> np.ndarray:
    """[tags], bool: the commonest tags of the log's liked rows, up to a share of `top_rate`."""
    counts = np.bincount(log.video[liked(log.reward)], minlength=len(tags)) @ tags
    order = np.argsort(-counts, kind="stable")
    leading = max(1, int((counts[order].cumsum() / counts.sum() <= top_rate).sum()))
    return np.isin(np.arange(len(counts)), order[:leading])

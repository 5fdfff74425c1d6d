"""Intervals over seeds, and tests of one method against another."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

LEAST_SEEDS = 3
LEVEL = 0.05
Range = tuple[float, float]
ANY: Range = (-np.inf, np.inf)


def interval(values: ArrayLike, possible: Range = ANY) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean over the first axis, and the ends of its 95% Student interval, cut to what is possible.

    With too few seeds for one, both ends are the mean.
    """
    values = np.asarray(values, float)
    mean, seeds = values.mean(0), len(values)
    half = stats.t.ppf(1 - LEVEL / 2, seeds - 1) * values.std(0, ddof=1) / seeds**0.5 if seeds >= LEAST_SEEDS else 0
    return mean, np.clip(mean - half, min=possible[0]), np.clip(mean + half, max=possible[1])


def paired_p(differences: Sequence[float]) -> float:
    """Of Student's two-sided test that their mean is 0."""
    if not np.ptp(differences):
        return float(differences[0] == 0)
    t = np.mean(differences) / (np.std(differences, ddof=1) / len(differences) ** 0.5)
    return float(2 * stats.t.sf(abs(t), len(differences) - 1))


def holm(p_values: Sequence[float]) -> np.ndarray:
    """Holm's correction: the chance that any of those below a level is a false finding is at most that level."""
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted

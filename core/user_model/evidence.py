"""Does a log show overexposure? An estimate that needs no user model, with an interval and a placebo.

Feedback is regressed on exposure, S / (1 + S), within item, within each user's rows of one tag, and at equal places in
a session and a history. Exposure is also high where a user is merely busy, and feedback may differ there for other
reasons. So the same is done for a placebo, in which each user's earlier items are shuffled over their times. That
keeps such causes, and removes only the one in question: which tags really came just before.
"""

from typing import NamedTuple

import numpy as np

from environments.catalogue.data import Log
from environments.overexposure import over_log

LEVEL, _DEVIATIONS = "99.9%", 3.29  # strict, since planning for an effect that is not there costs reward
_LEAST_LOSS = 0.01  # in a large log, what the groups leave of other causes would pass for a smaller one
_MAX_ROWS = 500_000  # of the log, in whole users
_LEAST_USERS = 20  # fewer cannot give an interval
_SESSION_GAP = 30  # a pause of so many usual gaps between rows ends a session
_PLACES = 20  # groups of rows by their place in a session, and in a history
_SWEEPS = 8


class Evidence(NamedTuple):
    """The share of the mean feedback that exposure costs an average row. Each `_margin` is half an interval."""

    loss: float
    loss_margin: float
    placebo_loss: float
    placebo_loss_margin: float
    difference_margin: float

    @property
    def found(self) -> bool:
        return self.loss > self.loss_margin and self.loss - self.placebo_loss > max(self.difference_margin, _LEAST_LOSS)

    def __str__(self) -> str:
        return (
            f"exposure costs {self.loss:.1%} ± {self.loss_margin:.1%} of the feedback, and a placebo"
            f" {self.placebo_loss:.1%} ± {self.placebo_loss_margin:.1%} ({LEVEL} intervals):"
            f" {'it stands clear of 0 and of the placebo' if self.found else 'no overexposure is shown'}"
        )


def usual_gap(log: Log) -> float:
    """The median number of seconds between a user's consecutive rows."""
    gaps = np.diff(log.time)[np.diff(log.user) == 0]
    return float(np.median(gaps[gaps > 0])) if (gaps > 0).any() else 1.0


def _groups(log: Log, tags: np.ndarray) -> list[np.ndarray]:
    """What is held equal. Rows of one instant have no order, so they share a place."""
    row, new_user = np.arange(len(log.user)), np.diff(log.user, prepend=-1) != 0
    gap = np.diff(log.time, prepend=-np.inf)
    instant = np.maximum.accumulate(row * (new_user | (gap > 0)))
    main_tag = tags[:, (-tags.sum(0)).argsort(kind="stable")].argmax(1)  # the commonest of a video's own
    groups = [
        np.unique(log.user.astype(np.int64) * tags.shape[1] + main_tag[log.video], return_inverse=True)[1],
        log.video,
    ]
    for begins in new_user, new_user | (gap > _SESSION_GAP * usual_gap(log)):
        starts = np.flatnonzero(begins)
        lengths = np.diff(starts, append=len(row))
        place = instant - starts.repeat(lengths)
        groups += [place * _PLACES // lengths.repeat(lengths), (2 * np.log2(1 + place)).astype(int)]
    return groups


def _within(values: np.ndarray, groups: list[np.ndarray]) -> np.ndarray:
    """Less the best sum of one level for each group, by taking out each kind's means in turn."""
    values, sizes = values.astype(np.float64), [np.bincount(group).clip(min=1) for group in groups]
    for _ in range(_SWEEPS):
        for group, size in zip(groups, sizes, strict=True):
            values -= (np.bincount(group, values) / size)[group]
    return values


class Residuals:
    """Feedback, exposure and the placebo's exposure of a log's timed rows, each within the groups above."""

    def __init__(self, log: Log, tags: np.ndarray, tau: float) -> None:
        log = log.rows(~np.isnan(log.time))
        user = np.unique(log.user, return_inverse=True)[1]
        log = log.rows(user % max(1, min(-(-len(user) // _MAX_ROWS), (user.max() + 1) // (5 * _LEAST_USERS))) == 0)
        shuffled = log.video[np.lexsort((np.random.default_rng(0).random(len(log.user)), log.user))]
        sums = (over_log(log.user, log.time, log.video, tags, tau, before=each)[0] for each in (log.video, shuffled))
        real, placebo = (each / (1 + each) for each in sums)
        self.user, groups = np.unique(log.user, return_inverse=True)[1], _groups(log, tags)
        self.scale = float(real.mean() / max(log.reward.mean(), 1e-12))
        self.feedback, self.real, self.placebo = (_within(each, groups) for each in (log.reward, real, placebo))

    def _loss(self, exposure: np.ndarray) -> tuple[float, np.ndarray]:
        """From the slope, and how far each user moves it. Their rows are not independent, so the error is by user."""
        spread = exposure @ exposure + 1e-9
        slope = exposure @ self.feedback / spread
        influence = np.bincount(self.user, exposure * (self.feedback - slope * exposure)) / spread
        return float(-slope * self.scale), influence * self.scale

    def evidence(self) -> Evidence:
        (loss, real), (placebo_loss, placebo) = self._loss(self.real), self._loss(self.placebo)

        def margin(influence: np.ndarray) -> float:
            """It is the whole of the feedback if too few users have any exposure. 3 / users is Student's widening."""
            users = np.count_nonzero(np.bincount(self.user, np.abs(self.real)) > 1e-6)
            return float(_DEVIATIONS * (1 + 3 / users) * np.linalg.norm(influence)) if users >= _LEAST_USERS else 1.0

        return Evidence(loss, margin(real), placebo_loss, margin(placebo), margin(real - placebo))

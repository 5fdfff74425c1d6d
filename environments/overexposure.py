"""The overexposure sum, S = sum over earlier interactions l of exp(-(t - t_l) * dist(i, i_l) / tau).

Satisfaction is interest / (1 + e), where e is S times a weight for the user and the item.
"""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from util.errors import UserError

HORIZON = 20  # in units of tau: older terms are below exp(-20), since tag distances are at least 1
MAX_PAIRS = 10**11
_ROWS_A_TASK = 2**16
Array = np.ndarray


def jaccard(first: Tensor, second: Tensor) -> Tensor:
    """Similarity of tag sets: [..., a, tags] and [..., b, tags] give [..., a, b]."""
    shared = first @ second.mT
    return shared / (first.sum(-1, keepdim=True) + second.sum(-1).unsqueeze(-2) - shared).clamp(min=1)


def by_turn(distances: Tensor, tau: float, offset: float = 0) -> Tensor:
    """Each earlier turn's term of S, times exp(offset / tau). Both are [episodes, lags 1.., candidates]."""
    lags = torch.arange(1, distances.shape[1] + 1, device=distances.device).unsqueeze(1)
    # exp is many times slower where it underflows, so it never gets there.
    exponents = ((offset - lags * distances) / tau).clamp(min=-80)
    return torch.nn.functional.threshold(exponents.exp(), 1e-34, 0)


def over_turns(distances: Tensor, tau: float) -> Tensor:
    """S, from [episodes, lags 1.., candidates] to [episodes, candidates]."""
    return by_turn(distances, tau).sum(1)


def over_sessions(page: np.ndarray, action: np.ndarray, tau: float) -> np.ndarray:
    """S for each row of a Taobao log. Time is counted in rows, and page 0 starts a session."""
    total = np.zeros(len(page))
    rows, lag = np.flatnonzero(page[1:] > 0) + 1, 1
    while tau > 0 and rows.size:
        total[rows] += np.exp(-lag * np.linalg.norm(action[rows] - action[rows - lag], axis=1) / tau)
        rows = rows[(page[rows - lag] > 0) & (rows > lag)]
        lag += 1
    return total.astype(np.float32)


def _windows(user: Array, time: Array, reach: float, ties: bool, first: Array, end: Array) -> int:
    """Fill in the range of earlier rows that count for each row, and return the number of pairs."""
    start = instant = pairs = 0
    for row in range(len(user)):
        while start < row and not (user[start] == user[row] and time[row] - time[start] <= reach):
            start += 1
        if ties or user[instant] != user[row] or time[instant] != time[row]:
            instant = row
        first[row], end[row] = start, instant
        pairs += instant - start
    return pairs


def _scan(
    begin: int,
    first: Array,
    end: Array,
    time: Array,
    video: Array,
    before: Array,
    bits: Array,
    sizes: Array,
    tau: float,
    out: Array,
) -> None:
    for row in range(begin, min(begin + _ROWS_A_TASK, len(first))):
        this, terms, moment = video[row], 0.0, 0.0
        for earlier in range(first[row], end[row]):
            other, shared = before[earlier], 0
            for word in range(bits.shape[1]):
                both = bits[this, word] & bits[other, word]
                while both:
                    both &= both - 1
                    shared += 1
            if shared:
                gap = time[row] - time[earlier]
                exponent = (gap if gap else 1.0) * (sizes[this] + sizes[other] - shared) / (shared * tau)
                if exponent < 2 * HORIZON:
                    term = np.exp(-exponent)
                    terms += term
                    moment += term * exponent
        out[0, row], out[1, row] = terms, moment / terms if terms else 0.0


@functools.cache
def _compiled(function: Callable) -> Callable:
    import numba  # slow to import, and the environments alone do not need it

    return numba.njit(function, error_model="numpy", nogil=True)


def over_log(
    user: np.ndarray,
    time: np.ndarray,
    video: np.ndarray,
    tags: np.ndarray,
    tau: float,
    *,
    ties: bool = False,
    before: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """S and d log S / d log tau for each row of a catalogue's log that is sorted by user, then time.

    `tags` is [videos, tags]. Time is in seconds, and a row without a time has S = 0. Rows of one instant have no
    order, so none exposes another. With `ties` they count in the order given, 1 second apart, as in the authors' code.
    `before` stands in for `video` in the rows that are looked back on, for a placebo.
    """
    out, (first, end) = np.zeros((2, len(user)), np.float32), np.empty((2, len(user)), np.int32)
    if tau > 0:
        padded = np.pad(tags.astype(bool), ((0, 0), (0, -tags.shape[1] % 32)))
        bits = np.packbits(padded, axis=1).view(np.uint32).astype(np.int64)
        if _compiled(_windows)(user, time, float(HORIZON * tau), ties, first, end) > MAX_PAIRS:
            raise UserError(
                f"over {MAX_PAIRS:.0e} pairs of one user's rows lie within {HORIZON} tau of each other;"
                " check the timestamps, or lower --tau"
            )
        scan, before = _compiled(_scan), video if before is None else before
        inputs = (first, end, time, video, before, bits, tags.sum(1, dtype=np.int64), float(tau), out)
        with ThreadPoolExecutor(torch.get_num_threads()) as threads:
            list(threads.map(lambda begin: scan(begin, *inputs), range(0, len(user), _ROWS_A_TASK)))
    return out[0], out[1]

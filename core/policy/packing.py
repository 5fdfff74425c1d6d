"""Laying episodes end to end in the rows of a grid, so that a batch of them is not mostly padding."""

from collections import deque
from typing import NamedTuple

import numpy as np


class Grid(NamedTuple):
    """Rows as long as the longest episode. Places are counted row by row."""

    shape: tuple[int, int]
    starts: np.ndarray  # [episodes], the place of each one's first turn


def one_a_row(lengths: np.ndarray) -> Grid:
    turns = int(lengths.max())
    return Grid((len(lengths), turns), np.arange(len(lengths)) * turns)


def packed(lengths: np.ndarray) -> Grid:
    """Each row takes the longest episodes that are left while they fit, and then the shortest."""
    waiting, sizes = deque(lengths.argsort(kind="stable").tolist()), lengths.tolist()
    turns, starts, rows = sizes[waiting[-1]], np.empty_like(lengths), 0
    while waiting:
        place, rows = rows * turns, rows + 1
        for end, pop in ((-1, waiting.pop), (0, waiting.popleft)):
            while waiting and place + sizes[waiting[end]] <= rows * turns:
                episode = pop()
                starts[episode] = place
                place += sizes[episode]
    return Grid((rows, turns), starts)


def turns_of(lengths: np.ndarray) -> np.ndarray:
    """Each step's turn, for episodes whose steps follow one another: [2, 3] gives [0, 1, 0, 1, 2]."""
    return np.arange(lengths.sum()) - (lengths.cumsum() - lengths).repeat(lengths)

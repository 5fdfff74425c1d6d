"""`dataset.txt`: per line 91 comma-separated features, a tab, 27 comma-separated weights, a tab, and the clicks."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from environments.VirtualTaobao.simulator import ACTION_WIDTH, OBSERVATION_WIDTH, USER_WIDTH
from util.errors import UserError
from util.files import open_text
from util.sheets import HEADER_SEARCH_LINES

ROW_WIDTH = OBSERVATION_WIDTH + ACTION_WIDTH + 1
PAGE = OBSERVATION_WIDTH - 1
_SEPARATORS = str.maketrans(',;\t"', "    ")


@dataclass(frozen=True)
class TaobaoLog:
    """[rows, 119], with pages counted from 0 as in the environment. The file counts them from 1."""

    rows: np.ndarray

    @property
    def observation(self) -> np.ndarray:
        return self.rows[:, :OBSERVATION_WIDTH]

    @property
    def page(self) -> np.ndarray:
        return self.rows[:, PAGE]

    @property
    def action(self) -> np.ndarray:
        return self.rows[:, OBSERVATION_WIDTH:-1]

    @property
    def clicks(self) -> np.ndarray:
        return self.rows[:, -1]


def _numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Lines of values, without blank lines and any title or header above them."""
    started = False
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            line = line.translate(_SEPARATORS).strip()
            started = started or number > HEADER_SEARCH_LINES or len(re.findall(r"(?<!\S)\d\S*", line)) > ACTION_WIDTH
            if line and started:
                yield number, line


def _parse(path: Path, numbers: tuple[int, ...], lines: tuple[str, ...]) -> np.ndarray:
    try:
        rows = np.loadtxt(lines, np.float32, comments=None, ndmin=2)
        cause = f"{rows.shape[1]} values where {ROW_WIDTH} are expected (a truncated file, or decimal commas?)"
        if rows.shape[1] == ROW_WIDTH:
            return rows
    except ValueError as error:
        cause = str(error).partition(" at row")[0]
    if len(lines) == 1:
        raise UserError(f"{path}, line {numbers[0]}: {cause}")
    return np.concatenate([_parse(path, (number,), (line,)) for number, line in zip(numbers, lines, strict=True)])


def read_log(path: Path) -> TaobaoLog:
    blocks, numbered = [], _numbered_lines(path)
    while block := list(itertools.islice(numbered, 8192)):
        numbers, lines = zip(*block, strict=True)
        rows = _parse(path, numbers, lines)
        for bad, cause in (
            (~np.isfinite(rows).all(1), "a value is NaN or infinite"),
            ((rows[:, :PAGE] < 0).any(1) | (rows[:, -1] < 0), "a feature or the number of clicks is negative"),
            ((rows[:, :USER_WIDTH] > 1).any(1), "the first 88 features must be 0 or 1"),
            (rows[:, PAGE] < 1, "pages (the 91st value) are counted from 1"),
        ):
            if bad.any():
                raise UserError(f"{path}, line {numbers[bad.argmax()]}: {cause}")
        rows[:, PAGE] -= 1
        blocks.append(rows)
    if not blocks:
        raise UserError(f"{path} has no rows")
    return TaobaoLog(np.concatenate(blocks))


def write_log(path: Path, log: TaobaoLog) -> None:
    rows = log.rows.copy()
    rows[:, PAGE] += 1
    line = "\t".join((",".join(["%d"] * OBSERVATION_WIDTH), ",".join(["%.6f"] * ACTION_WIDTH), "%d\n"))
    with path.open("w") as file:
        file.writelines(line % tuple(row.tolist()) for row in rows)

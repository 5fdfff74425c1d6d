"""Turning a column's cells into numbers and times, however they are spelled. A cell that is empty gives NaN."""

import itertools

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

NOTHING = ("nan", "na", "n/a", "nat", "null", "none", "\\n", "<na>")  # what programs write for an empty cell
_SPREADSHEET_DAYS = (25_569, 73_050)  # 1970 to 2100, counted from 1900
_COMPACT = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}  # by the number of digits
_NAMED = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %H:%M:%S %z", " %H:%M:%S%z", " %I:%M %p", " %I:%M:%S %p")
_WHOLE = ("%a %b %d %H:%M:%S %z %Y", "%a %b %d %H:%M:%S %Y", "%Y-%m-%d %I:%M:%S %p", "%Y-%m-%d %I:%M %p")
FIX = "give its spelling with --time_format, such as '%d/%m/%Y %H:%M'"


class BadCell(Exception):
    """Its arguments are a cell's position in the column, and why it cannot be read."""


def refuse(bad: np.ndarray, cells: pa.ChunkedArray, cause: str) -> None:
    if bad.any():
        row = int(bad.argmax())
        raise BadCell(row, f"{str(cells[row].as_py() if cells[row].is_valid else '')[:40]!r} {cause}")


def _matches(cells: pa.ChunkedArray, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(cells, pattern).fill_null(False))


def refuse_grouping(cells: pa.ChunkedArray, mark: str, other: str) -> None:
    """1,234 may be a thousand and more, unless another cell shows that this mark is the decimal one."""
    decimal = _matches(cells, rf"^[-+]?\d*{mark}\d+([eE][-+]?\d+)?$")
    grouped = _matches(cells, rf"^[-+]?[1-9]\d?\d?{mark}\d\d\d$")
    if decimal.any() and ((decimal == grouped).all() or _matches(cells, rf"^[-+]?\d*{other}\d+$").any()):
        refuse(decimal, cells, "is ambiguous (decimals, or thousands?); write plain numbers such as 1234.5")


def _floats(cells: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """The cells' numbers, and which cells hold words."""
    if cells.type == pa.float64():
        return np.require(cells.to_numpy(), requirements="W"), np.zeros(len(cells), bool)
    refuse_grouping(cells, ",", r"\.")
    cells = pc.replace_substring(cells, ",", ".")
    for word, number in ("true", "1"), ("false", "0"):
        cells = pc.if_else(pc.equal(pc.utf8_lower(cells), word), number, cells)
    numeric = _matches(cells, r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf)$")
    empty = np.asarray(pc.is_in(pc.utf8_lower(cells), pa.array([*NOTHING, None])))
    return _floats(pc.if_else(numeric, cells, None).cast(pa.float64()))[0], ~numeric & ~empty


def numbers(cells: pa.ChunkedArray, *, signed: bool = True, may_be_empty: bool = True) -> np.ndarray:
    values, worded = _floats(cells)
    refuse(worded | np.isinf(values) | (np.isnan(values) & (not may_be_empty)), cells, "is not a finite number")
    refuse((values < 0) & (not signed), cells, "is negative")
    return values


def _dates(text: pd.Series, spellings: list[str]) -> np.ndarray:
    """By the first spelling that fits. One is tried on all cells only if it fits the first that is still unread."""
    seconds = np.full(len(text), np.nan)
    while (unread := text[np.isnan(seconds)].dropna()).size:
        fits = (each for each in spellings if pd.notna(pd.to_datetime(unread.iloc[0], "coerce", format=each)))
        if not (spelling := next(fits, None)):
            break
        since = pd.to_datetime(unread, "coerce", format=spelling, utc=True) - pd.Timestamp(0, tz="UTC")
        seconds[unread.index] = since // pd.Timedelta(microseconds=1) / 1e6
    return seconds


def _written_dates(cells: pa.ChunkedArray, worded: np.ndarray) -> np.ndarray:
    text = pc.replace_substring_regex(pc.if_else(worded, cells, None), r"^[A-Z][a-z][a-z], | (UTC|GMT)$", "")
    text = pc.replace_substring_regex(text, r"^(\w{1,9})\W+(\w{1,9})\W+(\d{4})(?:[ T,:]+|$)", r"\1 \2 \3 ")
    text, readings = pc.utf8_rtrim_whitespace(text).to_pandas(), []
    for order in "%d %m %Y", "%m %d %Y":
        spellings = map("".join, itertools.product((order, *_NAMED), _CLOCKS))
        readings.append(_dates(text, ["ISO8601", *_WHOLE, *spellings]))
        if not _matches(cells, r"^\d\d?\D").any():
            break
    best, *others = sorted(readings, key=lambda each: np.isnan(each).sum())
    refuse(worded & np.isnan(best), cells, f"is neither Unix time nor a known spelling of a date; {FIX}")
    if others and not (worded & np.isnan(others[0])).any():
        refuse(worded & (best != others[0]), cells, f"is ambiguous (day first, or month?); {FIX}")
    return best


def times(cells: pa.ChunkedArray, spelling: str | None = None) -> np.ndarray:
    """Unix seconds, from dates, from digits such as 20210301083300, or from Unix seconds down to nanoseconds."""
    if spelling == "%s":
        return numbers(cells, signed=False)
    if spelling:
        seconds = _dates(cells.to_pandas(), [spelling])
        refuse(np.isnan(seconds) & _matches(cells, r"\d"), cells, f"does not fit --time_format {spelling!r}")
        return seconds
    values, worded = _floats(cells)
    known = np.isfinite(values) & (values > 0)  # among dates, 0 stands for none
    first, last = values.min(initial=np.inf, where=known), values.max(initial=0, where=known)
    if _SPREADSHEET_DAYS[0] <= first <= last <= _SPREADSHEET_DAYS[1]:
        refuse(known, cells, "looks like a spreadsheet's day number; save it as a date or as Unix time")
    if (digits := len(f"{last:.0f}")) in _COMPACT and 1970 <= first / 10 ** (digits - 4) < 2100:
        dates = _dates(pd.Series(values.round()).astype("Int64").astype("string"), [_COMPACT[digits]])
        if np.isfinite(dates[known]).mean() > 0.9:
            refuse(known & np.isnan(dates), cells, "is not a date, as the other values are")
            values = dates
    for least, per_second in ((1e17, 1e9), (1e14, 1e6), (1e11, 1e3)):
        values[values >= least] /= per_second
    refuse((values < 0) | np.isinf(values), cells, "is not a time")
    return np.where(worded, _written_dates(cells, worded), values) if worded.any() else values

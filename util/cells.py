"""Turning a table's text cells into numbers and times, however they are spelled."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

_NO_TIME = pa.array(["nan", "na", "n/a", "nat", "null", "none"])
_SPREADSHEET_DAYS = (25_569, 73_050)  # 1970 to 2100, counted from 1900


class BadCell(Exception):
    """A cell that cannot be read: its position in the column, and why."""

    def __init__(self, row: int, cause: str) -> None:
        self.row, self.cause = row, cause


def refuse(bad: np.ndarray, cells: pa.Array, cause: str) -> None:
    if bad.any():
        row = int(bad.argmax())
        raise BadCell(row, f"{(cells[row].as_py() or '')[:40]!r} {cause}")


def _flags(mask: pa.Array) -> np.ndarray:
    return mask.fill_null(False).to_numpy(zero_copy_only=False)


def _floats(cells: pa.Array) -> np.ndarray:
    """Cells as numbers; NaN for an empty cell and for one that holds no number."""
    try:
        return pc.cast(cells, pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        commas = _flags(pc.match_substring_regex(cells, r"^[-+]?\d*,\d+([eE][-+]?\d+)?$"))
        grouped = _flags(pc.match_substring_regex(cells, r"^[-+]?[1-9]\d{0,2},\d{3}$"))
        if (commas == grouped).all() or pc.any(pc.match_substring(cells, ".")).as_py():
            refuse(commas, cells, "is ambiguous (a decimal comma, or thousands?); write plain numbers such as 1234.5")
        cells = pc.replace_substring(cells, ",", ".")
        numeric = pc.match_substring_regex(cells, r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf)$")
        return pc.cast(pc.if_else(numeric, cells, None), pa.float64()).to_numpy(zero_copy_only=False)


def refuse_grouping_points(cells: pa.Array) -> None:
    """Where semicolons separate, 10.867 may be ten thousand. That is refused, unless another value settles it."""
    grouped = _flags(pc.match_substring_regex(cells, r"^[-+]?[1-9]\d{0,2}\.\d{3}$"))
    if (grouped == _flags(pc.match_substring(cells, "."))).all():
        refuse(
            grouped, cells, "is ambiguous (a decimal point, or thousands?); save it without grouping, or with commas"
        )


def numbers(cells: pa.Array, *, signed: bool = False, may_be_empty: bool = False) -> np.ndarray:
    values = _floats(cells)
    empty = _flags(cells.is_null())
    refuse(~np.isfinite(values) & ~(empty & may_be_empty), cells, "is not a finite number")
    if not signed:
        refuse(values < 0, cells, "is negative")
    return values


def _parse_dates(text: pd.Series, spelling: str) -> np.ndarray:
    moments = pd.to_datetime(text, format=spelling, utc=True, errors="coerce")
    return ((moments - pd.Timestamp(0, tz="UTC")) // pd.Timedelta(microseconds=1)).to_numpy(np.float64) / 1e6


def times(cells: pa.Array) -> np.ndarray:
    """Unix seconds, NaN where missing, from Unix seconds, milli-, micro- or nanoseconds, or year-first dates."""
    values = _floats(cells).copy()
    refuse(np.isinf(values) | (values < 0), cells, "is not a time")
    for least, per_second in ((1e17, 1e9), (1e14, 1e6), (1e11, 1e3)):
        values[values >= least] /= per_second
    worded = np.isnan(values) & _flags(cells.is_valid())
    if worded.any():
        worded &= ~_flags(pc.is_in(pc.utf8_lower(cells), _NO_TIME))
        values[worded] = _parse_dates(cells.filter(worded).to_pandas().str.removesuffix(" UTC"), "ISO8601")
        refuse(worded & np.isnan(values), cells, "is neither Unix time nor a year-first date (2020-07-05 00:08:23)")
    return values


def settle_times(seconds: np.ndarray) -> np.ndarray:
    """Catch whole columns of numbers that are really dates: 20200705, or a spreadsheet's count of days."""
    known = np.isfinite(seconds)
    if not known.any():
        return seconds
    first, last = np.nanmin(seconds), np.nanmax(seconds)
    if _SPREADSHEET_DAYS[0] <= first and last <= _SPREADSHEET_DAYS[1]:
        raise BadCell(int(known.argmax()), "looks like a spreadsheet's day number; save it as a date or as Unix time")
    if first >= 19700101 and last <= 21000101:
        dates = _parse_dates(pd.Series(np.nan_to_num(seconds).astype(np.int64)).astype(str), "%Y%m%d")
        if np.isfinite(dates[known]).all():
            return dates
    return seconds

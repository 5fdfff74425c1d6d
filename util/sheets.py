"""The cells of a table as text, in batches: from delimited text, Parquet, JSON records or a DataFrame."""

import contextlib
import csv
import io
import itertools
import json
import re
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from util.errors import UserError
from util.files import open_text

Batch = tuple[list[pa.Array], Sequence[int]]  # some columns, and the number of each row's line
HEADER_SEARCH_LINES = 30
_SEPARATORS = ("\x1f", "\t", ";", ",", "|", " ")  # the first stands for `::`, since parsers take one character
_BLOCK, _ROWS = 8 << 20, 2**16  # characters and rows of a batch
_LONGEST_VALUE = 1000  # lines


def _first_row(rows: list[list[str]], width: int, known: Callable[[str], bool]) -> tuple[int, bool]:
    """Where a table begins below any title, and whether that row is a header."""
    full = [at for at, row in enumerate(rows) if len(row) == width and sum(map(bool, row)) > 1] or [0]
    has_numbers = [
        any(re.fullmatch(r"[-+.,:/ \dTZeE]*\d[Z.]?", cell) and cell[0] not in "TZeE" for cell in row) for row in rows
    ]
    data = next((at for at in full if has_numbers[at]), len(rows))
    if rows[data:] and (known(rows[data][0]) or (not rows[data][0] and data == full[0])):  # the corner of a matrix
        return data, True
    named = [sum(map(known, row)) for row in rows[: min(data, HEADER_SEARCH_LINES)]]
    if any(named):
        return named.index(max(named)), True
    recurs = any(cell and cell == other for at in full[1:] for cell, other in zip(rows[full[0]], rows[at], strict=True))
    return full[0], not (has_numbers[full[0]] or recurs)


class TextSheet:
    """`known` says whether a cell is a header that is wanted. Without a header, columns are called 1, 2 and so on."""

    unit, width = "line", 0

    def __init__(self, path: Path, known: Callable[[str], bool], encoding: str = "utf-8") -> None:
        self.name, self.path, self.encoding = str(path), path, encoding
        with open_text(path, encoding, errors="replace") as file:
            head = list(itertools.islice(iter(lambda: file.readline(_BLOCK), ""), 10 * HEADER_SEARCH_LINES))
        if not "".join(head).strip() or "\0" in head[0]:
            raise UserError(f"{path} is empty, or is not {encoding} text; check --encoding, or save it as UTF-8")
        self.newline = "\n" if any("\n" in line for line in head) else None  # else a lone CR ends no line
        self.separator = _SEPARATORS[0]
        head = self._plain("".join(head).replace("\r", "\r" if self.newline else "\n")).split("\n")

        def split(separator: str) -> tuple[tuple[bool, int, bool], int, list[list[str]]]:
            """How well it fits, the commonest width, and the rows. A few bars are between tags, and many are not."""
            self.separator = separator
            rows = [[cell.strip() for cell in self._record([line], 0)[0]] for line in head]
            width, lines = [*Counter(len(row) for row in rows if len(row) > 1 and any(row)).most_common(1), (1, 0)][0]
            named = any(len(row) == width and sum(map(known, row)) > 1 for row in rows[:HEADER_SEARCH_LINES])
            return (named and separator != " ", lines, separator == "|" and width > 3), width, rows

        _, width, rows = split(max(_SEPARATORS, key=lambda each: split(each)[0]))
        self.skip, self.has_header = _first_row(rows, width, known)
        self.width, self.place = len(rows[self.skip]), f"{path}, line {self.skip + 1}"
        self.header = rows[self.skip] if self.has_header else [str(place + 1) for place in range(self.width)]

    def _plain(self, text: str) -> str:
        text = text.replace("\r\n", "\n").replace("\r", " ") if "\r" in text else text
        return text.replace("::", self.separator) if self.separator == _SEPARATORS[0] else text

    def _record(self, lines: list[str], first: int) -> tuple[list[str], int]:
        """The cells from a line on, and how many lines they take. A quote that is not properly closed is text."""
        text = (lines[at] for at in range(first, min(len(lines), first + _LONGEST_VALUE)))
        reader = csv.reader(text, delimiter=self.separator, strict=True, skipinitialspace=True)
        with contextlib.suppress(csv.Error):
            return next(reader), reader.line_num
        line = lines[first].rstrip("\n")
        with contextlib.suppress(csv.Error):
            if len(cells := next(csv.reader([line], delimiter=self.separator))) == self.width:
                return cells, 1
        return line.split(self.separator), 1

    def _carefully(self, lines: list[str], line: int, more: Iterator[str], places: list[int]) -> tuple[Batch, int]:
        rows, numbers, at, count = [], [], 0, len(lines)
        while at < count:
            if lines[at].count('"') % 2:
                lines += itertools.islice(more, max(0, at + _LONGEST_VALUE - len(lines)))
                count = len(lines)
            cells, used = self._record(lines, at)
            inside = [each.split(self.separator) for each in lines[at + 1 : at + used] if each.strip()]
            if inside and 2 * sum(len(each) == self.width and " " not in each[0] for each in inside) >= len(inside):
                raise UserError(f"{self.path}, line {line + at}: a quote here swallows the rows after it; remove it")
            if len(cells) == self.width:
                rows.append([cells[place] for place in places])
                numbers.append(line + at)
            elif "".join(cells).strip():
                raise UserError(
                    f"{self.path}, line {line + at}: {len(cells)} columns where the header has {self.width}"
                    " (a truncated file, a stray quote, or a separator inside a value?)"
                )
            at += used
        return ([pa.array([row[place] for row in rows], pa.string()) for place in range(len(places))], numbers), at

    def _quickly(self, block: str, lines: int, places: list[int]) -> list[pa.Array] | None:
        """None unless every line is one whole row."""
        names, content = list(map(str, places)), np.frombuffer(block.encode(), np.uint8)
        if '"' in block:
            quotes_before = np.flatnonzero(content == ord('"')).searchsorted(np.flatnonzero(content == ord("\n")))
            if (quotes_before % 2).any() or f'{self.separator} "' in block:
                return None
        # Arrow's threads may outlive the call. One that frees Python's memory while Python exits aborts the process.
        copy = pa.allocate_buffer(len(content))
        np.frombuffer(copy, np.uint8)[:] = content
        with contextlib.suppress(pa.ArrowInvalid):
            table = pyarrow.csv.read_csv(
                copy,
                pyarrow.csv.ReadOptions(column_names=list(map(str, range(self.width))), block_size=_BLOCK // 2),
                pyarrow.csv.ParseOptions(delimiter=self.separator, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(include_columns=names, column_types=dict.fromkeys(names, pa.string())),
            )
            if len(table) == lines:
                return [column.combine_chunks() for column in table.columns]
        return None

    def batches(self, places: list[int]) -> Generator[Batch]:
        with open_text(self.path, self.encoding, errors="replace", newline=self.newline) as file:
            line = 1 + len(list(itertools.islice(file, self.skip + self.has_header)))
            while block := self._plain(file.read(_BLOCK) + file.readline()):
                lines = block.count("\n") + (block[-1] != "\n")
                if columns := self._quickly(block, lines, places):
                    yield columns, range(line, line + lines)
                else:
                    batch, lines = self._carefully(io.StringIO(block).readlines(), line, map(self._plain, file), places)
                    yield batch
                line += lines


def _spelled(value: object) -> str:
    if pd.api.types.is_list_like(value):
        return json.dumps(
            value, default=lambda each: each.tolist() if hasattr(each, "tolist") else list(each), ensure_ascii=False
        )
    return "" if pd.isna(value) else str(value)


def _text(values: pa.Array | pd.Series) -> pa.Array:
    """Lists become JSON, and whole numbers lose their decimals."""
    if isinstance(values, pd.Series):
        if not (isinstance(values.dtype, np.dtype) and values.dtype.kind in "biufM"):
            return pa.array(map(_spelled, values), pa.string())
        values = pa.array(values)
    if pa.types.is_nested(values.type):
        return pa.array(map(_spelled, values.to_pylist()), pa.string())
    if values.type in (pa.bool_(), pa.float64()):
        with contextlib.suppress(pa.ArrowInvalid):
            values = values.cast(pa.int64())
    return values.cast(pa.string()).fill_null("")


def _json_records(path: Path, encoding: str) -> pd.DataFrame:
    """A list of records, one a line, or an object of them by id."""
    with open_text(path, encoding, errors="replace") as file:
        text, between = file.read().strip(), r"\}\s*\n\{"
    records = json.loads("[" + re.sub(between, "},{", text) + "]" if re.search(between, text) else text)
    if isinstance(records, dict):
        records = [{"id": key, **(each if isinstance(each, dict) else {"tags": each})} for key, each in records.items()]
    return pd.DataFrame(records, dtype=object)


class TypedSheet:
    """A DataFrame, JSON records, or a Parquet file or folder. An index that is not just row numbers is a column."""

    unit, separator, has_header = "row", "", True

    def __init__(self, source: Path | pd.DataFrame, name: str, encoding: str = "utf-8") -> None:
        from pyarrow import dataset  # slow to import

        self.name = self.place = name
        try:
            if isinstance(source, Path) and re.search(r"\.(nd)?json", source.name.lower()):
                source = _json_records(source, encoding)
            elif isinstance(source, Path):
                source.stat()  # for its error, if there is no such file
                self.parquet = dataset.dataset(source, partitioning="hive")
                indices = (self.parquet.schema.pandas_metadata or {}).get("index_columns", ())
                if any(isinstance(each, dict) and (each["name"] or each["start"]) for each in indices):
                    source = pd.read_parquet(source)  # such an index is in no column
        except (pa.ArrowException, ValueError, TypeError) as error:
            raise UserError(f"{name} is truncated, or is not a table: {error}") from error
        self.frame = None
        if isinstance(source, pd.DataFrame):
            names = set(source.index.names) - {None}
            is_idle = names <= set(source.columns) if names else source.index.equals(pd.RangeIndex(len(source)))
            self.frame = source.reset_index(drop=is_idle, allow_duplicates=True)
        self.header = self.parquet.schema.names if self.frame is None else list(map(str, self.frame.columns))

    def _parts(self, places: list[int]) -> Iterator[list[pa.Array | pd.Series]]:
        if self.frame is None:
            names = [self.header[place] for place in places]
            return (batch.columns for batch in self.parquet.to_batches(columns=names, use_threads=False))
        firsts, frame = range(0, len(self.frame), _ROWS), self.frame
        return ([frame.iloc[first : first + _ROWS, place] for place in places] for first in firsts)

    def batches(self, places: list[int]) -> Generator[Batch]:
        row = 1
        try:
            for columns in self._parts(places):
                yield list(map(_text, columns)), range(row, row := row + len(columns[0]))
        except (pa.ArrowException, TypeError) as error:
            raise UserError(f"{self.name} is damaged, or a column is not text, numbers or times: {error}") from error

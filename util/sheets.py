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
_BLOCK = 8 << 20
_LONGEST_VALUE = 1000  # lines


class TextSheet:
    """`known` says whether a cell is a header that is wanted. Without a header, columns are called 1, 2 and so on."""

    unit, width = "line", 0

    def __init__(self, path: Path, known: Callable[[str], bool], encoding: str = "utf-8") -> None:
        self.name, self.path, self.encoding = str(path), path, encoding
        with open_text(path, encoding, errors="replace") as file:
            head = list(itertools.islice(iter(lambda: file.readline(_BLOCK), ""), 10 * HEADER_SEARCH_LINES))
        self.newline = "\n" if any("\n" in line for line in head) else None  # else a lone CR ends no line
        self.separator = _SEPARATORS[0]
        head = self._plain("".join(head).replace("\r", "\r" if self.newline else "\n")).split("\n")

        def score(separator: str) -> tuple[int, int, int, int]:
            """The most wanted headers on one line, the most lines of one width, that width, and the first line."""
            self.separator = separator
            rows = [self._record([line], 0)[0] for line in head]
            named = [sum(map(known, row)) * (len(row) > 1) for row in rows[:HEADER_SEARCH_LINES]]
            widths = Counter(len(row) for row in rows if len(row) > 1 and any(row))
            width, lines = widths.most_common(1)[0] if widths else (1, 0)
            full = (len(row) == width and sum(map(bool, row)) > 1 for row in rows)
            first = named.index(max(named)) if any(named) else next(itertools.compress(range(len(rows)), full), 0)
            return max(named), lines, len(rows[first]), first

        scores = {separator: score(separator) for separator in _SEPARATORS}
        # In a tie, a few bars are between tags, and many are between columns.
        self.separator = max(scores, key=lambda each: (*scores[each][:2], each == "|" and scores[each][2] > 3))
        named, _, self.width, self.skip = scores[self.separator]
        self.header = [cell.strip() for cell in self._record(head, self.skip)[0]]
        self.has_header = bool(named) or not any(
            re.fullmatch(r"[-+.,\d]+([eE][-+]?\d+)?", cell) for cell in self.header
        )
        self.has_header |= not self.header[0]  # the empty corner above a column of ids
        if not self.has_header:
            self.header = [str(place + 1) for place in range(self.width)]
        self.place = f"{path}, line {self.skip + 1}"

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
            if used > 1 and all(each.count(self.separator) == self.width - 1 for each in lines[at : at + used]):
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
        with contextlib.suppress(pa.ArrowInvalid):
            table = pyarrow.csv.read_csv(
                pa.py_buffer(content),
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
        return json.dumps(value, default=list, ensure_ascii=False)
    return "" if pd.isna(value) else str(value)


def _json_records(path: Path) -> pd.DataFrame:
    """A list of records, one a line, or an object of them by id."""
    with open_text(path) as file:
        text = file.read().strip()
    records = json.loads("[" + re.sub(r"\}\s*\n\{", "},{", text) + "]" if re.search(r"\}\s*\n\{", text) else text)
    return pd.DataFrame(
        [{"id": key, **each} for key, each in records.items()] if isinstance(records, dict) else records
    )


class TypedSheet:
    """A DataFrame, JSON records, or a Parquet file or folder. Lists are handed out as JSON."""

    unit, separator, has_header = "row", "", True

    def __init__(self, source: Path | pd.DataFrame, name: str) -> None:
        from pyarrow import dataset  # slow to import

        self.name = self.place = name
        try:
            if isinstance(source, Path) and ".json" in source.name.lower():
                source = _json_records(source)
            if isinstance(source, pd.DataFrame):
                source = source.reset_index(drop=not any(source.index.names)).rename(columns=str)
                spelled = {name: source[name].map(_spelled) for name in source.select_dtypes(object)}
                source = pa.table(source.assign(**spelled))
            self.table = dataset.dataset(source, **({} if isinstance(source, pa.Table) else {"partitioning": "hive"}))
        except (pa.ArrowException, ValueError, TypeError) as error:
            raise UserError(f"{name} is truncated, or is not a table: {error}") from error
        self.header = self.table.schema.names

    @staticmethod
    def _text(values: pa.Array) -> pa.Array:
        if pa.types.is_nested(values.type):
            return pa.array(map(_spelled, values.to_pylist()), pa.string())
        return (values.cast(pa.int8()) if values.type == pa.bool_() else values).cast(pa.string()).fill_null("")

    def batches(self, places: list[int]) -> Generator[Batch]:
        row = 1
        try:
            for batch in self.table.to_batches(columns=[self.header[place] for place in places], use_threads=False):
                yield list(map(self._text, batch.columns)), range(row, row := row + len(batch))
        except pa.ArrowException as error:
            raise UserError(f"{self.name} is damaged, or a column is not text, numbers or times: {error}") from error

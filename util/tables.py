"""Reading named columns from CSV, TSV and Parquet files as people save them. Errors name file, line and cause."""

import contextlib
import csv
import gzip
import itertools
import re
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from util import cells
from util.errors import UserError

HEADER_SEARCH_LINES = 30
SEPARATORS = ",;\t|"
_BLOCK_BYTES = 4 << 20


@dataclass(frozen=True)
class Column:
    """A wanted column: the headers that it may have, in order of preference, and how its cells are read."""

    names: tuple[str, ...]
    kind: Literal["label", "text", "amount", "number", "time"]
    required: bool = True


class Labels(NamedTuple):
    """A column of repeating text: row r holds `names[codes[r]]`."""

    codes: np.ndarray
    names: list[str]


@contextlib.contextmanager
def open_text(path: Path) -> Iterator[IO[str]]:
    """Open a plain or gzipped UTF-8 file."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
            yield file
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except (EOFError, zlib.error, gzip.BadGzipFile, csv.Error) as error:
        raise UserError(f"{path} is truncated or damaged: {error}") from error


def refuse_lfs_pointer(path: Path) -> None:
    with path.open("rb") as file:
        if file.read(23) == b"version https://git-lfs":
            raise UserError(f"{path}, line 1: this is a Git LFS pointer, not the file itself; run `git lfs pull`")


def _match(header: list[str], columns: Mapping[str, Column]) -> dict[str, int]:
    """The position of each wanted column that the header has. Case, spaces and punctuation do not matter."""

    def plain(name: str) -> str:
        return re.sub(r"[\W_]", "", name).casefold()

    present = [plain(name) for name in header]
    found = {}
    for key, column in columns.items():
        if name := next((plain(name) for name in column.names if plain(name) in present), None):
            if present.count(name) > 1:
                raise UserError(f"the header has two columns named {header[present.index(name)]!r}")
            found[key] = present.index(name)
    return found


def _missing(found: Mapping[str, int], columns: Mapping[str, Column]) -> list[str]:
    return [column.names[0] for key, column in columns.items() if column.required and key not in found]


class _Delimited:
    """A text table: where its header is, its cells in batches, and the line on which a row stands."""

    def __init__(self, path: Path, columns: Mapping[str, Column]) -> None:
        self.path = path
        with open_text(path) as file:
            lines = [file.readline(1 << 16) for _ in range(HEADER_SEARCH_LINES)]
            headers = [
                (number, separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))
                for number, line in enumerate(lines, 1)
                for separator in SEPARATORS
            ]
        try:
            self.header_line, self.separator, header = max(headers, key=lambda each: len(_match(each[2], columns)))
        except UserError as error:
            raise UserError(f"{path}: {error}") from error
        self.width, self.found = len(header), _match(header, columns)
        if missing := _missing(self.found, columns):
            seen = lines[self.header_line - 1].strip()[:120]
            raise UserError(f"{path}, line {self.header_line}: no column {', '.join(missing)} in the header {seen!r}")

    def batches(self) -> Iterator[dict[str, pa.Array]]:
        names = {key: str(position) for key, position in self.found.items()}
        wanted = list(set(names.values()))
        try:
            for batch in pyarrow.csv.open_csv(
                pa.input_stream(self.path, compression="gzip" if self.path.suffix.lower() == ".gz" else None),
                pyarrow.csv.ReadOptions(
                    skip_rows=self.header_line, column_names=list(map(str, range(self.width))), block_size=_BLOCK_BYTES
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.separator,
                    newlines_in_values=True,
                    invalid_row_handler=lambda row: "error" if row.text.strip(" \t" + self.separator) else "skip",
                ),
                pyarrow.csv.ConvertOptions(include_columns=wanted, column_types=dict.fromkeys(wanted, pa.string())),
            ):
                yield {key: batch[name] for key, name in names.items()}
        except (pa.ArrowInvalid, OSError) as error:
            if sum(1 for _ in self._lines()):  # a second, slow reading names the faulty line
                raise UserError(f"{self.path} cannot be read: {error}") from error

    def _lines(self) -> Iterator[int]:
        """The line of each row that is not blank."""
        with open_text(self.path) as file:
            records = csv.reader(itertools.islice(file, self.header_line, None), delimiter=self.separator)
            for record in records:
                line = self.header_line + records.line_num
                if len(record) != self.width and "".join(record).strip():
                    raise UserError(
                        f"{self.path}, line {line}: {len(record)} columns where the header has {self.width}"
                        " (a truncated file, or a separator inside a value?)"
                    )
                if len(record) == self.width and any(record[position].strip() for position in self.found.values()):
                    yield line

    def place(self, row: int) -> str:
        return f"line {next(itertools.islice(self._lines(), row, None))}"


class _Parquet:
    """A Parquet table, handed out as text so that one set of rules reads every format."""

    separator = ""

    def __init__(self, path: Path, columns: Mapping[str, Column]) -> None:
        try:
            self.file = pyarrow.parquet.ParquetFile(path)
        except pa.ArrowInvalid as error:
            raise UserError(f"{path} is truncated or is not Parquet: {error}") from error
        self.path, self.header = path, self.file.schema_arrow.names
        self.found = _match(self.header, columns)
        if missing := _missing(self.found, columns):
            raise UserError(f"{path}: no column {', '.join(missing)} among {', '.join(self.header)}")

    def batches(self) -> Iterator[dict[str, pa.Array]]:
        try:
            for batch in self.file.iter_batches(columns=[self.header[position] for position in self.found.values()]):
                yield {key: self._text(batch[self.header[position]]) for key, position in self.found.items()}
        except pa.ArrowException as error:
            raise UserError(f"{self.path} is damaged, or a column is not text, numbers or times: {error}") from error

    @staticmethod
    def _text(values: pa.Array) -> pa.Array:
        if pa.types.is_nested(values.type):
            values = pc.binary_join(values.cast(pa.list_(pa.string())), "|")
        elif pa.types.is_boolean(values.type):
            values = values.cast(pa.int8())
        return values.cast(pa.string()).fill_null("")

    def place(self, row: int) -> str:
        return f"row {row + 1}"


def _convert(column: Column, text: pa.Array, separator: str) -> Any:
    if column.kind == "label":
        cells.refuse(text.is_null().to_numpy(zero_copy_only=False), text, "is empty")
    if column.kind in ("label", "text"):
        return text.fill_null("").dictionary_encode()
    if column.kind == "time":
        return cells.times(text)
    if separator == ";":
        cells.refuse_grouping_points(text)
    return cells.numbers(text, signed=column.kind == "number", may_be_empty=not column.required)


def _join(column: Column, parts: list[Any]) -> Any:
    if column.kind in ("label", "text"):
        joined = pa.chunked_array(parts).unify_dictionaries().combine_chunks()
        return Labels(joined.indices.to_numpy(), joined.dictionary.to_pylist())
    values = np.concatenate(parts)
    return cells.settle_times(values) if column.kind == "time" else values


class Table:
    """The wanted columns of a file: `Labels` for text and float64 arrays for the rest. Blank rows are skipped.

    An "amount" is a number that may not be negative. Optional columns may be absent, or have empty cells.
    """

    def __init__(self, path: Path, columns: Mapping[str, Column]) -> None:
        refuse_lfs_pointer(path)
        self.path, self.rows = path, 0
        self._source = (_Parquet if path.suffix.lower() in (".parquet", ".pq") else _Delimited)(path, columns)
        parts: dict[str, list[Any]] = {key: [] for key in self._source.found}
        for batch in self._source.batches():
            batch = {key: pc.utf8_trim_whitespace(text) for key, text in batch.items()}
            filled = {key: pc.binary_length(text).to_numpy() > 0 for key, text in batch.items()}
            kept = np.logical_or.reduce(list(filled.values()))
            for key, text in batch.items():
                if not filled[key].all():
                    text = pc.if_else(filled[key], text, None).filter(kept)
                with self._naming(columns[key], self.rows):
                    parts[key].append(_convert(columns[key], text, self._source.separator))
            self.rows += int(kept.sum())
        if not self.rows:
            raise UserError(f"{path} has a header but no rows")
        self.columns: dict[str, Any] = {}
        for key in list(parts):
            with self._naming(columns[key], 0):
                self.columns[key] = _join(columns[key], parts.pop(key))

    @contextlib.contextmanager
    def _naming(self, column: Column, first_row: int) -> Iterator[None]:
        try:
            yield
        except cells.BadCell as bad:
            raise self.error(first_row + bad.row, f"{column.names[0]} {bad.cause}") from None

    def frame(self) -> pd.DataFrame:
        """The columns, with text as categories. Nothing is copied but the categories' codes."""
        return pd.DataFrame(
            {
                key: pd.Categorical.from_codes(*column) if isinstance(column, Labels) else column
                for key, column in self.columns.items()
            },
            copy=False,
        )

    def error(self, row: int, cause: str) -> UserError:
        return UserError(f"{self.path}, {self._source.place(row)}: {cause}")

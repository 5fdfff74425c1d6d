"""Reading named columns from tables as people save them. Errors name file, line and cause."""

import contextlib
import functools
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from util import cells
from util.errors import UserError
from util.sheets import TextSheet, TypedSheet

TableSource: TypeAlias = str | os.PathLike[str] | pd.DataFrame


class Column(NamedTuple):
    """Where a column is, and how its cells are read. An "amount" is a number that may not be negative."""

    places: list[int]  # from 0; the cells of several are joined by spaces
    kind: Literal["text", "amount", "number", "time"]
    may_be_empty: bool = True
    spelling: str | None = None  # of a time


def plain_header(name: str) -> str:
    """Case, spaces, punctuation and the types of RecBole's headers do not matter."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", name.strip().casefold())


class Table:
    """`names` are the headers that may be wanted, which tell the header from a title. A DataFrame is called `role`."""

    def __init__(self, source: TableSource, names: Iterable[str], encoding: str = "utf-8", role: str = "table") -> None:
        wanted = {plain_header(name) for name in names if not name.isdecimal()}
        self.sheet: TextSheet | TypedSheet
        if isinstance(source, pd.DataFrame):
            self.sheet = TypedSheet(source, f"the {role}")
        elif not isinstance(source, str | os.PathLike):
            raise UserError(f"the {role} must be a path or a DataFrame")
        elif (path := Path(source)).is_dir() or re.search(r"\.(parquet|pq|(nd)?jsonl?(\.gz)?)$", path.name.lower()):
            self.sheet = TypedSheet(path, str(path), encoding)
        else:
            self.sheet = TextSheet(path, lambda cell: plain_header(cell) in wanted, encoding)
        self.name, self.header, self.has_header = self.sheet.name, self.sheet.header, self.sheet.has_header

    def find(self, *names: str) -> list[int]:
        """The place of the first of these headers that there is, if any. A number from 1 is a place too."""
        present = list(map(plain_header, self.header))
        for name in names:
            if present.count(plain_header(name)) > 1:
                raise UserError(f"{self.sheet.place}: the header has two columns named {name!r}")
            if plain_header(name) in present:
                return [present.index(plain_header(name))]
            if name.isdecimal() and 0 < int(name) <= len(present):
                return [int(name) - 1]
        return []

    def require(self, *names: str, fix: str = "") -> list[int]:
        if not (found := self.find(*names)):
            raise UserError(f"{self.sheet.place}: no column {names[0]} among {', '.join(self.header)[:200]}{fix}")
        return found

    @functools.cached_property
    def sample(self) -> list[pd.Series]:
        """The first rows' cells that are not empty, by column."""
        with contextlib.closing(self.sheet.batches(list(range(len(self.header))))) as batches:
            columns = next(batches, ([pa.array([], pa.string())] * len(self.header),))[0]
        return [each[each != ""] for each in (column[:10_000].to_pandas().str.strip() for column in columns)]

    def batches(self, places: list[int]) -> Iterator[list[pa.Array]]:
        """Trimmed cells, null where empty, without the rows that have none. `lines` says where the rows stood."""
        self.lines: list[Sequence[int]] = []
        for columns, lines in self.sheet.batches(places):
            columns = list(map(pc.utf8_trim_whitespace, columns))
            filled = np.stack([pc.binary_length(each).to_numpy() > 0 for each in columns])
            if not filled.all():
                kept = filled.any(0)
                columns = [
                    pc.if_else(mask, each, None).filter(kept) for mask, each in zip(filled, columns, strict=True)
                ]
                lines = np.asarray(lines)[kept].tolist()
            self.lines.append(lines)
            yield columns
        if not any(self.lines):
            raise UserError(f"{self.name} has no rows")

    def packed(self, text: pa.Array, column: Column) -> pa.Array:
        """Text takes the most memory, so what is plainly numbers becomes numbers at once."""
        if column.kind == "text":
            return text.dictionary_encode()
        if not column.spelling and self.sheet.separator != ";":  # there, a point may group thousands
            with contextlib.suppress(pa.ArrowInvalid):
                return text.cast(pa.float64())
        return text

    def converted(self, parts: list[pa.Array], column: Column) -> pd.Categorical | np.ndarray:
        mixed = len({part.type for part in parts}) > 1
        whole = pa.chunked_array([part.cast(pa.string()) for part in parts] if mixed else parts)
        parts.clear()
        if column.kind == "time":
            return cells.times(whole, column.spelling)
        if column.kind != "text":
            if self.sheet.separator == ";":
                cells.refuse_grouping(whole, r"\.", ",")
            return cells.numbers(whole, signed=column.kind == "number", may_be_empty=column.may_be_empty)
        text = whole.to_pandas().array
        cells.refuse(text.isna() & (not column.may_be_empty), whole, "is empty")
        if undecoded := [name for name in text.categories if "\ufffd" in name]:
            cells.refuse(text.isin(undecoded), whole, "is in another encoding; save it as UTF-8, or give --encoding")
        return text

    def read(self, columns: Mapping[str, Column]) -> pd.DataFrame:
        """Text as categories, and the rest as float64. Columns without a place are left out."""
        parts: dict[str, list[pa.Array]] = {key: [] for key, column in columns.items() if column.places}
        places = sorted({place for column in columns.values() for place in column.places})
        for batch in self.batches(places):
            for key, found in parts.items():
                first, *more = (batch[places.index(place)] for place in columns[key].places)
                found.append(
                    self.packed(pc.binary_join_element_wise(first, *more, " ") if more else first, columns[key])
                )
        frame = {}
        for key, found in parts.items():
            try:
                frame[key] = self.converted(found, columns[key])
            except cells.BadCell as bad:
                raise self.error(bad.args[0], f"{self.title(columns[key].places)} {bad.args[1]}") from None
        return pd.DataFrame(frame, copy=False)

    def matrix(self, ids: list[int], check_size: Callable[[int, int], None]) -> tuple[list[str], list[str], np.ndarray]:
        """A wide table's row ids, column ids and numbers. Only one with a header has ids: in that place, or first."""
        if self.has_header and not ids and self.header[0]:
            raise UserError(f"{self.sheet.place}: a wide matrix with a header needs a column of ids called user_id")
        place, column = (ids or [0])[0] if self.has_header else None, Column([], "number")
        names, blocks = list[str](), list[np.ndarray]()
        for batch in self.batches(list(range(len(self.header)))):
            names += [] if place is None else batch.pop(place).fill_null("").to_pylist()
            before, rows = sum(map(len, blocks)), len(batch[0])
            check_size(before + rows, len(batch))
            try:
                values = self.converted([self.packed(pa.concat_arrays(batch), column)], column)
            except cells.BadCell as bad:
                raise self.error(before + bad.args[0] % rows, bad.args[1]) from None
            blocks.append(values.reshape(len(batch), rows).T.astype(np.float32))
        header, values = [name for at, name in enumerate(self.header) if at != place], np.concatenate(blocks)
        if not (self.has_header and header[-1]) and np.isnan(values[:, -1]).all():  # each line ends in a separator
            header, values = header[:-1], values[:, :-1]
        return names, header, values

    def title(self, places: list[int]) -> str:
        if any("\ufffd" in self.header[place] for place in places):
            raise UserError(f"{self.sheet.place}: the header is in another encoding; give --encoding")
        return " and ".join(self.header[place] if self.has_header else f"column {place + 1}" for place in places)

    def error(self, row: int, cause: str) -> UserError:
        line = next(itertools.islice(itertools.chain(*self.lines), row, None))
        return UserError(f"{self.name}, {self.sheet.unit} {line}: {cause}")

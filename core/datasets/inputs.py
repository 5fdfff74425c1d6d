"""What `build` is given, read and checked: logs, tags, a matrix and users' attributes. Each says what it understood."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from core.datasets import columns
from core.datasets.options import Build
from environments.catalogue import assembly
from environments.catalogue.assembly import Matrix
from environments.catalogue.data import MAX_REWARD
from environments.catalogue.tags import read_tags
from util import cells
from util.errors import UserError
from util.tables import Column, Table

Tags = dict[str, list[str]]  # by item
_YEAR_1980, _YEAR_2100 = 315_532_800, 4_102_444_800
_LONG_WIDTH = 4  # a table with more columns than this, and none of items, is a wide matrix


def _unread(table: Table, places: list[int]) -> str:
    names = [name for place, name in enumerate(table.header) if place not in places]
    return f"; not read: {', '.join(names)[:200]}" if names else ""


def _refuse_unlikely_times(table: Table, places: list[int], times: pd.Series) -> None:
    """Dates in an unknown order of digits, taken for Unix time, land in the 1970s or centuries ahead."""
    if times.max() > _YEAR_2100 or (times.min() > 1e5 and times.max() < _YEAR_1980):
        cause = f"{table.title(places)} would be in the year {1970 + times.max() // 31_556_952:.0f}; {cells.FIX}, or %s"
        raise table.error(int(times.argmax()), cause)


@dataclass
class Inputs:
    """`frames` stand in for the files of some options. `facts` gathers what was understood, for the user to check."""

    options: Build
    frames: Mapping[str, pd.DataFrame | np.ndarray]
    facts: dict[str, object] = field(default_factory=dict)

    def table(self, role: str) -> Table:
        source = self.frames.get(role, getattr(self.options, role))
        return Table(source, columns.wanted_headers(self.options), self.options.encoding, role)

    def left_out(self, rows: pd.DataFrame, role: str, bad: pd.Series | np.ndarray, reason: str) -> pd.DataFrame:
        if not bad.any():
            return rows
        self.facts[f"{role} rows left out: {reason}"] = int(bad.sum())
        return rows[~bad]

    def _words_as_numbers(self, table: Table, words: pd.Series) -> pd.Series:
        numbers = {
            word: float(number) for word, number in (each.rsplit("=", 1) for each in self.options.feedback_values)
        }
        if (unknown := words.notna() & ~words.isin(list(numbers))).any():
            row = int(unknown.argmax())
            raise table.error(row, f"the feedback {words[row]!r} has no number in --feedback_values")
        return words.map(numbers).astype(float)

    def rewards(self, values: np.ndarray, name: str) -> np.ndarray:
        """Feedback on the scale of 0 to 5, in place, with NaN for none."""
        for missing in self.options.missing:
            values[values == missing] = np.nan
        low, high = self.options.rescale or (0, MAX_REWARD)
        if count := int(np.count_nonzero(outside := (values < low) | (values > high))):
            cause = f"feedback outside {low:g}..{high:g}"
            if not self.options.clip:
                first = int(outside.argmax())
                raise cells.BadCell(
                    first,
                    f"{count:,} values are {cause}, such as {values.flat[first]:g}; give --rescale LOW HIGH or --clip,"
                    " or --missing if a value means no feedback",
                )
            self.facts[f"{name} values clipped: {cause}"] = count
        values.clip(low, high, out=values)
        values -= low
        values *= MAX_REWARD / (high - low)
        return values.astype(np.float32, copy=False)

    def log(self, role: str, tags: Tags | None, table: Table | None = None) -> pd.DataFrame:
        """Columns `user`, `item`, `time` and, unless every row is a click, `reward`."""
        table = table or self.table(role)
        options = self.options if role == "log" else self._flags_for(table)
        places = columns.log_columns(table, options)
        chosen = ", ".join(f"{key} = {table.title(each) or 'none'}" for key, each in places.items())
        self.facts[f"{role} columns"] = chosen + _unread(table, [place for each in places.values() for place in each])
        rows = table.read(
            {
                "user": Column(places["user"], "text"),
                "item": Column(places["item"], "text"),
                "reward": Column(places["feedback"], "text" if options.feedback_values else "number"),
                "time": Column([] if role == "matrix" else places["time"], "time", spelling=options.time_format),
            }
        )
        self.facts[f"{role} rows read"] = len(rows)
        if "time" in rows and not options.time_format:
            _refuse_unlikely_times(table, places["time"], rows["time"])
        if "reward" in rows:
            values = self._words_as_numbers(table, rows["reward"]) if options.feedback_values else rows["reward"]
            try:
                rows["reward"] = self.rewards(values.to_numpy(), role)
            except cells.BadCell as bad:
                raise table.error(*bad.args) from None
        for key in ("user", "item"):
            nobody = [name for name in rows[key].cat.categories if name.lower() in cells.NOTHING]
            rows = self.left_out(rows, role, rows[key].isna() | rows[key].isin(nobody), f"no {key}")
        if "reward" in rows:
            rows = self.left_out(rows, role, rows["reward"].isna(), "no feedback")
        if tags is not None:
            rows = self._with_tags(rows, role, tags, guessed=not (table.has_header or options.item_column))
        return rows

    def _flags_for(self, table: Table) -> Build:
        """A second table need not have every column that the flags name in the log."""
        changes: dict[str, object] = {}
        for name, value in vars(self.options).items():
            if name.endswith("_column") and value not in (None, columns.NONE):
                is_by_place = value.isdecimal() and table.has_header and table.find(*columns.USERS)
                changes |= {name: None} if is_by_place or not table.find(value.split("+")[0]) else {}
        feedback = table.find(*columns.FEEDBACK)
        if feedback and pd.to_numeric(table.sample[feedback[0]], "coerce").notna().all():
            changes["feedback_values"] = ()
        return self.options.changed(**changes)

    def _with_tags(self, rows: pd.DataFrame, role: str, tags: Tags, guessed: bool) -> pd.DataFrame:
        def tagged(key: str) -> np.ndarray:
            names = rows[key].cat.categories
            return np.array([assembly.plain_id(name) in tags for name in names], bool)[rows[key].array.codes]

        if guessed and tagged("user").sum() > tagged("item").sum():
            raise UserError(
                f"the {role} has no header, and its first column fits the table of tags better than its second; give"
                " --item_column 1 --user_column 2, or the reverse"
            )
        return self.left_out(rows, role, ~tagged("item"), "the item is not in the table of tags")

    def tags(self) -> Tags | None:
        if not (options := self.options).tags:
            return None
        table = self.table("tags")
        if options.tag_item_column:
            item = table.require(options.tag_item_column, fix="; check --tag_item_column")
        else:
            item = columns.id_column(table, options.item_column, columns.ITEMS, "; name it with --tag_item_column")
        places = columns.tag_columns(table, options, item)
        chosen = table.title(places) if len(places) == 1 else f"{len(places)} columns of 0s and 1s"
        self.facts["tags columns"] = f"item = {table.title(item)}, tags = {chosen}" + _unread(table, item + places)
        return read_tags(table, item, places, options.tag_separator, wary=True)

    def commonest_tags(self, tags: Tags, items: np.ndarray) -> Tags:
        """The tags of these items, within the limit. One place is kept for the tag of items that have none."""
        names = list(map(str, items.tolist()))
        if absent := sum(name not in tags for name in names):
            self.facts[f"matrix items that are not in the table of tags (tagged {assembly.NO_TAG})"] = absent
        counts = Counter(tag for name in names for tag in set(tags.get(name, ())))
        kept = set(counts)
        if len(counts) + (not all(map(tags.get, names))) > assembly.MAX_TAGS:
            kept = set(sorted(counts, key=lambda tag: (-counts[tag], tag))[: assembly.MAX_TAGS - 1])
            self.facts[f"tags left out: beyond the {len(kept):,} commonest"] = len(counts) - len(kept)
        return {name: [tag for tag in tags.get(name, ()) if tag in kept] for name in names}

    def user_attributes(self) -> pd.DataFrame | None:
        if not self.options.user_features:
            return None
        table = self.table("user_features")
        user = columns.id_column(table, self.options.user_column, columns.USERS, "; call the users' column user_id")
        named = {table.title([place]).partition(":")[0]: [place] for place in range(len(table.header))}
        others = {name: Column(place, "text") for name, place in named.items() if name and place != user}
        self.facts["user_features columns"] = f"user = {table.title(user)}; {', '.join(others)[:200]}"
        return table.read({**others, "user_id": Column(user, "text", False)}).drop_duplicates().set_index("user_id")

    def _numbered(self, values: np.ndarray, log: pd.DataFrame) -> Matrix:
        """A matrix without ids, whose rows and columns are numbered as the log's users and items are."""
        ids = [assembly.vocabulary(log[key].unique()) for key in ("user", "item")]
        if any(each.dtype.kind == "U" for each in ids):
            raise UserError("--matrix has no ids, so the log's must be its row and column numbers; give it a header")

        def fits(shape: tuple[int, ...]) -> list[int]:
            ends = [(each.min(), each.max(), size) for each, size in zip(ids, shape, strict=True)]
            return [first for first in (0, 1) if all(first <= low and high < first + size for low, high, size in ends)]

        fitting, first = fits(values.shape), self.options.first_id
        # A log may have ids beyond the matrix, so a given start is refused only if another reading fits better.
        fits_otherwise = first not in fitting and (fitting or fits(values.shape[::-1]))
        if (first is None and len(fitting) != 1) or (first is not None and fits_otherwise):
            raise UserError(
                f"--matrix is {len(values):,} users x {values.shape[1]:,} items without ids, and the log has users"
                f" {ids[0].min()} to {ids[0].max()} and items {ids[1].min()} to {ids[1].max()}. Its rows must be the"
                " users, and --first_id must say whether ids start at 0 or 1"
            )
        first = fitting[0] if first is None else first
        self.facts["matrix ids"] = f"rows and columns are numbered from {first}"
        return Matrix(np.arange(len(values)) + first, np.arange(values.shape[1]) + first, values)

    def _array(self) -> np.ndarray | None:
        values, path = self.frames.get("matrix"), Path(self.options.matrix or "")
        if values is None and path.suffix.lower() == ".npy":
            try:
                values = np.load(path, mmap_mode="r", allow_pickle=False)
            except (ValueError, EOFError) as error:
                raise UserError(f"{path} is truncated, or is not an array of numbers: {error}") from error
        if isinstance(values, pd.DataFrame) and all(each.equals(pd.RangeIndex(len(each))) for each in values.axes):
            values = values.to_numpy()  # it has no ids of its own
        if not isinstance(values, np.ndarray):
            return None
        if values.ndim != 2 or values.dtype.kind not in "biuf" or not values.size:
            raise UserError(f"--matrix must be [users, items] numbers, not {values.dtype} {list(values.shape)}")
        assembly.check_matrix_size(*values.shape)
        return np.asarray(np.ma.filled(values.astype(np.float32, order="C"), np.nan))

    def _is_long(self, table: Table) -> bool:
        named = [name for name in [self.options.item_column] if name and not name.isdecimal()]
        return len(table.header) <= _LONG_WIDTH or bool(table.find(*named, *columns.ITEMS))

    def matrix(self, log: pd.DataFrame) -> Matrix:
        if (values := self._array()) is not None:
            matrix = self._numbered(values, log)
        elif self._is_long(table := self.table("matrix")):
            if "reward" not in (rows := self.log("matrix", None, table)) or rows.empty:
                raise UserError(f"{table.name} has no feedback; name its column with --feedback_column")
            return assembly.as_matrix(rows)[0]
        else:
            users, items, values = table.matrix(
                table.find(*columns.USERS, *columns.INDICES), assembly.check_matrix_size
            )
            matrix = Matrix(users, items, values) if table.has_header else self._numbered(values, log)
        try:
            return matrix._replace(reward=self.rewards(matrix.reward, "matrix"))
        except cells.BadCell as bad:
            raise UserError(f"--matrix, row {bad.args[0] // len(matrix.items) + 1}: {bad.args[1]}") from None

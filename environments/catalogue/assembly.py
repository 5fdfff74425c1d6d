"""From a reader's tables to the arrays of a catalogue, its log and its matrix."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from environments.catalogue import attributes
from environments.catalogue.data import MAX_REWARD
from util.cache import Arrays
from util.errors import UserError

MAX_CELLS = 250_000_000
MAX_TAGS = 1000
LEAST_DENSITY = 0.5
NO_TAG = "(none)"
_ROWS_AT_ONCE = 2**22


class Matrix(NamedTuple):
    """The true responses with a row for each user, which takes a quarter of the memory of a row for each pair."""

    users: Sequence[object] | np.ndarray
    items: Sequence[object] | np.ndarray
    reward: np.ndarray  # [users, items], NaN where unobserved


class Tables(NamedTuple):
    """What a reader returns. Ids are integers or text."""

    log: pd.DataFrame  # user, item, reward; optionally time (Unix seconds) and duration (milliseconds)
    matrix: (
        pd.DataFrame | Matrix
    )  # user, item, reward: the true responses, for nearly every pair of its users and items
    tags: Mapping[str, Sequence[str]]  # by item
    user_attributes: pd.DataFrame | None = None  # indexed by user, with a column of text or numbers for each attribute
    item_attributes: pd.DataFrame | None = None


def plain_id(name: str) -> str:
    """A spreadsheet's 7.0 is the id 7."""
    return name[:-2] if re.fullmatch(r"-?\d+\.0", name) else name


def vocabulary(names: Iterable[str]) -> np.ndarray:
    """The distinct ids in order: as integers if all are, else as text."""
    distinct = set(map(plain_id, names))
    integers = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", name) for name in distinct)
    return np.array(sorted(map(int, distinct)) if integers else sorted(distinct))


def indices(names: Iterable[object], ids: np.ndarray) -> np.ndarray:
    """Each name's position in `ids`, or -1."""
    position = {str(name): index for index, name in enumerate(ids.tolist())}
    return np.array([position.get(plain_id(str(name)), -1) for name in names], np.int32)


def row_indices(column: pd.Series, ids: np.ndarray) -> np.ndarray:
    """The same for a column of categories."""
    return indices(column.cat.categories, ids)[column.array.codes]


def tag_matrix(video_ids: np.ndarray, tags: Mapping[str, Sequence[str]], path: str) -> tuple[np.ndarray, np.ndarray]:
    """The tags' names and [videos, tags]. Videos without tags share one, or no exit rule could see them repeat."""
    names = list(map(str, video_ids.tolist()))
    if missing := [name for name in names if name not in tags]:
        raise UserError(f"{path} has no row for {len(missing)} videos, such as {missing[0]}; is it truncated?")
    if not any(tags[name] for name in names):
        raise UserError(f"{path} gives no video any tag")
    lists = [tags[name] or [NO_TAG] for name in names]
    flat = [tag for each in lists for tag in each]
    tag_names = vocabulary(flat)
    if len(tag_names) > MAX_TAGS:
        raise UserError(
            f"{path} has {len(tag_names):,} distinct tags; the limit is {MAX_TAGS:,}."
            " `CIRS-data.py build` keeps the commonest"
        )
    matrix = np.zeros((len(names), len(tag_names)), bool)
    rows = np.repeat(np.arange(len(lists)), list(map(len, lists)))
    matrix[rows, indices(flat, tag_names)] = True
    return tag_names, matrix


def check_matrix_size(users: int, videos: int) -> None:
    if users * videos > MAX_CELLS:
        raise UserError(
            f"an environment of {users:,} users x {videos:,} videos is over the limit of {MAX_CELLS:,} cells"
        )


def log_order(user: np.ndarray, video: np.ndarray, reward: np.ndarray, time: np.ndarray) -> np.ndarray:
    """By user, then time. Rows without a time stay as they are.

    Rows of one instant are stored in the order of their content, so that the file's order cannot matter. Nothing may
    take that for the order in which they happened.
    """
    order = np.lexsort((time, user))
    tied = (np.diff(time[order]) == 0) & (np.diff(user[order]) == 0)
    places = np.flatnonzero(np.r_[tied, False] | np.r_[False, tied])
    rows = order[places]
    order[places] = rows[np.lexsort((reward[rows], video[rows], time[rows], user[rows]))]
    return order


def as_matrix(table: pd.DataFrame) -> tuple[Matrix, int]:
    """From a row for each pair. Rows that repeat a pair are averaged, and their number is returned too."""
    user, item, reward = pd.Categorical(table["user"]), pd.Categorical(table["item"]), table["reward"].to_numpy()
    users, items = (vocabulary(map(str, each.categories[np.sort(pd.unique(each.codes))])) for each in (user, item))
    check_matrix_size(len(users), len(items))
    row, column = indices(user.categories, users), indices(item.categories, items)
    parts = [slice(first, first + _ROWS_AT_ONCE) for first in range(0, len(table), _ROWS_AT_ONCE)]

    def cells(part: slice) -> np.ndarray:
        return row[user.codes[part]] * len(items) + column[item.codes[part]]

    with np.errstate(invalid="ignore"):  # stored fingerprints hold the bits of this NaN, which differ from `np.nan`'s
        matrix = np.full(len(users) * len(items), np.float64(0) / 0, np.float32)
    for part in parts:
        matrix[cells(part)] = reward[part]
    if repeats := len(table) - int(np.count_nonzero(matrix == matrix)):
        pairs = pd.Series(reward, np.concatenate(list(map(cells, parts))))
        means = pairs[pairs.index.duplicated(keep=False)].groupby(level=0).mean()
        matrix[means.index] = means
    return Matrix(users, items, matrix.reshape(len(users), -1)), repeats


def environment_arrays(matrix: Matrix, user_ids: np.ndarray, video_ids: np.ndarray) -> tuple[Arrays, int]:
    """The environment's users, videos and rewards in the order of their ids, and the number of cells unobserved."""
    users, videos = indices(matrix.users, user_ids), indices(matrix.items, video_ids)
    check_matrix_size(len(users), len(videos))
    reward = np.asarray(matrix.reward, np.float32)
    if reward.shape != (len(set(users)), len(set(videos))) or reward.shape != (len(users), len(videos)):
        raise UserError("the matrix needs one row for each of its users and one column for each item, with no id twice")
    if np.fmin.reduce(reward, None) < 0:
        raise UserError("the matrix has a negative reward")
    if (np.diff(users) < 0).any() or (np.diff(videos) < 0).any():
        reward = reward[np.ix_(users.argsort(), videos.argsort())]
    if (unobserved := int(np.count_nonzero(np.isnan(reward)))) > (1 - LEAST_DENSITY) * reward.size:
        raise UserError(
            f"the matrix covers {1 - unobserved / reward.size:.1%} of its users x videos, and the environment needs"
            " nearly all; `CIRS-data.py build` completes a sparse log, which may be a --test_log"
        )
    if np.fmax.reduce(reward, None) > MAX_REWARD:
        reward = np.minimum(reward, MAX_REWARD)
    ids = {"env_users": np.sort(users).astype(np.int64), "env_videos": np.sort(videos).astype(np.int64)}
    return {**ids, "matrix": reward}, unobserved


def attribute_arrays(kind: str, table: pd.DataFrame | None, ids: np.ndarray) -> Arrays:
    """The fields of `Catalogue` for the attributes of the "user" or "video" with each of these ids."""
    if table is None:
        return {}
    place = indices(table.index, ids)
    table = table.set_axis(place)[place >= 0]
    if table.empty or table.index.has_duplicates:
        raise UserError(
            f"the attributes need one row for each {kind}, but have {'none' if table.empty else 'two'} for some"
        )
    questions = attributes.questions_about(table)
    found = attributes.answers(table.reindex(range(len(ids))), questions)
    return {f"{kind}_questions": np.array(questions), f"{kind}_answers": found}


def _durations(video_ids: np.ndarray, tables: Iterable[pd.DataFrame | Matrix]) -> np.ndarray:
    """Each video's mean duration in seconds. The files give milliseconds."""
    total, count = np.zeros((2, len(video_ids)))
    for table in tables:
        if isinstance(table, pd.DataFrame) and "duration" in table:
            video, duration = row_indices(table["item"], video_ids), table["duration"].to_numpy(np.float64)
            total += np.bincount(video, np.nan_to_num(duration), len(video_ids))
            count += np.bincount(video, duration > 0, len(video_ids))
    seconds = total / np.maximum(count, 1) / 1000
    if count.any():
        seconds[count == 0] = np.median(seconds[count > 0])
    return seconds.astype(np.float32)


def _checked(name: str, table: pd.DataFrame) -> pd.DataFrame:
    """With its ids as categories."""
    if missing := [column for column in ("user", "item", "reward") if column not in table]:
        raise UserError(f"the reader's {name} has no column {missing[0]}")
    numbers = {column: table[column].to_numpy() for column in ("reward", "time", "duration") if column in table}
    if any(values.dtype.kind not in "biuf" for values in numbers.values()):
        raise UserError(f"in the reader's {name}, {' and '.join(numbers)} must be numbers")
    ids = {column: pd.Categorical(table[column]) for column in ("user", "item")}
    if table.empty or any(each.codes.min() < 0 for each in ids.values()) or not numbers["reward"].min() >= 0:
        raise UserError(f"the reader's {name} needs rows, each with a user, an item and a reward of 0 or more")
    return pd.DataFrame(ids | {key: each.astype(np.float64, copy=False) for key, each in numbers.items()}, copy=False)


def assemble(tables: Tables) -> Arrays:
    """The arrays of `Catalogue` and `Log`, the matrix, and notes on what was done to the rows."""
    rows, truth, tags, user_attributes, item_attributes = tables
    del tables  # so that each column is freed when it has been used
    tags = {plain_id(str(item)): [str(tag) for tag in each] for item, each in tags.items()}
    rows, truth = _checked("log", rows), truth if isinstance(truth, Matrix) else _checked("matrix", truth)
    matrix, repeats = (truth, 0) if isinstance(truth, Matrix) else as_matrix(truth)
    user_ids = vocabulary(map(str, [*rows["user"].cat.categories, *matrix.users]))
    video_ids = vocabulary(map(str, [*rows["item"].cat.categories, *matrix.items]))
    tag_names, tag_table = tag_matrix(video_ids, tags, "the table of tags")
    duration = _durations(video_ids, (rows, truth))
    del truth
    environment, unobserved = environment_arrays(matrix, user_ids, video_ids)

    time, reward = rows["time"].to_numpy() if "time" in rows else np.full(len(rows), np.nan), rows["reward"].to_numpy()
    notes = {
        "log rows without a time (kept; they carry no overexposure)": int(np.isnan(time).sum()),
        "log rows with a watch ratio above 5 (kept as 5)": int((reward > MAX_REWARD).sum()),
        "matrix rows that repeat a pair (averaged)": repeats,
        "matrix cells never observed (reward 0)": unobserved,
        "tagged videos without any row (left out)": len(tags) - len(video_ids),
    }
    log = {"user": row_indices(rows["user"], user_ids), "video": row_indices(rows["item"], video_ids)}
    log["reward"] = np.minimum(reward, MAX_REWARD, dtype="f")
    del rows, reward
    order = log_order(**log, time=time)
    return {
        **{"user_ids": user_ids, "video_ids": video_ids, "tag_names": tag_names, "tags": tag_table},
        **{"duration": duration, **environment, "time": time[order], "notes": np.array(json.dumps(notes))},
        **{name: values[order] for name, values in log.items()},
        **attribute_arrays("user", user_attributes, user_ids),
        **attribute_arrays("video", item_attributes, video_ids),
    }

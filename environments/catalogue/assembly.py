"""From a reader's tables to the arrays of a catalogue, its log and its matrix."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from environments.catalogue.data import MAX_REWARD
from util.cache import Arrays
from util.errors import UserError
from util.tables import Labels

MAX_CELLS = 100_000_000
MAX_TAGS = 1000
LEAST_DENSITY = 0.5
NO_TAG = "(none)"


class Tables(NamedTuple):
    """What a reader returns. Ids are integers or text."""

    log: pd.DataFrame  # user, item, reward; optionally time (Unix seconds) and duration (milliseconds)
    matrix: pd.DataFrame  # user, item, reward: the true responses, for nearly every pair of its users and items
    tags: Mapping[str, Sequence[str]]  # by item


def plain_id(name: str) -> str:
    """A spreadsheet's 7.0 is the id 7."""
    return name[:-2] if re.fullmatch(r"-?\d+\.0", name) else name


def vocabulary(names: Iterable[str]) -> np.ndarray:
    """The distinct ids in order: as integers if all are, else as text."""
    distinct = set(map(plain_id, names))
    integers = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", name) for name in distinct)
    return np.array(sorted(map(int, distinct)) if integers else sorted(distinct))


def indices(labels: Labels, ids: np.ndarray) -> np.ndarray:
    """Each row's position in `ids`, or -1."""
    position = {str(name): index for index, name in enumerate(ids.tolist())}
    return np.array([position.get(plain_id(name), -1) for name in labels.names], np.int32)[labels.codes]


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
        raise UserError(f"{path} has {len(tag_names):,} distinct tags; the limit is {MAX_TAGS:,}")
    matrix = np.zeros((len(names), len(tag_names)), bool)
    rows = np.repeat(np.arange(len(lists)), list(map(len, lists)))
    matrix[rows, indices(Labels(np.arange(len(flat)), flat), tag_names)] = True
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


def _matrix(user: np.ndarray, video: np.ndarray, ratio: np.ndarray) -> tuple[Arrays, int]:
    """The environment's users, videos and rewards, and the number of cells observed."""
    env_users, env_videos = np.flatnonzero(np.bincount(user)), np.flatnonzero(np.bincount(video))
    shape = len(env_users), len(env_videos)
    check_matrix_size(*shape)
    cell = np.searchsorted(env_users, user) * shape[1] + np.searchsorted(env_videos, video)
    counts = np.bincount(cell, minlength=shape[0] * shape[1])
    if (observed := int(np.count_nonzero(counts))) < LEAST_DENSITY * len(counts):
        raise UserError(
            f"the matrix covers {observed / len(counts):.1%} of its users x videos, and the environment needs"
            " nearly all; `CIRS-data.py build` completes a sparse log"
        )
    with np.errstate(invalid="ignore"):
        means = np.bincount(cell, ratio, len(counts)) / counts
    matrix = np.minimum(means, MAX_REWARD).astype(np.float32).reshape(shape)
    return {"env_users": env_users, "env_videos": env_videos, "matrix": matrix}, observed


def _durations(videos: int, tables: Iterable[Arrays]) -> np.ndarray:
    """Each video's mean duration in seconds. The files give milliseconds."""
    total, count = np.zeros((2, videos))
    for table in tables:
        if (duration := table.pop("duration", None)) is not None:
            total += np.bincount(table["video"], np.nan_to_num(duration), videos)
            count += np.bincount(table["video"], duration > 0, videos)
    seconds = total / np.maximum(count, 1) / 1000
    if count.any():
        seconds[count == 0] = np.median(seconds[count > 0])
    return seconds.astype(np.float32)


def _columns(name: str, table: pd.DataFrame) -> tuple[dict[str, Labels], Arrays]:
    """A table's ids and its numbers, checked."""
    if missing := [column for column in ("user", "item", "reward") if column not in table]:
        raise UserError(f"the reader's {name} has no column {missing[0]}")
    coded = {"user": pd.Categorical(table["user"]), "video": pd.Categorical(table["item"])}
    numbers = {column: table[column].to_numpy() for column in ("reward", "time", "duration") if column in table}
    if any(values.dtype.kind not in "biuf" for values in numbers.values()):
        raise UserError(f"in the reader's {name}, {' and '.join(numbers)} must be numbers")
    if table.empty or any(each.codes.min() < 0 for each in coded.values()) or not numbers["reward"].min() >= 0:
        raise UserError(f"the reader's {name} needs rows, each with a user, an item and a reward of 0 or more")
    labels = {key: Labels(each.codes, list(map(str, each.categories))) for key, each in coded.items()}
    return labels, {column: values.astype(np.float64, copy=False) for column, values in numbers.items()}


def assemble(tables: Tables) -> Arrays:
    """The arrays of `Catalogue` and `Log`, the matrix, and notes on what was done to the rows."""
    tags = {plain_id(str(item)): [str(tag) for tag in each] for item, each in tables.tags.items()}
    (big_ids, big), (small_ids, small) = _columns("log", tables.log), _columns("matrix", tables.matrix)
    del tables  # so that each column is freed when it has been used
    ids = {key: vocabulary(big_ids[key].names + small_ids[key].names) for key in ("user", "video")}
    for table, labels in ((big, big_ids), (small, small_ids)):
        table.update({key: indices(labels.pop(key), ids[key]) for key in ids})
    tag_names, tag_table = tag_matrix(ids["video"], tags, "the table of tags")
    duration = _durations(len(ids["video"]), (big, small))
    environment, observed = _matrix(small["user"], small["video"], small["reward"])

    time = big.pop("time") if "time" in big else np.full(len(big["user"]), np.nan)
    notes = {
        "log rows without a time (kept; they carry no overexposure)": int(np.isnan(time).sum()),
        "log rows with a watch ratio above 5 (kept as 5)": int((big["reward"] > MAX_REWARD).sum()),
        "matrix rows that repeat a pair (averaged)": len(small["user"]) - observed,
        "matrix cells never observed (reward 0)": environment["matrix"].size - observed,
        "tagged videos without any row (left out)": len(tags) - len(ids["video"]),
    }
    log = {"user": big["user"], "video": big["video"], "reward": np.minimum(big.pop("reward"), MAX_REWARD, dtype="f")}
    order = log_order(**log, time=time)
    return {
        **{"user_ids": ids["user"], "video_ids": ids["video"], "tag_names": tag_names, "tags": tag_table},
        **{"duration": duration, **environment, "time": time[order], "notes": np.array(json.dumps(notes))},
        **{name: values[order] for name, values in log.items()},
    }

"""Parsing KuaiRec's files, versions 2.0 and 1.0."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from environments.KuaishouRec.dataset import MAX_REWARD
from util.cache import Arrays
from util.errors import UserError
from util.tables import Column, Labels, Table, open_text

MAX_CELLS = 100_000_000
MAX_TAGS = 1000
LEAST_DENSITY = 0.5
NO_TAG = "(none)"
VIDEO = Column(("video_id", "photo_id"), "label")
TAGS = Column(("feat",), "text")
_MATRIX = {
    "user": Column(("user_id",), "label"),
    "video": VIDEO,
    "ratio": Column(("watch_ratio",), "amount"),
    "duration": Column(("video_duration", "photo_duration"), "amount", required=False),
}
_LOG = {**_MATRIX, "time": Column(("timestamp", "time"), "time", required=False)}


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


def _split_tags(text: str) -> list[str]:
    """`[27, 9]` or `Action|Comedy`."""
    parts = text.split("|") if "|" in text else re.split("[,;]", text.strip("[]"))
    if len(parts) == 1 and re.fullmatch(r"\[[\d\s]+\]", text):  # as NumPy prints it
        parts = text.strip("[]").split()
    return [plain_id(tag) for part in parts if (tag := part.strip(" '\""))]


def read_tags(path: Path, video: Column = VIDEO, tags: Column = TAGS) -> dict[str, list[str]]:
    """Each video's tags. A video may have several rows."""
    found: dict[str, list[str]] = {}
    if ".json" in map(str.lower, path.suffixes):
        with open_text(path) as file:
            text = file.read()
        try:
            return {name: list(map(str, entry["feature_index"])) for name, entry in json.loads(text).items()}
        except json.JSONDecodeError as error:
            raise UserError(f"{path}, line {error.lineno}: truncated or invalid JSON ({error.msg})") from error
        except (AttributeError, KeyError, TypeError) as error:
            raise UserError(f'{path}: entries must look like "0": {{"feature_index": [8]}}') from error
    table = Table(path, {"video": video, "tags": tags})
    videos, texts = table.columns["video"], table.columns["tags"]
    for row, (name, code) in enumerate(zip(videos.codes, texts.codes, strict=True)):
        if (text := texts.names[code]).startswith("[") != text.endswith("]"):
            raise table.error(row, f"the list of tags {text!r} is not closed")
        found.setdefault(plain_id(videos.names[name]), []).extend(_split_tags(text))
    return found


def tag_matrix(video_ids: np.ndarray, tags: Mapping[str, list[str]], path: Path) -> tuple[np.ndarray, np.ndarray]:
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
    """By user, then time. Rows of one instant are ordered by their content; rows without a time stay as they are."""
    order = np.lexsort((time, user))
    tied = (np.diff(time[order]) == 0) & (np.diff(user[order]) == 0)
    places = np.flatnonzero(np.r_[tied, False] | np.r_[False, tied])
    rows = order[places]
    order[places] = rows[np.lexsort((reward[rows], video[rows], time[rows], user[rows]))]
    return order


def _matrix(path: Path, user: np.ndarray, video: np.ndarray, ratio: np.ndarray) -> tuple[Arrays, int]:
    """The environment's users, videos and rewards, and the number of cells observed."""
    env_users, env_videos = np.flatnonzero(np.bincount(user)), np.flatnonzero(np.bincount(video))
    shape = len(env_users), len(env_videos)
    check_matrix_size(*shape)
    cell = np.searchsorted(env_users, user) * shape[1] + np.searchsorted(env_videos, video)
    counts = np.bincount(cell, minlength=shape[0] * shape[1])
    if (observed := int(np.count_nonzero(counts))) < LEAST_DENSITY * len(counts):
        raise UserError(
            f"{path} covers {observed / len(counts):.1%} of its users x videos, and the environment needs nearly all;"
            " `CIRS-data.py build` completes a sparse log"
        )
    with np.errstate(invalid="ignore"):
        means = np.bincount(cell, ratio, len(counts)) / counts
    matrix = np.minimum(means, MAX_REWARD).astype(np.float32).reshape(shape)
    return {"env_users": env_users, "env_videos": env_videos, "matrix": matrix}, observed


def _durations(videos: int, tables: Iterable[dict[str, Any]]) -> np.ndarray:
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


def read_kuairec(files: Mapping[str, Path]) -> Arrays:
    """The arrays of `Catalogue` and `Log`, the matrix, and notes on what was done to the rows."""
    tags = read_tags(files["tags"])
    small = Table(files["matrix"], _MATRIX).columns
    check_matrix_size(len(small["user"].names), len(small["video"].names))
    big = Table(files["log"], _LOG).columns
    ids = {key: vocabulary(big[key].names + small[key].names) for key in ("user", "video")}
    for table in (big, small):
        table.update({key: indices(table[key], ids[key]) for key in ids})
    tag_names, tag_table = tag_matrix(ids["video"], tags, files["tags"])
    duration = _durations(len(ids["video"]), (big, small))
    environment, observed = _matrix(files["matrix"], small["user"], small["video"], small["ratio"])

    time = big.pop("time") if "time" in big else np.full(len(big["user"]), np.nan)
    notes = {
        "log rows without a time (kept; they carry no overexposure)": int(np.isnan(time).sum()),
        "log rows with a watch ratio above 5 (kept as 5)": int((big["ratio"] > MAX_REWARD).sum()),
        "matrix rows that repeat a pair (averaged)": len(small["user"]) - observed,
        "matrix cells never observed (reward 0)": environment["matrix"].size - observed,
        "tagged videos without any row (left out)": len(tags) - len(ids["video"]),
    }
    log = {"user": big["user"], "video": big["video"], "reward": np.minimum(big.pop("ratio"), MAX_REWARD, dtype="f")}
    order = log_order(**log, time=time)
    return {
        **{"user_ids": ids["user"], "video_ids": ids["video"], "tag_names": tag_names, "tags": tag_table},
        **{"duration": duration, **environment, "time": time[order], "notes": json.dumps(notes)},
        **{name: values[order] for name, values in log.items()},
    }

"""Synthetic data in KuaiRec 2.0's format, with a known overexposure effect planted in the log."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute
import pyarrow.csv

from environments import overexposure
from environments.sources import LABEL_FILE
from util.cache import cached_folder
from util.files import write_json

TAGS = 31
TASTES = 6
TAU_SECONDS = 60.0
STRENGTH = 0.6
TURN_SECONDS = 12.0  # the median gap between two rows of a session
SESSION_ROWS = 40
_FIRST_DAY = 1_593_907_200  # 5 July 2020, when KuaiRec's log begins
_HEADER = b"user_id,video_id,play_duration,video_duration,time,date,timestamp,watch_ratio\n"
_USERS_A_BLOCK = 128


@dataclass(frozen=True)
class Size:
    users: int
    videos: int
    rows: int
    env_users: int
    env_videos: int


SIZES = {"small": Size(500, 1000, 300_000, 200, 500), "full": Size(7176, 10_728, 12_530_806, 1411, 3327)}


class _Population:
    """The truth behind the data: videos' tags, durations, quality and popularity; users' tastes; alpha and beta."""

    def __init__(self, size: Size, rng: np.random.Generator) -> None:
        self.size, self.rng = size, rng
        tag_popularity = -1.1 * np.log(np.arange(1.0, TAGS + 1))
        ranks = (-tag_popularity - rng.gumbel(size=(size.videos, TAGS))).argsort(1).argsort(1)
        self.tags = ranks < rng.choice([1, 2, 3, 4], (size.videos, 1), p=[0.85, 0.125, 0.02, 0.005])
        self.main_tag = ranks.argmin(1)
        self.duration = np.clip(rng.lognormal(np.log(9.6), 0.4, size.videos), 3, 315)
        self.quality = rng.normal(0, 0.15, size.videos)
        self.popularity = np.exp(3 * self.quality + rng.normal(0, 0.7, size.videos))
        self.traits = rng.normal(0, 0.3, (size.videos, TASTES))
        self.tastes = rng.normal(0, 0.3, (size.users, TASTES))
        self.tag_tastes = rng.normal(0, 0.35, (size.users, TAGS))
        self.eagerness = rng.normal(0, 0.2, size.users)
        self.alpha, self.beta = rng.lognormal(0, 0.5, size.users), rng.lognormal(0, 0.5, size.videos)
        self.env_users = np.sort(rng.choice(size.users, size.env_users, replace=False))
        self.env_videos = np.sort(rng.choice(size.videos, size.env_videos, replace=False))

    def watch_ratio(self, user: np.ndarray, video: np.ndarray) -> np.ndarray:
        """Interest, with noise of mean 1. Short videos get higher ratios, as in KuaiRec."""
        personal = (self.tastes[user] * self.traits[video]).sum(1) + self.tag_tastes[user, self.main_tag[video]]
        shared = self.quality[video] - 0.6 * np.log(self.duration[video] / 9.6)
        return np.exp(self.eagerness[user] + shared + personal - 0.2) * self.rng.gamma(12, 1 / 12, len(user))

    def history(self, user: int, rows: int) -> tuple[np.ndarray, np.ndarray]:
        """The videos that the logging recommender showed, and when. It favours popular videos, and dwells on a tag."""
        rng = self.rng
        weight = self.popularity * np.exp(self.tag_tastes[user, self.main_tag])
        if user in self.env_users:
            weight[self.env_videos] = 0  # no pair is in both files
        by_tag = np.argsort(self.main_tag, kind="stable")
        bounds = np.r_[0, np.cumsum(np.bincount(self.main_tag, weight, TAGS))]
        topic = rng.choice(TAGS, rows, p=np.diff(bounds) / bounds[-1])
        topic = topic[np.maximum.accumulate(np.where(rng.random(rows) < 0.3, 0, np.arange(rows)))]
        drawn = np.searchsorted(np.cumsum(weight[by_tag]), rng.uniform(bounds[topic], bounds[topic + 1]))
        pauses = (rng.random(rows) < 1 / SESSION_ROWS) * rng.exponential(86_400, rows)
        time = _FIRST_DAY + np.cumsum(rng.lognormal(np.log(TURN_SECONDS), 0.6, rows) + pauses)
        return by_tag[np.minimum(drawn, len(by_tag) - 1)], time.round(3)

    def write(
        self, file: pa.NativeFile, user: np.ndarray, video: np.ndarray, time: np.ndarray, ratio: np.ndarray
    ) -> None:
        duration = (self.duration[video] * 1000).round().astype(np.int64)
        played = (ratio * duration).round().astype(np.int64)
        local = pa.array((np.nan_to_num(time) * 1000 + 8 * 3_600_000).round().astype("int64"), mask=np.isnan(time))
        local = local.cast(pa.timestamp("ms"))
        date = pa.compute.replace_substring(local.cast(pa.date32()).cast(pa.string()), "-", "")
        columns = [user, video, played, duration, local, date, pa.array(time, from_pandas=True), played / duration]
        options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
        pyarrow.csv.write_csv(pa.table(columns, _HEADER.decode().strip().split(",")), file, options)


def _write_log(path: Path, truth: _Population, strength: float) -> None:
    size, rng = truth.size, truth.rng
    activity = rng.lognormal(0, 0.5, size.users)
    rows = 1 + rng.multinomial(size.rows - size.users, activity / activity.sum())
    with pa.output_stream(path) as file:
        file.write(_HEADER)
        for first in range(0, size.users, _USERS_A_BLOCK):
            users = np.arange(first, min(first + _USERS_A_BLOCK, size.users))
            video, time = map(
                np.concatenate, zip(*(truth.history(user, rows[user]) for user in users.tolist()), strict=True)
            )
            user = users.repeat(rows[users]).astype(np.int32)
            sums, _ = overexposure.over_log(user, time, video.astype(np.int32), truth.tags, TAU_SECONDS, ties=True)
            exposure = strength * truth.alpha[user] * truth.beta[video] * sums
            truth.write(file, user, video, time, truth.watch_ratio(user, video) / (1 + exposure))


def _write_matrix(path: Path, truth: _Population) -> None:
    """Interest without overexposure. As in KuaiRec, a few cells are unobserved and a few rows have no time."""
    with pa.output_stream(path) as file:
        file.write(_HEADER)
        for first in range(0, len(truth.env_users), _USERS_A_BLOCK):
            users = truth.env_users[first : first + _USERS_A_BLOCK]
            row, column = np.nonzero(truth.rng.random((len(users), len(truth.env_videos))) > 0.004)
            user, video = users[row], truth.env_videos[column]
            time = np.where(truth.rng.random(len(user)) < 0.04, np.nan, _FIRST_DAY + 1500.0 * column)
            truth.write(file, user, video, time, truth.watch_ratio(user, video))


def write_data(folder: Path, size: Size, name: str, seed: int, strength: float = STRENGTH) -> None:
    truth = _Population(size, np.random.default_rng(seed))
    _write_log(folder / "big_matrix.csv", truth, strength)
    _write_matrix(folder / "small_matrix.csv", truth)
    lists = (str(np.flatnonzero(tags).tolist()) for tags in truth.tags)
    rows = (f'{video},"{text}"\n' if "," in text else f"{video},{text}\n" for video, text in enumerate(lists))
    (folder / "item_categories.csv").write_text("video_id,feat\n" + "".join(rows))
    planted = {"tau": TAU_SECONDS, "turn_seconds": TURN_SECONDS, "strength": strength}
    planted_ids = {"alpha": truth.alpha.round(4).tolist(), "beta": truth.beta.round(4).tolist()}
    write_json(folder / LABEL_FILE, {"name": name, "synthetic": True, "planted": {**planted, **planted_ids}})


def demo_folder() -> Path:
    return cached_folder("demo-kuaishou-1", lambda folder: write_data(folder, SIZES["small"], "Kuaishou demo", 0))

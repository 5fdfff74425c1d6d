"""A catalogue's data in memory. Users and videos are numbered in the order of their ids."""

import dataclasses
import functools
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import torch

from environments.catalogue import attributes
from environments.catalogue.overlap import TagTable
from environments.sources import Source
from util.errors import UserError

MAX_REWARD = 5.0
MAX_DISTANCE_VIDEOS = 16_000


@dataclass(frozen=True)
class Catalogue:
    """Who and what there is, without any reward. A saved run carries it, so it can serve without the data."""

    user_ids: np.ndarray  # [users], integers or text
    video_ids: np.ndarray  # [videos]
    tag_names: np.ndarray  # [tags]
    tags: np.ndarray  # [videos, tags], bool; every video has at least one
    duration: np.ndarray  # [videos], seconds; 0 if the data has none
    env_users: np.ndarray  # the users of the environment's matrix
    env_videos: np.ndarray  # and its videos
    user_questions: np.ndarray | None = None  # [questions], if users have attributes; see `attributes`
    user_answers: np.ndarray | None = None  # [users, questions]
    video_questions: np.ndarray | None = None
    video_answers: np.ndarray | None = None

    def attributes(self, kind: str) -> torch.Tensor | None:
        """Of every "user" or "video", as a model reads them: [ids, questions], 0 on average."""
        found = self.user_answers if kind == "user" else self.video_answers
        return None if found is None else torch.from_numpy(attributes.centred(found, found))

    @functools.cached_property
    def env_user_ids(self) -> np.ndarray:
        return self.user_ids[self.env_users]

    @functools.cached_property
    def env_video_ids(self) -> np.ndarray:
        """[the environment's videos + 1]. The last is "no video": -1, or empty text."""
        return np.append(self.video_ids[self.env_videos], "" if self.video_ids.dtype.kind == "U" else -1)

    @functools.cached_property
    def all_users(self) -> np.ndarray:
        """The environment's users, then the log's others. So a world's numbers go on, for serving, past its own."""
        return np.append(self.env_users, np.setdiff1d(np.arange(len(self.user_ids)), self.env_users))

    @functools.cached_property
    def all_videos(self) -> np.ndarray:
        return np.append(self.env_videos, np.setdiff1d(np.arange(len(self.video_ids)), self.env_videos))

    @functools.cached_property
    def _positions(self) -> dict[str, dict[str, int]]:
        ids = {"user": self.user_ids[self.all_users], "video": self.video_ids[self.all_videos]}
        return {kind: {str(name): index for index, name in enumerate(each.tolist())} for kind, each in ids.items()}

    def find(self, kind: str, name: object, anywhere: bool = False) -> int:
        """The world's number of the "user" or "video" with this id. With `anywhere`, it may be outside the world."""
        positions = self._positions[kind]
        count = len(positions if anywhere else self.env_users if kind == "user" else self.env_videos)
        if (position := positions.get(str(name), count)) >= count:
            examples, place = ", ".join(list(positions)[: min(3, count)]), "data" if anywhere else "environment"
            raise UserError(f"unknown {kind} {name!r}: the {place} has {count:,}, such as {examples}")
        return position

    @functools.cached_property
    def env_tags(self) -> torch.Tensor:
        """[the environment's videos + 1, tags]. The last row is "no video"."""
        return torch.from_numpy(np.pad(self.tags[self.env_videos], ((0, 1), (0, 0)))).float()

    @functools.cached_property
    def tag_table(self) -> TagTable:
        """Of `env_tags`, on the CPU."""
        return TagTable(self.env_tags)

    @functools.cached_property
    def tag_set_of(self) -> torch.Tensor:
        """[the environment's videos]: a number that is the same for those with the same tags."""
        packed = np.packbits(self.tags[self.env_videos], axis=1)
        return torch.from_numpy(np.unique(packed, axis=0, return_inverse=True)[1].reshape(-1))

    def tags_of(self, env_video: int) -> list[str]:
        return [str(name) for name in self.tag_names[self.tags[self.env_videos[env_video]]]]

    def plain(self) -> dict[str, torch.Tensor | list[str]]:
        """As tensors and lists, for a checkpoint."""
        arrays = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        arrays = {name: each for name, each in arrays.items() if each is not None}
        return {name: each.tolist() if each.dtype.kind == "U" else torch.tensor(each) for name, each in arrays.items()}

    @classmethod
    def from_plain(cls, stored: dict[str, torch.Tensor | list[str]]) -> "Catalogue":
        return cls(
            **{name: np.array(each) if isinstance(each, list) else each.numpy() for name, each in stored.items()}
        )


@dataclass(frozen=True)
class Log:
    """The history that stage 1 learns from: [rows] each, sorted by user, then time."""

    user: np.ndarray
    video: np.ndarray
    reward: np.ndarray  # min(watch ratio, 5)
    time: np.ndarray  # Unix seconds; NaN where unknown

    @functools.cached_property
    def has_times(self) -> bool:
        return not np.isnan(self.time).all()

    @property
    def time_span(self) -> str:
        if not self.has_times:
            return ""
        ends = (datetime.fromtimestamp(end(self.time), UTC) for end in (np.nanmin, np.nanmax))
        return " to ".join(f"{moment:%Y-%m-%d %H:%M}" for moment in ends) + " UTC"

    def rows(self, kept: np.ndarray) -> "Log":
        return Log(self.user[kept], self.video[kept], self.reward[kept], self.time[kept])

    def ties(self) -> np.ndarray:
        """The rows that have the user and the time of the row before."""
        later = np.flatnonzero(self.time[1:] == self.time[:-1]) + 1
        return later[self.user[later] == self.user[later - 1]]

    def tied(self) -> np.ndarray:
        """[rows], bool: those that share their instant with another. They are stored in the order of their content."""
        tied, later = np.zeros(len(self.user), bool), self.ties()
        tied[later] = tied[later - 1] = True
        return tied

    def without_copies(self) -> "Log":
        """Timed rows that are equal in user, video, time and reward count once."""
        later = self.ties()
        copies = later[(self.video[later] == self.video[later - 1]) & (self.reward[later] == self.reward[later - 1])]
        kept = np.ones(len(self.user), bool)
        kept[copies] = False
        return self.rows(kept) if len(copies) else self


@dataclass(frozen=True)
class Planted:
    """The overexposure effect that the demo generator put into its log."""

    tau: float  # seconds
    turn_seconds: float
    strength: float
    alpha: np.ndarray  # [users]
    beta: np.ndarray  # [videos]


@dataclass(frozen=True)
class CatalogueData:
    source: Source
    catalogue: Catalogue
    log: Log
    matrix: np.ndarray  # [env users, env videos]: min(watch ratio, 5), NaN where unobserved. For evaluation only
    notes: dict[str, int]  # counts of what reading merged, capped or left out
    planted: Planted | None = None

    @functools.cached_property
    def squared_distances(self) -> torch.Tensor:
        """[videos, videos]: between the columns of the matrix. Whole-number rewards give exact ones."""
        if (videos := self.matrix.shape[1]) > MAX_DISTANCE_VIDEOS:
            raise UserError(f"the distance rule takes up to {MAX_DISTANCE_VIDEOS:,} items, and there are {videos:,}")
        products = torch.zeros(videos, videos)
        for block in torch.from_numpy(self.matrix).split(1024):
            block = block.nan_to_num(0)
            block -= block.mean(1, keepdim=True).round()  # changes no distance, and keeps the sums small
            products.addmm_(block.T, block)
        squares = products.diagonal().clone()
        return products.mul_(-2).add_(squares).add_(squares.unsqueeze(1)).clamp_(min=0).fill_diagonal_(0)

    @property
    def seen(self) -> Log:
        """The rows that really happened: in a log of clicks, not the zeros that stand in for pairs never seen."""
        return self.log.rows(self.log.reward > 0) if self.source.clicks else self.log

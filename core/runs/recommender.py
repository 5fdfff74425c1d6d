"""Recommendations in a catalogue, in the data's own ids: the interface, and the checking of what is asked."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, overload

import torch
from torch import Tensor

from core.runs.saved import SavedRun
from environments.catalogue.data import Catalogue
from environments.rules import MAX_TURNS
from util.errors import UserError

Id = int | str
User = Id | Mapping[str, object] | None  # an id, a new user's attributes, or a new user
History = Sequence[tuple[Any, float]]  # (a video's id or Taobao's weights, its reward), oldest first
Pool = Iterable[Id] | Literal["all"] | None
_USERS_AT_ONCE = 32


class Request(NamedTuple):
    """Some users with histories of one length."""

    user: Tensor
    names: list[User]
    action: Tensor  # [users, turns]
    reward: Tensor
    pool: slice | Tensor
    allowed: Tensor  # [users, pool], bool
    k: int


def checked_rewards(history: History) -> list[float]:
    try:
        rewards = [float(reward) for _, reward in history]
    except (TypeError, ValueError) as error:
        raise UserError("a history is a list of (what was shown, its reward) pairs") from error
    if len(rewards) > MAX_TURNS or not all(map(math.isfinite, rewards)):
        raise UserError(f"a history has at most {MAX_TURNS} turns, each with a finite reward")
    return rewards


class Recommender(ABC):
    """A run in a catalogue. With `knows_all` it serves all the data's users and videos, and else the environment's."""

    def __init__(self, run: SavedRun, catalogue: Catalogue, knows_all: bool, knows_strangers: bool) -> None:
        self._run, self._catalogue, self._knows_all, self._knows_strangers = run, catalogue, knows_all, knows_strangers
        self._stranger, self._video_count = len(catalogue.user_ids), len(catalogue.video_ids)
        self.all_users: list[Id] = catalogue.user_ids[catalogue.all_users].tolist()
        self.all_videos: list[Id] = catalogue.video_ids[catalogue.all_videos].tolist()
        self.users, self.videos = (
            self.all_users[: len(catalogue.env_users)],
            self.all_videos[: len(catalogue.env_videos)],
        )
        if not self._knows_all:
            self.all_users, self.all_videos = self.users, self.videos
        self._number_of = catalogue.all_videos.argsort()  # from the log's numbers
        catalogue.find("user", self.users[0])  # builds the index now, rather than in the first call

    @overload
    def recommend(
        self, user: User, history: History = (), k: int = 1, *, repeats: bool = False, candidates: Pool = None,
        unseen: bool = False, scores: Literal[False] = False,
    ) -> list[Id]: ...  # fmt: skip

    @overload
    def recommend(
        self, user: User, history: History = (), k: int = 1, *, repeats: bool = False, candidates: Pool = None,
        unseen: bool = False, scores: Literal[True],
    ) -> list[tuple[Id, float]]: ...  # fmt: skip

    def recommend(self, user: User, history: History = (), k: int = 1, **choices: Any) -> list[Any]:
        """The `k` best videos for the next turn, best first. A new `user` is None, or their attributes by name.

        Those in `history` are left out unless `repeats`, and with `unseen` so are those that the log has for the user.
        `candidates` are ids, or "all"; None is the environment's. With `scores`, each comes as (video, score).
        """
        return self.recommend_many([user], [history], k, **choices)[0]

    @torch.no_grad()
    def recommend_many(
        self, users: Sequence[User], histories: Sequence[History], k: int = 1, *, repeats: bool = False,
        candidates: Pool = None, unseen: bool = False, scores: bool = False,
    ) -> list[list[Any]]:  # fmt: skip
        """`recommend` for each user and history. The histories may differ in length."""
        if k < 1 or len(users) != len(histories):
            raise UserError("k must be at least 1, and there must be one history for each user")
        pool, batches = self._pool(candidates), defaultdict(list)
        for place, (name, history) in enumerate(zip(users, histories, strict=True)):
            rewards, user = checked_rewards(history), self._user(name)
            shown = [self._catalogue.find("video", video, self._knows_all) for video, _ in history]
            batches[len(shown), self._kind(user)].append((place, user, shown, rewards))
        answers: list[list[Any]] = [[] for _ in users]
        for rows in batches.values():
            for start in range(0, len(rows), _USERS_AT_ONCE):
                places, numbers, actions, feedback = zip(*rows[start : start + _USERS_AT_ONCE], strict=True)
                batch, action = torch.tensor(numbers), torch.tensor(actions, dtype=torch.long)
                allowed = self._allowed(batch, action[:, :0] if repeats else action, pool, unseen)
                request = Request(
                    batch, [users[place] for place in places], action, torch.tensor(feedback), pool, allowed, k
                )
                videos, values = self._scores(request)
                best = values.topk(min(k, values.shape[1]))
                ranked = zip(places, videos.gather(1, best.indices).tolist(), best.values.tolist(), strict=True)
                for place, chosen, earned in ranked:
                    pairs = [
                        (self.all_videos[v], value)
                        for v, value in zip(chosen, earned, strict=True)
                        if value > -math.inf
                    ]
                    answers[place] = pairs if scores else [video for video, _ in pairs]
        return answers

    def _user(self, name: User) -> int:
        if not (name is None or isinstance(name, Mapping)):
            return self._catalogue.find("user", name, self._knows_all)
        if not self._knows_strangers:
            raise UserError("this run cannot serve a new user; train one with the default head and encoder")
        return self._stranger

    def _pool(self, candidates: Pool) -> slice | Tensor:
        if isinstance(candidates, str) and candidates != "all":
            raise UserError('candidates are a list of ids, "all", or None for the environment\'s videos')
        if candidates is None or isinstance(candidates, str):
            return slice(len(self.videos if candidates is None else self.all_videos))
        found = dict.fromkeys(self._catalogue.find("video", video, self._knows_all) for video in candidates)
        return torch.tensor(list(found), dtype=torch.long)

    def _allowed(self, user: Tensor, shown: Tensor, pool: slice | Tensor, unseen: bool) -> Tensor:
        """[users, pool], bool."""
        allowed = torch.ones(len(user), self._video_count, dtype=torch.bool).scatter_(1, shown, False)
        for row, number in enumerate(user.tolist() if unseen else ()):
            if number != self._stranger:
                allowed[row, self._number_of[self._run.log.videos_of(self._catalogue.all_users[number])]] = False
        return allowed[:, pool]

    def _kind(self, user: int) -> object:
        """Users of one kind can be scored together."""
        return None

    @abstractmethod
    def _scores(self, request: Request) -> tuple[Tensor, Tensor]:
        """The videos that were scored and their scores, which are -inf for those that are not allowed."""

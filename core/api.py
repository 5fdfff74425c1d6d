"""Recommendations from a saved run, in the data's own ids. No data file is read.

recommender = load("saved_models/KuaishouEnv-v0/CIRS/CIRS")
recommender.recommend(user=21, history=[(103, 0.0), (109, 1.0)], k=5)
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from core.policy.actor import Actor
from core.policy.kuaishou import VideoActor
from core.registry import load_plugins
from core.saved import open_run
from core.user_model.kuaishou import VideoModel
from environments.rules import MAX_TURNS
from environments.VirtualTaobao.simulator import ACTION_WIDTH, USER_WIDTH
from util.errors import UserError
from util.runs import RunFolder

History = Sequence[tuple[Any, float]]  # (what was shown, its reward), oldest first
_USERS_AT_ONCE = 512


def _rewards(history: History) -> list[float]:
    try:
        rewards = [float(reward) for _, reward in history]
    except (TypeError, ValueError) as error:
        raise UserError("a history is a list of (what was shown, its reward) pairs") from error
    if len(rewards) > MAX_TURNS or not all(map(math.isfinite, rewards)):
        raise UserError(f"a history has at most {MAX_TURNS} turns, each with a finite reward")
    return rewards


class Recommender:
    """A Kuaishou policy, or a static model, which ranks by predicted interest."""

    def __init__(self, model: VideoModel, actor: VideoActor | None) -> None:
        self._catalogue, self._actor, self._interest = model.catalogue, actor, model.matrix
        self.users: list = model.catalogue.env_user_ids.tolist()
        self.videos: list = model.catalogue.env_video_ids[:-1].tolist()

    def recommend(self, user: Any, history: History = (), k: int = 1, *, repeats: bool = False) -> list:
        """The `k` best videos for the next turn, best first. Those in `history` are left out unless `repeats`."""
        return self.recommend_many([user], [history], k, repeats=repeats)[0]

    @torch.inference_mode()
    def recommend_many(
        self, users: Sequence, histories: Sequence[History], k: int = 1, *, repeats: bool = False
    ) -> list[list]:
        """`recommend` for each user and history. The histories may differ in length."""
        if k < 1 or len(users) != len(histories):
            raise UserError("k must be at least 1, and there must be one history for each user")
        find, batches = self._catalogue.find, defaultdict(list)
        for place, (user, history) in enumerate(zip(users, histories, strict=True)):
            rewards = _rewards(history)
            shown = [find("video", video) for video, _ in history]
            batches[len(shown), place // _USERS_AT_ONCE].append((place, find("user", user), shown, rewards))
        answers: list[list] = [[] for _ in range(len(users))]
        for batch in batches.values():
            places, user, actions, reward = zip(*batch, strict=True)
            action = torch.tensor(actions, dtype=torch.long)
            scores = self._scores(torch.tensor(user), action, torch.tensor(reward))
            if not repeats:
                scores.scatter_(1, action, -torch.inf)
            best = scores.topk(min(k, len(self.videos)))
            for place, values, videos in zip(places, best.values.tolist(), best.indices.tolist(), strict=True):
                answers[place] = [self.videos[v] for v, value in zip(videos, values, strict=True) if value > -math.inf]
        return answers

    def _scores(self, user: Tensor, action: Tensor, reward: Tensor) -> Tensor:
        if self._actor is None:
            return self._interest[user]
        return self._actor.scores(user, *self._actor.after(user, action, reward))


class Ranker:
    """A Taobao policy."""

    def __init__(self, actor: Actor) -> None:
        self._actor = actor

    @torch.inference_mode()
    def recommend(self, user: Sequence[float], history: History = ()) -> np.ndarray:
        """The next page's 27 ranking weights, for a user's 88 features and their earlier (weights, clicks)."""
        reward = torch.tensor([_rewards(history)])
        if np.shape(user) != (USER_WIDTH,) or any(np.shape(weights) != (ACTION_WIDTH,) for weights, _ in history):
            raise UserError(f"a user is {USER_WIDTH} features, and a page is {ACTION_WIDTH} weights")
        action = torch.tensor(np.array([weights for weights, _ in history], np.float32)).view(1, -1, ACTION_WIDTH)
        features, cues = self._actor.after(torch.tensor(np.array([user], np.float32)), action, reward)
        return self._actor.distribution(features, cues, cues[:, :0]).mode()[0].numpy()


def load(run: str | Path, *, plugins: Iterable[str] = ()) -> Recommender | Ranker:
    """Open the folder of a run. `plugins` are the files that it was trained with, if any."""
    load_plugins(plugins)
    saved = open_run(RunFolder(Path(run)), torch.device("cpu"))
    if isinstance(saved.model, VideoModel):
        return Recommender(saved.model, saved.actor if isinstance(saved.actor, VideoActor) else None)
    if isinstance(saved.actor, Actor):
        return Ranker(saved.actor)
    raise UserError(f"{run}: of Taobao's runs, only policies with a state tracker can be served")

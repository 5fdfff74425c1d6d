"""Recommendations from a saved run, in the data's own ids. No data file is read."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from core.policy.actor import Actor
from core.policy.catalogue_heads import CatalogueHead
from core.runs.saved import SavedRun
from core.user_model.kuaishou import VideoModel
from environments.rules import MAX_TURNS
from environments.VirtualTaobao.simulator import ACTION_WIDTH, USER_WIDTH
from util.errors import UserError

Id = int | str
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
    """A policy in a catalogue, or a static model, which ranks by predicted interest."""

    def __init__(self, model: VideoModel, actor: Actor | None) -> None:
        self._catalogue, self._actor, self._interest = model.catalogue, actor, model.matrix
        self.users: list[Id] = model.catalogue.env_user_ids.tolist()
        self.videos: list[Id] = model.catalogue.env_video_ids[:-1].tolist()

    def recommend(self, user: Id, history: History = (), k: int = 1, *, repeats: bool = False) -> list[Id]:
        """The `k` best videos for the next turn, best first. Those in `history` are left out unless `repeats`."""
        return self.recommend_many([user], [history], k, repeats=repeats)[0]

    @torch.inference_mode()
    def recommend_many(
        self, users: Sequence[Id], histories: Sequence[History], k: int = 1, *, repeats: bool = False
    ) -> list[list[Id]]:
        """`recommend` for each user and history. The histories may differ in length."""
        if k < 1 or len(users) != len(histories):
            raise UserError("k must be at least 1, and there must be one history for each user")
        find, batches = self._catalogue.find, defaultdict(list)
        for place, (user, history) in enumerate(zip(users, histories, strict=True)):
            rewards = _rewards(history)
            shown = [find("video", video) for video, _ in history]
            batches[len(shown), place // _USERS_AT_ONCE].append((place, find("user", user), shown, rewards))
        answers: list[list[Id]] = [[] for _ in range(len(users))]
        for batch in batches.values():
            places, indices, actions, reward = zip(*batch, strict=True)
            action = torch.tensor(actions, dtype=torch.long)
            scores = self._scores(torch.tensor(indices), action, torch.tensor(reward))
            if not repeats:
                scores.scatter_(1, action, -torch.inf)
            best = scores.topk(min(k, len(self.videos)))
            for place, values, videos in zip(places, best.values.tolist(), best.indices.tolist(), strict=True):
                answers[place] = [self.videos[v] for v, value in zip(videos, values, strict=True) if value > -math.inf]
        return answers

    def _scores(self, user: Tensor, action: Tensor, reward: Tensor) -> Tensor:
        if self._actor is None:
            return self._interest[user]
        head = self._actor.head
        assert isinstance(head, CatalogueHead)
        return head.scores(*self._actor.after(user, action, reward))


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
        features, view = self._actor.after(torch.tensor(np.array([user], np.float32)), action, reward)
        return self._actor.head.distribution(features, view).mode()[0].clamp(-1, 1).numpy()


def serve(run: SavedRun) -> Recommender | Ranker:
    if not run.is_trained:
        raise run.unfinished()
    if isinstance(run.model, VideoModel) and isinstance(run.policy, Actor | None):
        return Recommender(run.model, run.policy)
    if isinstance(run.policy, Actor):
        return Ranker(run.policy)
    raise UserError(f"{run.folder.path}: only policies with a state tracker, and a catalogue's user models, are served")

"""Recommendations from a saved run, in the data's own ids. No data file is read."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, overload

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from core.planning.catalogue import CatalogueReward
from core.planning.outlook import Candidates, Outlook
from core.planning.reward import planning_reward
from core.policy.actor import Actor
from core.policy.catalogue_heads import CatalogueHead
from core.policy.encoders import FactorEncoder
from core.policy.guided import GuidedHead, GuidedSessions
from core.runs.saved import SavedRun
from core.user_model.kuaishou import VideoModel
from environments.catalogue import attributes
from environments.rules import MAX_TURNS
from environments.VirtualTaobao.simulator import ACTION_WIDTH, USER_WIDTH
from util.errors import UserError

Id = int | str
User = Id | Mapping[str, object] | None  # an id, a new user's attributes, or a new user
History = Sequence[tuple[Any, float]]  # (a video's id or Taobao's weights, its reward), oldest first
Pool = Iterable[Id] | Literal["all"] | None
_USERS_AT_ONCE = 32
_SCORED_WHOLE = 4096  # more candidates than this are first narrowed down by the factors of tastes
_RETRIEVED = 1024


def _rewards(history: History) -> list[float]:
    try:
        rewards = [float(reward) for _, reward in history]
    except (TypeError, ValueError) as error:
        raise UserError("a history is a list of (what was shown, its reward) pairs") from error
    if len(rewards) > MAX_TURNS or not all(map(math.isfinite, rewards)):
        raise UserError(f"a history has at most {MAX_TURNS} turns, each with a finite reward")
    return rewards


class Recommender:
    """A policy in a catalogue, or a user model, which ranks by predicted interest."""

    def __init__(self, run: SavedRun, model: VideoModel, actor: Actor | None) -> None:
        self._run, self._actor, self._catalogue = run, actor, (catalogue := model.catalogue)
        head = actor.head if actor else None
        reward = head.reward if isinstance(head, GuidedHead) else planning_reward(run.options, model)
        assert isinstance(reward, CatalogueReward)
        self._reward, self._people = reward, reward.people
        # Embeddings of ids, and heads with an output for each video, know only the environment.
        self._knows_all = not actor or (isinstance(head, GuidedHead) and isinstance(actor.encoder, FactorEncoder))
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
            rewards, user = _rewards(history), self._user(name)
            shown = [self._catalogue.find("video", video, self._knows_all) for video, _ in history]
            batches[len(shown), bool(self._people.known[user])].append((place, user, shown, rewards))
        answers: list[list[Any]] = [[] for _ in users]
        for rows in batches.values():
            for start in range(0, len(rows), _USERS_AT_ONCE):
                places, numbers, actions, feedback = zip(*rows[start : start + _USERS_AT_ONCE], strict=True)
                batch, action = torch.tensor(numbers), torch.tensor(actions, dtype=torch.long)
                allowed = self._allowed(batch, action[:, :0] if repeats else action, pool, unseen)
                videos, values = self._scores(
                    self._outlook(batch, [users[place] for place in places]),
                    action,
                    torch.tensor(feedback),
                    pool,
                    allowed,
                    k,
                )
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
        if not ((self._knows_all and self._people.model.tastes) or (self._actor and self._actor.anonymous)):
            raise UserError("this run cannot serve a new user; train one with the default head and encoder")
        return self._people.stranger

    def _suggested(self, described: Mapping[str, object]) -> Tensor:
        """The taste that a new user's attributes suggest."""
        tastes, catalogue = self._people.model.tastes, self._catalogue
        if (
            not tastes
            or tastes.by_attribute is None
            or catalogue.user_questions is None
            or catalogue.user_answers is None
        ):
            raise UserError("this run's data has no users' attributes; build it with --user_features, or give None")
        names = attributes.columns_of(questions := catalogue.user_questions.tolist())
        if unknown := [name for name in described if name not in names]:
            raise UserError(f"unknown attribute {unknown[0]!r}: the data has {', '.join(names)}")
        found = attributes.answers(pd.DataFrame([described]), questions)
        return torch.from_numpy(attributes.centred(found, catalogue.user_answers))[0] @ tastes.by_attribute

    def _outlook(self, user: Tensor, names: list[User]) -> Outlook:
        """A user model by itself adapts only to users whom it does not know."""
        actor, people = self._actor, self._people
        adapt = self._reward.options.adapt if actor else not people.known[user[0]]
        outlook = Outlook(self._reward, actor.told(user) if actor else user, people.anywhere, adapt)
        for row, name in enumerate(names):
            if isinstance(name, Mapping):
                if not (outlook.belief and self._knows_all):
                    raise UserError("this run cannot use a new user's attributes; train one with the default options")
                outlook.belief.mean[row] = self._suggested(name)
        return outlook

    def _pool(self, candidates: Pool) -> slice | Tensor:
        if isinstance(candidates, str) and candidates != "all":
            raise UserError('candidates are a list of ids, "all", or None for the environment\'s videos')
        if candidates is None or isinstance(candidates, str):
            return slice(len(self.videos if candidates is None else self.all_videos))
        found = dict.fromkeys(self._catalogue.find("video", video, self._knows_all) for video in candidates)
        return torch.tensor(list(found), dtype=torch.long)

    def _allowed(self, user: Tensor, shown: Tensor, pool: slice | Tensor, unseen: bool) -> Tensor:
        """[users, pool], bool."""
        allowed = torch.ones(len(user), self._people.blank, dtype=torch.bool).scatter_(1, shown, False)
        for row, number in enumerate(user.tolist() if unseen else ()):
            if number != self._people.stranger:
                allowed[row, self._number_of[self._run.log.videos_of(self._catalogue.all_users[number])]] = False
        return allowed[:, pool]

    def _retrieved(self, outlook: Outlook, videos: Tensor, pool: slice | Tensor, allowed: Tensor, k: int) -> Tensor:
        """The places in the pool that the factors alone put first, which takes one product."""
        people, z = self._people, self._people.coordinates[outlook.user]
        z = z + outlook.belief.mean if outlook.belief else z
        rough = torch.addmm(people.mean[pool], z, people.factors[pool].T) + outlook.bonus(videos)
        count = min(max(_RETRIEVED, 2 * k), videos.shape[1])
        return torch.from_numpy(rough.masked_fill_(~allowed, -torch.inf).numpy().argpartition(-count)[:, -count:])

    def _scores(
        self, outlook: Outlook, action: Tensor, reward: Tensor, pool: slice | Tensor, allowed: Tensor, k: int
    ) -> tuple[Tensor, Tensor]:
        """The videos that were scored and their scores, which are -inf for those that are not allowed."""
        actor, people, user = self._actor, self._people, outlook.user
        videos = torch.arange(people.blank)[pool].expand(len(user), -1)
        if actor and isinstance(actor.head, CatalogueHead):
            values = actor.head.scores(*actor.after(actor.head.begin(user, False), action, reward))[:, pool]
            return videos, values.masked_fill(~allowed, -torch.inf)

        if actor:
            head = actor.head
            assert isinstance(head, GuidedHead)
            tag_weights = head.tag_weights(*actor.after(GuidedSessions(head, outlook), action, reward))
        else:
            outlook.record(action, reward)
        if videos.shape[1] > _SCORED_WHOLE and people.model.tastes:
            places = self._retrieved(outlook, videos, pool, allowed, k)
            videos, allowed = videos.gather(1, places), allowed.gather(1, places)
        scored = Candidates(videos, outlook.first_guess(videos), torch.embedding(people.factors, videos))
        if actor:
            assert isinstance(head, GuidedHead)
            tags = torch.embedding(people.tags, videos).float()
            if head.options.by_item:
                shown = (videos.unsqueeze(2) == action.unsqueeze(1)).any(2)
                values = head.item_scores(*head.of_items(outlook, scored, shown))
            else:
                values = head.log_prior(outlook, scored)
            values = values + (tags @ tag_weights.unsqueeze(2)).squeeze(2)
        else:
            values = outlook.interest(scored)
        return videos, values.masked_fill(~allowed, -torch.inf)


class Ranker:
    """A Taobao policy."""

    def __init__(self, actor: Actor) -> None:
        self._actor = actor

    @torch.inference_mode()
    def recommend(self, user: Sequence[float], history: History = ()) -> np.ndarray:
        """The next page's 27 ranking weights, for a user's 88 features and their earlier (weights, clicks)."""
        reward, head = torch.tensor([_rewards(history)]), self._actor.head
        if np.shape(user) != (USER_WIDTH,) or any(np.shape(weights) != (ACTION_WIDTH,) for weights, _ in history):
            raise UserError(f"a user is {USER_WIDTH} features, and a page is {ACTION_WIDTH} weights")
        action = torch.tensor(np.array([weights for weights, _ in history], np.float32)).view(1, -1, ACTION_WIDTH)
        sessions = head.begin(torch.tensor(np.array([user], np.float32)), False)
        return sessions.action(head.distribution(*self._actor.after(sessions, action, reward)).mode())[0].numpy()


def serve(run: SavedRun) -> Recommender | Ranker:
    if not run.is_trained:
        raise run.unfinished()
    policy = run.policy
    if isinstance(run.model, VideoModel):
        if policy is None or (isinstance(policy, Actor) and isinstance(policy.head, CatalogueHead | GuidedHead)):
            return Recommender(run, run.model, policy)
    elif isinstance(policy, Actor):
        return Ranker(policy)
    raise UserError(f"{run.folder.path}: only policies with a state tracker, and a catalogue's user models, are served")

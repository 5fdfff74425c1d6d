"""Serving a saved run: how each kind of policy scores what is asked of it. No data file is read."""

from collections.abc import Mapping, Sequence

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
from core.policy.window import WindowPolicy
from core.runs.recommender import History, Recommender, Request, User, checked_rewards
from core.runs.saved import SavedRun
from core.runs.stopping import is_trained
from core.user_model.kuaishou import VideoModel
from environments.catalogue import attributes
from environments.catalogue.data import Catalogue
from environments.VirtualTaobao.simulator import ACTION_WIDTH, USER_WIDTH
from util.errors import UserError

_SCORED_WHOLE = 4096  # more candidates than this are first narrowed down by the factors of tastes
_RETRIEVED = 1024
_NO_ATTRIBUTES = "this run cannot use a new user's attributes; train one with the default options"


class _ByWindow(Recommender):
    def __init__(self, run: SavedRun, catalogue: Catalogue, policy: WindowPolicy) -> None:
        super().__init__(run, catalogue, False, policy.state.anonymous)
        self._policy = policy

    def _scores(self, request: Request) -> tuple[Tensor, Tensor]:
        user, names, action, reward, pool, allowed, _ = request
        if any(isinstance(name, Mapping) for name in names):
            raise UserError(_NO_ATTRIBUTES)
        barred = torch.ones(len(user), len(self.videos), dtype=torch.bool)
        barred[:, pool] = ~allowed
        values = self._policy.after(user, action, reward, barred)
        return torch.arange(len(self.videos)).expand_as(values), values


class _ByModel(Recommender):
    """An actor, or a user model by itself, which ranks by predicted interest."""

    def __init__(self, run: SavedRun, model: VideoModel, actor: Actor | None) -> None:
        head = actor.head if actor else None
        reward = head.reward if isinstance(head, GuidedHead) else planning_reward(run.options, model)
        assert isinstance(reward, CatalogueReward)
        self._actor, self._reward, self._people = actor, reward, reward.people
        # Embeddings of ids, and heads with an output for each video, know only the environment.
        knows_all = not actor or (isinstance(head, GuidedHead) and isinstance(actor.encoder, FactorEncoder))
        super().__init__(
            run, model.catalogue, knows_all, bool((knows_all and model.tastes) or (actor and actor.anonymous))
        )

    def _kind(self, user: int) -> object:
        return bool(self._people.known[user])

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
        outlook = Outlook(self._reward, actor.told_to_head(user) if actor else user, people.anywhere, adapt)
        for row, name in enumerate(names):
            if isinstance(name, Mapping):
                if not (outlook.belief and self._knows_all):
                    raise UserError(_NO_ATTRIBUTES)
                outlook.belief.mean[row] = self._suggested(name)
        return outlook

    def _retrieved(self, outlook: Outlook, videos: Tensor, pool: slice | Tensor, allowed: Tensor, k: int) -> Tensor:
        """The places in the pool that the factors alone put first, which takes one product."""
        people, z = self._people, self._people.coordinates[outlook.user]
        z = z + outlook.belief.mean if outlook.belief else z
        rough = torch.addmm(people.mean[pool], z, people.factors[pool].T) + outlook.bonus(videos)
        count = min(max(_RETRIEVED, 2 * k), videos.shape[1])
        return torch.from_numpy(rough.masked_fill_(~allowed, -torch.inf).numpy().argpartition(-count)[:, -count:])

    def _scores(self, request: Request) -> tuple[Tensor, Tensor]:
        user, names, action, reward, pool, allowed, k = request
        outlook = self._outlook(user, names)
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
                turns = max(head.options.max_turn, outlook.turn + 1 + head.lags)  # a served session has no known end
                shown = (videos.unsqueeze(2) == action.unsqueeze(1)).any(2)
                values = head.item_scores(*head.of_items(outlook, scored, shown, turns))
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
        reward, head = torch.tensor([checked_rewards(history)]), self._actor.head
        if np.shape(user) != (USER_WIDTH,) or any(np.shape(weights) != (ACTION_WIDTH,) for weights, _ in history):
            raise UserError(f"a user is {USER_WIDTH} features, and a page is {ACTION_WIDTH} weights")
        action = torch.tensor(np.array([weights for weights, _ in history], np.float32)).view(1, -1, ACTION_WIDTH)
        sessions = head.begin(torch.tensor(np.array([user], np.float32)), False)
        return sessions.action(head.distribution(*self._actor.after(sessions, action, reward)).mode())[0].numpy()


def serve(run: SavedRun) -> Recommender | Ranker:
    if not is_trained(run.options, run.checkpoint):
        raise run.unfinished()
    policy = run.policy
    if isinstance(policy, WindowPolicy) and run.catalogue:
        return _ByWindow(run, run.catalogue, policy)
    if isinstance(run.model, VideoModel):
        if policy is None or (isinstance(policy, Actor) and isinstance(policy.head, CatalogueHead | GuidedHead)):
            return _ByModel(run, run.model, policy)
    elif isinstance(policy, Actor):
        return Ranker(policy)
    raise UserError(f"{run.folder.path}: only policies with a state tracker, and a catalogue's user models, are served")

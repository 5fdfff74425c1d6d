"""Playing a user model as it is, with no policy: the static baselines."""

import torch
from torch import Tensor

from core.baselines.imitation import Imitator
from core.baselines.reranking import Reranker
from core.baselines.temperature import Temperatures
from core.config.options import CatalogueFit, FitOptions
from core.planning.search import best_of
from core.policy.distributions import Categorical
from core.tasks import CatalogueTask, Task
from core.user_model.base import UserModel
from core.user_model.kuaishou import VideoModel
from core.user_model.taobao import ClickModel
from environments.catalogue.world import ByUser, CatalogueWorld
from environments.rollout import Agent, Protocol, Turn
from environments.VirtualTaobao.agents import WeightAgent
from environments.world import spread, take


class ScoreAgent:
    """Takes the best of [users, videos] scores, or samples their softmax if there is a temperature.

    With probability `epsilon` it shows a uniform allowed video. With `ucb` it adds sqrt(2 ln T / c_i), over counts of
    recommendations that start at 1, are shared by the episodes and are updated after each turn.
    """

    def __init__(
        self, scores: Tensor | ByUser, *, temperature: float | None = None, epsilon: float = 0, ucb: bool = False
    ) -> None:
        self.scores, self.temperature, self.epsilon, self.ucb = scores, temperature, epsilon, ucb

    def begin(self, world: CatalogueWorld, no_repeat: bool) -> None:
        self.no_repeat, self.allowed = no_repeat, self.scores[world.user]
        self.counts = torch.ones(world.videos, device=world.device)

    def bonus(self) -> Tensor:
        return (2 * self.counts.sum().log() / self.counts).sqrt()

    def act(self, world: CatalogueWorld, turn: Turn) -> Tensor:
        scores = take(self.allowed, world.rows)
        if self.ucb:
            scores = scores + self.bonus()
        chosen = scores.argmax(1) if self.temperature is None else Categorical(scores / self.temperature).sample()
        if self.epsilon:
            uniform = Categorical(scores.clamp(max=-1e30)).sample()  # every finite score becomes the same
            chosen = torch.where(torch.rand(len(chosen), device=world.device) < self.epsilon, uniform, chosen)
        action = spread(chosen, world.rows, len(world.user))
        if self.ucb:
            self.counts.index_add_(0, action, turn.alive.float())
        if self.no_repeat:
            self.allowed.scatter_(1, action.unsqueeze(1), -torch.inf)
        return action


class StaticPlayer:
    """Gives the model's agent for each protocol of a task."""

    def __init__(self, task: Task, model: UserModel, watched: bool = False) -> None:
        """If it is only `watched`, it plays the same few users in every protocol, and needs no other's scores."""
        self.task, self.model, self.watched = task, model, watched
        self._rows: tuple[Tensor, Tensor] | None = None
        self.temperatures = None
        if isinstance(task, CatalogueTask) and isinstance(model, VideoModel):
            self.temperatures = Temperatures(task, model, users=32 if watched else 128)

    def _watched_rows(self, user: Tensor) -> Tensor:
        assert isinstance(self.model, VideoModel)
        if self._rows is None or not torch.equal(self._rows[0], user):
            self._rows = user, self.model.rows(user)
        return self._rows[1].clone()

    def __call__(self, protocol: Protocol) -> Agent:
        model, options = self.model, self.task.options
        assert isinstance(options, FitOptions)
        if isinstance(model, Imitator):
            return WeightAgent(lambda world: model.action(world.observe()), options.epsilon)
        if isinstance(model, ClickModel):
            return WeightAgent(best_of(model.favourites, model.interest, rule_aware=False), options.epsilon)
        assert isinstance(model, VideoModel) and isinstance(options, CatalogueFit) and self.temperatures
        temperature = (options.temperature or self.temperatures.best(protocol)) if options.is_softmax else None
        scores = ByUser(self._watched_rows) if self.watched else model.matrix
        if options.rerank != "none":
            return Reranker(scores, options)
        return ScoreAgent(scores, temperature=temperature, epsilon=options.epsilon, ucb=options.is_ucb)

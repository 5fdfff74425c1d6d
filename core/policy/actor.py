"""The policy network, and the agent that plays it."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from core.config.options import CataloguePlan, RunOptions
from core.planning.population import Population
from core.planning.reward import PlanningReward
from core.policy import packing
from core.policy.encoders import Encoder, FactorEncoder, IdEncoder, TaobaoEncoder
from core.policy.heads import Head, Sessions, View, orthogonal
from core.policy.trackers import Cache, Tracker
from core.registry import HEADS, TRACKERS, option
from core.user_model.base import UserModel
from core.user_model.kuaishou import VideoModel
from environments.catalogue.data import Catalogue
from environments.rollout import Agent, Turn
from environments.world import World, spread, take


class Policy(nn.Module, ABC):
    """What a learner trains, and a run saves."""

    @abstractmethod
    def agent(self, options: RunOptions) -> Agent:
        """For a test with these options."""

    def connect(self, reward: PlanningReward) -> None:
        """Called whenever a policy with a user model has been built or opened."""


def _encoder(options: Tracker.Options, known: UserModel | Catalogue) -> Encoder:
    if not (isinstance(options, CataloguePlan) and isinstance(known, VideoModel | Catalogue)):
        return TaobaoEncoder(options.dim_model)
    if isinstance(known, Catalogue) or options.encoder == "ids":
        catalogue = known if isinstance(known, Catalogue) else known.catalogue
        return IdEncoder(catalogue, options.dim_model, options.embedding_std)
    return FactorEncoder(Population(known, options.new_users), options.dim_model)


class StateNetwork(nn.Module):
    """From a user and their history to features: encoder, tracker and shared layers."""

    class Options(Head.Options, Tracker.Options):
        tracker: str = option("transformer", "the state tracker", registry=TRACKERS)
        dim_state: int = option(20, "width of the state", low=1, high=4096)
        is_greedy: bool = option(True, "play the most likely action at test", off="not_greedy", at_test=True)

    def __init__(self, options: Options, known: UserModel | Catalogue, context_width: int = 0) -> None:
        super().__init__()
        width = options.dim_model
        self.gate = nn.Linear(1 + width, width)
        self.tracker = TRACKERS.find(options.tracker, options.kind, Tracker)(options)
        self.readout = nn.Linear(width, options.dim_state)
        widths = (options.dim_state + context_width, *options.hidden_sizes)
        self.shared = nn.ModuleList(map(orthogonal, widths[:-1], widths[1:]))
        self.encoder = _encoder(options, known)
        self.anonymous = isinstance(options, CataloguePlan) and options.new_users

    def told(self, user: Tensor) -> Tensor:
        """What the policy is told of who the users are. With `--new_users`, they all look alike."""
        return torch.zeros_like(user) if self.anonymous else user

    def user_token(self, user: Tensor) -> Tensor:
        return self.encoder.user_vector(self.told(user))

    def action_token(self, action: Tensor, reward: Tensor) -> Tensor:
        """sigmoid(W [r; a]) * a"""
        vector = self.encoder.action_vector(action)
        return self.gate(torch.cat((reward.unsqueeze(-1), vector), -1)).sigmoid() * vector

    def features(self, tracked: Tensor, context: Tensor) -> Tensor:
        hidden = torch.cat((self.readout(tracked), context), 1)
        for layer in self.shared:
            hidden = layer(hidden).relu_()
        return hidden


class Actor(StateNetwork, Policy):
    """CIRS's policy: a state network and a head."""

    class Options(StateNetwork.Options):
        head: str = option("guided", "the actor's output; plain is the paper's", registry=HEADS)

    def __init__(self, options: Options, model: UserModel) -> None:
        head = HEADS.find(options.head, options.kind, Head)
        super().__init__(options, model, head.context_width(options, model))
        self.head = head(options, model)

    def agent(self, options: RunOptions) -> "ActorAgent":
        assert isinstance(options, Actor.Options)
        return ActorAgent(self, greedy=options.is_greedy)

    def connect(self, reward: PlanningReward) -> None:
        self.head.connect(reward)

    def told_to_head(self, user: Tensor) -> Tensor:
        """With `--min_cv` the head needs even a new user's number, which says nothing of their taste."""
        return self.told(user) if vars(self.head.options).get("min_cv") is None else user

    def track(self, user: Tensor, action: Tensor, reward: Tensor, lengths: np.ndarray) -> Tensor:
        """The tracker's output before each step, in one causal pass. Steps [steps, ...] run episode by episode."""
        steps, episodes, device = len(action), len(lengths), user.device
        grid, turn = self.tracker.lay_out(lengths), packing.turns_of(lengths)
        place = grid.starts.repeat(lengths) + turn  # [steps], in the flattened grid

        # A step's token is that of the step before it, or the user's at the first turn.
        tokens = torch.cat((self.action_token(action, reward), self.user_token(user)))  # [steps + episodes]
        token_at, turn_at = np.zeros((2, math.prod(grid.shape)), np.int64)
        token_at[place], turn_at[place] = np.arange(steps) - 1, turn
        token_at[grid.starts] = steps + np.arange(episodes)

        laid_out = tokens.index_select(0, torch.from_numpy(token_at).to(device)).unflatten(0, grid.shape)
        tracked = self.tracker.over_grid(laid_out, torch.from_numpy(turn_at).to(device).view(grid.shape))
        return tracked.flatten(0, 1).index_select(0, torch.from_numpy(place).to(device))

    def after(self, sessions: Sessions, action: Tensor, reward: Tensor) -> tuple[Tensor, View]:
        """The features and the head's view for the turn that follows a history [episodes, turns, ...]."""
        sessions.replay(action, reward)
        view = sessions.view(action.shape[1])
        tokens = torch.cat((self.user_token(sessions.user).unsqueeze(1), self.action_token(action, reward)), 1)
        return self.features(self.tracker(tokens)[:, -1], view.context), view


class Decision(NamedTuple):
    """One turn of a rollout, kept so that the update need not compute it again. [episodes, ...] each."""

    view: View
    features: Tensor
    choice: Tensor
    log_prob: Tensor


class ActorAgent:
    """Plays an actor turn by turn, through the tracker's cache."""

    def __init__(self, actor: Actor, *, greedy: bool = False, record: bool = False) -> None:
        self.actor, self.greedy, self.record = actor, greedy, record

    def begin(self, world: World, no_repeat: bool) -> None:
        self.actor.head.expect_turns(world.rules.max_turn)
        self.sessions: Sessions = self.actor.head.begin(self.actor.told_to_head(world.user), no_repeat)
        self.cache: Cache = {}
        self.decisions: list[Decision] = []

    def act(self, world: World, turn: Turn) -> Tensor:
        actor, episodes, rows = self.actor, len(world.user), world.rows
        if turn.number:
            self.sessions.record(self.action, turn.feedback)
            token = actor.action_token(self.action, turn.feedback)
        else:
            token = actor.user_token(world.user)
        view = self.sessions.view(turn.number)
        features = actor.features(
            actor.tracker.step(token, turn.number, world.rules.max_turn, self.cache), view.context
        )

        distribution = actor.head.distribution(take(features, rows), View(*(take(each, rows) for each in view)))
        chosen = distribution.mode() if self.greedy else distribution.sample()
        choice = spread(chosen, rows, episodes)
        if self.record:
            self.decisions.append(
                Decision(view, features, choice, spread(distribution.log_prob(chosen), rows, episodes))
            )
        self.action: Tensor = self.sessions.action(choice)
        return self.action

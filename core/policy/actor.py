"""The policy network, and the agent that plays it."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

import core.policy.trackers  # noqa: F401  (registers the built-in trackers)
from core.distributions import Categorical, Gaussian
from core.options import Plan
from core.registry import TRACKERS
from core.rollout import Turn
from environments.rules import Rules
from environments.world import World, spread, take


class Menu(Protocol):
    """What the episodes of one rollout can still choose from."""

    def offer(self) -> Tensor:
        """[episodes, ...]: what the head needs to know of that. It must not change afterwards."""

    def serve(self, choice: Tensor) -> Tensor:
        """The action that each choice stands for."""


class Decision(NamedTuple):
    """One turn of a rollout, kept so that the update need not compute it again. [episodes, ...] each."""

    cues: Tensor
    offer: Tensor
    features: Tensor
    choice: Tensor
    log_prob: Tensor


def orthogonal(inputs: int, outputs: int, gain: float = 1) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


class Actor(nn.Module, ABC):
    """Tokens, tracker, shared layers and head. A subclass says how users and actions go in, and how choices come out.

    Cues are inputs that bypass the tracker, computed from the last `memory` actions.
    """

    blank: Tensor  # stands for an action before the first turn

    def __init__(self, options: Plan, blank: Tensor, cue_width: int = 0, memory: int = 0) -> None:
        super().__init__()
        self.options, self.memory = options, memory
        self.gate = nn.Linear(1 + options.dim_model, options.dim_model)
        self.tracker = TRACKERS[options.tracker](options)
        self.readout = nn.Linear(options.dim_model, options.dim_state)
        widths = (options.dim_state + cue_width, *options.hidden_sizes)
        self.shared = nn.ModuleList(map(orthogonal, widths[:-1], widths[1:]))
        self.register_buffer("blank", blank, persistent=False)

    @abstractmethod
    def user_token(self, user: Tensor) -> Tensor: ...

    @abstractmethod
    def action_vector(self, action: Tensor) -> Tensor: ...

    @abstractmethod
    def menu(self, user: Tensor, no_repeat: bool) -> Menu: ...

    @abstractmethod
    def distribution(self, features: Tensor, cues: Tensor, offer: Tensor) -> Categorical | Gaussian: ...

    def cues(self, user: Tensor, recent: Tensor, turn: int) -> Tensor:
        """[episodes, cue width], from the recent actions [episodes, memory, ...], newest first."""
        return torch.empty(len(user), 0, device=user.device)

    def anneal(self, factor: float) -> None:
        """Before each epoch: `factor` is the share of the first learning rate that is left."""

    def practice_rules(self, epoch: int) -> Rules:
        """The rules of an epoch's training episodes. Tests always use the real ones."""
        return self.options

    def potential(self, user: Tensor, turns: int) -> Tensor:
        """[episodes, turns]: a guess at the return from each turn on. The critic only has to learn what it misses."""
        return torch.zeros(len(user), turns, device=user.device)

    def action_token(self, action: Tensor, reward: Tensor) -> Tensor:
        """sigmoid(W [r; a]) * a"""
        vector = self.action_vector(action)
        return self.gate(torch.cat((reward.unsqueeze(-1), vector), -1)).sigmoid() * vector

    def track(self, user: Tensor, action: Tensor, reward: Tensor, lengths: np.ndarray) -> Tensor:
        """The tracker's output before each step, in one causal pass. Steps [steps, ...] run episode by episode."""
        grid, firsts = self.tracker.lay_out(lengths), lengths.cumsum() - lengths
        step = np.arange(len(action))
        turn = step - firsts.repeat(lengths)
        places = grid.starts.repeat(lengths) + turn
        # A step's token is that of the step before it, or the user's at the first turn.
        layout = np.zeros((2, math.prod(grid.shape)), np.int64)
        layout[:, places] = step - 1, turn
        layout[0, grid.starts] = len(step) + np.arange(len(lengths))
        sources, turns = torch.from_numpy(layout).to(user.device)
        tokens = torch.cat((self.action_token(action, reward), self.user_token(user))).index_select(0, sources)
        tracked = self.tracker.over_grid(tokens.unflatten(0, grid.shape), turns.view(grid.shape))
        return tracked.flatten(0, 1).index_select(0, torch.from_numpy(places).to(user.device))

    def features(self, tracked: Tensor, cues: Tensor) -> Tensor:
        hidden = torch.cat((self.readout(tracked), cues), 1)
        for layer in self.shared:
            hidden = layer(hidden).relu_()
        return hidden

    def no_history(self, episodes: int) -> Tensor:
        return self.blank.expand(episodes, self.memory, *self.blank.shape)

    def after(self, user: Tensor, action: Tensor, reward: Tensor) -> tuple[Tensor, Tensor]:
        """Features and cues for the turn that follows a given history."""
        recent = torch.cat((action.flip(1), self.no_history(len(user))), 1)[:, : self.memory]
        cues = self.cues(user, recent, action.shape[1])
        tokens = torch.cat((self.user_token(user).unsqueeze(1), self.action_token(action, reward)), 1)
        return self.features(self.tracker(tokens)[:, -1], cues), cues


class PolicyAgent:
    """Plays an actor turn by turn, through the tracker's cache."""

    def __init__(self, actor: Actor, *, greedy: bool = False, record: bool = False) -> None:
        self.actor, self.greedy, self.record = actor, greedy, record

    def begin(self, world: World, no_repeat: bool) -> None:
        self.menu, self.recent = self.actor.menu(world.user, no_repeat), self.actor.no_history(len(world.user))
        self.cache: dict = {}
        self.decisions: list[Decision] = []

    def act(self, world: World, turn: Turn) -> Tensor:
        actor, episodes, number, rows = self.actor, len(world.user), turn.number, world.rows
        token = actor.action_token(self.action, turn.last_reward) if number else actor.user_token(world.user)
        cues, offer = actor.cues(world.user, self.recent, number), self.menu.offer()
        features = actor.features(actor.tracker.step(token, number, world.rules.max_turn, self.cache), cues)
        distribution = actor.distribution(take(features, rows), take(cues, rows), take(offer, rows))
        chosen = distribution.mode() if self.greedy else distribution.sample()
        choice = spread(chosen, rows, episodes)
        if self.record:
            log_prob = spread(distribution.log_prob(chosen), rows, episodes)
            self.decisions.append(Decision(cues, offer, features, choice, log_prob))
        self.action: Tensor = self.menu.serve(choice)
        if actor.memory:
            self.recent = torch.cat((self.action.unsqueeze(1), self.recent[:, :-1]), 1)
        return self.action

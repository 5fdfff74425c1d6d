"""What all environments share: a batch of episodes that advances by one tensor operation a turn."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Protocol

import numpy as np
import torch
from torch import Tensor

from environments.exits import ExitRule
from environments.rules import DATASETS, EXIT_RULES, Rules
from util.errors import UserError, notice


class Reward(Protocol):
    """A source of reward: the real users, or a model of them. It is asked before the world records the action."""

    @property
    def memory(self) -> int:
        """How many earlier actions it reads from `world.recent`."""

    def __call__(self, world: Any, action: Tensor, /) -> Tensor:
        """[episodes]. Each source takes the subclass of `World` that it was written for."""


class SimulatedUsers:
    """A source of reward whose users' feedback is another thing than the reward, which may hold bonuses too."""

    def begin(self, world: Any, /) -> None:
        """A new batch of episodes has begun."""

    def respond(self, world: Any, action: Tensor, reward: Tensor, /) -> Tensor:
        """The feedback, [episodes]. It is asked once a turn, after the reward."""
        return reward


def take(values: Tensor, rows: Tensor | None) -> Tensor:
    return values if rows is None else values.index_select(0, rows)


def spread(values: Tensor, rows: Tensor | None, episodes: int) -> Tensor:
    """The inverse of `take`, with zeros for the episodes that have ended."""
    return values if rows is None else values.new_zeros(episodes, *values.shape[1:]).index_copy_(0, rows, values)


class World(ABC):
    """Episodes of one environment. Stepping reads no tensor's value, so a GPU never waits for the host.

    user: [episodes, ...]
    turn: [episodes], the number of turns played
    recent: [episodes, memory, ...], the latest actions, newest first; `blank` where there is none yet
    feedback: [episodes], what the users made of the last turn. For real users it is the reward
    steps: the number of steps since `reset`, which no episode's turn exceeds
    rows: the episodes that still count, if a caller has said so. Work on the others may be skipped
    """

    kind: ClassVar[str]
    user: Tensor
    turn: Tensor
    recent: Tensor
    feedback: Tensor
    steps: int
    rows: Tensor | None

    def __init__(self, rules: Rules, reward: Reward, blank: Tensor) -> None:
        self.reward, self.blank, self.device = reward, blank, blank.device
        self.generator: torch.Generator | None = None  # None is torch's global stream
        self.rules = rules
        name = getattr(DATASETS.of_kind(None).get(rules.env), "exit_rules", {}).get(rules.exit_rule, rules.exit_rule)
        self.exit_rule: ExitRule[World] = EXIT_RULES.find(name, self.kind, ExitRule)(rules, self)
        self.exit_rule.memory = getattr(self.exit_rule, "memory", rules.max_turn)
        self.memory = max(1, self.exit_rule.memory, min(self.reward.memory, rules.max_turn))

    def warn_of_idle_rule(self) -> None:
        if caveat := self.exit_rule.caveat(self):
            notice(f"The exit rule {caveat}.")

    @abstractmethod
    def draw_users(self, count: int) -> Tensor: ...

    @abstractmethod
    def distances(self, candidates: Tensor) -> Tensor:
        """From each recent action to each candidate: [episodes, memory, candidates], infinite for a blank."""

    @abstractmethod
    def observe(self) -> Tensor: ...

    @abstractmethod
    def describe(self, action: Tensor) -> dict[str, str]:
        """One action, for a reader."""

    @abstractmethod
    def export(self, user: Tensor, action: Tensor, played: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Episodes' users and actions, as the data files spell them."""

    def leaves(self, candidates: Tensor) -> Tensor:
        """The exit rule: [episodes, candidates], for candidate actions [episodes or 1, candidates, ...]."""
        if self.memory == self.exit_rule.memory:
            return self.exit_rule.leaves(self, candidates)
        # Planning remembers more than a test does, and the rule must be the same in both.
        whole, self.recent = self.recent, self.recent[:, : self.exit_rule.memory]
        try:
            return self.exit_rule.leaves(self, candidates)
        finally:
            self.recent = whole

    def reset(self, user: Tensor) -> None:
        """Begin one episode for each user."""
        self.user, self.rows, self.steps = user, None, 0
        self.turn = torch.zeros(user.shape[0], dtype=torch.long, device=self.device)
        self.recent = self.blank.expand(user.shape[0], self.memory, *self.blank.shape).clone()
        self.exit_rule.begin(self, None)
        if isinstance(self.reward, SimulatedUsers):
            self.reward.begin(self)

    def remember(self, turns: int) -> None:
        """Keep at least so many actions in `recent`, from the episodes that have just begun on."""
        if (turns := min(turns, self.rules.max_turn)) > self.memory:
            self.memory, self.recent = turns, self.recent[:, :1].repeat_interleave(turns, 1)

    def restart(self, rows: Tensor) -> None:
        """Begin new episodes, with new users, in some rows of the batch."""
        self.user.index_copy_(0, rows, self.draw_users(rows.shape[0]))
        self.turn.index_fill_(0, rows, 0)
        self.recent[rows] = self.blank
        self.exit_rule.begin(self, rows)

    def step(self, action: Tensor) -> tuple[Tensor, Tensor]:
        """Play one turn. Returns the reward and whether the user leaves, both [episodes]."""
        reward = self.reward(self, action)
        self.feedback = self.reward.respond(self, action, reward) if isinstance(self.reward, SimulatedUsers) else reward
        shown = action.unsqueeze(1)
        left = self.leaves(shown)
        if left.dtype != torch.bool or left.shape != shown.shape[:2]:
            raise UserError(
                f"`leaves` of the exit rule {self.rules.exit_rule} must give booleans [episodes, candidates],"
                f" here {list(shown.shape[:2])}, not {left.dtype} {list(left.shape)}"
            )
        self.recent = torch.cat((shown, self.recent[:, :-1]), 1) if self.memory > 1 else shown.clone()
        self.turn.add_(1)
        self.steps += 1
        self.exit_rule.record(self, action, self.feedback)
        return reward, left.squeeze(1)

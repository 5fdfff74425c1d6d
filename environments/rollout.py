"""The one loop through which every policy, baseline and yardstick plays."""

import typing
from dataclasses import dataclass

import torch
from torch import Tensor

from environments.world import World


@dataclass(frozen=True)
class Protocol:
    name: str
    no_repeat: bool = False
    force_length: int = 0  # if set, episodes have exactly this many turns and exits are ignored


FREE = Protocol("FB")
NO_REPEAT = Protocol("NX_0", no_repeat=True)


class Turn(typing.NamedTuple):
    number: int
    feedback: Tensor  # [episodes], on the last turn
    alive: Tensor  # [episodes], bool


class Agent(typing.Protocol):
    """Each agent takes the subclass of `World` that it was written for."""

    def begin(self, world: typing.Any, no_repeat: bool, /) -> None:
        """Prepare for the episodes that `world` has just begun."""

    def act(self, world: typing.Any, turn: Turn, /) -> Tensor:
        """An action for every episode; any valid one will do for those that have ended."""


@dataclass(frozen=True)
class Episodes:
    user: Tensor  # [episodes, ...]
    action: Tensor  # [episodes, turns, ...]; arbitrary after an episode's end
    reward: Tensor  # [episodes, turns]; 0 after the end
    played: Tensor  # [episodes, turns], bool
    left: Tensor  # [episodes], whether the user left
    feedback: Tensor  # [episodes, turns], what the agent was told; in a test it is the reward

    @property
    def length(self) -> Tensor:
        return self.played.sum(1)


def joined(parts: list[Episodes]) -> Episodes:
    """Batches as one. Those that ended early are padded."""
    turns = max(each.played.shape[1] for each in parts)

    def padded(name: str, values: Tensor) -> Tensor:
        if name in ("user", "left"):
            return values
        return torch.cat((values, values.new_zeros(len(values), turns - values.shape[1], *values.shape[2:])), 1)

    return Episodes(*(torch.cat([padded(name, vars(each)[name]) for each in parts]) for name in vars(parts[0])))


@torch.no_grad()
def rollout(world: World, agent: Agent, user: Tensor, protocol: Protocol = FREE) -> Episodes:
    """Play one episode for each user."""
    world.reset(user)
    agent.begin(world, protocol.no_repeat)
    alive = torch.ones(len(user), dtype=torch.bool, device=world.device)
    feedback, turns = torch.zeros(len(user), device=world.device), []
    for turn in range(protocol.force_length or world.rules.max_turn):
        action = agent.act(world, Turn(turn, feedback, alive))
        reward, left = world.step(action)
        feedback = world.feedback
        turns.append((action, reward, feedback, alive))
        if not protocol.force_length:
            alive = alive & ~left
        # On a CPU, ended episodes are worth skipping. On a GPU, finding them would make every turn wait.
        if world.device.type == "cpu" and not alive.all():
            world.rows = alive.nonzero().squeeze(1)
            if not len(world.rows):
                break
    action, reward, feedback, played = (torch.stack(each, 1) for each in zip(*turns, strict=True))
    return Episodes(user, action, torch.where(played, reward, 0), played, ~alive, torch.where(played, feedback, 0))

"""What a head is: the last layer of a policy, which turns the state's features into an action."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn

from core.config.options import PlanOptions
from core.planning.reward import PlanningReward
from core.policy.distributions import Distribution
from core.registry import HEADS, Part, option
from core.user_model.base import UserModel
from environments.rollout import Episodes
from environments.world import World


def orthogonal(inputs: int, outputs: int, gain: float = 1) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


class View(NamedTuple):
    """What a head sees at one turn beside the tracker's state, [episodes, ...] each. It is kept for the update."""

    user: Tensor
    context: Tensor  # inputs of the shared layers that bypass the tracker, such as the turn
    candidates: Tensor  # what the head needs to know of the choices that are left, such as a mask


class Sessions:
    """What a head remembers of a batch of episodes while they are played. This one remembers nothing."""

    def __init__(self, user: Tensor) -> None:
        self.user, self.nothing = user, torch.empty(len(user), 0, device=user.device)

    def view(self, turn: int) -> View:
        """Its tensors must not be changed afterwards."""
        return View(self.user, self.nothing, self.nothing)

    def action(self, choice: Tensor) -> Tensor:
        """The action that a sample of the head's distribution stands for."""
        return choice

    def record(self, action: Tensor, reward: Tensor) -> None:
        """A turn has been played."""

    def replay(self, action: Tensor, reward: Tensor) -> None:
        """Record a whole history, [episodes, turns, ...]."""
        for turn in range(action.shape[1]):
            self.record(action[:, turn], reward[:, turn])


@HEADS.holds
class Head(nn.Module, Part, ABC):
    class Options(PlanOptions):
        hidden_sizes: tuple[int, ...] = option((64, 64), "layers that actor and critic share", low=1, high=8192)

    def __init__(self, options: Options, model: UserModel) -> None:
        """A head must not keep `model` as an attribute, or it would be saved and trained with the policy."""
        super().__init__()
        self.options = options

    @classmethod
    def context_width(cls, options: Options, model: UserModel) -> int:
        return 0

    def connect(self, reward: PlanningReward) -> None:
        """For a head that consults the planning reward. Called whenever the policy is built or opened."""

    def warm_start(self, world: World) -> None:
        """Called once, before the first epoch, with the world that training will use."""

    def expect_turns(self, turns: int) -> None:
        """Called before `begin`, with the length that the episodes may reach. A test's may exceed training's."""

    @abstractmethod
    def begin(self, user: Tensor, no_repeat: bool) -> Sessions: ...

    @abstractmethod
    def distribution(self, features: Tensor, view: View) -> Distribution:
        """From the last shared layer, [steps, hidden_sizes[-1]]."""

    def observe(self, episodes: Episodes) -> None:
        """After each collection of training, for what a head learns by counting. It must keep that in buffers."""

    def explore(self, share: float) -> None:
        """For a head that explores by more than sampling: `lr_factor` before an epoch, and 0 after it, for tests."""

    def anneal(self, lr_factor: float) -> None:
        """Before each epoch: `lr_factor` is the share of the first learning rate that is left."""

    def potential(self, user: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        """A guess at the return from each turn on, and what it expects its own guess to be a turn later.

        The critic only has to learn what the guess misses. `context` is [episodes, turns, width]; both results are
        [episodes, turns].
        """
        nothing = context.new_zeros(context.shape[:2])
        return nothing, nothing

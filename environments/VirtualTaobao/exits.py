"""The exit rules of VirtualTaobao."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from environments.exits import ExitRule, WindowOptions
from environments.rules import EXIT_RULES, WEIGHTS
from environments.VirtualTaobao.simulator import ACTION_WIDTH

if TYPE_CHECKING:
    from environments.VirtualTaobao.world import TaobaoWorld

_DIAMETER = 2 * ACTION_WIDTH**0.5  # between opposite corners of the action space


class DistanceOptions(WindowOptions):
    num_leave_compute = 5
    leave_threshold = 3.0


@EXIT_RULES.register("bubble")
class NearRecent(ExitRule["TaobaoWorld"]):
    """The Euclidean distance to one of the last N actions is below the threshold."""

    kind = WEIGHTS
    Options = DistanceOptions

    def __init__(self, options: DistanceOptions, world: "TaobaoWorld") -> None:
        super().__init__(options, world)
        self.memory = options.num_leave_compute
        self.spacing = self.threshold = options.leave_threshold

    def is_near(self, distances: Tensor) -> Tensor:
        return distances < self.threshold

    def leaves(self, world: "TaobaoWorld", candidates: Tensor) -> Tensor:
        return self.is_near(world.distances(candidates, self.memory)).any(1)

    def why(self, world: "TaobaoWorld", action: Tensor) -> str:
        distance, lag = world.distances(action.unsqueeze(1), self.memory)[0, :, 0].min(0)
        return f"the weights were {distance:.2f} from those of turn {int(world.turn) - 1 - int(lag)}"

    def caveat(self, world: "TaobaoWorld") -> str | None:
        if not self.memory or not self.is_near(torch.tensor(0.0)):
            return f"can never fire when it looks at {self.memory} turns with --leave_threshold {self.threshold:g}"
        if self.is_near(torch.tensor(_DIAMETER)):
            return f"always fires, because no two actions are more than {_DIAMETER:.2f} apart"
        return None


@EXIT_RULES.register("paper")
class PublishedNearRecent(NearRecent):
    """As in the authors' code: the distance to one of the last N - 1 actions is at most the threshold."""

    def __init__(self, options: DistanceOptions, world: "TaobaoWorld") -> None:
        super().__init__(options, world)
        self.memory -= 1

    def is_near(self, distances: Tensor) -> Tensor:
        return distances <= self.threshold


@EXIT_RULES.register("original")
class DrawnLength(ExitRule["TaobaoWorld"]):
    """VirtualTaobao as first released: a session has the length that the leave model draws."""

    kind, memory, spacing = WEIGHTS, 1, 0.0

    def begin(self, world: "TaobaoWorld", rows: Tensor | None) -> None:
        if rows is None:
            self.length = world.simulator.draw_lengths(world.user, world.generator)
        else:
            self.length[rows] = world.simulator.draw_lengths(world.user[rows], world.generator)

    def leaves(self, world: "TaobaoWorld", candidates: Tensor) -> Tensor:
        return (world.turn + 1 >= self.length).unsqueeze(1).repeat(1, candidates.shape[1])

    def why(self, world: "TaobaoWorld", action: Tensor) -> str:
        return "the session reached the length that the leave model drew"

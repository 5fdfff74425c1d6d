"""What an exit rule is."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar, Generic, TypeVar

from torch import Tensor

from environments.rules import EXIT_RULES
from util import options
from util.options import option
from util.registry import Part

if TYPE_CHECKING:
    from environments.world import World

W = TypeVar("W", bound="World")


class WindowOptions(options.Options):
    num_leave_compute: int = option(1, "N, the number of recent turns that the exit rule looks at", low=1, high=100)
    leave_threshold: float = option(0, "the exit rule's threshold", low=0)


@EXIT_RULES.holds
class ExitRule(Part, ABC, Generic[W]):
    """Says how far it looks back, who leaves, and why. Each world makes its own."""

    Options: ClassVar[type[options.Options]] = options.Options
    memory: int  # how many earlier actions it sees in `world.recent`; the whole episode, unless it says fewer
    by_tags = (
        False  # in a catalogue: it sees a video only through its tags, so yardsticks may ask about one of each set
    )
    spacing: float | None = None  # on Taobao: a distance between actions that is safe, for the yardsticks' search

    def __init__(self, options: options.Options, world: W) -> None:
        self.options = options

    @abstractmethod
    def leaves(self, world: W, candidates: Tensor) -> Tensor:
        """[episodes, candidates], bool: would the user leave if shown this next? It must change nothing.

        `candidates` is [episodes or 1, candidates, ...].
        """

    def begin(self, world: W, rows: Tensor | None) -> None:
        """For a rule with state of its own: new episodes begin in these rows, or in a new batch if None."""

    def record(self, world: W, action: Tensor, reward: Tensor) -> None:
        """For a rule with state of its own: a turn has been played."""

    def why(self, world: W, action: Tensor) -> str:
        """For a reader: why `action`, [1, ...], makes the one user of `world` leave."""
        return f"the exit rule {world.rules.exit_rule} fired"

    def caveat(self, world: W) -> str | None:
        """Says so if, with these settings and this data, the rule can never fire or always does."""
        return None

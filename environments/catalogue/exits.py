"""The exit rules of KuaishouEnv: users leave when tags repeat."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from environments.exits import ExitRule, WindowOptions
from environments.rules import CATALOGUE, EXIT_RULES

if TYPE_CHECKING:
    from environments.catalogue.world import CatalogueWorld


@EXIT_RULES.register("bubble")
class SharedTags(ExitRule["CatalogueWorld"]):
    """More than the threshold of the last N videos share a tag with this one."""

    kind, by_tags = CATALOGUE, True
    Options = WindowOptions

    def __init__(self, options: WindowOptions, world: "CatalogueWorld") -> None:
        super().__init__(options, world)
        self.memory, self.threshold = options.num_leave_compute, options.leave_threshold

    def leaves(self, world: "CatalogueWorld", candidates: Tensor) -> Tensor:
        return world.tag_table.sharing(world.recent, candidates) > min(int(self.threshold), self.memory)

    def why(self, world: "CatalogueWorld", action: Tensor) -> str:
        turn, tags_of = int(world.turn), world.catalogue.tags_of
        window = list(enumerate(world.recent[0, : min(turn, self.memory)].tolist(), 1))[::-1]
        shared = ((tag, turn - lag) for lag, video in window for tag in tags_of(video) if tag in tags_of(int(action)))
        return "; ".join(f"tag {tag} was also shown at turn {earlier}" for tag, earlier in shared)

    def caveat(self, world: "CatalogueWorld") -> str | None:
        if self.threshold >= (seen := min(self.memory, world.rules.max_turn - 1)):
            return f"can never fire: it looks at {seen} turns, and --leave_threshold allows {self.threshold:g} repeats"
        videos_a_tag = world.catalogue.env_tags.sum(0)
        if videos_a_tag.max() == 1:
            return "fires only on an exact repeat, because no two videos share a tag"
        if videos_a_tag.max() == world.videos:
            return f"always fires, because every video has the tag {world.catalogue.tag_names[videos_a_tag.argmax()]}"
        return None


@EXIT_RULES.register("paper")
class PublishedSharedTags(SharedTags):
    """One tag of this video occurs more than threshold times in the window.

    As in the authors' code, the window holds N videos once t >= N, and the last min(t, N - t) before that.
    """

    def __init__(self, options: WindowOptions, world: "CatalogueWorld") -> None:
        super().__init__(options, world)
        size = self.memory
        turn, lag = torch.arange(size + 1, device=world.device).unsqueeze(1), torch.arange(size, device=world.device)
        self.in_window = (lag < size - turn) | (turn == size)  # [min(t, N), N]

    def leaves(self, world: "CatalogueWorld", candidates: Tensor) -> Tensor:
        window = world.recent.where(self.in_window[world.turn.clamp(max=self.memory)], world.blank)
        counts = torch.nn.functional.embedding_bag(window, world.tags, mode="sum").unsqueeze(1)  # [episodes, 1, tags]
        return world.tag_table.weigh((counts > self.threshold).float(), candidates).squeeze(1) > 0

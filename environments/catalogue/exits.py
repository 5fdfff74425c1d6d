"""The exit rules of catalogues: users leave when tags repeat, or when items that people rate alike do."""

import functools
from typing import TYPE_CHECKING, ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from environments.exits import ExitRule, WindowOptions
from environments.rules import CATALOGUE, EXIT_RULES

if TYPE_CHECKING:
    from environments.catalogue.world import CatalogueWorld


class _Windowed(ExitRule["CatalogueWorld"]):
    """It looks at the last N videos.

    With `as_published`, as in the authors' code, it does so once t >= N, and at the last min(t, N - t) before that.
    """

    kind, as_published = CATALOGUE, False
    Options = WindowOptions

    def __init__(self, options: WindowOptions, world: "CatalogueWorld") -> None:
        super().__init__(options, world)
        self.memory, self.threshold = (size := options.num_leave_compute), options.leave_threshold
        turn, lag = torch.arange(size + 1, device=world.device).unsqueeze(1), torch.arange(size, device=world.device)
        self.in_window = (lag < size - turn) | (turn == size)  # [min(t, N), N]

    def window(self, world: "CatalogueWorld") -> Tensor:
        """[episodes, N], newest first, with blanks for turns that do not count."""
        recent = world.recent[:, : self.memory]
        return (
            recent.where(self.in_window[world.turn.clamp(max=self.memory)], world.blank)
            if self.as_published
            else recent
        )

    def turns_in_window(self, world: "CatalogueWorld") -> list[tuple[int, int]]:
        """For the one user of `world`: each turn that counts and its video, oldest first."""
        shown = enumerate(self.window(world)[0].tolist(), 1)
        return [(int(world.turn) - lag, video) for lag, video in shown if video < world.videos][::-1]


@EXIT_RULES.register("bubble")
class SharedTags(_Windowed):
    """More than the threshold of the videos in the window share a tag with this one."""

    by_tags = True

    def leaves(self, world: "CatalogueWorld", candidates: Tensor) -> Tensor:
        return world.tag_table.sharing(world.recent, candidates) > min(int(self.threshold), self.memory)

    def why(self, world: "CatalogueWorld", action: Tensor) -> str:
        tags_of, window = world.catalogue.tags_of, self.turns_in_window(world)
        shared = ((tag, turn) for turn, video in window for tag in tags_of(video) if tag in tags_of(int(action)))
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
    """One tag of this video occurs more than threshold times in the window."""

    as_published = True

    def leaves(self, world: "CatalogueWorld", candidates: Tensor) -> Tensor:
        counts = F.embedding_bag(self.window(world), world.tags, mode="sum").unsqueeze(1)  # [episodes, 1, tags]
        return world.tag_table.weigh((counts > self.threshold).float(), candidates).squeeze(1) > 0


@EXIT_RULES.register("distance")
class NearItems(_Windowed):
    """A video in the window is nearer to this one than the threshold.

    The distance is the Euclidean one between their columns of the true rewards.
    """

    defaults: ClassVar = {"by_item": True}
    near: Tensor | None = None  # [videos + 1, videos], bool; made when first needed, since serving has no data

    def _near(self, world: "CatalogueWorld") -> Tensor:
        if self.near is None:
            self.near = F.pad(world.squared_item_distances() < self.threshold**2, (0, 0, 0, 1)).to(world.device)
        return self.near

    def leaves(self, world: "CatalogueWorld", candidates: Tensor) -> Tensor:
        near = self._near(world)
        return functools.reduce(
            Tensor.logical_or_, (near[each.unsqueeze(1), candidates] for each in self.window(world).T)
        )

    def why(self, world: "CatalogueWorld", action: Tensor) -> str:
        distances = world.squared_item_distances()[int(action)].sqrt()
        near = ((turn, distances[video]) for turn, video in self.turns_in_window(world))
        return "; ".join(f"the item of turn {turn} is {far:.3g} away" for turn, far in near if far < self.threshold)

    def caveat(self, world: "CatalogueWorld") -> str | None:
        if not self.threshold:
            return "can never fire: no distance is below --leave_threshold 0"
        return "always fires: all items are nearer than --leave_threshold" if self._near(world)[:-1].all() else None


@EXIT_RULES.register("distance-paper")
class PublishedNearItems(NearItems):
    as_published = True

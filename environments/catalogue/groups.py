"""Choosing among sets of tags rather than among videos.

The built-in exit rules and the overexposure sum see a video only through its tags. So among videos with the same tags,
the one to show is the best that is left, and a choice among thousands of videos becomes one among a few hundred sets.
"""

import torch
from torch import Tensor, nn

from environments.catalogue.data import Catalogue
from environments.catalogue.overlap import TagTable


class TagSets(nn.Module):
    """The environment's videos, grouped by their tags, or each in a set of its own."""

    set_of: Tensor  # [videos]
    order: Tensor  # [videos], sorted by set
    first: Tensor  # [sets], where each set begins in `order`
    last: Tensor
    examples: Tensor  # [1, sets]: a video of each set, which stands for it before an exit rule

    def __init__(self, catalogue: Catalogue, singly: bool = False) -> None:
        super().__init__()
        set_of = torch.arange(len(catalogue.env_videos)) if singly else catalogue.tag_set_of
        sizes = set_of.bincount()
        self.largest = int(sizes.max())
        ends = sizes.cumsum(0)
        order, first = set_of.argsort(stable=True), ends - sizes
        self.count, self.tags = len(sizes), TagTable(catalogue.env_tags[order[first]])
        tables = {"set_of": set_of, "order": order, "first": first, "last": ends - 1}
        for name, table in {**tables, "examples": order[first].unsqueeze(0)}.items():
            self.register_buffer(name, table, persistent=False)

    def members(self, sets: Tensor) -> Tensor:
        """[episodes, largest]: each set's videos, padded by repeating its last."""
        places = self.first[sets].unsqueeze(1) + torch.arange(self.largest, device=sets.device)
        return self.order.take(places.minimum(self.last[sets].unsqueeze(1)))


class BestOfEachSet:
    """For each episode and set, the best video not yet removed and its score: [episodes, sets] each.

    `scores` is [episodes, videos], and is used up. An emptied set scores -inf.
    """

    def __init__(self, sets: TagSets, scores: Tensor) -> None:
        self.sets, self._left = sets, scores
        shape, set_of = (len(scores), sets.count), sets.set_of.expand_as(scores)
        self.score = scores.new_full(shape, -torch.inf).scatter_reduce_(1, set_of, scores, "amax")
        videos = scores.shape[1]
        number = torch.arange(videos, dtype=torch.int32, device=scores.device)
        best = torch.where(scores == self.score.index_select(1, sets.set_of), number, videos)
        self.video = best.new_full(shape, videos - 1).scatter_reduce_(1, set_of, best, "amin").long()

    def pick(self, chosen: Tensor, remove: bool) -> Tensor:
        """The best video of each episode's chosen set."""
        column = chosen.unsqueeze(1)
        video = self.video.gather(1, column)
        if remove:
            members = self.sets.members(chosen)
            score, place = self._left.scatter_(1, video, -torch.inf).gather(1, members).max(1, keepdim=True)
            self.score.scatter_(1, column, score)
            self.video.scatter_(1, column, members.gather(1, place))
        return video.squeeze(1)

"""Products with a table of tags. Where each video has a few of many tags, only those few are touched."""

import copy
import functools

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_SPARSE = 16  # a dense product is the faster one until there are this many times as many tags as a video can have
_MANY, _MOST_KEPT = 64, 2**28  # candidates, and bytes


class TagTable(nn.Module):
    dense: Tensor  # [videos, tags], 0 or 1
    sizes: Tensor  # [videos]
    slots: Tensor  # [videos, most tags of one]: each video's tags, and then others
    filled: Tensor  # 1 for the slots that hold one of its own

    def __init__(self, tags: Tensor) -> None:
        super().__init__()
        dense = tags.float()
        filled, slots = dense.topk(int(dense.sum(1).max()))
        self._kept: tuple[Tensor, Tensor] | None = None
        self.is_sparse = _SPARSE * slots.shape[1] < dense.shape[1]
        for name, table in {"dense": dense, "sizes": dense.sum(1), "slots": slots, "filled": filled}.items():
            self.register_buffer(name, table, persistent=False)

    def on(self, device: torch.device | str) -> "TagTable":
        """Unlike `to`, it leaves this one where it is."""
        return self if self.dense.device == torch.device(device) else copy.deepcopy(self).to(device)

    def sums(self, table: Tensor, videos: Tensor | slice = slice(None)) -> Tensor:
        """[videos, width]: for each video, the sum of its tags' rows of `table`, which is [tags, width]."""
        if not self.is_sparse:
            return self.dense[videos] @ table
        return F.embedding_bag(self.slots[videos], table, per_sample_weights=self.filled[videos], mode="sum")

    def weigh(self, weights: Tensor, candidates: Tensor) -> Tensor:
        """[episodes, n, candidates]: the sum of `weights`, [episodes, n, tags], over each candidate's tags."""
        if len(candidates) == 1:
            if not self.is_sparse:
                return weights @ self.dense.index_select(0, candidates[0]).T
            return self.sums(weights.flatten(0, 1).T.contiguous(), candidates[0]).T.unflatten(0, weights.shape[:2])
        if not self.is_sparse:
            return weights @ torch.embedding(self.dense, candidates).mT
        slots = self.slots[candidates].flatten(1).unsqueeze(1).expand(-1, weights.shape[1], -1)
        return (
            weights.gather(2, slots).unflatten(2, (candidates.shape[1], -1)) * self.filled[candidates].unsqueeze(1)
        ).sum(3)

    def shared(self, videos: Tensor, candidates: Tensor) -> Tensor:
        """[episodes, videos, candidates]: how many tags each pair has in common."""
        if not self.is_sparse or len(candidates) == 1:
            return self.weigh(torch.embedding(self.dense, videos), candidates)
        cells = videos[:, :, None, None] * self.dense.shape[1] + self.slots[candidates].unsqueeze(1)
        return (self.dense.take(cells) * self.filled[candidates].unsqueeze(1)).sum(3)

    def sharing(self, videos: Tensor, candidates: Tensor) -> Tensor:
        """[episodes, candidates]: how many of each episode's `videos` have a tag in common with the candidate.

        Greedy rules ask about the same thousands of candidates at every turn, so the answers for those are kept.
        """
        if len(candidates) > 1 or not _MANY <= candidates.shape[1] <= _MOST_KEPT // len(self.dense):
            return self.shared(videos, candidates).sign_().sum(1)
        if self._kept is None or not torch.equal(self._kept[0], candidates):
            blocks = (self.sums(block.T.contiguous(), candidates[0]).T > 0 for block in self.dense.split(256))
            self._kept = candidates.clone(), torch.cat(list(blocks)).view(torch.uint8)
        return functools.reduce(Tensor.add_, (self._kept[1].index_select(0, each) for each in videos.T))

    def jaccard(self, videos: Tensor, candidates: Tensor) -> Tensor:
        shared = self.shared(videos, candidates)
        either = self.sizes.take(videos).unsqueeze(2) + self.sizes.take(candidates).unsqueeze(1) - shared
        return shared / either.clamp(min=1)

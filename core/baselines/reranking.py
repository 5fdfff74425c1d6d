"""MMR and DPP re-ranking, as in industry: each turn trades a video's score against its likeness to the last few shown.

Likeness is the Jaccard similarity of tags, and scores are scaled to 0..1 over the user's best videos. Neither is told
the exit rule.
"""

import torch
from torch import Tensor

from core.config.options import CatalogueFit
from environments.catalogue.world import ByUser, CatalogueWorld
from environments.rollout import Turn

_CANDIDATES, _WINDOW = 500, 10
_RIDGE = 0.05  # videos with the same tags are still not the same video


def mmr_novelty(world: CatalogueWorld, recent: Tensor, similarity: Tensor) -> Tensor:
    """Maximal marginal relevance (Carbonell and Goldstein, SIGIR 1998): less the largest similarity."""
    return -similarity.amax(1)


def dpp_novelty(world: CatalogueWorld, recent: Tensor, similarity: Tensor) -> Tensor:
    """Greedy inference in a determinantal point process (Chen et al., NeurIPS 2018): the gain in log det."""
    kernel = world.tag_table.jaccard(recent, recent) + _RIDGE * torch.eye(recent.shape[1], device=recent.device)
    explained = (similarity * (torch.linalg.inv(kernel) @ similarity)).sum(1)
    return (1 + _RIDGE - explained).clamp(min=1e-6).log()


class Reranker:
    def __init__(self, scores: Tensor | ByUser, options: CatalogueFit) -> None:
        self.scores, self.weight, self.options = scores, options.rerank_weight, options
        self.novelty = {"mmr": mmr_novelty, "dpp": dpp_novelty}[options.rerank]

    def begin(self, world: CatalogueWorld, no_repeat: bool) -> None:
        # A window that can hold every tag would make all videos look alike.
        self.window = self.options.rerank_window or max(1, min(_WINDOW, len(world.catalogue.tag_names) // 2))
        best, self.videos = self.scores[world.user].topk(min(max(_CANDIDATES, world.rules.max_turn), world.videos))
        self.relevance = (best - best[:, -1:]) / (best[:, :1] - best[:, -1:]).clamp(min=1e-12)
        self.no_repeat, self.used = no_repeat, torch.zeros_like(best)
        self.recent, self.similarity = self.videos[:, :0], best.new_empty(len(best), 0, best.shape[1])

    def act(self, world: CatalogueWorld, turn: Turn) -> Tensor:
        gain = self.relevance
        if turn.number:
            gain = (1 - self.weight) * gain + self.weight * self.novelty(world, self.recent, self.similarity)
        place = (gain + self.used).argmax(1, keepdim=True)
        if self.no_repeat:
            self.used.scatter_(1, place, -torch.inf)
        video = self.videos.gather(1, place)
        to_all = world.tag_table.jaccard(video, torch.arange(world.videos, device=world.device).unsqueeze(0))
        self.recent = torch.cat((self.recent, video), 1)[:, -self.window :]
        self.similarity = torch.cat((self.similarity, to_all.gather(2, self.videos.unsqueeze(1))), 1)[:, -self.window :]
        return video.squeeze(1)

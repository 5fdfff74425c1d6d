"""Intrinsic, as EasyRL4Rec has it (Yu et al., SIGIR 2024): A2C with bonuses for diversity and for novelty."""

from typing import ClassVar

import numpy as np
from torch import Tensor

from core.baselines.successors import MBPO
from core.registry import CATALOGUE, METHODS, REWARD_TERMS, Part
from core.user_model.kuaishou import VideoModel
from environments.catalogue.data import Log
from environments.catalogue.world import CatalogueWorld
from environments.rules import MAX_TURNS


@REWARD_TERMS.register("diversity")
class Diversity(Part):
    """The mean of 1 - Jaccard between this video's tags and those of each earlier turn; 1 at the first."""

    kind, memory = CATALOGUE, MAX_TURNS

    def __init__(self, model: VideoModel, log: Log) -> None:
        pass

    def __call__(self, world: CatalogueWorld, action: Tensor) -> Tensor:
        earlier = world.recent[:, : max(1, world.steps)]
        return 1 - world.tag_table.jaccard(earlier, action.unsqueeze(1)).sum((1, 2)) / world.turn.clamp(min=1)


@REWARD_TERMS.register("novelty")
class Novelty(Part):
    """-log of the video's share of the log, scaled from 0 for the most popular to 1 for the least."""

    kind, memory = CATALOGUE, 0

    def __init__(self, model: VideoModel, log: Log) -> None:
        catalogue = model.catalogue
        rarity = -np.log(np.bincount(log.video, minlength=len(catalogue.video_ids))[catalogue.env_videos].clip(min=1))
        scaled = (rarity - rarity.min()) / max(np.ptp(rarity), 1e-12)
        self.bonus = model.columns(bonus=scaled.astype(np.float32))["bonus"]

    def __call__(self, world: CatalogueWorld, action: Tensor) -> Tensor:
        return self.bonus[action]


@METHODS.register("Intrinsic")
class Intrinsic(MBPO):
    defaults: ClassVar = {**MBPO.defaults, "reward_terms": ("diversity=0.1", "novelty=0.1")}

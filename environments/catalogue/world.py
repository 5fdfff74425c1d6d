"""Batched episodes in a catalogue, and their true rewards."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

import environments.catalogue.exits  # noqa: F401  (registers the built-in rules)
from environments import overexposure
from environments.catalogue.data import Catalogue, CatalogueData
from environments.rules import CATALOGUE, CatalogueRules, Rules
from environments.world import Reward, World
from util.errors import UserError

_CELLS_AT_ONCE = 2**23


class CatalogueWorld(World):
    """A user and an action are indices into the environment's matrix. The action `videos` is the blank."""

    kind = CATALOGUE

    def __init__(
        self,
        catalogue: Catalogue,
        rules: Rules,
        reward: Reward,
        device: torch.device | str = "cpu",
        data: CatalogueData | None = None,
    ) -> None:
        """`data` is for exit rules that depend on the true rewards, and for nothing else."""
        self._data = data
        self.catalogue, self.users, self.videos = catalogue, len(catalogue.env_users), len(catalogue.env_videos)
        self.tag_table = catalogue.tag_table.on(device)
        self.tags = self.tag_table.dense  # [videos + 1, tags]
        super().__init__(rules, reward, torch.tensor(self.videos, device=device))

    def squared_item_distances(self) -> Tensor:
        """For an exit rule: `CatalogueData.squared_distances`. No model or policy may read them."""
        assert self._data
        return self._data.squared_distances

    def draw_users(self, count: int) -> Tensor:
        return torch.randint(self.users, (count,), generator=self.generator, device=self.device)

    def observe(self) -> Tensor:
        return torch.stack((self.user, self.recent.select(1, 0)), 1)

    def distances(self, candidates: Tensor) -> Tensor:
        return 1 / self.tag_table.jaccard(self.recent, candidates)

    def describe(self, action: Tensor) -> dict[str, str]:
        video = int(action)
        return {"video": str(self.catalogue.env_video_ids[video]), "tags": ", ".join(self.catalogue.tags_of(video))}

    def export(self, user: Tensor, action: Tensor, played: Tensor) -> tuple[np.ndarray, np.ndarray]:
        shown = torch.where(played, action, self.videos).cpu().numpy()
        return self.catalogue.env_user_ids[user.cpu().numpy()], self.catalogue.env_video_ids[shown]


class Exposure:
    """e = weight * S over an episode's turns, where weight = user_weight[u] * video_weight[i].

    The weight is raised where needed, so that an exact repeat of the last video gets an e of at least `floor`.
    """

    def __init__(self, tau: float, user_weight: Tensor, video_weight: Tensor, floor: float = 0) -> None:
        self.tau, self.floor, self.memory = tau, floor, math.ceil(overexposure.HORIZON * tau) + 1
        # Both factors are taken relative to an exact repeat, whose S = exp(-1 / tau) may underflow.
        self.user_weight, self.video_weight = user_weight * math.exp(-1 / tau), video_weight

    def terms(self, distances: Tensor) -> Tensor:
        """[episodes, lags, candidates]: each earlier turn's term of S, relative to that of an exact repeat."""
        return overexposure.by_turn(distances, self.tau, offset=1)

    def sums(self, distances: Tensor) -> Tensor:
        return self.terms(distances).sum(1)

    def weights(self, user: Tensor, candidates: Tensor) -> Tensor:
        return (self.user_weight[user].unsqueeze(1) * self.video_weight.take(candidates)).clamp(min=self.floor)

    def __call__(self, world: CatalogueWorld, candidates: Tensor) -> Tensor:
        """e if each of [episodes, candidates] were shown next."""
        return self.weights(world.user, candidates) * self.sums(world.distances(candidates))


class MatrixReward:
    """Reward read from a [users, videos] table, where NaN pays 0, and divided by 1 + e if the users tire."""

    def __init__(self, matrix: Tensor, satiation: Exposure | None = None) -> None:
        self.matrix, self.satiation = matrix, satiation
        self.memory = satiation.memory if satiation else 0

    def __call__(self, world: CatalogueWorld, action: Tensor) -> Tensor:
        reward = self.matrix.take(torch.add(action, world.user, alpha=world.videos)).nan_to_num_(0)
        return reward / (1 + self.satiation(world, action.unsqueeze(1)).squeeze(1)) if self.satiation else reward


def true_reward(data: CatalogueData, rules: CatalogueRules, device: torch.device | str = "cpu") -> MatrixReward:
    satiation, planted = None, data.planted
    if rules.satiation:
        if planted is None:
            raise UserError(f"--satiation needs generated data, whose effect is known; {data.source.name} is not")
        satiation = Exposure(
            planted.tau / planted.turn_seconds,
            torch.tensor(planted.strength * planted.alpha[data.catalogue.env_users], device=device),
            torch.tensor(planted.beta[data.catalogue.env_videos], device=device),
        )
    return MatrixReward(torch.from_numpy(data.matrix).to(device), satiation)


class ByUser:
    """Stands for a [users, videos] table, of which only the rows that are asked for are computed."""

    def __init__(self, rows: Callable[[Tensor], Tensor]) -> None:
        self.rows = rows

    def __getitem__(self, user: Tensor) -> Tensor:
        return self.rows(user)


def in_blocks(user: Tensor, videos: int) -> tuple[Tensor, ...]:
    """Users in groups so small that a few [users, videos] tables for one take little memory."""
    return user.tensor_split(max(1, math.ceil(len(user) * videos / _CELLS_AT_ONCE)))

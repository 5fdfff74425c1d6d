"""Batched KuaishouEnv episodes, their exit rules and their true rewards."""

import math

import torch
from torch import Tensor

from environments import overexposure
from environments.KuaishouRec.dataset import Catalogue, KuaishouData
from environments.rules import KuaishouRules, Rules
from environments.world import Reward, World
from util.errors import UserError


class KuaishouWorld(World):
    """A user and an action are indices into the environment's matrix."""

    def __init__(self, catalogue: Catalogue, rules: Rules, reward: Reward, device: torch.device | str = "cpu") -> None:
        self.catalogue, self.users, self.videos = catalogue, len(catalogue.env_users), len(catalogue.env_videos)
        super().__init__(rules, reward, torch.tensor(self.videos, device=device))
        self.tags = catalogue.env_tags.to(device)
        # The paper rule's window holds N videos once t >= N, and the last min(t, N - t) before: [min(t, N), N].
        size = rules.num_leave_compute
        turns = torch.arange(size + 1, device=device).unsqueeze(1)
        self._paper_window = ((torch.arange(size, device=device) < size - turns) | (turns == size)).float()

    def draw_users(self, count: int) -> Tensor:
        return torch.randint(self.users, (count,), generator=self.generator, device=self.device)

    def observe(self) -> Tensor:
        return torch.stack((self.user, self.recent.select(1, 0)), 1)

    def distances(self, candidates: Tensor) -> Tensor:
        return 1 / overexposure.jaccard(torch.embedding(self.tags, self.recent), torch.embedding(self.tags, candidates))

    def leaves(self, candidates: Tensor) -> Tensor:
        size, threshold = self.rules.num_leave_compute, self.rules.leave_threshold
        window, tags = torch.embedding(self.tags, self.window(size)), torch.embedding(self.tags, candidates).mT
        if self.rules.exit_rule == "bubble":
            return (window @ tags).sign_().sum(1) > threshold
        counts = self._paper_window[self.turn.clamp(max=size)].unsqueeze(1) @ window
        return ((counts > threshold).float() @ tags).squeeze(1) > 0


class Exposure:
    """e = weight * S over an episode's turns, where weight = user_weight[u] * video_weight[i].

    The weight is raised where needed, so that an exact repeat of the last video gets an e of at least `floor`.
    """

    def __init__(self, tau: float, user_weight: Tensor, video_weight: Tensor, floor: float = 0) -> None:
        self.tau, self.floor, self.memory = tau, floor, math.ceil(overexposure.HORIZON * tau) + 1
        # Both factors are taken relative to an exact repeat, whose S = exp(-1 / tau) may underflow.
        self.user_weight, self.video_weight = user_weight * math.exp(-1 / tau), video_weight

    def __call__(self, world: KuaishouWorld, candidates: Tensor) -> Tensor:
        """e if each of [episodes, candidates] were shown next."""
        weight = self.user_weight[world.user].unsqueeze(1) * self.video_weight[candidates]
        return weight.clamp(min=self.floor) * overexposure.over_turns(world.distances(candidates), self.tau, offset=1)


class MatrixReward:
    """Reward read from a [users, videos] table, and divided by 1 + e if the users tire."""

    def __init__(self, matrix: Tensor, satiation: Exposure | None = None) -> None:
        self.matrix, self.satiation = matrix, satiation
        self.memory = satiation.memory if satiation else 0

    def __call__(self, world: KuaishouWorld, action: Tensor) -> Tensor:
        reward = self.matrix.take(torch.add(action, world.user, alpha=world.videos))
        return reward / (1 + self.satiation(world, action.unsqueeze(1)).squeeze(1)) if self.satiation else reward


def true_reward(data: KuaishouData, rules: KuaishouRules, device: torch.device | str = "cpu") -> MatrixReward:
    satiation, planted = None, data.planted
    if rules.satiation:
        if planted is None:
            raise UserError(f"--satiation needs generated data, whose effect is known; {data.source.name} is not")
        satiation = Exposure(
            planted.tau / planted.turn_seconds,
            torch.tensor(planted.strength * planted.alpha[data.catalogue.env_users], device=device),
            torch.tensor(planted.beta[data.catalogue.env_videos], device=device),
        )
    return MatrixReward(torch.from_numpy(data.matrix).nan_to_num(0).to(device), satiation)

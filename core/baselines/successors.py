"""DORL and MOPO (Gao et al., SIGIR 2023): an ensemble with Gaussian heads, and two terms of the planning reward.

Each term is shifted to be non-negative, or ending an episode early would pay.
"""

import numpy as np
import torch
from torch import Tensor

from core.registry import KUAISHOU_MODELS, REWARD_TERMS
from core.user_model.base import Rows, UserModel
from core.user_model.kuaishou import Scorer, VideoModel
from environments.KuaishouRec.dataset import Log
from environments.KuaishouRec.world import KuaishouWorld, MatrixReward
from util.errors import UserError


def _variance(outputs: Tensor) -> Tensor:
    return outputs[:, 1].clamp(-10, 5).exp()


@KUAISHOU_MODELS.register("DeepFM-Gaussian")
class GaussianEnsemble(VideoModel):
    """DeepFMs with a second output, the log variance of the reward."""

    outputs = 2

    def row_losses(self, member: Scorer, batch: Rows, outputs: Tensor, expected: Tensor) -> Tensor:
        """The variance is fitted to the residuals, and leaves the mean's own loss as it is."""
        variance = _variance(outputs)
        spread = ((expected.detach() - batch["reward"]).square() / variance + variance.log()) / 2
        return super().row_losses(member, batch, outputs, expected) + 0.01 * spread


@REWARD_TERMS.register("variance")
class LowVariance(MatrixReward):
    """max V - V, where V is the largest variance that a member predicts."""

    def __init__(self, model: UserModel, log: Log) -> None:
        if not isinstance(model, GaussianEnsemble):
            raise UserError("the variance term needs a user model trained with --user_model_name DeepFM-Gaussian")
        variance = model.over_environment(_variance, torch.maximum)
        super().__init__(variance.max() - variance)


def successor_entropy(context: np.ndarray, successor: np.ndarray, videos: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct contexts in order, and the entropy of each one's successors over the log of their number."""
    pairs, counts = np.unique(context * videos + successor, return_counts=True)
    contexts, group, distinct = np.unique(pairs // videos, return_inverse=True, return_counts=True)
    share = counts / np.bincount(group, counts)[group]
    entropy = np.bincount(group, -share * np.log(share))
    return contexts, np.where(distinct > 1, entropy / np.log(distinct.clip(min=2)), 1)


@REWARD_TERMS.register("entropy")
class LogEntropy:
    """H1 + H2: how freely the log goes on after the last one and two recommendations, this one included, as a set."""

    memory = 1

    def __init__(self, model: UserModel, log: Log) -> None:
        if not isinstance(model, VideoModel):
            raise UserError("the entropy term is defined for Kuaishou only")
        everything, self.videos = len(model.catalogue.video_ids), len(model.catalogue.env_videos)
        in_env = np.full(everything, -1)
        in_env[model.catalogue.env_videos] = np.arange(self.videos)
        shown = in_env[log.video]
        single = np.flatnonzero((log.user[:-1] == log.user[1:]) & (shown[:-1] >= 0))
        double = single[1:][np.diff(single) == 1]
        pair = self._key(torch.from_numpy(shown[double - 1]), torch.from_numpy(shown[double])).numpy()
        self.tables = []
        for context, rows in ((shown[single], single), (pair, double)):
            contexts, entropy = successor_entropy(context, log.video[rows + 1], everything)
            ends = {"keys": np.append(contexts, 2**62), "values": np.append(entropy, 1).astype(np.float32)}
            self.tables.append(tuple(model.columns(**ends).values()))

    def _key(self, first: Tensor, second: Tensor) -> Tensor:
        return first.minimum(second) * (self.videos + 1) + first.maximum(second)

    def __call__(self, world: KuaishouWorld, action: Tensor) -> Tensor:
        total = torch.zeros(len(action), device=action.device)
        for context, (keys, values) in zip((action, self._key(world.recent[:, 0], action)), self.tables, strict=True):
            place = torch.searchsorted(keys, context)
            total += torch.where(keys[place] == context, values[place], 1)
        return total

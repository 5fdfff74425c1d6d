"""DORL (Gao et al., SIGIR 2023), and MOPO and MBPO as that paper has them.

DORL is A2C on mean - l1 V + l2 (H1 + H2), less the lowest value that this can take. So each of the three is shifted to
start at 0: with more, staying alive would pay by itself, and with less, ending an episode would.
"""

from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from core.config.options import PlanOptions
from core.learners.base import Method
from core.registry import CATALOGUE, KUAISHOU_MODELS, METHODS, REWARD_TERMS, Part
from core.user_model.base import Rows, UserModel
from core.user_model.kuaishou import Scorer, VideoModel
from environments.catalogue.data import Log
from environments.catalogue.world import CatalogueWorld, MatrixReward
from util.errors import UserError, notice


def _variance(outputs: Tensor) -> Tensor:
    return outputs[:, 1].clamp(-10, 5).exp()


@KUAISHOU_MODELS.register("DeepFM-Gaussian")
class GaussianEnsemble(VideoModel):
    """DeepFMs with a second output, the log variance of the reward."""

    defaults: ClassVar = {"ensemble": 5, "tau": 0}
    outputs = 2

    def row_losses(self, member: Scorer, batch: Rows, outputs: Tensor, expected: Tensor) -> Tensor:
        """The variance is fitted to the residuals, and leaves the mean's own loss as it is."""
        variance = _variance(outputs)
        spread = ((expected.detach() - batch["reward"]).square() / variance + variance.log()) / 2
        return super().row_losses(member, batch, outputs, expected) + 0.01 * spread


@REWARD_TERMS.register("variance")
class LowVariance(MatrixReward, Part):
    """max V - V, where V is the largest variance that a member predicts."""

    kind = CATALOGUE
    defaults: ClassVar = {"user_model_name": "DeepFM-Gaussian"}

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
class LogEntropy(Part):
    """H1 + H2, less their least: how freely the log goes on after the last one and two recommendations, as a set.

    Only rows with a time of their own have an order. On a log with none, the term is 0.
    """

    kind, memory = CATALOGUE, 1

    def __init__(self, model: VideoModel, log: Log) -> None:
        everything, self.videos = len(model.catalogue.video_ids), len(model.catalogue.env_videos)
        in_env = np.full(everything, -1)
        in_env[model.catalogue.env_videos] = np.arange(self.videos)
        shown = in_env[log.video]
        ordered = ~np.isnan(log.time) & ~log.tied()
        single = np.flatnonzero((log.user[:-1] == log.user[1:]) & ordered[:-1] & ordered[1:] & (shown[:-1] >= 0))
        if not len(single):
            notice("The log's rows have no order in time, so the entropy term is left out.")
        double = single[1:][np.diff(single) == 1]
        pair = self._key(torch.from_numpy(shown[double - 1]), torch.from_numpy(shown[double])).numpy()
        self.tables = []
        for context, rows in ((shown[single], single), (pair, double)):
            contexts, entropy = successor_entropy(context, log.video[rows + 1], everything)
            entropy = np.append(entropy, 1).astype(np.float32)  # the last entry stands for every unseen context
            ends = {"keys": np.append(contexts, 2**62), "values": entropy - entropy.min()}
            self.tables.append(tuple(model.columns(**ends).values()))

    def _key(self, first: Tensor, second: Tensor) -> Tensor:
        return first.minimum(second) * (self.videos + 1) + first.maximum(second)

    def __call__(self, world: CatalogueWorld, action: Tensor) -> Tensor:
        total = torch.zeros(len(action), device=action.device)
        for context, (keys, values) in zip((action, self._key(world.recent[:, 0], action)), self.tables, strict=True):
            place = torch.searchsorted(keys, context)
            total += torch.where(keys[place] == context, values[place], values[-1])
        return total


# The policy of DORL, ROLeR and EasyRL4Rec: a softmax over all items, from the last three turns and no knowledge of who
# the user is. They take Adam's usual steps of 0.001 for an hour or more; larger ones get there in half a minute. Kept
# large for longer, they make A2C collapse onto a few items in most seeds; as it is, it does in about one of four.
THEIR_POLICY = {
    "algorithm": "a2c", "head": "plain", "tracker": "average", "window_size": 3, "encoder": "ids", "new_users": True,
    "adapt": False, "is_greedy": False, "tau": 0, "embedding_std": 1.0, "lr": 0.01, "lr_half_life": 20,
    "batch_size": 256, "epoch": 60,
}  # fmt: skip


@METHODS.register("MBPO")
class MBPO(Method):
    kind = CATALOGUE
    defaults: ClassVar = {**THEIR_POLICY, "user_model_name": "DeepFM-Gaussian", "shift_interest": True}

    @classmethod
    def check_model(cls, options: PlanOptions, model: UserModel) -> None:
        assert isinstance(model, VideoModel)
        if vars(options).get("tau") == 0 and model.effect.summary()["mean_exposure"]:
            raise UserError(
                f"{options.model_name} plans on a user model without CIRS's overexposure term, and this one has it;"
                " train it with --tau 0, or add the intervention here with --tau auto"
            )


@METHODS.register("MOPO")
class MOPO(MBPO):
    defaults: ClassVar = {**MBPO.defaults, "reward_terms": ("variance=0.05",)}


@METHODS.register("DORL")
class DORL(MBPO):
    defaults: ClassVar = {**MBPO.defaults, "reward_terms": ("variance=0.05", "entropy=5")}

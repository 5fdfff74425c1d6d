"""ROLeR (Zhang et al., CIKM 2024): DORL, with the mean and the variance of each user's nearest users."""

from typing import ClassVar

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from torch.nn import functional as F

from core.baselines.successors import MBPO
from core.registry import CATALOGUE, METHODS, REWARD_TERMS, Options, Part, option
from core.user_model.kuaishou import VideoModel
from environments.catalogue.data import Log
from environments.catalogue.world import MatrixReward, in_blocks
from environments.rules import COAT


class NeighbourOptions(Options):
    neighbours: int = option(30, "k, the number of nearest users by cosine", low=1, high=10_000)
    neighbours_by: str = option(
        "log",
        "what is compared and averaged: logged rewards, with 0 for none, or predictions, weighted by similarity",
        choices=("log", "predictions"),
    )


def _weights(similarity: Tensor, own: Tensor, options: NeighbourOptions) -> Tensor:
    """[users, others], with rows that sum to 1. A user who is like nobody is taken to be like everybody."""
    similarity = similarity.scatter(1, own.unsqueeze(1), -torch.inf)
    nearest = similarity.topk(min(options.neighbours, similarity.shape[1] - 1))
    values = nearest.values.clamp(min=0) if options.neighbours_by == "predictions" else (nearest.values > 0).float()
    weights = torch.zeros_like(similarity).scatter_(1, nearest.indices, values)
    return F.normalize(weights + (values.sum(1, keepdim=True) == 0), p=1)


def neighbours_mean(model: VideoModel, log: Log, options: NeighbourOptions, power: int = 1) -> Tensor:
    """[env users, env videos]: the mean over each user's neighbours of their rewards to this power."""
    catalogue, means = model.catalogue, []
    if options.neighbours_by == "predictions":
        directions, values = F.normalize(model.matrix), model.matrix**power
        for user in in_blocks(torch.arange(len(values), device=model.device), len(values)):
            means.append(_weights(directions[user] @ directions.T, user, options) @ values)
        return torch.cat(means)
    shape, cells = (len(catalogue.user_ids), len(catalogue.video_ids)), (log.user, log.video)
    rewards, counts = (scipy.sparse.csr_array((each, cells), shape) for each in (log.reward, np.ones_like(log.reward)))
    rewards = rewards.multiply(counts.power(-1)).tocsr()  # a pair's rows are averaged
    lengths, logged = np.sqrt(rewards.power(2).sum(1)).clip(min=1e-12), rewards[:, catalogue.env_videos].power(power)
    for user in in_blocks(torch.from_numpy(catalogue.env_users), max(shape)):
        similarity = (rewards @ rewards[user.numpy()].toarray().T).T / lengths / lengths[user.numpy(), None]
        weights = scipy.sparse.csr_array(_weights(torch.from_numpy(similarity), user, options).numpy())
        means.append(torch.from_numpy((weights @ logged).toarray()))
    return torch.cat(means).to(model.device)


@REWARD_TERMS.register("neighbours")
class NeighboursReward(MatrixReward, Part):
    kind, Options = CATALOGUE, NeighbourOptions

    def __init__(self, model: VideoModel, log: Log, options: NeighbourOptions) -> None:
        mean = neighbours_mean(model, log, options)
        super().__init__(mean.sub_(mean.min()))


@REWARD_TERMS.register("agreement")
class NeighboursAgreement(MatrixReward, Part):
    """max V - V, where V is the variance among the neighbours."""

    kind, Options = CATALOGUE, NeighbourOptions

    def __init__(self, model: VideoModel, log: Log, options: NeighbourOptions) -> None:
        variance = neighbours_mean(model, log, options, 2).sub_(neighbours_mean(model, log, options).square_())
        super().__init__(variance.max() - variance)


@METHODS.register("ROLeR")
class ROLeR(MBPO):
    defaults: ClassVar = {
        **MBPO.defaults, "interest_weight": 0, "reward_terms": ("neighbours=1", "agreement=0.05", "entropy=5"),
    }  # fmt: skip
    defaults_when: ClassVar = {
        ("env", COAT): {"reward_terms": ("neighbours=1",), "neighbours": 15, "neighbours_by": "predictions"}
    }

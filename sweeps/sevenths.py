"""A reward term that pays for every seventh video, and the share of turns that go to those."""

from torch import Tensor

from core.evaluation.metrics import Metric
from core.registry import CATALOGUE, METRICS, REWARD_TERMS
from core.user_model.base import UserModel
from environments.catalogue.data import Log
from environments.rollout import Episodes
from environments.world import World


@REWARD_TERMS.register("sevenths")
class Sevenths:
    memory = 0

    def __init__(self, model: UserModel, log: Log) -> None:
        pass

    def __call__(self, world: World, action: Tensor) -> Tensor:
        return (action % 7 == 0).float()


@METRICS.register("paid_share")
class PaidShare(Metric):
    kind = CATALOGUE

    def __call__(self, episodes: Episodes) -> float:
        return float((episodes.action[episodes.played] % 7 == 0).float().mean())

"""What Tianshou's policy gradients share."""

import functools
from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch

from core.learners.base import Losses
from core.learners.collection import Collection
from core.learners.on_policy import OnPolicyLearner
from core.registry import option
from util.files import Stored

if TYPE_CHECKING:
    from core.learners.tianshou import EpisodeA2C, EpisodeReinforce


class PolicyGradient(OnPolicyLearner):
    class Options(OnPolicyLearner.Options):
        rew_norm: int = option(1, "scale returns by their running deviation", choices=(0, 1))

    options: Options

    @abstractmethod
    def build_algorithm(self) -> "EpisodeA2C | EpisodeReinforce": ...

    @functools.cached_property
    def algorithm(self) -> "EpisodeA2C | EpisodeReinforce":
        return self.build_algorithm()

    @functools.cached_property
    def optimizers(self) -> Sequence[torch.optim.Optimizer]:
        from core.learners import tianshou

        return tianshou.optimizers(self.algorithm)

    def update(self, collection: Collection) -> Losses:
        from core.learners import tianshou

        return tianshou.update(self.algorithm, collection, self.options.batch_size, self.options.repeat_per_collect)

    def state(self) -> Stored:
        returns = {name: float(getattr(self.algorithm.ret_rms, name)) for name in ("mean", "var", "count")}
        return {**super().state(), "returns": returns}

    def restore(self, state: Stored) -> None:
        super().restore(state)
        vars(self.algorithm.ret_rms).update(state["returns"])

"""Taobao baselines that regress the logged action, weighted by its clicks, and play what they predict."""

from abc import abstractmethod
from typing import ClassVar

from torch import Tensor, nn

from core.registry import TAOBAO_MODELS, option
from core.user_model.base import NetworkOptions, Rows, UserModel
from core.user_model.deepctr import DNN
from core.user_model.taobao import ExpertOptions, Experts
from environments.VirtualTaobao.log import TaobaoLog
from environments.VirtualTaobao.simulator import ACTION_WIDTH, OBSERVATION_WIDTH
from util.options import Values

_TUNED_LR: dict[tuple[str, object], Values] = {("recipe", "tuned"): {"lr": 5e-3}}


class Imitator(UserModel[TaobaoLog]):
    """A static policy. A subclass needs `action` and `loss`."""

    class Options(NetworkOptions):
        tau: float = option(0, "an imitator has no overexposure", choices=(0,))
        ensemble: int = option(1, "an imitator is one network", choices=(1,))

    defaults: ClassVar[dict[str, object]] = {"tau": 0, "ensemble": 1}

    def prepare(self, log: TaobaoLog) -> Rows:
        return self.columns(observation=log.observation, action=log.action, clicks=log.clicks)

    @abstractmethod
    def action(self, observation: Tensor) -> Tensor: ...


@TAOBAO_MODELS.register("MLP-policy")
class MLPPolicy(Imitator):
    """The paper's "MLP". Loss: c^2 |a' - a|^2 / 27 + (c' - c)^2."""

    class Options(Imitator.Options, ExpertOptions):
        pass

    defaults: ClassVar = {**Imitator.defaults, "dnn": (256, 256)}
    defaults_when: ClassVar = _TUNED_LR

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.net = Experts(OBSERVATION_WIDTH, (ACTION_WIDTH, 1), options)

    def action(self, observation: Tensor) -> Tensor:
        return self.net(observation)[0]

    def loss(self, batch: Rows) -> Tensor:
        action, clicks = self.net(batch["observation"])
        miss = (action - batch["action"]).square().mean(1)
        return (batch["clicks"].square() * miss + (clicks.squeeze(1) - batch["clicks"]).square()).mean()


@TAOBAO_MODELS.register("Supervised")
class Supervised(Imitator):
    """VirtualTaobao's supervised example. Loss: c |a' - a|^2 / 27."""

    defaults: ClassVar = {**Imitator.defaults, "dnn": (128, 256)}
    defaults_when: ClassVar = _TUNED_LR

    def __init__(self, options: Imitator.Options) -> None:
        super().__init__(options)
        hidden = DNN(OBSERVATION_WIDTH, options.dnn, init_std=options.init_std)
        self.net = nn.Sequential(hidden, nn.Linear(options.dnn[-1], ACTION_WIDTH), nn.Tanh())

    def action(self, observation: Tensor) -> Tensor:
        return self.net(observation)

    def loss(self, batch: Rows) -> Tensor:
        return (batch["clicks"] * (self.net(batch["observation"]) - batch["action"]).square().mean(1)).mean()

"""Taobao baselines that regress the logged action, weighted by its clicks, and play what they predict."""

from abc import abstractmethod

from torch import Tensor, nn

from core.options import TaobaoFit
from core.registry import TAOBAO_MODELS
from core.user_model.base import Rows, UserModel
from core.user_model.deepctr import DNN
from core.user_model.taobao import Experts
from environments.VirtualTaobao.log import TaobaoLog
from environments.VirtualTaobao.simulator import ACTION_WIDTH, OBSERVATION_WIDTH
from util.errors import UserError


class Imitator(UserModel):
    def __init__(self, options: TaobaoFit) -> None:
        if options.tau or options.ensemble > 1:
            raise UserError(f"{options.user_model_name} is one network without overexposure: drop --tau and --ensemble")
        super().__init__(options)

    def prepare(self, log: TaobaoLog) -> Rows:
        return self.columns(observation=log.observation, action=log.action, clicks=log.clicks)

    @abstractmethod
    def action(self, observation: Tensor) -> Tensor: ...


@TAOBAO_MODELS.register("MLP-policy")
class MLPPolicy(Imitator):
    """The paper's "MLP". Loss: c^2 |a' - a|^2 / 27 + (c' - c)^2."""

    def __init__(self, options: TaobaoFit) -> None:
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

    def __init__(self, options: TaobaoFit) -> None:
        super().__init__(options)
        hidden = DNN(OBSERVATION_WIDTH, options.dnn, init_std=options.init_std)
        self.net = nn.Sequential(hidden, nn.Linear(options.dnn[-1], ACTION_WIDTH), nn.Tanh())

    def action(self, observation: Tensor) -> Tensor:
        return self.net(observation)

    def loss(self, batch: Rows) -> Tensor:
        return (batch["clicks"] * (self.net(batch["observation"]) - batch["action"]).square().mean(1)).mean()

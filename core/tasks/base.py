"""What training and evaluation need of an environment and its data."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from core.config.options import RunOptions
from environments.catalogue.data import CatalogueData, Log
from environments.rollout import FREE, Protocol
from environments.sources import Source
from environments.VirtualTaobao.data import TaobaoData
from environments.VirtualTaobao.log import TaobaoLog
from environments.world import Reward, World
from util.errors import UserError
from util.files import Stored


class Task(ABC):
    data: CatalogueData | TaobaoData
    protocols: tuple[Protocol, ...]
    headline: Protocol

    def __init__(self, options: RunOptions, device: torch.device) -> None:
        self.options, self.device = options, device

    @property
    def source(self) -> Source:
        return self.data.source

    @property
    def log(self) -> Log | TaobaoLog:
        return self.data.log

    def keep_protocol(self, name: str) -> None:
        named = {protocol.name: protocol for protocol in self.protocols}
        if name not in named:
            raise UserError(f"--protocol must be one of {', '.join(named)}, not {name}")
        self.protocols, self.headline = (named[name],), named[name]

    def setup(self) -> Stored:
        """What a user model needs to know of the data, beside the log."""
        return {}

    @abstractmethod
    def world(self, protocol: Protocol = FREE, reward: Reward | None = None) -> World:
        """The environment, with its true rewards unless another source is given."""

    @abstractmethod
    def test_users(self, world: World, count: int | None = None) -> Tensor:
        """The users of the final test, or so many that stand for them."""

    @abstractmethod
    def find_user(self, world: World, name: str) -> Tensor:
        """The user that `--user` names, as a batch of one."""

"""What stage 1 needs of a model."""

from abc import ABC, abstractmethod
from typing import ClassVar, Generic, Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from core.config.options import FitOptions, kind_of
from core.registry import TAOBAO_MODELS, USER_MODELS, Part, option
from util.files import Stored
from util.tensors import load_weights

Rows = dict[str, Tensor]  # columns of the log, [rows, ...] each
L = TypeVar("L")  # the type of the log


class NetworkOptions(FitOptions):
    dnn: tuple[int, ...] = option((32, 32), "widths of the hidden layers", low=1, high=8192)
    init_std: float = option(0.05, "standard deviation of the first weights", above=0)


@TAOBAO_MODELS.holds
class UserModel(nn.Module, Part, ABC, Generic[L]):
    Options: ClassVar[type[FitOptions]] = FitOptions
    steps = 0  # that training has taken

    def __init__(self, options: FitOptions) -> None:
        super().__init__()
        self.options = options

    @classmethod
    def from_setup(cls, options: FitOptions, setup: Stored) -> Self:
        """A new model. `setup` is what it needs to know of the data, as tensors and plain values."""
        return cls(options)

    def setup(self) -> Stored:
        return {}

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @abstractmethod
    def prepare(self, log: L) -> Rows:
        """Take any statistics from the log, and return the columns that the losses read."""

    def refresh(self, log: L, rows: Rows) -> None:
        """Before each epoch: renew the columns that depend on the weights or on chance."""

    @abstractmethod
    def loss(self, batch: Rows) -> Tensor: ...

    def validation_loss(self, batch: Rows) -> Tensor:
        return self.loss(batch)

    def learning_rate(self, parameter: str) -> float | None:
        """None leaves it to the fitter."""
        return self.options.lr

    def freeze(self) -> Self:
        """Make a trained model ready for use. Its weights must not change afterwards."""
        return self.eval().requires_grad_(False)

    def conclude(self, log: L) -> None:
        """Once trained and frozen: fit whatever else planning needs, unless that has been done."""

    def restore(self, packed: Stored) -> None:
        load_weights(self, packed["weights"], f"user model {self.options.user_model_name}")

    def pack(self) -> Stored:
        """The model as tensors and plain values."""
        weights = {name: value.to("cpu", copy=True) for name, value in self.state_dict().items()}
        return {"options": self.options.plain(), "setup": self.setup(), "weights": weights}

    def columns(self, **arrays: np.ndarray | Tensor) -> Rows:
        return {name: torch.as_tensor(values, device=self.device) for name, values in arrays.items()}


def model_class(env: str, name: str) -> type[UserModel]:
    return USER_MODELS[kind_of(env)].find(name, None, UserModel)


def unpack(packed: Stored, device: torch.device) -> UserModel:
    """The inverse of `pack`, frozen. It draws no number from the caller's random stream."""
    stored = packed["options"]
    cls = model_class(stored["env"], stored["user_model_name"])
    options = cls.Options(**{name: value for name, value in stored.items() if name in cls.Options.specs})
    with torch.random.fork_rng(devices=[]):
        model = cls.from_setup(options, packed["setup"])
    model.restore(packed)
    return model.to(device).freeze()

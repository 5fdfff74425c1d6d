"""What stage 1 needs of a model."""

from abc import ABC, abstractmethod
from typing import Any, Self

import torch
from torch import Tensor, nn

from core.options import Fit

Rows = dict[str, Tensor]  # columns of the log, [rows, ...] each


class UserModel(nn.Module, ABC):
    def __init__(self, options: Fit) -> None:
        super().__init__()
        self.options = options

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @abstractmethod
    def prepare(self, log: Any) -> Rows:
        """Take any statistics from the log, and return the columns that the losses read."""

    def refresh(self, log: Any, rows: Rows) -> None:
        """Before each epoch: renew the columns that depend on the weights or on chance."""

    @abstractmethod
    def loss(self, batch: Rows) -> Tensor: ...

    def validation_loss(self, batch: Rows) -> Tensor:
        return self.loss(batch)

    def learning_rate(self, parameter: str) -> float:
        return self.options.lr

    def freeze(self) -> Self:
        """Make a trained model ready for use. Its weights must not change afterwards."""
        return self.eval().requires_grad_(False)

    def setup(self) -> dict[str, Any]:
        """What building this model again needs beside its options."""
        return {}

    def pack(self) -> dict[str, Any]:
        """The model as tensors and plain values."""
        weights = {name: value.to("cpu", copy=True) for name, value in self.state_dict().items()}
        return {"options": self.options.plain(), "setup": self.setup(), "weights": weights}

    def columns(self, **arrays: Any) -> Rows:
        return {name: torch.as_tensor(values, device=self.device) for name, values in arrays.items()}

"""Interest networks over embedded fields, from deepctr-torch's layers.

Each maps fields [rows, fields, width] and the same fields flat beside the dense inputs [rows, inputs] to
[rows, outputs]. The linear term is added outside.
"""

import itertools

import torch
from torch import Tensor, nn

from core.user_model.deepctr import CIN, DNN, CrossNet, InteractingLayer
from core.user_model.fields import FieldOptions
from util.errors import UserError


class Network(nn.Module):
    """A ReLU net, and a read-out that also sees `extra` features of a subclass."""

    def __init__(self, fields: int, options: FieldOptions, outputs: int = 1, extra: int = 0) -> None:
        super().__init__()
        self.dnn = DNN(fields * options.feature_dim + 1, options.dnn, init_std=options.init_std)
        self.out = nn.Linear(extra + options.dnn[-1], outputs, bias=False)

    def features(self, fields: Tensor, flat: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, fields: Tensor, flat: Tensor) -> Tensor:
        return self.out(torch.cat((self.features(fields, flat), self.dnn(flat)), 1))


def _pairwise(fields: Tensor) -> Tensor:
    """[rows, 1]: the factorisation machine's sum of v_i . v_j over pairs of fields."""
    earlier, *others = fields.unbind(1)
    products = earlier * others[0]
    for last, field in itertools.pairwise(others):
        earlier = earlier + last
        products = products + earlier * field
    return products.sum(1, keepdim=True)


class DeepFM(Network):
    def forward(self, fields: Tensor, flat: Tensor) -> Tensor:
        scores = self.out(self.dnn(flat))
        return scores + nn.functional.pad(_pairwise(fields), (0, scores.shape[1] - 1))


class DCN(Network):
    def __init__(self, fields: int, options: FieldOptions, outputs: int = 1) -> None:
        super().__init__(fields, options, outputs, extra=fields * options.feature_dim + 1)
        self.cross = CrossNet(fields * options.feature_dim + 1)

    def features(self, fields: Tensor, flat: Tensor) -> Tensor:
        return self.cross(flat)


class XDeepFM(Network):
    def __init__(self, fields: int, options: FieldOptions, outputs: int = 1) -> None:
        super().__init__(fields, options, outputs, extra=8 + 16)  # half of the first layer, and all of the last
        self.cin = CIN(fields, (16, 16))

    def features(self, fields: Tensor, flat: Tensor) -> Tensor:
        return self.cin(fields)


class AutoInt(Network):
    def __init__(self, fields: int, options: FieldOptions, outputs: int = 1) -> None:
        if options.feature_dim % 2:
            raise UserError("AutoInt has two attention heads, so --feature_dim must be even")
        super().__init__(fields, options, outputs, extra=fields * options.feature_dim)
        self.attention = nn.Sequential(InteractingLayer(options.feature_dim), InteractingLayer(options.feature_dim))

    def features(self, fields: Tensor, flat: Tensor) -> Tensor:
        return self.attention(fields).flatten(1)

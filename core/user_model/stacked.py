"""An ensemble of trained ReLU nets as one batch of products."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

_ROWS_AT_ONCE = 2**15  # over all members


class StackedNets(nn.Module):
    """Copies the linear layers of equally shaped nets. Maps [rows, inputs] to [members, outputs, rows]."""

    def __init__(self, nets: Sequence[Iterable[nn.Linear]]) -> None:
        super().__init__()
        self.members = len(nets)
        for depth, layer in enumerate(zip(*nets, strict=True)):
            weight, bias = torch.stack([each.weight for each in layer]), torch.stack([each.bias for each in layer])
            self.register_buffer(f"weight{depth}", weight, persistent=False)
            self.register_buffer(f"bias{depth}", bias.unsqueeze(2), persistent=False)

    def forward(self, inputs: Tensor) -> Tensor:
        rows = _ROWS_AT_ONCE // self.members
        if len(inputs) > rows:
            return torch.cat([self(block) for block in inputs.split(rows)], 2)
        hidden, tables = inputs.T.expand(self.members, -1, -1), list(self.buffers(recurse=False))
        for depth, (weight, bias) in enumerate(zip(tables[::2], tables[1::2], strict=True)):
            hidden = torch.baddbmm(bias, weight, hidden.relu_() if depth else hidden)
        return hidden

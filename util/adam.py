"""torch's fused Adam, without the second that its first use spends on importing the compiler."""

import inspect

import torch
from torch.optim.optimizer import ParamsT


class Adam(torch.optim.Adam):
    """Weight decay is decoupled, as in AdamW."""

    def __init__(self, parameters: ParamsT, lr: float = 1e-3) -> None:
        super().__init__(parameters, lr, fused=True, decoupled_weight_decay=True)

    # The wrappers of these methods only tell `torch.compile`, which we do not use, to leave them alone.
    add_param_group = inspect.unwrap(torch.optim.Adam.add_param_group)
    zero_grad = inspect.unwrap(torch.optim.Adam.zero_grad)
    state_dict = inspect.unwrap(torch.optim.Adam.state_dict)
    load_state_dict = inspect.unwrap(torch.optim.Adam.load_state_dict)
    step = torch.no_grad()(inspect.unwrap(torch.optim.Adam.step))

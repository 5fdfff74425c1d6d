"""The simulator's three networks: who arrives, how they respond to a page, and how long they stay."""

import itertools
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from util.errors import UserError
from util.files import refuse_lfs_pointer
from util.tensors import load_tensors

ATTRIBUTE_SIZES = (8, 8, 11, 11, 11, 11, 2, 2, 3, 18, 3)
USER_WIDTH = sum(ATTRIBUTE_SIZES)
OBSERVATION_WIDTH = USER_WIDTH + 3  # the user, the last two responses, the turn
ACTION_WIDTH = 27
MAX_CLICKS = 10
LAYERS = {
    "generator_model": (128, 128, USER_WIDTH),
    "action_model": (USER_WIDTH + 1 + ACTION_WIDTH, 128, 256, 21),
    "leave_model": (USER_WIDTH, 128, 256, 101),
}
Weights = Mapping[str, Tensor]


def read_weights(name: str, path: Path) -> Weights:
    refuse_lfs_pointer(path)
    weights = load_tensors(path)
    for layer, (inputs, outputs) in enumerate(itertools.pairwise(LAYERS[name])):
        for key, shape in ((f"{2 * layer}.weight", (outputs, inputs)), (f"{2 * layer}.bias", (outputs,))):
            value = weights.get(key) if isinstance(weights, Mapping) else None
            if not isinstance(value, Tensor) or value.shape != shape or not value.isfinite().all():
                raise UserError(f"{path} is not VirtualTaobao's {name}: {key} must be finite, with shape {shape}")
    return weights


def _perturbed(logits: Tensor, generator: torch.Generator | None) -> Tensor:
    """Logits plus Gumbel noise: the argmax of any group of them is a sample from that group's softmax."""
    uniform = torch.rand(logits.shape, generator=generator, device=logits.device)
    return logits - uniform.log_().neg_().log_()


class Simulator:
    def __init__(self, weights: Mapping[str, Weights], device: torch.device | str = "cpu") -> None:
        self.weights, self.device = weights, torch.device(device)
        self._layers = {
            name: [
                (weights[name][f"{key}.weight"].T.contiguous().to(device), weights[name][f"{key}.bias"].to(device))
                for key in range(0, 2 * len(sizes) - 2, 2)
            ]
            for name, sizes in LAYERS.items()
        }
        # Each attribute's columns, padded to one length by repeating the last: [attributes, 18].
        sizes = torch.tensor(ATTRIBUTE_SIZES, device=device).unsqueeze(1)
        self._starts = (sizes.cumsum(0) - sizes).T
        self._columns = self._starts.T + torch.arange(max(ATTRIBUTE_SIZES), device=device).minimum(sizes - 1)
        self._clicks = torch.arange(MAX_CLICKS + 1.0, device=device)

    def logits(self, name: str, inputs: Tensor) -> Tensor:
        *hidden, (weight, bias) = self._layers[name]
        for hidden_weight, hidden_bias in hidden:
            inputs = F.leaky_relu_(torch.addmm(hidden_bias, inputs, hidden_weight))
        return torch.addmm(bias, inputs, weight)

    def draw_users(self, count: int, generator: torch.Generator | None = None) -> Tensor:
        """[count, 88], one-hot within each attribute."""
        noise = torch.rand(count, LAYERS["generator_model"][0], generator=generator, device=self.device)
        scores = _perturbed(self.logits("generator_model", noise), generator)
        chosen = scores[:, self._columns].argmax(2) + self._starts
        return torch.zeros_like(scores).scatter_(1, chosen, 1.0)

    def draw_lengths(self, user: Tensor, generator: torch.Generator | None = None) -> Tensor:
        return _perturbed(self.logits("leave_model", user), generator).argmax(1).clamp(min=1)

    def _response_logits(self, user: Tensor, turn: Tensor, action: Tensor) -> Tensor:
        return self.logits("action_model", torch.cat((user, turn.unsqueeze(1), action), 1))

    def respond(
        self, user: Tensor, turn: Tensor, action: Tensor, generator: torch.Generator | None = None
    ) -> tuple[Tensor, Tensor]:
        """The clicks (0..10) and the second response (0..9) to a page."""
        scores = _perturbed(self._response_logits(user, turn, action), generator)
        clicks, second = scores.split_with_sizes((MAX_CLICKS + 1, MAX_CLICKS), 1)
        return clicks.argmax(1), second.argmax(1)

    def click_logits(self, user: Tensor, turn: Tensor, action: Tensor) -> Tensor:
        return self._response_logits(user, turn, action)[:, : MAX_CLICKS + 1]

    def expected_clicks(self, user: Tensor, turn: Tensor, action: Tensor) -> Tensor:
        return self.click_logits(user, turn, action).softmax(1) @ self._clicks

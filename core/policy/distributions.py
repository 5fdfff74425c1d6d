"""Action distributions with no more work in them than a policy gradient needs."""

import functools
import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

MASKED = -1e4  # a logit that is never drawn; -inf would make the entropy NaN


class Categorical:
    def __init__(self, logits: Tensor) -> None:
        self.logits = logits  # [steps, choices]

    def mode(self) -> Tensor:
        return self.logits.argmax(1)

    def sample(self) -> Tensor:
        """By inverse CDF, which is several times faster than `torch.multinomial`."""
        cumulative = self.logits.softmax(1).cumsum(1)
        total = cumulative[:, -1:]
        drawn = torch.searchsorted(cumulative, (1 - torch.rand_like(total)) * total)
        return drawn.squeeze(1).clamp(max=cumulative.shape[1] - 1)

    def log_prob(self, choice: Tensor) -> Tensor:
        return -F.cross_entropy(self.logits, choice, reduction="none")

    def entropy(self) -> Tensor:
        return -(self.logits.softmax(1) * self.logits.log_softmax(1)).sum(1)


class LinearCategorical(Categorical):
    """The softmax of a linear layer with thousands of outputs, with a faster gradient of `log_prob`.

    Autograd would pass over several [steps, choices] tables. Here there is one, the probabilities p, since log p_c has
    the gradient of h . (W_c - sum_i p_i W_i) with p held still. Second derivatives would be wrong.
    """

    def __init__(self, features: Tensor, layer: nn.Linear) -> None:
        self.inputs = F.pad(features, (0, 1), value=1)
        self.weights = torch.cat((layer.weight, layer.bias.unsqueeze(1)), 1)

    @functools.cached_property
    def logits(self) -> Tensor:  # type: ignore[override]
        return self.inputs @ self.weights.T

    def log_prob(self, choice: Tensor) -> Tensor:
        probs = self.inputs.detach() @ self.weights.detach().T
        torch.softmax(probs, 1, out=probs)
        slope = (self.inputs * (self.weights.index_select(0, choice) - probs @ self.weights)).sum(1)
        return probs.gather(1, choice.unsqueeze(1)).squeeze(1).clamp(min=1e-37).log() + (slope - slope.detach())


@dataclass
class Gaussian:
    mean: Tensor  # [steps, width]
    log_sd: Tensor  # [width]

    def mode(self) -> Tensor:
        return self.mean

    def sample(self) -> Tensor:
        return torch.addcmul(self.mean, torch.randn_like(self.mean), self.log_sd.exp())

    def log_prob(self, choice: Tensor) -> Tensor:
        squares = ((choice - self.mean) / self.log_sd.exp()).square().sum(1)
        return -squares / 2 - (self.log_sd + math.log(2 * math.pi) / 2).sum()

    def entropy(self) -> Tensor:
        return (self.log_sd + math.log(2 * math.pi * math.e) / 2).sum().expand(len(self.mean))


Distribution = Categorical | Gaussian

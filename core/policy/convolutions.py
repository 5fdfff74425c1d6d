"""Convolutional state trackers, from sequential recommendation."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from core.policy.trackers import Cache, Tracker
from core.registry import TRACKERS

_FILTERS, _HEIGHTS, _TURNS = 16, (2, 3, 4), 5


@TRACKERS.register("caser")
class Caser(Tracker):
    """Caser (Tang and Wang, WSDM 2018) reads the last five turns as an image.

    Full-width filters of each height are pooled by their maximum over time, beside one filter across time.
    """

    def __init__(self, options: Tracker.Options) -> None:
        super().__init__(options)
        width = options.dim_model
        self.horizontal = nn.ModuleList(nn.Conv1d(width, _FILTERS, height) for height in _HEIGHTS)
        self.vertical = nn.Linear(_TURNS, 1)
        self.merge = nn.Linear(_FILTERS * len(_HEIGHTS) + width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        padded = F.pad(tokens.mT, (_TURNS - 1, 0))  # [episodes, width, turns], so that every turn has five
        pooled = (
            filters(padded).relu().unfold(2, _TURNS - height + 1, 1).amax(3)
            for height, filters in zip(_HEIGHTS, self.horizontal, strict=True)
        )
        across = self.vertical(padded.unfold(2, _TURNS, 1)).squeeze(3)
        return self.merge(torch.cat((*pooled, across), 1).mT)

    def step(self, token: Tensor, turn: int, turns: int, cache: Cache) -> Tensor:
        cache["tokens"] = [*cache.get("tokens", []), token][-_TURNS:]
        return self(torch.stack(cache["tokens"], 1))[:, -1]


class _CausalLayer(nn.Module):
    """A convolution of kernel 3 over this turn and two earlier ones, with layer norm and ReLU."""

    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.reach, self.kernel, self.norm = 2 * dilation, nn.Linear(3 * width, width), nn.LayerNorm(width)

    def forward(self, tokens: Tensor, cache: Cache | None = None) -> Tensor:
        """`cache` keeps the inputs that the next turns will need."""
        turns, key = tokens.shape[1], str(id(self))
        padded = torch.cat((cache[key], tokens), 1) if cache and key in cache else F.pad(tokens, (0, 0, self.reach, 0))
        if cache is not None:
            cache[key] = padded[:, -self.reach :]
        taps = [padded[:, first : first + turns] for first in (0, self.reach // 2, self.reach)]
        return self.norm(self.kernel(torch.cat(taps, 2))).relu()


@TRACKERS.register("nextitnet")
class NextItNet(Tracker):
    """NextItNet (Yuan et al., WSDM 2019): six residual blocks of two causal convolutions, dilated 1 and 2 in turn."""

    def __init__(self, options: Tracker.Options) -> None:
        super().__init__(options)
        self.layers = nn.ModuleList(_CausalLayer(options.dim_model, dilation) for dilation in (1, 2) * 6)

    def forward(self, tokens: Tensor, cache: Cache | None = None) -> Tensor:
        for first, second in zip(self.layers[::2], self.layers[1::2], strict=True):
            tokens = tokens + second(first(tokens, cache), cache)
        return tokens

    def step(self, token: Tensor, turn: int, turns: int, cache: Cache) -> Tensor:
        return self(token.unsqueeze(1), cache).squeeze(1)

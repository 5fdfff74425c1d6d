"""State trackers: causal maps from tokens [episodes, turns, width] to states of the same shape."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from core.options import Plan
from core.registry import TRACKERS
from environments.rules import MAX_TURNS


class Tracker(nn.Module):
    """A subclass needs only `forward`. Rollouts are faster if it also has a `step` that reuses earlier work."""

    def __init__(self, options: Plan) -> None:
        super().__init__()

    def step(self, token: Tensor, turn: int, turns: int, cache: dict[str, Any]) -> Tensor:
        """The state after one more token [episodes, width], of `turns` at most. `cache` starts empty."""
        cache.setdefault("tokens", []).append(token)
        return self(torch.stack(cache["tokens"], 1))[:, -1]


class _Layer(nn.Module):
    """A post-norm Transformer layer without dropout."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.expand, self.contract = nn.Linear(width, 128), nn.Linear(128, width)
        self.attention_norm, self.feed_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        nn.init.xavier_uniform_(self.project.weight)
        nn.init.zeros_(self.project.bias)
        nn.init.zeros_(self.merge.bias)

    def forward(self, tokens: Tensor, memory: Tensor | None = None) -> Tensor:
        """`memory` is [2, episodes, heads, turns so far, head width]: keys and values, the last still to be filled."""
        projected = self.project(tokens).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        query, key, value = projected.unbind()
        if memory is not None:
            memory[:, :, :, -1:] = projected[1:]
            key, value = memory.unbind()
        attended = F.scaled_dot_product_attention(query, key, value, is_causal=memory is None)
        tokens = self.attention_norm(tokens + self.merge(attended.transpose(1, 2).flatten(2)))
        return self.feed_norm(tokens + self.contract(self.expand(tokens).relu_()))


def _positions(turns: int, width: int) -> Tensor:
    columns = torch.arange(width)
    angles = torch.arange(turns).unsqueeze(1) * torch.exp(-math.log(10_000) * (columns - columns % 2) / width)
    return torch.where(columns % 2 == 0, angles.sin(), angles.cos())


@TRACKERS.register("transformer")
class Transformer(Tracker):
    positions: Tensor

    def __init__(self, options: Plan) -> None:
        super().__init__(options)
        self.width, self.heads = options.dim_model, options.nhead
        self.layers = nn.ModuleList(_Layer(self.width, self.heads) for _ in range(2))
        self.register_buffer("positions", _positions(MAX_TURNS + 1, self.width), persistent=False)

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = torch.add(self.positions[: tokens.shape[1]], tokens, alpha=self.width**0.5)
        for layer in self.layers:
            tokens = layer(tokens)
        return tokens

    def step(self, token: Tensor, turn: int, turns: int, cache: dict[str, Any]) -> Tensor:
        if not cache:
            cache["memory"] = token.new_empty(2, 2, len(token), self.heads, turns, self.width // self.heads)
        tokens = torch.add(self.positions[turn], token, alpha=self.width**0.5).unsqueeze(1)
        for layer, memory in zip(self.layers, cache["memory"][:, :, :, :, : turn + 1], strict=True):
            tokens = layer(tokens, memory)
        return tokens.squeeze(1)


@TRACKERS.register("gru")
class GRU(Tracker):
    def __init__(self, options: Plan) -> None:
        super().__init__(options)
        self.gru = nn.GRU(options.dim_model, options.dim_model, batch_first=True)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.gru(tokens)[0]

    def step(self, token: Tensor, turn: int, turns: int, cache: dict[str, Any]) -> Tensor:
        state, cache["hidden"] = self.gru(token.unsqueeze(1), cache.get("hidden"))
        return state.squeeze(1)


@TRACKERS.register("average")
class Average(Tracker):
    def forward(self, tokens: Tensor) -> Tensor:
        return tokens.cumsum(1) / torch.arange(1, tokens.shape[1] + 1, device=tokens.device).unsqueeze(1)

    def step(self, token: Tensor, turn: int, turns: int, cache: dict[str, Any]) -> Tensor:
        cache["total"] = cache.get("total", 0) + token
        return cache["total"] / (turn + 1)

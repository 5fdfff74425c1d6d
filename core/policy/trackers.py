"""State trackers: causal maps from tokens [episodes, turns, width] to states of the same shape."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from core.options import Plan
from core.policy import packing
from core.registry import TRACKERS
from environments.rules import MAX_TURNS


class Tracker(nn.Module):
    """A subclass needs only `forward`. Rollouts are faster if it also has a `step` that reuses earlier work."""

    lay_out = staticmethod(packing.one_a_row)

    def __init__(self, options: Plan) -> None:
        super().__init__()

    def over_grid(self, tokens: Tensor, turn: Tensor) -> Tensor:
        """`forward`, for episodes placed by `lay_out`. `turn` [rows, turns] is each token's turn, and 0 for padding."""
        return self(tokens)

    def step(self, token: Tensor, turn: int, turns: int, cache: dict[str, Any]) -> Tensor:
        """The state after one more token [episodes, width], of `turns` at most. `cache` starts empty."""
        cache.setdefault("tokens", []).append(token)
        return self(torch.stack(cache["tokens"], 1))[:, -1]


class _Layer(nn.Module):
    """A post-norm Transformer layer without dropout."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.head_width = heads, width // heads
        self.project, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.expand, self.contract = nn.Linear(width, 128), nn.Linear(128, width)
        self.attention_norm, self.feed_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        nn.init.xavier_uniform_(self.project.weight)
        nn.init.zeros_(self.project.bias)
        nn.init.zeros_(self.merge.bias)

    def forward(self, tokens: Tensor, mask: Tensor, memory: Tensor | None = None) -> Tensor:
        """`tokens` is [rows * turns, width], and `mask` [rows * heads, turns, keys] is added to the attention's logits.

        `memory` is [2, rows * heads, head width, keys]: keys and values, the last of each still to be filled.
        On heads this narrow, plain products with turns as the last axis beat `scaled_dot_product_attention`.
        """
        turns = mask.shape[1]
        projected = self.project(tokens).view(-1, turns, 3, tokens.shape[1]).permute(2, 0, 3, 1)
        projected = projected.reshape(3, -1, self.head_width, turns)
        query, key, value = projected.unbind()
        if memory is not None:
            memory[..., -1:] = projected[1:]
            key, value = memory.unbind()
        weights = torch.baddbmm(mask, query.mT, key, alpha=self.head_width**-0.5).softmax(2)
        attended = torch.bmm(value, weights.mT).view(-1, tokens.shape[1], turns).mT.reshape(tokens.shape)
        tokens = self.attention_norm(tokens + self.merge(attended))
        return self.feed_norm(tokens + self.contract(self.expand(tokens).relu_()))


def _positions(turns: int, width: int) -> Tensor:
    columns = torch.arange(width)
    angles = torch.arange(turns).unsqueeze(1) * torch.exp(-math.log(10_000) * (columns - columns % 2) / width)
    return torch.where(columns % 2 == 0, angles.sin(), angles.cos())


@TRACKERS.register("transformer")
class Transformer(Tracker):
    lay_out = staticmethod(packing.packed)
    positions: Tensor

    def __init__(self, options: Plan) -> None:
        super().__init__(options)
        self.width, self.heads = options.dim_model, options.nhead
        self.layers = nn.ModuleList(_Layer(self.width, self.heads) for _ in range(2))
        self.register_buffer("positions", _positions(MAX_TURNS + 1, self.width), persistent=False)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.over_grid(tokens, torch.arange(tokens.shape[1], device=tokens.device).expand(tokens.shape[:2]))

    def over_grid(self, tokens: Tensor, turn: Tensor) -> Tensor:
        places = torch.arange(turn.shape[1], device=turn.device)
        lag = places.unsqueeze(1) - places
        mask = torch.where((lag >= 0) & (lag <= turn.unsqueeze(2)), 0, -torch.inf).repeat_interleave(self.heads, 0)
        hidden = torch.add(torch.embedding(self.positions, turn), tokens, alpha=self.width**0.5).flatten(0, 1)
        for layer in self.layers:
            hidden = layer(hidden, mask)
        return hidden.view_as(tokens)

    def step(self, token: Tensor, turn: int, turns: int, cache: dict[str, Any]) -> Tensor:
        if not cache:
            cache["memory"] = token.new_empty(2, 2, len(token) * self.heads, self.width // self.heads, turns)
            cache["mask"] = token.new_zeros(1, 1, 1)
        token = torch.add(self.positions[turn], token, alpha=self.width**0.5)
        for layer, memory in zip(self.layers, cache["memory"][..., : turn + 1].unbind(), strict=True):
            token = layer(token, cache["mask"], memory)
        return token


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

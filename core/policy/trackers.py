"""State trackers: causal maps from tokens [episodes, turns, width] to states of the same shape."""

import math
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from core.config.options import PlanOptions
from core.policy import packing
from core.registry import TRACKERS, Part, option
from environments.rules import MAX_TURNS
from util.errors import UserError

_PAIRS_AT_ONCE = 2**22  # attention weights, whose number grows with the square of the turns
Cache = dict[str, Any]  # whatever a tracker keeps between the turns of one rollout


@TRACKERS.holds
class Tracker(nn.Module, Part):
    """A subclass needs only `forward`. Rollouts are faster if it also has a `step` that reuses earlier work."""

    class Options(PlanOptions):
        dim_model: int = option(32, "the tracker's width", low=1, high=4096)

    lay_out = staticmethod(packing.one_a_row)

    def __init__(self, options: Options) -> None:
        super().__init__()

    def __init_subclass__(cls) -> None:
        """A new `forward` must not be bypassed by an inherited shortcut."""
        for name in ("lay_out", "over_grid", "step"):
            if "forward" in vars(cls) and name not in vars(cls):
                setattr(cls, name, vars(Tracker)[name])

    def over_grid(self, tokens: Tensor, turn: Tensor) -> Tensor:
        """`forward`, for episodes placed by `lay_out`. `turn` [rows, turns] is each token's turn, and 0 for padding."""
        return self(tokens)

    def step(self, token: Tensor, turn: int, turns: int, cache: Cache) -> Tensor:
        """The state after one more token [episodes, width], of `turns` at most. `cache` starts empty."""
        cache.setdefault("tokens", []).append(token)
        return self(torch.stack(cache["tokens"], 1))[:, -1]


class _Layer(nn.Module):
    """A post-norm Transformer layer without dropout.

    Heads are too narrow for `scaled_dot_product_attention` to use a CPU's vector units. So attention is written out,
    with a long axis last: the turns for whole episodes, and the episodes for one turn.
    """

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.head_width = width // heads
        self.project, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.expand, self.contract = nn.Linear(width, 128), nn.Linear(128, width)
        self.attention_norm, self.feed_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        nn.init.xavier_uniform_(self.project.weight)
        nn.init.zeros_(self.project.bias)
        nn.init.zeros_(self.merge.bias)

    def attend(self, tokens: Tensor, mask: Tensor) -> Tensor:
        """For `tokens` [rows * turns, width]. `mask` [rows * heads, turns, turns] is added to the logits."""
        turns, width = mask.shape[1], tokens.shape[1]
        projected = self.project(tokens).view(-1, turns, 3, width).permute(2, 0, 3, 1)
        query, key, value = projected.reshape(3, -1, self.head_width, turns).unbind()
        weights = torch.baddbmm(mask, query.mT, key, alpha=self.head_width**-0.5).softmax(2)
        return torch.bmm(value, weights.mT).view(-1, width, turns).mT.reshape(-1, width)

    def recall(self, token: Tensor, memory: Tensor) -> Tensor:
        """For one turn, which is written last in `memory` [turns so far, 3, heads, head width, episodes]."""
        memory[-1].flatten(0, 2).copy_(self.project(token).T)
        queries, keys, values = memory.unbind(1)
        weights = (keys * (queries[-1] * self.head_width**-0.5)).sum(2, keepdim=True).softmax(0)
        return (weights * values).sum(0).flatten(0, 1).T

    def forward(self, tokens: Tensor, attended: Tensor) -> Tensor:
        tokens = self.attention_norm(tokens + self.merge(attended))
        return self.feed_norm(tokens + self.contract(self.expand(tokens).relu_()))


def _positions(turns: int, width: int) -> Tensor:
    columns = torch.arange(width)
    angles = torch.arange(turns).unsqueeze(1) * torch.exp(-math.log(10_000) * (columns - columns % 2) / width)
    return torch.where(columns % 2 == 0, angles.sin(), angles.cos())


@TRACKERS.register("transformer")
class Transformer(Tracker):
    class Options(Tracker.Options):
        nhead: int = option(4, "the Transformer's attention heads", low=1)

        def check(self) -> None:
            if self.dim_model % self.nhead:
                raise UserError(f"--dim_model {self.dim_model} must be a multiple of --nhead {self.nhead}")

    lay_out = staticmethod(packing.packed)
    positions: Tensor

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.width, self.heads = options.dim_model, options.nhead
        self.layers = cast(list[_Layer], nn.ModuleList(_Layer(self.width, self.heads) for _ in range(2)))
        self.register_buffer("positions", _positions(MAX_TURNS + 1, self.width), persistent=False)

    def forward(self, tokens: Tensor) -> Tensor:
        return self._encode(tokens, torch.arange(tokens.shape[1], device=tokens.device).expand(tokens.shape[:2]))

    def over_grid(self, tokens: Tensor, turn: Tensor) -> Tensor:
        return self._encode(tokens, turn)

    def _encode(self, tokens: Tensor, turn: Tensor) -> Tensor:
        rows = max(1, _PAIRS_AT_ONCE // (self.heads * turn.shape[1] ** 2))
        if len(turn) > rows:  # in blocks, which the backward pass computes again rather than keeps
            blocks = zip(tokens.split(rows), turn.split(rows), strict=True)
            return torch.cat([checkpoint(self._encode, *block, use_reentrant=False) for block in blocks])
        places = torch.arange(turn.shape[1], device=turn.device)
        lag = places.unsqueeze(1) - places
        mask = torch.where((lag >= 0) & (lag <= turn.unsqueeze(2)), 0, -torch.inf).repeat_interleave(self.heads, 0)
        hidden = torch.add(torch.embedding(self.positions, turn), tokens, alpha=self.width**0.5).flatten(0, 1)
        for layer in self.layers:
            hidden = layer(hidden, layer.attend(hidden, mask))
        return hidden.view_as(tokens)

    def step(self, token: Tensor, turn: int, turns: int, cache: Cache) -> Tensor:
        if not cache:
            cache["memory"] = token.new_empty(2, turns, 3, self.heads, self.width // self.heads, len(token))
        token = torch.add(self.positions[turn], token, alpha=self.width**0.5)
        for layer, memory in zip(self.layers, cache["memory"][:, : turn + 1].unbind(), strict=True):
            token = layer(token, layer.recall(token, memory))
        return token


@TRACKERS.register("gru")
class GRU(Tracker):
    def __init__(self, options: Tracker.Options) -> None:
        super().__init__(options)
        self.gru = nn.GRU(options.dim_model, options.dim_model, batch_first=True)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.gru(tokens)[0]

    def step(self, token: Tensor, turn: int, turns: int, cache: Cache) -> Tensor:
        state, cache["hidden"] = self.gru(token.unsqueeze(1), cache.get("hidden"))
        return state.squeeze(1)


@TRACKERS.register("average")
class Average(Tracker):
    class Options(Tracker.Options):
        window_size: int | None = option(None, "the turns that are averaged; auto is all", low=1, high=MAX_TURNS)

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.window = options.window_size or MAX_TURNS + 1

    def forward(self, tokens: Tensor) -> Tensor:
        totals, turns = tokens.cumsum(1), tokens.shape[1]
        if self.window < turns:
            totals = totals - nn.functional.pad(totals[:, : -self.window], (0, 0, self.window, 0))
        return totals / torch.arange(1, turns + 1, device=tokens.device).clamp(max=self.window).unsqueeze(1)

    def step(self, token: Tensor, turn: int, turns: int, cache: Cache) -> Tensor:
        totals = cache.setdefault("totals", [0])
        totals.append(totals[-1] + token)
        return (totals[-1] - totals[max(0, turn + 1 - self.window)]) / min(turn + 1, self.window)

"""Learning, from the ends of planning episodes alone, which video must not follow which."""

import torch
from torch import Tensor, nn

from environments.rollout import Episodes

_MOST_PAIRS = 2**20 - 3  # a prime; in a larger catalogue pairs share cells, of which shortlists visit few
_SUSPICION = {"pair": 0.02, "repeat": 0.5}  # how likely each is taken to be the cause of an exit, before any is seen


class ExitRisk(nn.Module):
    """A noisy-or: each of the last turns makes the user leave with a chance of its own.

    The chance belongs to the pair of videos or, for an exact repeat, to the turn and the lag. It is the cell's share of
    the exits in which it took part, over its number of trials. So it starts at 0, and everything gets tried.
    """

    blame: Tensor
    trials: Tensor

    def __init__(self, videos: int, lags: int) -> None:
        super().__init__()
        self.videos, self.lags, self.pairs = videos, lags, min(videos**2, _MOST_PAIRS)
        self.unused = self.pairs + (lags + 1) * lags  # the cell for no video, or one outside the environment
        for name in ("blame", "trials"):
            self.register_buffer(name, torch.zeros(self.unused + 1))

    def _cells(self, recent: Tensor, videos: Tensor, turn: Tensor | int, lag: Tensor | int) -> Tensor:
        low, high = recent.minimum(videos), recent.maximum(videos)
        cells = torch.where(low == high, self.pairs + turn * self.lags + lag, (low * self.videos + high) % self.pairs)
        return cells.masked_fill(high >= self.videos, self.unused)

    def log_stay(self, recent: Tensor, candidates: Tensor, turn: int) -> Tensor:
        """[episodes, candidates]: the log of the chance that the user stays. `recent` is [episodes, lags]."""
        total = torch.zeros(candidates.shape, device=candidates.device)
        for lag in range(min(turn, self.lags)):
            cells = self._cells(recent[:, lag : lag + 1], candidates, min(turn, self.lags), lag)
            total += (-self.blame.take(cells) / (self.trials.take(cells) + 1)).log1p_()
        return total

    def observe(self, episodes: Episodes) -> None:
        action, played, device = episodes.action, episodes.played, episodes.action.device
        before = nn.functional.pad(action[:, :-1], (self.lags, 0), value=self.videos).unfold(1, self.lags, 1).flip(2)
        turn = torch.arange(action.shape[1], device=device).clamp(max=self.lags).unsqueeze(1)
        cells = self._cells(before, action.unsqueeze(2), turn, torch.arange(self.lags, device=device))
        self.trials += cells[played].flatten().bincount(minlength=len(self.trials))

        suspects = cells[episodes.left, episodes.length[episodes.left] - 1]  # [exits, lags]
        suspicion = torch.where(suspects < self.pairs, _SUSPICION["pair"], _SUSPICION["repeat"])
        chance = (self.blame[suspects] + suspicion) / self.trials[suspects] * (suspects != self.unused)
        shares = chance / chance.sum(1, keepdim=True).clamp(min=1e-12)
        self.blame.index_put_((suspects.flatten(),), shares.flatten(), accumulate=True)

"""What an online policy has learned of the true rewards, by meeting them. Only `--online` has this."""

import torch
from torch import Tensor, nn

from util.errors import UserError

MAX_CELLS = 2**25  # every checkpoint holds the tables


class MetRewards(nn.Module):
    """The mean reward of each pair that has been played takes the place of the user model's guess."""

    sums: Tensor  # [users + 1, videos + 1]; the last of each stands for all that are outside the environment
    counts: Tensor
    optimism = 0.0  # added to the guess for a pair that has not been played, so that it gets tried

    def __init__(self, users: int, videos: int) -> None:
        super().__init__()
        if users * videos > MAX_CELLS:
            raise UserError(f"--online remembers rewards for up to {MAX_CELLS:,} pairs; give --no_remember")
        for name in ("sums", "counts"):
            self.register_buffer(name, torch.zeros(users + 1, videos + 1))

    def forward(self, user: Tensor, videos: Tensor, guess: Tensor) -> Tensor:
        cells = user.clamp(max=len(self.sums) - 1).unsqueeze(1), videos.clamp(max=self.sums.shape[1] - 1)
        counts = self.counts[cells]
        return torch.where(counts > 0, self.sums[cells] / counts.clamp(min=1), guess + self.optimism)

    def observe(self, user: Tensor, action: Tensor, reward: Tensor, played: Tensor) -> None:
        cells = user.unsqueeze(1).expand_as(action), action
        self.sums.index_put_(cells, reward, accumulate=True)
        self.counts.index_put_(cells, played.float(), accumulate=True)

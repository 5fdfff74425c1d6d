"""Narrowing a catalogue down to some hundred videos a user."""

import torch
from torch import Tensor

from core.planning.catalogue import CatalogueReward
from core.planning.outlook import Candidates, Outlook
from environments.catalogue.groups import TagSets
from environments.catalogue.world import Exposure
from environments.overexposure import jaccard

_LEAST_SHORTLIST = 256
_OPTIMISM = 2  # deviations
_MOST_TABULATED = 2**24  # cells; beyond that, overexposure is computed at each turn


class _ExposureTable:
    """What showing one set of tags adds to the overexposure of each set, for each number of turns since."""

    def __init__(self, exposure: Exposure, sets: TagSets, lags: int) -> None:
        distances = 1 / jaccard(sets.tags, sets.tags)
        self.terms = exposure.terms(distances.unsqueeze(1).expand(-1, lags, -1)).flatten(0, 1)  # [sets x lags, sets]
        self.first_row = sets.set_of * lags

    def __call__(self, recent: Tensor) -> Tensor:
        """From [episodes, lags] videos, newest first, to [episodes, sets] sums."""
        rows = self.first_row[recent] + torch.arange(recent.shape[1], device=recent.device)
        return torch.nn.functional.embedding_bag(rows, self.terms, mode="sum")


class Shortlists:
    """For each user of the environment, the videos worth scoring at every turn, so that a turn's cost is bounded.

    They are the best by the first turn's planning reward, with the doubt about a user counted in their favour. So that
    there is always something else to turn to, each set of tags has its best video there, and none has over a quarter.
    """

    def __init__(self, reward: CatalogueReward, size: int | None, turns: int) -> None:
        """`size` 0 is every video, and None is the usual. No list runs out within `turns`."""
        people, self.reward, self.turns = reward.people, reward, turns
        self.sets = TagSets(people.catalogue).to(people.device)
        users, videos = people.matrix.shape
        size = max(_LEAST_SHORTLIST, 4 * turns) if size is None else size and max(size, turns)
        self.videos = torch.arange(videos, device=people.device).expand(users, -1)
        if size and size + len(self.sets.tags) < videos:
            self.videos = self._best(self._promise(), size)
        self.exposure_table = None
        if (
            reward.exposure
            and (lags := min(reward.exposure.memory, turns)) * len(self.sets.tags) ** 2 <= _MOST_TABULATED
        ):
            self.exposure_table = _ExposureTable(reward.exposure, self.sets, lags)

    def _promise(self) -> Tensor:
        people, (users, videos) = self.reward.people, self.videos.shape
        outlook = self.begin(torch.arange(users, device=people.device), adapt=False)
        doubt = (
            (people.variance[:users] @ people.factors[:videos].square().T).sqrt() if self.reward.options.adapt else 0
        )
        return self.reward.rescaled(people.matrix + _OPTIMISM * doubt) + outlook.bonus(self.videos)

    def _best(self, promise: Tensor, size: int) -> Tensor:
        most, keys, videos = max(size // 4, self.turns), [], []
        for members in self.sets.order.split((self.sets.last - self.sets.first + 1).tolist()):
            best = promise[:, members].topk(min(most, len(members)))
            best.values[:, 0] = torch.inf
            keys.append(best.values)
            videos.append(members[best.indices])
        pooled = torch.cat(videos, 1)
        kept = torch.cat(keys, 1).topk(min(size + len(keys), pooled.shape[1])).indices
        return pooled.gather(1, kept).sort(1).values

    def begin(self, user: Tensor, adapt: bool = True) -> Outlook:
        return Outlook(self.reward, user, self.reward.people.in_world, adapt and self.reward.options.adapt)

    def of(self, user: Tensor) -> Candidates:
        people, videos = self.reward.people, self.videos[user]
        factors = videos[:, :0]
        if self.reward.options.adapt:
            # Stored with the videos last, which makes each turn's product several times faster.
            factors = torch.embedding(people.factors, videos).mT.contiguous().mT
        first_guess, set_of = people.in_world(user, videos), self.sets.set_of[videos]
        return Candidates(videos, first_guess, factors, set_of, self.sets.tags, self.exposure_table)

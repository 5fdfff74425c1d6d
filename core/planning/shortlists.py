"""Narrowing a catalogue down to some hundred videos a user."""

import torch
from torch import Tensor

from core.planning.catalogue import CatalogueReward
from core.planning.outlook import Candidates, Outlook
from environments.catalogue.groups import BestOfEachSet, TagSets
from environments.catalogue.world import Exposure, in_blocks

_LEAST_SHORTLIST = 256
MOST_SETS = 512  # of tags that get a place of their own, the best first
_OPTIMISM = 2  # deviations
_MOST_TABULATED = 2**26  # cells; beyond that, overexposure is computed at each turn


class _ExposureSums:
    """The overexposure sum of each set of tags, if it were shown next."""

    def __init__(self, exposure: Exposure, sets: TagSets, lags: int) -> None:
        self.exposure, self.sets, self.lags, self.terms = exposure, sets, lags, None
        self.every = torch.arange(sets.count, device=sets.set_of.device).unsqueeze(0)
        if lags * sets.count**2 <= _MOST_TABULATED:  # what one set adds to each, for each number of turns since
            self.terms = torch.empty(sets.count * lags, sets.count, device=self.every.device)
            for shown, rows in zip(self.every.T.split(64), self.terms.split(64 * lags), strict=True):
                rows.copy_(exposure.terms(self._distances(shown).expand(-1, lags, -1)).flatten(0, 1))

    def _distances(self, shown: Tensor) -> Tensor:
        return 1 / self.sets.tags.jaccard(shown, self.every)

    def __call__(self, recent: Tensor) -> Tensor:
        """From [episodes, lags] videos, newest first, to [episodes, sets] sums."""
        shown = self.sets.set_of[recent]
        if self.terms is None:
            return torch.cat([self.exposure.sums(self._distances(each)) for each in shown.split(64)])
        rows = shown * self.lags + torch.arange(recent.shape[1], device=recent.device)
        return torch.nn.functional.embedding_bag(rows, self.terms, mode="sum")


class Shortlists:
    """For each user of the environment, the videos worth scoring at every turn, so that a turn's cost is bounded.

    They are the best by the first turn's planning reward, with the doubt about a user counted in their favour. So that
    there is always something else to turn to, each set of tags has its best video there, and none has over a quarter.
    """

    def __init__(self, reward: CatalogueReward, size: int | None, turns: int, most_sets: int = MOST_SETS) -> None:
        """`size` 0 is every video, and None is the usual. No list runs out within `turns`."""
        people, self.reward, self.turns = reward.people, reward, turns
        self.sets = TagSets(people.catalogue).to(people.device)
        users, videos = len(people.catalogue.env_users), len(people.catalogue.env_videos)
        size = max(_LEAST_SHORTLIST, 4 * turns) if size is None else size and max(size, turns)
        self.videos = torch.arange(videos, device=people.device).expand(users, -1)
        if size and size + (sets := min(self.sets.count, most_sets or videos)) < videos:
            distinct = torch.arange(1 if reward.all_alike else users, device=people.device)
            lists = [self._best(self._promise(user), size, sets) for user in in_blocks(distinct, videos)]
            self.videos = torch.cat(lists).expand(users, -1)
        exposure = reward.exposure
        self.sums = _ExposureSums(exposure, self.sets, min(exposure.memory, turns)) if exposure else None

    def _promise(self, user: Tensor) -> Tensor:
        people, videos = self.reward.people, self.videos.shape[1]
        interest = people.rows(user)
        if self.reward.options.adapt:
            interest.add_((people.variance[user] @ people.factors[:videos].square().T).sqrt_(), alpha=_OPTIMISM)
        return self.reward.rescaled(interest) + self.begin(user, adapt=False).bonus(self.videos[: len(user)])

    def _best(self, promise: Tensor, size: int, sets: int) -> Tensor:
        most, sizes = max(size // 4, self.turns), (self.sets.last - self.sets.first + 1).tolist()
        for members in self.sets.order.split(sizes):
            if len(members) > most:
                surplus = promise[:, members].topk(len(members) - most, largest=False, sorted=False).indices
                promise.scatter_(1, members[surplus], -torch.inf)
        best = BestOfEachSet(self.sets, promise)
        promise.scatter_(1, best.video.gather(1, best.score.topk(sets, sorted=False).indices), torch.inf)
        count = min(size + sets, sum(min(each, most) for each in sizes))
        return promise.topk(count, sorted=False).indices.sort(1).values.int()

    def begin(self, user: Tensor, adapt: bool = True) -> Outlook:
        return Outlook(self.reward, user, self.reward.people.in_world, adapt and self.reward.options.adapt)

    def of(self, user: Tensor) -> Candidates:
        people, videos = self.reward.people, self.videos[user].long()
        factors = videos[:, :0]
        if self.reward.options.adapt:
            # Stored with the videos last, which makes each turn's product several times faster.
            factors = torch.embedding(people.factors, videos).mT.contiguous().mT
        first_guess, set_of = people.in_world(user, videos), self.sets.set_of[videos]
        return Candidates(videos, first_guess, factors, set_of, self.sums)


def shortlists(reward: CatalogueReward, size: int | None, turns: int, most_sets: int = MOST_SETS) -> Shortlists:
    """They are kept with what they were made from, because a policy and the Myopic yardstick usually need the same."""
    key = str(
        [{**vars(reward.options), "data": None}, len(reward.terms), id(reward.people.met), size, turns, most_sets]
    )
    made = vars(reward.model).setdefault("shortlists", {}) if reward.bonuses is None else reward.bonuses.shortlists
    if key not in made:
        made[key] = Shortlists(reward, size, turns, most_sets)
    return made[key]

"""Finding the price at which a policy meets `--max_mcd`, by playing it in the planning environment."""

import math

import torch

from core.planning.constraints import Bonuses
from core.policy.actor import Actor, ActorAgent
from core.policy.guided import GuidedHead
from core.registry import CATALOGUE, DATASETS
from environments.catalogue.data import Log
from environments.catalogue.dataset import Dataset
from environments.catalogue.dominance import dominant_tags
from environments.catalogue.world import in_blocks
from environments.rollout import FREE, Protocol, rollout
from environments.world import World
from util.compute import reseed

_MOST_CELLS = 2**24  # of users x videos; in a larger environment, evenly spread users stand for all
_LEAST_EPISODES, _MOST_EPISODES = 600, 2000
_MARGIN, _NEAR = 0.005, 0.002  # it aims so far below the limit, since real feedback differs, and stops so near the aim
_NEW_USERS_SPREAD = 0.2  # a new user's MCD depends on their feedback, and the margin grows by the error of their mean
_TRIALS = 8  # at most, after one epoch


class Multiplier:
    def __init__(self, actor: Actor, world: World, log: Log) -> None:
        head = actor.head
        assert isinstance(head, GuidedHead) and head.bonuses is not None
        self.actor, self.head, self.world, self.options = actor, head, world, head.options
        self.top = float(head.reward.model.top)
        self.no_repeat = DATASETS.find(self.options.env, CATALOGUE, Dataset).headline != FREE.name
        self.bonuses: Bonuses = head.bonuses
        catalogue = head.reward.people.catalogue
        is_dominant = catalogue.tags @ dominant_tags(log, catalogue.tags, vars(self.options)["top_rate"])
        self.bonuses.is_dominant[:-1] = torch.from_numpy(is_dominant[catalogue.all_videos])

        users, self.videos = len(catalogue.env_users), len(catalogue.env_videos)
        self.users = self._spread(
            users, min(users, max(_MOST_CELLS // self.videos, 4 * self.videos // self.options.max_turn))
        )
        new_users = int((~head.reward.people.known[:users]).sum())
        self.margin = _MARGIN + _NEW_USERS_SPREAD * new_users**0.5 / users
        self.players = self._spread(users, min(users * math.ceil(_LEAST_EPISODES / users), _MOST_EPISODES))
        outlook = head.shortlists.begin(self.users, adapt=False)
        everything = torch.arange(self.videos, device=world.device).expand(len(self.users), -1)
        self.values = head.reward.rescaled(head.reward.people.rows(self.users)) + outlook.terms(everything)

    def _spread(self, users: int, count: int) -> torch.Tensor:
        return torch.arange(count, device=self.world.device) * users // count

    def _excess(self, price: float | None = None) -> float:
        """The policy's MCD beyond the aim, at this price or the present one, in episodes that ignore exits."""
        assert self.options.max_mcd is not None
        if price is not None:
            self.bonuses.set(price, self.users, self.values, self.options, self.top)
        agent, whole = (
            ActorAgent(self.actor, greedy=vars(self.options)["is_greedy"]),
            Protocol("", self.no_repeat, self.options.max_turn),
        )
        reseed(self.options.seed, "multiplier")  # every trial meets the same simulated feedback
        shown = torch.cat(
            [rollout(self.world, agent, user, whole).action for user in in_blocks(self.players, self.videos)]
        )
        return float(self.bonuses.is_dominant[shown].float().mean()) - max(self.options.max_mcd - self.margin, 0)

    def update(self, is_first: bool = False) -> None:
        """Steps that grow until the aim is passed, and then interpolation between the nearest prices on either side."""
        if is_first:
            self.bonuses.set(0, self.users, self.values, self.options, self.top)
        if self.options.max_mcd is None:
            return
        price, excess, highest = float(self.bonuses.price), self._excess(), 2 * self.top
        best = self.values.topk(self.options.max_turn).values
        step = 2 * abs(excess) * max(price, float((best[:, 0] - best[:, -1]).median()), 1e-3 * highest)
        sides: dict[bool, tuple[float, float]] = {}
        for _ in range(_TRIALS):
            sides[excess > 0] = price, excess
            if abs(excess) <= _NEAR or price == (highest if excess > 0 else 0):
                return
            if len(sides) == 2:
                (low, above), (high, below) = sides[True], sides[False]
                price = low + (high - low) * min(max(above / (above - below), 0.15), 0.85)
            else:
                price, step = min(max(price + math.copysign(step, excess), 0), highest), 3 * step
            excess = self._excess(price)
        if excess > _NEAR and False in sides:  # MCD jumps past the aim, so the side that meets it is taken
            self.bonuses.set(sides[False][0], self.users, self.values, self.options, self.top)

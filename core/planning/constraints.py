"""Limits on the filter bubble, as bonuses in the planning reward. They depend on actions alone, so it stays offline.

MCD has a Lagrange multiplier: a price that is paid for each video without a dominant tag. Coverage needs each of
enough videos to be shown once, to anyone. So each of them is assigned to the user who loses least by it, and pays
that user a bonus which makes it one of their best.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from core.config.options import CataloguePlan, RunOptions
from core.registry import option
from util.errors import UserError

TOLERANCE = 0.01  # within which a test counts as meeting a constraint
_LEAD = 1.3  # an assigned video pays this many times its user's best, so that feedback seldom displaces it
_SHARE_OF_TURNS = 0.5  # that one user gives to assigned videos, unless there are too few users for that


class ConstraintOptions(CataloguePlan):
    max_mcd: float | None = option(None, "the largest share of turns with a dominant tag; auto is any", low=0, high=1)
    min_cv: float | None = option(None, "the least share of the videos that a test shows; auto is any", above=0, high=1)

    def check(self) -> None:
        if self.is_constrained and vars(self).get("online"):
            raise UserError("--max_mcd and --min_cv are bonuses in the planning reward, which --online does not use")

    @property
    def is_constrained(self) -> bool:
        return self.max_mcd is not None or self.min_cv is not None


class Bonuses(nn.Module):
    """[videos + 1] each, in a world's numbers and then the rest of the log's."""

    is_dominant: Tensor
    price: Tensor
    owner: Tensor  # the user that a video is assigned to, or -1
    gift: Tensor  # what it pays them beside their interest

    def __init__(self, videos: int) -> None:
        super().__init__()
        self.register_buffer("is_dominant", torch.zeros(videos + 1, dtype=torch.bool))
        self.register_buffer("price", torch.tensor(0.0))
        self.register_buffer("owner", torch.full((videos + 1,), -1))
        self.register_buffer("gift", torch.zeros(videos + 1))
        self.shortlists: dict[str, Any] = {}  # those that were made with the present values
        self.register_load_state_dict_post_hook(lambda module, _: module.shortlists.clear())

    def forward(self, user: Tensor, videos: Tensor, shown_before: Tensor | None = None) -> Tensor:
        """[episodes, candidates]. A gift is paid once."""
        is_theirs = self.owner.take(videos) == user.unsqueeze(1)
        is_due = is_theirs if shown_before is None else is_theirs & ~shown_before
        return self.price * ~self.is_dominant.take(videos) + self.gift.take(videos) * is_due

    def set(self, price: float, users: Tensor, values: Tensor, options: ConstraintOptions, top: float) -> None:
        """`values` is [users, env videos]: what each would pay those users without any bonus. `top` is the most."""
        self.shortlists.clear()
        self.price.fill_(price)
        if options.min_cv is not None:
            values = values + price * ~self.is_dominant[: values.shape[1]]
            place, video = assign(values.cpu(), math.ceil(options.min_cv * values.shape[1] - 1e-9), options.max_turn)
            place, video = place.to(values.device), video.to(values.device)
            self.owner.fill_(-1)[video] = users[place]
            best = top + price if options.repeats else values[place].amax(1)  # any video may turn out to pay the most
            self.gift.zero_()[video] = _LEAD * best - values[place, video]


def assign(values: Tensor, count: int, turns: int) -> tuple[Tensor, Tensor]:
    """The users and the videos of `count` pairs, each video once, for a small loss from everyone's `turns` best.

    Videos are taken in the order of their least loss. Each goes to the user who then loses least: it displaces their
    worst remaining video, so the more they have been given, the more the next one costs them.
    """
    users, best = len(values), values.topk(turns).values
    capacity = min(turns, max(math.ceil(_SHARE_OF_TURNS * turns), math.ceil(count / users)))
    videos = (best[:, -1:] - values).amin(0).argsort(stable=True)[: min(count, users * capacity)]
    by_video, best_first = values[:, videos].T.numpy(), best.numpy()
    worst, given, displaced, owners = best_first[:, -1].copy(), [0] * users, [0] * users, []
    for column in by_video:
        owners.append(user := int((worst - column).argmin()))
        given[user] += 1
        displaced[user] += int(column[user] < worst[user])
        worst[user] = best_first[user, -1 - displaced[user]] if given[user] < capacity else math.inf
    return torch.tensor(owners), videos


def verdicts(options: RunOptions, scores: dict[str, float]) -> dict[str, dict[str, float | bool]]:
    """For each constraint that was asked for: what a test gave, and whether that meets it."""
    found = {}
    for name, metric, sign in (("max_mcd", "MCD", 1), ("min_cv", "CV", -1)):
        if (asked := vars(options).get(name)) is not None:
            found[name] = {"asked": asked, "got": scores[metric], "met": sign * (scores[metric] - asked) <= TOLERANCE}
    return found

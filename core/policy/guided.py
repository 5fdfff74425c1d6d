"""The default head in a catalogue: the planning reward as a prior, and a learned correction."""

import functools
from typing import ClassVar

import torch
from torch import Tensor, nn

from core.planning.catalogue import CatalogueReward
from core.planning.constraints import Bonuses, ConstraintOptions
from core.planning.online import MetRewards
from core.planning.outlook import Candidates, Outlook
from core.planning.reward import PlanningReward
from core.planning.shortlists import MOST_SETS, shortlists
from core.policy.distributions import MASKED, Categorical
from core.policy.heads import Head, Sessions, View, orthogonal
from core.policy.risk import ExitRisk
from core.registry import CATALOGUE, HEADS, option
from core.user_model.base import UserModel
from core.user_model.kuaishou import VideoModel
from environments.catalogue.world import in_blocks
from environments.rollout import Episodes
from environments.world import World
from util.errors import UserError

_SHARPNESS_GAIN = 5  # Adam moves all weights at one pace, and this one has further to go than those of the layers
_FIRST_LOG_SHARPNESS = 2.7  # so, at the usual gap, a video of 10% more reward is at first drawn 4 times as often
_USUAL_GAP = 0.7  # between the log priors of a user's best video and of the last that an episode needs
_LEAST_REWARD = 1e-4  # keeps the logarithm finite
_LEAST_LAGS = 8


def _lags(options: Head.Options) -> int:
    return max(_LEAST_LAGS, vars(options).get("num_leave_compute", 0))


class GuidedSessions(Sessions):
    """Follows what is believed of each user. It chooses among no videos of its own, as in serving."""

    def __init__(self, head: "GuidedHead", outlook: Outlook) -> None:
        super().__init__(outlook.user)
        self.head, self.outlook = head, outlook

    def view(self, turn: int) -> View:
        """The context is how much the user likes their best videos, how far the episode has got, and recent tags."""
        level = self.head.level(self.outlook).unsqueeze(1)
        progress = torch.full_like(level, min(turn / self.head.options.max_turn, 1))
        recent_tags = torch.embedding(self.outlook.people.tags, self.outlook.recent(self.head.lags)).flatten(1)
        return View(self.user, torch.cat((level, progress, recent_tags), 1), self.nothing)

    def record(self, action: Tensor, reward: Tensor) -> None:
        self.replay(action.unsqueeze(1), reward.unsqueeze(1))

    def replay(self, action: Tensor, reward: Tensor) -> None:
        self.outlook.record(action, reward)


class _Shortlisted(GuidedSessions):
    """A choice is a set of tags, and the candidates are [episodes, sets]: the log prior of each set's best video."""

    def __init__(self, head: "GuidedHead", user: Tensor) -> None:
        super().__init__(head, head.shortlists.begin(user))
        self.candidates = head.shortlists.of(user)
        self.set_of = head.shortlists.sets.set_of[self.candidates.videos]
        self.used = torch.zeros_like(self.candidates.first_guess)  # -inf for a video that has been shown

    def view(self, turn: int) -> View:
        self.prior = self.head.log_prior(self.outlook, self.candidates) + self.used
        best = self.prior.new_full((len(self.user), self.head.shortlists.sets.count), -torch.inf)
        best.scatter_reduce_(1, self.set_of, self.prior, "amax")
        return super().view(turn)._replace(candidates=best)

    def action(self, choice: Tensor) -> Tensor:
        in_set = self.set_of == choice.unsqueeze(1)
        place = self.prior.where(in_set, -torch.inf).argmax(1, keepdim=True)
        self.used.scatter_(1, place, -torch.inf)
        return self.candidates.videos.gather(1, place).squeeze(1)


class _ByItem(GuidedSessions):
    """A choice is a place in the shortlist, and the candidates are [episodes, 2, places]: `GuidedHead.of_items`."""

    def __init__(self, head: "GuidedHead", user: Tensor, no_repeat: bool) -> None:
        super().__init__(head, head.shortlists.begin(user))
        self.candidates, self.no_repeat = head.shortlists.of(user), no_repeat
        self.shown = torch.zeros_like(self.candidates.videos, dtype=torch.bool)

    def view(self, turn: int) -> View:
        prior, novelty = self.head.of_items(self.outlook, self.candidates, self.shown, self.head.shortlists.turns)
        prior = prior.masked_fill(self.shown, -torch.inf) if self.no_repeat else prior
        return super().view(turn)._replace(candidates=torch.stack((prior, novelty), 1))

    def action(self, choice: Tensor) -> Tensor:
        self.shown.scatter_(1, choice.unsqueeze(1), True)
        return self.candidates.videos.gather(1, choice.unsqueeze(1)).squeeze(1)


@HEADS.register("guided")
class GuidedHead(Head):
    """A video's score is the log of its planning reward, plus w . tags.

    The reward is what this video would earn now: interest as revised by the session's feedback, any further terms, and
    overexposure. The weight w of a tag comes from the state, plus a learned amount for each recent turn that showed it.
    Nothing tells it the exit rule. Since w sees only tags, it chooses a set of tags, and shows that set's best video.

    With `by_item` it chooses among single videos, for exit rules that tags cannot foretell. The score then also has the
    chance that the user stays, as learned from earlier episodes, and a learned bonus for videos not yet shown.
    """

    kind = CATALOGUE

    class Options(Head.Options, ConstraintOptions):
        prior: str = option(
            "reward", "what a score starts from: the planning reward, or interest alone", choices=("reward", "interest")
        )
        by_item: bool = option(False, "choose among videos, and learn which pairs make users leave", off="no_by_item")
        remember: bool = option(
            True,
            "with --online, start from the rewards that have been met, and try the pairs that have not",
            off="no_remember",
            idle=lambda options: not options.online and "there is no --online",
        )
        shortlist: int | None = option(
            None,
            "videos a user that are scored, beside one of each set of tags; 0 is all; auto is 256, or 4 a turn",
            low=0,
        )
        shortlist_sets: int = option(MOST_SETS, "the most sets of tags that have such a place; 0 is all", low=0)
        # What keeps users must soon outweigh any gap in reward. But good videos differ by a few percent, which the
        # noise of learning must not drown.
        lag_gain: float = option(20, "how much faster the weights of recently shown tags learn than layers do", above=0)
        lag_cubic: float = option(12, "weight of those weights' cubes, which let a large one become a veto", low=0)
        state_damping: float = option(30, "how much slower the state's say in tags' weights grows", above=0)
        shaping: bool = option(True, "the critic learns only the gap from the user's best videos", off="no_shaping")

        def check(self) -> None:
            if self.repeats and not self.by_item:
                raise UserError(
                    "a head that chooses sets of tags never repeats a video; give --by_item or --no_repeats"
                )
            if self.is_constrained and (self.prior != "reward" or (self.repeats and not self.adapt)):
                raise UserError("--max_mcd and --min_cv need --prior reward, and either --adapt or --no_repeats")

    defaults: ClassVar = {"patience": 3}  # it starts near its best
    options: Options
    unit: Tensor  # of the correction and of the softmax's temperature

    def __init__(self, options: Options, model: VideoModel) -> None:
        super().__init__(options, model)
        self.lags = _lags(options)
        self.weights = orthogonal(options.hidden_sizes[-1], len(model.catalogue.tag_names) + self.lags, gain=0.01)
        self.lag_weights = nn.Parameter(torch.zeros(self.lags))
        self.log_sharpness = nn.Parameter(torch.zeros(()))
        self.register_buffer("unit", torch.tensor(1.0))
        self.bonuses = Bonuses(len(model.catalogue.video_ids)) if options.is_constrained else None
        sizes = len(model.catalogue.env_users), len(model.catalogue.env_videos)
        self.met = MetRewards(*sizes) if options.remember and vars(options).get("online") else None
        if options.by_item:
            self.risk = ExitRisk(len(model.catalogue.env_videos), vars(options).get("num_leave_compute", self.lags))
            self.curiosity = nn.Parameter(torch.zeros(()))

    @classmethod
    def context_width(cls, options: Head.Options, model: UserModel) -> int:
        assert isinstance(model, VideoModel)
        return 2 + _lags(options) * len(model.catalogue.tag_names)

    def connect(self, reward: PlanningReward) -> None:
        assert isinstance(reward, CatalogueReward)
        self.reward, reward.bonuses, reward.people.met = reward, self.bonuses, self.met

    def expect_turns(self, turns: int) -> None:
        """Shortlists are made when episodes are first played, for serving needs none, and again for longer episodes."""
        options = self.options
        self.shortlists = shortlists(
            self.reward, options.shortlist, max(turns, options.max_turn), options.shortlist_sets
        )

    @torch.no_grad()
    def warm_start(self, world: World) -> None:
        """Scale learning to the gaps between good videos: a few percent in one catalogue, severalfold in another."""
        self.expect_turns(self.options.max_turn)
        stranger = torch.zeros(1, dtype=torch.long, device=world.device)  # all new users start alike
        best = self._best_first(stranger if self.reward.all_alike else world.draw_users(256))
        self.unit.copy_(((best[:, 0] - best[:, -1]).median() / _USUAL_GAP).clamp(0.1, 10))

    def _best_first(self, user: Tensor) -> Tensor:
        """[episodes, max_turn]: the log prior of each user's best videos at the first turn."""
        return self.log_prior(self.shortlists.begin(user), self.shortlists.of(user)).topk(self.options.max_turn).values

    def begin(self, user: Tensor, no_repeat: bool) -> Sessions:
        if self.options.by_item:
            return _ByItem(self, user, no_repeat or not self.options.repeats)
        return _Shortlisted(self, user)

    def observe(self, episodes: Episodes) -> None:
        if self.options.by_item:
            self.risk.observe(episodes)
        if self.met is not None:
            user = torch.zeros_like(episodes.user) if self.options.new_users else episodes.user
            self.met.observe(user, episodes.action, episodes.reward, episodes.played)

    def explore(self, share: float) -> None:
        if self.met is not None:
            self.met.optimism = share**2 * float(self.reward.model.top)

    def log_prior(self, outlook: Outlook, candidates: Candidates) -> Tensor:
        value = outlook.rewards(candidates) if self.options.prior == "reward" else outlook.interest(candidates)
        return value.clamp(min=_LEAST_REWARD).log()

    def of_items(self, outlook: Outlook, candidates: Candidates, shown: Tensor, turns: int) -> tuple[Tensor, Tensor]:
        """Each candidate's log prior less what an exit would forfeit, and how much could be learned by trying it.

        `turns` is how long the session may last.
        """
        later_turns = min(turns - 1 - outlook.turn, self.options.max_turn)
        stay = self.risk.log_stay(outlook.recent(self.risk.lags), candidates.videos, outlook.turn)
        return self.log_prior(outlook, candidates) + later_turns * stay, ~shown * (later_turns / self.options.max_turn)

    def item_scores(self, prior: Tensor, novelty: Tensor) -> Tensor:
        return prior.clamp(min=MASKED) + self.unit * self.options.lag_gain * self.curiosity * novelty

    @functools.cached_property
    def _levels(self) -> tuple[Tensor, Tensor]:
        """Each user's level before any feedback, 1 on average, and how it moves with their z."""
        people, turns = self.reward.people, self.options.max_turn
        if self.options.encoder == "ids":  # only the environment's users, each with their own best videos
            everyone = torch.arange(len(people.catalogue.env_users), device=people.device)
            tops = [people.rows(user).topk(turns) for user in in_blocks(everyone, people.blank)]
            values, videos = map(torch.cat, zip(*tops, strict=True))
            levels, videos = values.clamp(min=_LEAST_REWARD).mean(1), videos.flatten()
            return levels / levels.mean(), people.factors[videos].mean(0) / levels.mean()
        best = people.mean[: len(people.catalogue.env_videos)].topk(turns)
        slope = people.factors[best.indices].mean(0) / best.values.mean().clamp(min=_LEAST_REWARD)
        return 1 + people.coordinates @ slope, slope

    def level(self, outlook: Outlook) -> Tensor:
        levels, slope = self._levels
        return levels[outlook.user] + outlook.belief.mean @ slope if outlook.belief else levels[outlook.user]

    def potential(self, user: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        """The return from showing each user their best videos in order, scaled as feedback has moved their level."""
        longest, turns = self.options.max_turn, context.shape[1]
        best = self._best_first(user).exp()
        ahead = torch.arange(longest, device=user.device)
        discounts = (self.options.gamma ** (ahead.unsqueeze(1) - ahead).clamp(min=0)).tril()  # [later turn, turn]
        ideal = nn.functional.pad(best @ discounts * self.options.shaping, (0, 1))
        level = context[:, :, 0]
        scale = 1 + level - level[:, :1]
        return scale * ideal[:, :turns], scale * ideal[:, 1 : turns + 1]

    def tag_weights(self, features: Tensor, view: View) -> Tensor:
        own, by_lag = (self.weights(features) / self.options.state_damping).tensor_split([-self.lags], 1)
        recent = view.context[:, 2:].unflatten(1, (self.lags, -1))  # [steps, lags, tags]
        lag = self.options.lag_gain * self.lag_weights
        return self.unit * (own + ((by_lag + lag + self.options.lag_cubic * lag**3).unsqueeze(2) * recent).sum(1))

    def distribution(self, features: Tensor, view: View) -> Categorical:
        sharpness = (_FIRST_LOG_SHARPNESS + _SHARPNESS_GAIN * self.log_sharpness).exp() / self.unit
        sets = self.shortlists.sets
        corrections = sets.tags.sums(self.tag_weights(features, view).T.contiguous()).T  # [steps, sets]
        if not self.options.by_item:
            return Categorical(sharpness * (view.candidates.clamp(min=MASKED) + corrections))
        corrections = corrections.gather(1, sets.set_of[self.shortlists.videos[view.user]])
        return Categorical(sharpness * (self.item_scores(*view.candidates.unbind(1)) + corrections))

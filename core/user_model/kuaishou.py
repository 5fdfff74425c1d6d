"""The causal user model of any catalogue: reward = interest(user, video) / (1 + overexposure)."""

import functools
from collections.abc import Callable
from typing import ClassVar, Self, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from core.config.options import FitOptions
from core.registry import KUAISHOU_MODELS, option
from core.user_model import networks
from core.user_model.base import Rows, UserModel
from core.user_model.effect import Effect, EffectOptions
from core.user_model.evidence import Evidence, Residuals
from core.user_model.fields import FieldOptions, Fields
from core.user_model.negatives import Negatives
from core.user_model.tastes import Tastes, fit_tastes
from environments.catalogue.data import Catalogue, Log
from environments.catalogue.world import in_blocks
from util.errors import UserError, notice
from util.files import Stored

_CELLS_AT_ONCE = {"cpu": 2**15, "cuda": 2**20}  # small enough for the processor's cache, or enough to fill a GPU
_ROWS_AT_ONCE = 2**18
_AS_PUBLISHED = dict.fromkeys(("variational", "pool_tags", "log_duration", "log_effect"), False)

Read = Callable[[Tensor], Tensor]  # from a member's outputs to one number a row
Combine = Callable[[Tensor, Tensor], Tensor]


class Scorer(nn.Module):
    """One member of an ensemble: [rows, outputs], whose first column is the score f(user, video)."""

    def __init__(self, fields: Fields, network: nn.Module) -> None:
        super().__init__()
        self.fields, self.network, self.bias = fields, network, nn.Parameter(torch.zeros(1))

    def from_sides(self, user_side: Tensor, video_side: Tensor) -> Tensor:
        linear, fields, flat = self.fields.join(user_side, video_side)
        outputs = self.network(fields, flat)
        return outputs + F.pad(linear + self.bias, (0, outputs.shape[1] - 1))

    def forward(self, user: Tensor, video: Tensor) -> Tensor:
        return self.from_sides(self.fields.user_side(user), self.fields.video_side(video))

    def grid(self, users: Tensor, videos: Tensor, read: Read) -> Tensor:
        """[users, videos]: what `read` takes from the outputs for every pair."""
        video_side = self.fields.video_side(videos)
        step = max(1, min(len(users), _CELLS_AT_ONCE.get(users.device.type, 2**15) // len(videos)))
        table = video_side.new_empty(len(users), len(videos))
        video_side = video_side.repeat(step, 1)
        for block, rows in zip(self.fields.user_side(users).split(step), table.split(step), strict=True):
            user_side = block.unsqueeze(1).expand(-1, len(videos), -1).flatten(0, 1)
            rows.copy_(read(self.from_sides(user_side, video_side[: len(user_side)])).view_as(rows))
        return table


@KUAISHOU_MODELS.register("DeepFM")
@KUAISHOU_MODELS.holds
class VideoModel(UserModel[Log]):
    """With the paper's objective, interest is the score itself, fitted by squared error.

    With a likelihood, it is the log's largest reward times sigmoid(score), fitted by cross-entropy. That is the
    Bernoulli likelihood for likes, and a quasi-likelihood with a fitted dispersion for watch ratios.
    """

    class Options(EffectOptions, FieldOptions):
        objective: str = option(
            "likelihood",
            "what is minimised; the paper's squared error also turns off --" + ", --".join(_AS_PUBLISHED),
            choices=("likelihood", "squared"),
            implies=lambda objective: _AS_PUBLISHED if objective == "squared" else {},
        )
        ensemble: int = option(1, "number of networks", low=1, high=64)
        embedding_lr: float = option(0.04, "learning rate of embeddings and of the overexposure effect", above=0)
        bpr: float = option(0, "weight of the ranking loss against videos that the user has no row for", low=0)

    network: ClassVar[Callable[..., nn.Module]] = networks.DeepFM
    pool_tags: ClassVar[bool] = False
    outputs: ClassVar[int] = 1
    copies: ClassVar[int] = 1
    needs_negatives: ClassVar[bool] = False

    options: Options
    top: Tensor  # the log's largest reward
    tastes: Tastes | None = None  # fitted when training has ended
    evidence: Evidence | None = None  # for the effect, if one was fitted; found then too

    def __init__(self, options: Options, catalogue: Catalogue) -> None:
        super().__init__(options)
        self.catalogue, self.likelihood = catalogue, options.objective == "likelihood"
        self.members = cast(list[Scorer], nn.ModuleList(self.new_member() for _ in range(options.ensemble)))
        self.effect = Effect(catalogue, options)
        self.register_buffer("top", torch.tensor(1.0))

    @classmethod
    def from_setup(cls, options: FitOptions, setup: Stored) -> Self:
        assert isinstance(options, VideoModel.Options)
        return cls(options, Catalogue.from_plain(setup))

    def new_member(self) -> Scorer:
        fields = Fields(self.catalogue, self.options, self.pool_tags, self.copies)
        return Scorer(fields, type(self).network(fields.count, self.options, self.outputs))

    def setup(self) -> Stored:
        return self.catalogue.plain()

    def pack(self) -> Stored:
        concluded = {"tastes": self.tastes, "evidence": self.evidence}
        return super().pack() | {name: each._asdict() for name, each in concluded.items() if each}

    def restore(self, packed: Stored) -> None:
        super().restore(packed)
        self.tastes = Tastes(**packed["tastes"]) if "tastes" in packed else None
        self.evidence = Evidence(**packed["evidence"]) if "evidence" in packed else None

    def conclude(self, log: Log) -> None:
        if self.tastes is None:
            self.tastes = fit_tastes(lambda *ids: self.grid(*ids).cpu(), self.effect.of_log, log, self.catalogue)
        if self.evidence is None and (tau := self.effect.summary().get("tau")):
            self.evidence = Residuals(log, self.catalogue.tags, tau).evidence()

    def learning_rate(self, parameter: str) -> float | None:
        return self.options.lr if "network" in parameter else self.options.embedding_lr

    @torch.no_grad()
    def prepare(self, log: Log) -> Rows:
        if log.reward.min() == log.reward.max():
            raise UserError(f"every row of the log has the watch ratio {log.reward[0]:g}, so there is nothing to learn")
        if self.options.tau != 0 and not log.has_times:
            notice("The log has no timestamps, so it shows no overexposure: fitting interest alone.")
        elif self.options.tau != 0 and not self.options.order_ties and log.tied().mean() > 0.5:
            notice("Most log rows share their time with another, so overexposure within an instant cannot be seen.")
        rows = self.columns(user=log.user, video=log.video, reward=log.reward)
        self.log_rows = len(log.user)
        self.top.fill_(rows["reward"].max())
        if self.likelihood:
            for member in self.members:
                member.bias.fill_((rows["reward"].mean() / self.top).logit())
        if self.options.bpr or self.needs_negatives:
            self.negatives = Negatives(log, len(self.catalogue.user_ids), len(self.catalogue.video_ids), self.device)
        return rows

    def refresh(self, log: Log, rows: Rows) -> None:
        self.effect.refresh(log, rows)
        if self.options.bpr or self.needs_negatives:  # in the log's order, which keeps each search within the cache
            rows["negative"] = torch.cat(
                [self.negatives.draw(each).int() for each in rows["user"].split(_ROWS_AT_ONCE)]
            )

    def link(self, outputs: Tensor) -> Tensor:
        """Interest, from a member's outputs."""
        return self.top * outputs[:, 0].sigmoid() if self.likelihood else outputs[:, 0]

    def expected(self, interest: Tensor, batch: Rows) -> Tensor:
        """The reward expected of log rows."""
        return interest / (1 + self.effect(batch))

    def misfit(self, expected: Tensor, reward: Tensor) -> Tensor:
        if not self.likelihood:
            return (expected - reward).square()
        share, wanted = (expected / self.top).clamp(1e-6, 1 - 1e-6), reward / self.top
        return -torch.lerp((1 - share).log(), share.log(), wanted)

    def score(self, member: Scorer, batch: Rows) -> tuple[Tensor, Rows]:
        """A member's outputs, and the batch. For BPR, the same pass adds the negatives' outputs to it."""
        if not self.options.bpr:
            return member(batch["user"], batch["video"]), batch
        outputs, negative = member(batch["user"].repeat(2), torch.cat((batch["video"], batch["negative"]))).chunk(2)
        return outputs, {**batch, "scored_negative": batch["negative"], "negative_outputs": negative}

    def row_losses(self, member: Scorer, batch: Rows, outputs: Tensor, expected: Tensor) -> Tensor:
        losses = self.misfit(expected, batch["reward"])
        if self.options.bpr:  # -log sigmoid(f(u, i) - f(u, j))
            scored = batch.get("scored_negative") is batch["negative"]  # a subclass may have put in its own
            negative = batch["negative_outputs"] if scored else member(batch["user"], batch["negative"])
            losses = losses + self.options.bpr * F.softplus(negative[:, 0] - outputs[:, 0])
        return losses

    def _dispersion(self, expected: Tensor, reward: Tensor) -> Tensor | float:
        """The rewards' variance over a Bernoulli's. The quieter they are, the less the priors count against them."""
        if not self.likelihood:
            return 1.0
        expected = expected.detach()
        return ((expected - reward).square().mean() / (expected * (self.top - expected)).mean()).clamp(max=1)

    def loss(self, batch: Rows) -> Tensor:
        losses, penalty = [], self.effect.penalty(batch, self.log_rows)
        # At full strength from the start, the prior can switch embeddings off before they have found what they are for.
        warmth = min(1, (self.steps + 1) / (self.options.warm_up + 1))
        for member in self.members:
            outputs, batch = self.score(member, batch)
            expected = self.expected(self.link(outputs), batch)
            priors = penalty + warmth * member.fields.divergence() / self.log_rows
            fit = self.row_losses(member, batch, outputs, expected).mean()
            losses.append(fit + self._dispersion(expected, batch["reward"]) * priors)
        return torch.stack(losses).mean()

    def interest(self, user: Tensor, video: Tensor) -> Tensor:
        return torch.stack([self.link(member(user, video)) for member in self.members]).mean(0)

    def validation_loss(self, batch: Rows) -> Tensor:
        return self.misfit(self.expected(self.interest(batch["user"], batch["video"]), batch), batch["reward"]).mean()

    @torch.no_grad()
    def _over(self, users: Tensor, videos: Tensor, read: Read, combine: Combine) -> Tensor:
        users, videos = users.to(self.device), videos.to(self.device)
        table, width = torch.empty(len(users), len(videos), device=self.device), len(videos)
        for block, rows in zip(in_blocks(users, width), in_blocks(table, width), strict=True):
            rows.copy_(functools.reduce(combine, (member.grid(block, videos, read) for member in self.members)))
        return table

    def over_environment(self, read: Read, combine: Combine) -> Tensor:
        """[env users, env videos]: `read` of each member's outputs, combined."""
        users, videos = map(torch.from_numpy, (self.catalogue.env_users, self.catalogue.env_videos))
        return self._over(users, videos, read, combine)

    def grid(self, users: Tensor, videos: Tensor) -> Tensor:
        """[users, videos]: predicted interest, for the log's numbers."""
        return self._over(users, videos, self.link, torch.add).div_(len(self.members))

    def rows(self, user: Tensor) -> Tensor:
        """Rows of `matrix`, which are computed by themselves: in a large environment the whole takes many seconds."""
        users, videos = self.columns(users=self.catalogue.env_users, videos=self.catalogue.env_videos).values()
        distinct, place = user.unique(return_inverse=True)
        return self.grid(users[distinct], videos)[place]

    @functools.cached_property
    def matrix(self) -> Tensor:
        """Predicted interest of every user of the environment in every video of it. For a model that is trained."""
        return self.over_environment(self.link, torch.add).div_(len(self.members))


@KUAISHOU_MODELS.register("DCN")
class DCNModel(VideoModel):
    network, pool_tags = networks.DCN, True


@KUAISHOU_MODELS.register("xDeepFM")
class XDeepFMModel(VideoModel):
    network, pool_tags = networks.XDeepFM, True


@KUAISHOU_MODELS.register("AutoInt")
class AutoIntModel(VideoModel):
    network, pool_tags = networks.AutoInt, True

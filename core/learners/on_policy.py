"""Learners whose experience is fresh episodes of the policy itself."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from core.learners.base import Learner, Losses, UserModelChoice, mean_by_name
from core.learners.collection import Collection, Minibatch
from core.learners.multiplier import Multiplier
from core.planning.constraints import ConstraintOptions
from core.policy.actor import Actor, ActorAgent
from core.user_model.base import UserModel
from environments.catalogue.data import Catalogue, Log
from environments.rollout import Episodes, rollout
from environments.world import World
from util.adam import Adam
from util.errors import UserError

MAX_COLLECTION_BYTES = 4 * 10**9
_RECORDED = ("kl", "entropy", "steps", "seconds", "R_tra", "len_tra", "epoch", "price")


def _checked(losses: dict[str, Tensor]) -> dict[str, Tensor]:
    """A loss that has the name of something else in an epoch's record gets `_loss` added to it."""
    if not isinstance(losses, dict):
        raise UserError('`losses` must return a dictionary, such as {"policy_loss": loss}')
    if wrong := [name for name, loss in losses.items() if not torch.is_tensor(loss) or loss.ndim]:
        raise UserError(f"the loss {wrong[0]} must be a tensor of one number; take its mean")
    return {f"{name}_loss" if name in _RECORDED else name: loss for name, loss in losses.items()}


class OnPolicyLearner(Learner):
    """A subclass needs only `losses`. Adam minimises their sum over the policy and the subclass's own modules."""

    class Options(Learner.Options, UserModelChoice, Actor.Options):
        pass

    options: Options
    policy: Actor

    def __init__(self, options: Options, policy: Actor, world: World, log: object) -> None:
        super().__init__(options, policy, world, log)
        self.agent = ActorAgent(policy, record=True)
        policy.head.expect_turns(options.max_turn)
        if world.device.type == "cpu":  # a GPU reports by itself when it is full
            self._refuse_too_many_episodes()

    @classmethod
    def build_policy(cls, options: Learner.Options, model: UserModel | Catalogue | None) -> Actor:
        assert isinstance(options, Actor.Options) and isinstance(model, UserModel)
        return Actor(options, model)

    def _refuse_too_many_episodes(self) -> None:
        """Measures one turn of one episode. It is held three times: by turn, stacked, and in the collection."""
        with torch.random.fork_rng(devices=[]):
            view = self.policy.head.begin(self.world.draw_users(1), False).view(0)
        options = self.options
        recorded = sum(each.nbytes for each in view) + 4 * options.hidden_sizes[-1]
        cached = 4 * 6 * options.dim_model  # a query, a key and a value in each of two layers
        scores = 4 * 4 * getattr(self.world, "videos", 0)  # a few tables with a number for each video
        most = MAX_COLLECTION_BYTES // (options.max_turn * (3 * recorded + cached) + scores)
        if options.episode_per_collect > most:
            raise UserError(
                f"--episode_per_collect must be at most {most:,} with this data and --max_turn {options.max_turn}, or"
                f" a collection would take over {MAX_COLLECTION_BYTES / 1e9:g} GB"
            )

    def losses(self, batch: Minibatch) -> dict[str, Tensor]:
        """Scalars by name, each with its weight."""
        raise UserError(f"the learner {self.options.algorithm} must define `losses`, or else `update`")

    @functools.cached_property
    def optimizers(self) -> Sequence[torch.optim.Optimizer]:
        return [Adam(self.parameters(), self.options.lr)]

    def update(self, collection: Collection) -> Losses:
        (optimizer,), records = self.optimizers, []
        for _ in range(self.options.repeat_per_collect):
            for batch in collection.minibatches(self.options.batch_size):
                losses = _checked(self.losses(batch))
                loss = torch.stack(list(losses.values())).sum()
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                records.append({name: each.item() for name, each in {**losses, "loss": loss, "kl": batch.kl()}.items()})
        return mean_by_name(records)

    def begin_epoch(self, epoch: int, lr_factor: float) -> None:
        super().begin_epoch(epoch, lr_factor)
        if epoch == 1:
            if self.multiplier:
                self.multiplier.update(is_first=True)
            self.policy.head.warm_start(self.world)
        self.policy.head.anneal(lr_factor)
        self.policy.head.explore(lr_factor)

    @functools.cached_property
    def multiplier(self) -> Multiplier | None:
        is_constrained = isinstance(self.options, ConstraintOptions) and self.options.is_constrained
        return Multiplier(self.policy, self.world, self.log) if is_constrained and isinstance(self.log, Log) else None

    def train_epoch(self, epoch: int) -> dict[str, float]:
        record = super().train_epoch(epoch)
        self.policy.head.explore(0)
        if self.multiplier:
            self.multiplier.update()
            record["price"] = float(self.multiplier.bonuses.price)
        return record

    def collect(self) -> Collection:
        episodes = rollout(self.world, self.agent, self.world.draw_users(self.options.episode_per_collect))
        decisions, self.agent.decisions = self.agent.decisions, []
        return Collection(self.policy, episodes, decisions)

    def collect_and_update(self) -> tuple[Episodes, Losses]:
        collection = self.collect()
        entropy = -float(collection.log_prob.mean())  # the choices are the policy's own samples, so this is unbiased
        losses = self.update(collection)
        self.policy.head.observe(collection.episodes)
        if not isinstance(losses, dict) or "loss" not in losses:
            raise UserError('`update` must return numbers by name, with "loss" among them')
        return collection.episodes, {**losses, "entropy": entropy}

"""Training a policy: collect episodes in a world, and hand them to Tianshou."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from core.options import Plan
from core.policy.actor import Actor, PolicyAgent
from core.policy.algorithms import Collection, make_algorithm
from core.policy.library import policy_within_training_step
from core.rollout import Episodes, rollout
from environments.world import World


class Planner(ABC):
    def __init__(self, world: World, options: Plan, algorithm: Any) -> None:
        self.world, self.options, self.algorithm = world, options, algorithm

    @abstractmethod
    def collect_and_update(self) -> tuple[Episodes, float]:
        """One collection and the updates that follow it. Returns the episodes and the loss."""

    def anneal(self, factor: float) -> None:
        """The schedule depends on the epoch alone, so an extended run equals one that was long from the start."""
        for optimizer in self.algorithm._optimizers:
            for group in optimizer._optim.param_groups:
                group["lr"] = self.options.lr * factor

    def train_epoch(self, epoch: int) -> dict[str, float]:
        options = self.options
        self.anneal(0.5 ** ((epoch - 1) / (options.lr_half_life or np.inf)))
        steps, rewards = 0, []
        losses: list[float] = []
        with policy_within_training_step(self.algorithm.policy):
            while steps < options.step_per_epoch and np.isfinite(losses).all():
                episodes, loss = self.collect_and_update()
                steps += int(episodes.played.sum())
                rewards.append(float(episodes.reward.sum(1).mean()))
                losses.append(loss)
        length = steps / (len(rewards) * options.episode_per_collect)
        return {"steps": steps, "loss": float(np.mean(losses)), "R_tra": float(np.mean(rewards)), "len_tra": length}

    def state(self) -> dict[str, Any]:
        return {"algorithm": dict(self.algorithm.state_dict())}

    def restore(self, state: dict[str, Any]) -> None:
        self.algorithm.load_state_dict(state["algorithm"])


class OnPolicyPlanner(Planner):
    def __init__(self, world: World, options: Plan, actor: Actor) -> None:
        super().__init__(world, options, make_algorithm(actor, options))
        self.agent = PolicyAgent(actor, record=True)

    def anneal(self, factor: float) -> None:
        super().anneal(factor)
        self.agent.actor.anneal(factor)

    def train_epoch(self, epoch: int) -> dict[str, float]:
        self.world.rules = self.agent.actor.practice_rules(epoch)
        return super().train_epoch(epoch)

    def collect_and_update(self) -> tuple[Episodes, float]:
        episodes = rollout(self.world, self.agent, self.world.draw_users(self.options.episode_per_collect))
        collection = Collection(self.agent.actor, episodes, self.agent.decisions)
        self.agent.decisions = []
        return episodes, self.algorithm.update(
            collection, self.options.batch_size, self.options.repeat_per_collect
        ).loss.mean

    def state(self) -> dict[str, Any]:
        returns = {name: float(getattr(self.algorithm.ret_rms, name)) for name in ("mean", "var", "count")}
        return {**super().state(), "returns": returns}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        vars(self.algorithm.ret_rms).update(state["returns"])

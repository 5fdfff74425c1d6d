"""Playing a task's protocols, and scoring what was played."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from core.baselines.imitation import Imitator
from core.evaluation.metrics import AllMetrics, Scores
from core.evaluation.reuse import Table, reused
from core.evaluation.yardsticks import TAOBAO_EPISODES, YARDSTICKS, with_model, without_model
from core.planning.catalogue import CatalogueReward
from core.planning.constraints import Bonuses, verdicts
from core.planning.reward import planning_reward
from core.policy.actor import ActorAgent
from core.policy.guided import GuidedHead
from core.tasks import TaobaoTask, Task
from core.user_model.base import UserModel
from environments.catalogue.world import in_blocks
from environments.rollout import FREE, NO_REPEAT, Agent, Episodes, Protocol, joined, rollout
from util.cache import Arrays
from util.compute import reseed
from util.errors import notice
from util.files import Stored, atomic_file

Player = Callable[[Protocol], Agent]
Played = dict[str, Episodes]  # by protocol


def always(agent: Agent) -> Player:
    return lambda protocol: agent


def _guided_head(agent: Agent) -> GuidedHead | None:
    head = agent.actor.head if isinstance(agent, ActorAgent) else None
    return head if isinstance(head, GuidedHead) else None


def begin_test(task: Task) -> None:
    reseed(task.options.seed, "test", 0)


class Tester:
    def __init__(self, task: Task) -> None:
        self.task, self.metrics = task, AllMetrics(task.options, task.data)

    def play(self, player: Player, episodes: int | None = None) -> Played:
        """Play every protocol with the final test's users, or with only some. They are the same at every call."""
        played: Played = {}
        for protocol in self.task.protocols:
            agent = player(protocol)
            head = _guided_head(agent)
            if protocol == NO_REPEAT and FREE.name in played and head and not head.options.repeats:
                played[protocol.name] = played[FREE.name]
                continue
            world = self.task.world(protocol)
            begin_test(self.task)
            blocks = in_blocks(self.task.test_users(world, episodes), getattr(world, "videos", 1))
            played[protocol.name] = joined([rollout(world, agent, user, protocol) for user in blocks])
        return played

    def measure(self, played: Played) -> dict[str, Scores]:
        return {name: self.metrics(episodes) for name, episodes in played.items()}

    def score(self, player: Player, episodes: int | None = None) -> dict[str, Scores]:
        return self.measure(self.play(player, episodes))

    def _yardsticks(self, model: UserModel | None, bonuses: Bonuses | None) -> Table:
        """`bonuses` are those of the policy's constraints, which Myopic hears too."""
        task = self.task

        def scores(agents: dict[str, Agent]) -> Table:
            episodes = TAOBAO_EPISODES if isinstance(task, TaobaoTask) else None
            return {name: self.score(always(agent), episodes) for name, agent in agents.items()}

        table = reused(task, None, lambda: scores(without_model(task)))
        if model and not isinstance(model, Imitator):
            model.conclude(task.log)
            reward = planning_reward(task.options, model, task.log)
            if isinstance(reward, CatalogueReward):
                reward.bonuses = bonuses
            table |= reused(task, reward, lambda: scores(with_model(task, reward)))
        return {name: table[name] for name in YARDSTICKS if name in table}

    def final_test(self, player: Player, model: UserModel | None) -> tuple[Stored, Played]:
        """The scores of `result.json`, and the episodes behind them."""
        played, head = self.play(player), _guided_head(player(self.task.headline))
        result: Stored = {
            "data": vars(self.task.source),
            "offline": not vars(self.task.options).get("online"),
            "test": self.measure(played),
            "yardsticks": self._yardsticks(model, head.bonuses if head else None),
        }
        if constraints := verdicts(self.task.options, result["test"][self.task.headline.name]):
            result["constraints"] = constraints
        for name, each in constraints.items():
            if not each["met"]:
                notice(f"Could not meet --{name} {each['asked']:g}: the test gave {each['got']:.3f}.")
        return result, played

    def save_episodes(self, path: Path, played: Played) -> None:
        arrays: Arrays = {}
        world = self.task.world()
        for name, each in played.items():
            arrays[f"{name}_user"], arrays[f"{name}_action"] = world.export(each.user, each.action, each.played)
            arrays[f"{name}_reward"], arrays[f"{name}_length"] = each.reward.cpu().numpy(), each.length.cpu().numpy()
        with atomic_file(path) as file:
            np.savez_compressed(file, allow_pickle=False, **arrays)

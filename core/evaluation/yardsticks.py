"""The simple agents that every score is set beside. All but Random are told the exit rule."""

import numpy as np
import torch
from torch import Tensor

from core.baselines.static import ScoreAgent
from core.planning.catalogue import CatalogueReward
from core.planning.constraints import Bonuses
from core.planning.reward import planning_reward
from core.planning.search import Value, best_of, search_pool
from core.planning.shortlists import shortlists
from core.planning.taobao import TaobaoReward
from core.tasks import CatalogueTask, TaobaoTask, Task
from core.user_model.base import UserModel
from core.user_model.kuaishou import VideoModel
from core.user_model.taobao import ClickModel
from environments.catalogue.groups import BestOfEachSet, TagSets
from environments.catalogue.world import ByUser, CatalogueWorld, Exposure
from environments.rollout import Agent, Turn
from environments.VirtualTaobao.agents import WeightAgent
from environments.VirtualTaobao.log import PAGE
from environments.VirtualTaobao.simulator import USER_WIDTH
from util.compute import reseed

YARDSTICKS = RANDOM, ONE_LIST, GREEDY, MYOPIC, ORACLE = "Random", "One list", "Rule-aware greedy", "Myopic", "Oracle"
_SMOOTHING = 10  # rows of the log's mean that are added to each video's own
TAOBAO_EPISODES = 100  # each turn scores a whole pool of actions, so yardsticks play fewer users than the final test


def _best_that_stays(scores: Tensor, leaves: Tensor) -> Tensor:
    """[episodes, 1]. Where the user would leave whatever is shown, it is the best of all."""
    return torch.add(scores, leaves, alpha=-1e3).max(1, keepdim=True).indices


class RuleAwareGreedy:
    """Shows the best-scored video among those that will not make the user leave."""

    def __init__(self, scores: Tensor | ByUser, satiation: Exposure | None = None) -> None:
        self.scores, self.satiation = scores, satiation

    def begin(self, world: CatalogueWorld, no_repeat: bool) -> None:
        self.sets = TagSets(world.catalogue, singly=not world.exit_rule.by_tags).to(world.device)
        self.no_repeat, self.best = no_repeat, BestOfEachSet(self.sets, self.scores[world.user])

    def act(self, world: CatalogueWorld, turn: Turn) -> Tensor:
        scores = self.best.score
        if self.satiation:
            scores = scores / (1 + self.satiation(world, self.best.video))
        leaves = world.leaves(self.sets.examples)
        return self.best.pick(_best_that_stays(scores, leaves).squeeze(1), remove=self.no_repeat)


class Myopic:
    """The rule-aware greedy on the planning reward. It hears terms, overexposure and feedback, but has no plan."""

    def __init__(self, reward: CatalogueReward, turns: int) -> None:
        self.shortlists = shortlists(reward, None, turns)

    def begin(self, world: CatalogueWorld, no_repeat: bool) -> None:
        user = torch.zeros_like(world.user) if self.shortlists.reward.all_alike else world.user
        self.outlook, self.candidates = self.shortlists.begin(user), self.shortlists.of(user)
        self.set_of = self.shortlists.sets.set_of[self.candidates.videos]
        self.no_repeat, self.used = no_repeat, torch.zeros_like(self.candidates.first_guess)

    def _leaves(self, world: CatalogueWorld) -> Tensor:
        if not world.exit_rule.by_tags:
            return world.leaves(self.candidates.videos)
        return world.leaves(self.shortlists.sets.examples).gather(1, self.set_of)

    def act(self, world: CatalogueWorld, turn: Turn) -> Tensor:
        if turn.number:
            self.outlook.record(self.action, turn.feedback.unsqueeze(1))
        place = _best_that_stays(self.outlook.rewards(self.candidates) + self.used, self._leaves(world))
        if self.no_repeat:
            self.used.scatter_(1, place, -torch.inf)
        self.action: Tensor = self.candidates.videos.gather(1, place)
        return self.action.squeeze(1)


def video_means(task: CatalogueTask) -> Tensor:
    log, videos = task.data.log, len(task.catalogue.video_ids)
    sums = np.bincount(log.video, log.reward, videos) + _SMOOTHING * log.reward.mean()
    means = sums / (np.bincount(log.video, minlength=videos) + _SMOOTHING)
    return torch.tensor(means[task.catalogue.env_videos], dtype=torch.float32, device=task.device)


def _in_catalogue(task: CatalogueTask, model: UserModel | None, bonuses: Bonuses | None) -> dict[str, Agent]:
    """Those that use the user model are told of a user as much as the run's policy is."""
    means = video_means(task).expand(len(task.catalogue.env_users), -1)
    agents: dict[str, Agent] = {RANDOM: ScoreAgent(means, epsilon=1), ONE_LIST: RuleAwareGreedy(means)}
    if isinstance(model, VideoModel):
        model.conclude(task.data.log)
        reward = planning_reward(task.options, model, task.data.log)
        assert isinstance(reward, CatalogueReward)
        reward.bonuses = bonuses
        agents[GREEDY] = RuleAwareGreedy(ByUser(reward.people.rows) if reward.options.new_users else model.matrix)
        agents[MYOPIC] = Myopic(reward, max(task.options.max_turn, task.options.force_length))
    truth = ByUser(lambda user: task.truth.matrix[user].nan_to_num_(0))
    return {**agents, ORACLE: RuleAwareGreedy(truth, task.truth.satiation)}


def _on_taobao(task: TaobaoTask, model: UserModel | None) -> dict[str, Agent]:
    def pool(slope: Value, start: Tensor | None = None) -> Tensor:
        reseed(task.options.seed, "search")
        return search_pool(task.world(), slope, start)

    def true_clicks(observation: Tensor, action: Tensor) -> Tensor:
        return task.simulator.expected_clicks(observation[:, :USER_WIDTH], observation[:, PAGE], action)

    def towards_ten_clicks(observation: Tensor, action: Tensor) -> Tensor:
        """The simulator's softmax saturates, so its mean has no gradient to climb. This has."""
        logits = task.simulator.click_logits(observation[:, :USER_WIDTH], observation[:, PAGE], action)
        return 10 * logits.log_softmax(1)[:, -1] / logits.detach().std(1).mean()

    agents: dict[str, Agent] = {RANDOM: WeightAgent(None)}
    if isinstance(model, ClickModel):
        reward = planning_reward(task.options, model, task.log)
        assert isinstance(reward, TaobaoReward)
        agents[GREEDY] = WeightAgent(best_of(pool(model.interest), model.interest, rule_aware=True))
        choose = best_of(pool(reward.value, model.anchor), reward.value, rule_aware=True, adjusted=reward.of_pool)
        agents[MYOPIC] = WeightAgent(choose, memory=reward.memory)
    return {**agents, ORACLE: WeightAgent(best_of(pool(towards_ten_clicks), true_clicks, rule_aware=True))}


def yardsticks(
    task: Task, model: UserModel | None, bonuses: Bonuses | None = None
) -> tuple[dict[str, Agent], int | None]:
    """The agents by name, and how many episodes they play. None is the final test's users.

    `bonuses` are those of the policy's constraints, which Myopic hears too.
    """
    if isinstance(task, TaobaoTask):
        return _on_taobao(task, model), TAOBAO_EPISODES
    assert isinstance(task, CatalogueTask)
    return _in_catalogue(task, model, bonuses), None

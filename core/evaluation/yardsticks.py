"""The simple agents that every score is set beside. All but Random are told the exit rule."""

import numpy as np
import torch
from torch import Tensor

from core.baselines.static import ScoreAgent
from core.planning.catalogue import CatalogueReward
from core.planning.reward import PlanningReward
from core.planning.search import Value, best_of, search_pool
from core.planning.shortlists import shortlists
from core.planning.taobao import TaobaoReward
from core.tasks import CatalogueTask, TaobaoTask, Task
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


def _pool(task: TaobaoTask, slope: Value, start: Tensor | None = None) -> Tensor:
    reseed(task.options.seed, "search")
    return search_pool(task.world(), slope, start)


def _taobao_oracle(task: TaobaoTask) -> Agent:
    def true_clicks(observation: Tensor, action: Tensor) -> Tensor:
        return task.simulator.expected_clicks(observation[:, :USER_WIDTH], observation[:, PAGE], action)

    def towards_ten_clicks(observation: Tensor, action: Tensor) -> Tensor:
        """The simulator's softmax saturates, so its mean has no gradient to climb. This has."""
        logits = task.simulator.click_logits(observation[:, :USER_WIDTH], observation[:, PAGE], action)
        return 10 * logits.log_softmax(1)[:, -1] / logits.detach().std(1).mean()

    return WeightAgent(best_of(_pool(task, towards_ten_clicks), true_clicks, rule_aware=True))


def without_model(task: Task) -> dict[str, Agent]:
    """Those that depend on the data and the rules alone."""
    if isinstance(task, TaobaoTask):
        return {RANDOM: WeightAgent(None), ORACLE: _taobao_oracle(task)}
    assert isinstance(task, CatalogueTask)
    means = video_means(task).expand(len(task.catalogue.env_users), -1)
    truth = ByUser(lambda user: task.truth.matrix[user].nan_to_num_(0))
    return {
        RANDOM: ScoreAgent(means, epsilon=1),
        ONE_LIST: RuleAwareGreedy(means),
        ORACLE: RuleAwareGreedy(truth, task.truth.satiation),
    }


def with_model(task: Task, reward: PlanningReward) -> dict[str, Agent]:
    """Those that consult the user model of a planning reward. They are told of a user as much as the policy is."""
    if isinstance(reward, CatalogueReward):
        interest = ByUser(reward.people.rows) if reward.options.new_users else reward.model.matrix
        turns = max(task.options.max_turn, vars(task.options)["force_length"])
        return {GREEDY: RuleAwareGreedy(interest), MYOPIC: Myopic(reward, turns)}
    assert isinstance(task, TaobaoTask) and isinstance(reward, TaobaoReward)
    interest_pool, reward_pool = _pool(task, reward.model.interest), _pool(task, reward.value, reward.anchor)
    return {
        GREEDY: WeightAgent(best_of(interest_pool, reward.model.interest, rule_aware=True)),
        MYOPIC: WeightAgent(
            best_of(reward_pool, reward.value, rule_aware=True, adjusted=reward.of_pool), memory=reward.memory
        ),
    }

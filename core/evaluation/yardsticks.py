"""The simple agents that every score is set beside. All but Random are told the exit rule."""

from torch import Tensor

from core.baselines.search import Value, best_of, search_pool
from core.baselines.static import ScoreAgent
from core.tasks import CatalogueTask, TaobaoTask, Task
from core.user_model.base import UserModel
from core.user_model.kuaishou import VideoModel
from core.user_model.taobao import ClickModel
from environments.catalogue.groups import BestOfEachSet, TagSets
from environments.catalogue.world import CatalogueWorld, Exposure
from environments.rollout import Agent, Turn
from environments.VirtualTaobao.agents import WeightAgent
from environments.VirtualTaobao.log import PAGE
from environments.VirtualTaobao.simulator import USER_WIDTH
from util.compute import reseed

RANDOM, GREEDY, ORACLE = "Random", "Rule-aware greedy", "Oracle"
TAOBAO_EPISODES = 100  # each turn scores a whole pool of actions, so yardsticks play fewer users than the final test


class RuleAwareGreedy:
    """Shows the best-scored video among those that will not make the user leave."""

    def __init__(self, scores: Tensor, satiation: Exposure | None = None) -> None:
        self.scores, self.satiation = scores, satiation

    def begin(self, world: CatalogueWorld, no_repeat: bool) -> None:
        self.sets = TagSets(world.catalogue, singly=not world.exit_rule.by_tags).to(world.device)
        self.no_repeat, self.best = no_repeat, BestOfEachSet(self.sets, self.scores.index_select(0, world.user))

    def act(self, world: CatalogueWorld, turn: Turn) -> Tensor:
        scores = self.best.score
        if self.satiation:
            scores = scores / (1 + self.satiation(world, self.best.video))
        leaves = world.leaves(self.sets.order[self.sets.first].unsqueeze(0))
        return self.best.pick((scores - 1e3 * leaves).argmax(1), remove=self.no_repeat)


def _in_catalogue(task: CatalogueTask, model: VideoModel) -> dict[str, Agent]:
    return {
        RANDOM: ScoreAgent(model.matrix, epsilon=1),
        GREEDY: RuleAwareGreedy(model.matrix),
        ORACLE: RuleAwareGreedy(task.truth.matrix, task.truth.satiation),
    }


def _on_taobao(task: TaobaoTask, model: UserModel | None) -> dict[str, Agent]:
    def searcher(value: Value, slope: Value) -> Agent:
        reseed(task.options.seed, "search")
        return WeightAgent(best_of(search_pool(task.world(), slope), value, rule_aware=True))

    def true_clicks(observation: Tensor, action: Tensor) -> Tensor:
        return task.simulator.expected_clicks(observation[:, :USER_WIDTH], observation[:, PAGE], action)

    def towards_ten_clicks(observation: Tensor, action: Tensor) -> Tensor:
        """The simulator's softmax saturates, so its mean has no gradient to climb. This has."""
        logits = task.simulator.click_logits(observation[:, :USER_WIDTH], observation[:, PAGE], action)
        return 10 * logits.log_softmax(1)[:, -1] / logits.detach().std(1).mean()

    agents: dict[str, Agent] = {RANDOM: WeightAgent(None)}
    if isinstance(model, ClickModel):
        agents[GREEDY] = searcher(model.interest, model.interest)
    return {**agents, ORACLE: searcher(true_clicks, towards_ten_clicks)}


def yardsticks(task: Task, model: UserModel | None) -> tuple[dict[str, Agent], int | None]:
    """The agents by name, and how many episodes they play. None is the final test's users."""
    if isinstance(task, TaobaoTask):
        return _on_taobao(task, model), TAOBAO_EPISODES
    assert isinstance(task, CatalogueTask) and isinstance(model, VideoModel)
    return _in_catalogue(task, model), None

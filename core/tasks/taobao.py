"""CIRS on VirtualTaobao."""

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from core.baselines.ddpg import DDPGPlanner, DeterministicActor
from core.baselines.imitation import Imitator
from core.baselines.weight_agents import Value, WeightAgent, best_of, search_pool
from core.metrics import Metrics
from core.options import TaobaoFit, TaobaoPlan, TaobaoRun
from core.planning import TaobaoReward
from core.policy.planner import Planner
from core.policy.taobao import GaussianActor, RotaActor
from core.registry import TAOBAO_MODELS
from core.rollout import FREE, Agent, Episodes, Protocol
from core.tasks.base import GREEDY, ORACLE, RANDOM, Task, errors
from core.user_model.base import UserModel
from core.user_model.taobao import ClickModel
from environments.VirtualTaobao.data import load_taobao
from environments.VirtualTaobao.demo import roll_log
from environments.VirtualTaobao.log import PAGE, TaobaoLog
from environments.VirtualTaobao.simulator import MAX_CLICKS, USER_WIDTH, Simulator
from environments.VirtualTaobao.world import TaobaoWorld
from environments.world import Reward, World
from util.compute import reseed
from util.errors import UserError

FINAL_USERS = 1000
FIT_ROWS = 20_000
_NEEDS_CLICKS = "a policy needs a user model that predicts the clicks of an action, such as MLP"


class TaobaoTask(Task):
    fit_options, plan_options = TaobaoFit, TaobaoPlan
    protocols, headline = (FREE,), FREE
    yardstick_episodes = 100  # each turn scores a whole pool of actions

    def __init__(self, options: TaobaoRun, device: torch.device) -> None:
        super().__init__(options, device)
        self.data = load_taobao(options.data)
        self.source, self.log = self.data.source, self.data.log
        self.simulator = Simulator(self.data.simulator.weights, device)

    @classmethod
    def build_user_model(cls, options: TaobaoFit, setup: dict[str, Any]) -> UserModel:
        return TAOBAO_MODELS[options.user_model_name](options)

    @classmethod
    def build_actor(cls, options: TaobaoPlan, model: Any) -> nn.Module:
        if options.algorithm == "ddpg":
            return DeterministicActor(options)
        if not isinstance(model, ClickModel):
            raise UserError(_NEEDS_CLICKS)
        return RotaActor(options, model.anchor) if options.head == "guided" else GaussianActor(options)

    def world(self, protocol: Protocol = FREE, reward: Reward | None = None) -> TaobaoWorld:
        return TaobaoWorld(self.simulator, self.options, reward)

    def planning_reward(self, model: UserModel | None, options: TaobaoPlan) -> TaobaoReward:
        if not isinstance(model, ClickModel):
            raise UserError(_NEEDS_CLICKS)
        return TaobaoReward(model, options, self.log)

    def planner(self, world: TaobaoWorld, actor: nn.Module) -> Planner:
        is_ddpg = isinstance(actor, DeterministicActor)
        return DDPGPlanner(world, self.options, actor) if is_ddpg else super().planner(world, actor)

    def policy_agent(self, actor: nn.Module) -> Agent:
        return actor.agent() if isinstance(actor, DeterministicActor) else super().policy_agent(actor)

    def static_agent(self, model: ClickModel | Imitator) -> Agent:
        if isinstance(model, Imitator):
            return WeightAgent(lambda world: model.action(world.observe()), self.options.epsilon)
        return WeightAgent(best_of(model.favourites, model.interest, rule_aware=False), self.options.epsilon)

    def _searcher(self, value: Value, slope: Value) -> Agent:
        reseed(self.options.seed, "search")
        return WeightAgent(best_of(search_pool(self.world(), slope), value, rule_aware=True))

    def yardsticks(self, model: UserModel | None) -> dict[str, Agent]:
        def true_clicks(observation: Tensor, action: Tensor) -> Tensor:
            return self.simulator.expected_clicks(observation[:, :USER_WIDTH], observation[:, PAGE], action)

        def towards_ten_clicks(observation: Tensor, action: Tensor) -> Tensor:
            """The simulator's softmax saturates, so its mean has no gradient to climb. This has."""
            logits = self.simulator.click_logits(observation[:, :USER_WIDTH], observation[:, PAGE], action)
            return 10 * logits.log_softmax(1)[:, -1] / logits.detach().std(1).mean()

        agents: dict[str, Agent] = {RANDOM: WeightAgent(None)}
        if isinstance(model, ClickModel):
            agents[GREEDY] = self._searcher(model.interest, model.interest)
        return {**agents, ORACLE: self._searcher(true_clicks, towards_ten_clicks)}

    @functools.cached_property
    def _fresh_pages(self) -> TaobaoLog:
        return roll_log(self.data.simulator, FIT_ROWS, seed=2**40)

    def fit_quality(self, model: ClickModel | Imitator) -> dict[str, Any]:
        """On fresh pages of the simulator, with uniform actions. For an imitator, of its action against the log's."""
        log = self.log if isinstance(model, Imitator) else self._fresh_pages
        observation, action = model.columns(observation=log.observation, action=log.action).values()
        if isinstance(model, Imitator):
            return {"fit": errors(model.action(observation[:FIT_ROWS]), action[:FIT_ROWS].cpu())}
        return {"fit": errors(model.interest(observation, action), torch.from_numpy(log.clicks))}

    def final_users(self, world: World) -> Tensor:
        return world.draw_users(FINAL_USERS)

    def find_user(self, world: World, name: str) -> Tensor:
        if not name.isdecimal() or int(name) >= FINAL_USERS:
            raise UserError(f"Taobao's users have no ids: --user is a number from 0 to {FINAL_USERS - 1}")
        return self.final_users(world)[int(name)].unsqueeze(0)

    def metrics(self, episodes: Episodes) -> Metrics:
        metrics = super().metrics(episodes)
        return {**metrics, "CTR": metrics["ctr"] / MAX_CLICKS}

    def export(self, episodes: Episodes) -> tuple[np.ndarray, np.ndarray]:
        return episodes.user.cpu().numpy(), (episodes.action * episodes.played.unsqueeze(2)).cpu().numpy()

    def describe(self, action: Tensor) -> dict[str, str]:
        return {"first weights": " ".join(f"{weight:+.2f}" for weight in action[:5].tolist())}

    def why_left(self, actions: Tensor) -> str:
        if self.options.exit_rule == "original":
            return "the session reached the length that the leave model drew"
        distance, lag = (actions[:-1].flip(0)[: self.options.num_leave_compute] - actions[-1]).norm(dim=1).min(0)
        return f"the weights were {distance:.2f} from those of turn {len(actions) - 2 - int(lag)}"

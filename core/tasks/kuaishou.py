"""CIRS on KuaishouEnv."""

import functools
import sys
from typing import Any

import numpy as np
import torch
from torch import Tensor

from core.baselines.video_agents import RuleAwareGreedy, ScoreAgent, choose_temperature
from core.metrics import Metrics, VideoMetrics
from core.options import KuaishouFit, KuaishouPlan, KuaishouRun
from core.planning import KuaishouReward
from core.policy.kuaishou import SoftmaxActor, TagSetActor, VideoActor
from core.registry import KUAISHOU_MODELS
from core.rollout import FREE, NO_REPEAT, Agent, Episodes, Protocol
from core.tag_sets import TagSets
from core.tasks.base import GREEDY, ORACLE, RANDOM, Task, errors
from core.user_model.base import Rows
from core.user_model.kuaishou import VideoModel
from environments.KuaishouRec.data import load_kuaishou
from environments.KuaishouRec.dataset import Catalogue
from environments.KuaishouRec.world import KuaishouWorld, true_reward
from environments.world import Reward, World
from util.errors import UserError


class KuaishouTask(Task):
    fit_options, plan_options = KuaishouFit, KuaishouPlan
    headline = NO_REPEAT

    def __init__(self, options: KuaishouRun, device: torch.device) -> None:
        super().__init__(options, device)
        self.data = load_kuaishou(options.data)
        self.source, self.log, self.catalogue = self.data.source, self.data.log, self.data.catalogue
        if max(options.max_turn, options.force_length) > (videos := len(self.catalogue.env_videos)):
            raise UserError(f"the environment has only {videos} videos; --max_turn and --force_length cannot be more")
        self.truth = true_reward(self.data, options, device)
        forced = Protocol(f"NX_{options.force_length}", no_repeat=True, force_length=options.force_length)
        self.protocols = (FREE, NO_REPEAT, forced) if options.force_length else (FREE, NO_REPEAT)

    @classmethod
    def build_user_model(cls, options: KuaishouFit, setup: dict[str, Any]) -> VideoModel:
        return KUAISHOU_MODELS[options.user_model_name](options, Catalogue.from_plain(setup))

    @classmethod
    def build_actor(cls, options: KuaishouPlan, model: VideoModel) -> VideoActor:
        return TagSetActor(options, model) if options.head == "guided" else SoftmaxActor(options, model)

    def setup(self) -> dict[str, Any]:
        if not self.log.has_times and self.options.tau != 0:
            print("The log has no timestamps, so it shows no overexposure: fitting interest alone.", file=sys.stderr)
        return self.catalogue.plain()

    def world(self, protocol: Protocol = FREE, reward: Reward | None = None) -> KuaishouWorld:
        rules = self.options.changed(max_turn=protocol.force_length) if protocol.force_length else self.options
        return KuaishouWorld(self.catalogue, rules, reward or self.truth, self.device)

    def planning_reward(self, model: VideoModel, options: KuaishouPlan) -> KuaishouReward:
        return KuaishouReward(model, options, self.log)

    def calibrate(self, model: VideoModel, validation: Rows) -> None:
        model.temperature.fill_(choose_temperature(model, validation))

    def static_agent(self, model: VideoModel) -> Agent:
        options = self.options
        temperature = (options.temperature or float(model.temperature)) if options.is_softmax else None
        return ScoreAgent(model.matrix, temperature=temperature, epsilon=options.epsilon, ucb=options.is_ucb)

    def yardsticks(self, model: VideoModel) -> dict[str, Agent]:
        sets = TagSets(self.catalogue).to(self.device)
        return {
            RANDOM: ScoreAgent(model.matrix, epsilon=1),
            GREEDY: RuleAwareGreedy(model.matrix, sets),
            ORACLE: RuleAwareGreedy(self.truth.matrix, sets, self.truth.satiation),
        }

    def fit_quality(self, model: VideoModel) -> dict[str, Any]:
        effect, planted = model.effect.summary(), self.data.planted
        result = {"fit": {**errors(model.matrix, torch.from_numpy(self.data.matrix)), "effect": effect}}
        if planted and planted.strength and "tau" in effect and model.options.is_ab:
            result["planted"] = {name: np.round(np.float64(value), 4).tolist() for name, value in vars(planted).items()}
            for name in ("alpha", "beta"):
                fitted = getattr(model.effect, name).cpu().numpy()
                correlation = np.corrcoef(fitted, getattr(planted, name))[0, 1] if np.ptp(fitted) else 0
                effect[f"{name}_correlation"] = float(correlation)
        return result

    def final_users(self, world: World) -> Tensor:
        return torch.arange(len(self.catalogue.env_users), device=self.device)

    @functools.cached_property
    def _by_eagerness(self) -> Tensor:
        users, log = len(self.catalogue.user_ids), self.log
        mean = np.bincount(log.user, log.reward, users) / np.bincount(log.user, minlength=users).clip(min=1)
        return torch.from_numpy(mean[self.catalogue.env_users].argsort(kind="stable")).to(self.device)

    def some_users(self, world: World, count: int) -> Tensor:
        """Spread evenly over the users' mean rewards in the log. A random hundred can score a tenth off the rest."""
        return self._by_eagerness[(2 * torch.arange(count) + 1) * len(self._by_eagerness) // (2 * count)]

    def find_user(self, world: World, name: str) -> Tensor:
        return torch.tensor([self.catalogue.find("user", name)], device=self.device)

    @functools.cached_property
    def _video_metrics(self) -> VideoMetrics:
        return VideoMetrics(self.catalogue, self.log, self.options.top_rate, self.options.watched_episodes)

    def metrics(self, episodes: Episodes) -> Metrics:
        return {**super().metrics(episodes), **self._video_metrics(episodes)}

    def export(self, episodes: Episodes) -> tuple[np.ndarray, np.ndarray]:
        action = torch.where(episodes.played, episodes.action, -1).cpu().numpy()
        return self.catalogue.env_user_ids[episodes.user.cpu().numpy()], self.catalogue.env_video_ids[action]

    def describe(self, action: Tensor) -> dict[str, str]:
        video = int(action)
        return {"video": str(self.catalogue.env_video_ids[video]), "tags": ", ".join(self.catalogue.tags_of(video))}

    def why_left(self, actions: Tensor) -> str:
        *earlier, last = (self.catalogue.tags_of(video) for video in actions.tolist())
        window = list(enumerate(earlier))[-self.options.num_leave_compute :]
        repeats = (f"tag {tag} was also shown at turn {turn}" for turn, tags in window for tag in tags if tag in last)
        return "; ".join(repeats)

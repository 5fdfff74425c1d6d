"""Kuaishou agents that do not learn: choices over a table of scores, and the rule-aware greedy yardstick."""

import torch
from sklearn.isotonic import IsotonicRegression
from torch import Tensor

from core.distributions import Categorical
from core.rollout import NO_REPEAT, Turn, rollout
from core.tag_sets import BestOfEachSet, TagSets
from core.user_model.base import Rows
from core.user_model.kuaishou import VideoModel
from environments.KuaishouRec.world import Exposure, KuaishouWorld, MatrixReward
from environments.world import spread, take

_TEMPERATURES = (0.01, 0.03, 0.1, 0.2, 0.4, 1, 3)  # in standard deviations of the scores
_TRIAL_EPISODES = 128


class ScoreAgent:
    """Takes the best of [users, videos] scores, or samples their softmax if there is a temperature.

    With probability `epsilon` it shows a uniform allowed video. With `ucb` it adds sqrt(2 ln T / c_i), over counts of
    recommendations that start at 1, are shared by the episodes and are updated after each turn.
    """

    def __init__(
        self, scores: Tensor, *, temperature: Tensor | float | None = None, epsilon: float = 0, ucb: bool = False
    ) -> None:
        self.scores, self.temperature, self.epsilon, self.ucb = scores, temperature, epsilon, ucb

    def begin(self, world: KuaishouWorld, no_repeat: bool) -> None:
        self.no_repeat, self.allowed = no_repeat, self.scores.index_select(0, world.user)
        self.counts = torch.ones(world.videos, device=world.device)

    def bonus(self) -> Tensor:
        return (2 * self.counts.sum().log() / self.counts).sqrt()

    def act(self, world: KuaishouWorld, turn: Turn) -> Tensor:
        scores = take(self.allowed, world.rows)
        if self.ucb:
            scores = scores + self.bonus()
        if self.temperature is None:
            chosen = scores.argmax(1)
        else:
            temperature = (
                take(self.temperature, world.rows) if isinstance(self.temperature, Tensor) else self.temperature
            )
            chosen = Categorical(scores / temperature).sample()
        if self.epsilon:
            uniform = Categorical(scores.clamp(max=-1e30)).sample()  # every finite score becomes the same
            chosen = torch.where(torch.rand(len(chosen), device=world.device) < self.epsilon, uniform, chosen)
        action = spread(chosen, world.rows, len(world.user))
        if self.ucb:
            self.counts.index_add_(0, action, turn.alive.float())
        if self.no_repeat:
            self.allowed.scatter_(1, action.unsqueeze(1), -torch.inf)
        return action


@torch.no_grad()
def choose_temperature(model: VideoModel, validation: Rows) -> float:
    """The temperature that earns most without repeats, where a video pays what its score paid on validation rows."""
    scores = model.interest(validation["user"], validation["video"]).cpu().numpy()
    curve = IsotonicRegression(out_of_bounds="clip").fit(scores, validation["reward"].cpu().numpy())
    knots, values = model.columns(knots=curve.X_thresholds_, values=curve.y_thresholds_).values()
    predicted = MatrixReward(model.matrix)

    class Calibrated:
        memory = 0

        def __call__(self, world: KuaishouWorld, action: Tensor) -> Tensor:
            return values[torch.bucketize(predicted(world, action), knots[1:], right=True)]

    world = KuaishouWorld(model.catalogue, model.options, Calibrated(), model.device)
    tried = torch.tensor(_TEMPERATURES, device=model.device) * model.matrix.std().clamp(min=1e-6)
    agent = ScoreAgent(model.matrix, temperature=tried.repeat_interleave(_TRIAL_EPISODES).unsqueeze(1))
    episodes = rollout(world, agent, world.draw_users(_TRIAL_EPISODES).repeat(len(tried)), NO_REPEAT)
    return float(tried[episodes.reward.view(len(tried), -1).sum(1).argmax()])


class RuleAwareGreedy:
    """Shows the best-scored video among those that will not make the user leave. It is told the exit rule."""

    def __init__(self, scores: Tensor, sets: TagSets, satiation: Exposure | None = None) -> None:
        self.scores, self.sets, self.satiation = scores, sets, satiation

    def begin(self, world: KuaishouWorld, no_repeat: bool) -> None:
        self.no_repeat, self.best = no_repeat, BestOfEachSet(self.sets, self.scores.index_select(0, world.user))

    def act(self, world: KuaishouWorld, turn: Turn) -> Tensor:
        scores = self.best.score
        if self.satiation:
            scores = scores / (1 + self.satiation(world, self.best.video))
        leaves = world.leaves(self.sets.order[self.sets.first].unsqueeze(0))
        return self.best.pick((scores - 1e3 * leaves).argmax(1), remove=self.no_repeat)

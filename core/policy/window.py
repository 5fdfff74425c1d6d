"""Policies that see a window of recent turns, so that each step can be replayed by itself."""

from abc import abstractmethod

import torch
from torch import Tensor, nn

from core.config.options import CataloguePlan, RunOptions
from core.policy.actor import Policy, StateNetwork
from core.policy.catalogue_heads import MaskOptions
from core.policy.distributions import Categorical
from core.policy.heads import orthogonal
from core.registry import option
from core.user_model.kuaishou import VideoModel
from environments.catalogue.data import Catalogue
from environments.catalogue.world import CatalogueWorld
from environments.rollout import Turn
from environments.world import spread, take


def observation(user: Tensor, videos: Tensor, feedback: Tensor) -> Tensor:
    """[steps, 1 + 2 * history]: the user, the last videos oldest first with -1 for none, and their feedback."""
    return torch.cat((user.unsqueeze(1).double(), videos.double(), feedback.double()), 1)


class WindowState(StateNetwork):
    def forward(self, observed: Tensor) -> Tensor:
        """The features of `observation`s."""
        observed = torch.as_tensor(observed, device=self.gate.weight.device)
        videos, feedback = observed[:, 1:].chunk(2, 1)
        tokens = self.action_token(videos.long().clamp(min=0), feedback.float()) * (videos >= 0).unsqueeze(2)
        tokens = torch.cat((self.user_token(observed[:, 0].long()).unsqueeze(1), tokens), 1)
        return self.features(self.tracker(tokens)[:, -1], tokens[:, 0, :0])


class Output(nn.Module):
    """A state network and a linear layer to [steps, videos, ...]. It is called as Tianshou calls a model."""

    def __init__(self, state: WindowState, width: int, shape: tuple[int, ...], softmax: bool = False) -> None:
        super().__init__()
        self.state, self.shape, self.softmax = state, shape, softmax
        self.layer = orthogonal(width, torch.Size(shape).numel(), gain=0.1)

    def of_features(self, features: Tensor) -> Tensor:
        if len(self.shape) == 1:
            return self.layer(features)
        values = self.layer(features).unflatten(1, self.shape[::-1])  # with the long axis last, which is much faster
        return (values.softmax(1) if self.softmax else values).mT

    def forward(self, observed: Tensor, state: None = None, info: object = None) -> tuple[Tensor, None]:
        return self.of_features(self.state(observed)), None


class WindowPolicy(Policy):
    """A subclass adds its outputs, and says how they score videos."""

    class Options(StateNetwork.Options, MaskOptions, CataloguePlan):
        history: int = option(3, "the recent turns that the policy sees", low=1, high=100)

    scores_are_logits = False  # a test that is not greedy samples from their softmax

    def __init__(self, options: Options, known: VideoModel | Catalogue) -> None:
        super().__init__()
        catalogue = known if isinstance(known, Catalogue) else known.catalogue
        self.options, self.videos, self.state = options, len(catalogue.env_videos), WindowState(options, known)
        self.build()

    @abstractmethod
    def build(self) -> None:
        """Add the outputs."""

    def output(self, *shape: int, softmax: bool = False) -> Output:
        return Output(self.state, self.options.hidden_sizes[-1], (self.videos, *shape), softmax)

    @abstractmethod
    def scores(self, features: Tensor, shown: Tensor) -> Tensor:
        """[episodes, videos]. Those that are `shown` will not be chosen."""

    def after(self, user: Tensor, videos: Tensor, feedback: Tensor, shown: Tensor) -> Tensor:
        """The scores that follow a history [episodes, turns], with -inf for the videos that are `shown`."""
        history = self.options.history
        last = (
            nn.functional.pad(each, (history, 0), value=none)[:, -history:]
            for each, none in ((videos, -1), (feedback, 0))
        )
        return self.scores(self.state(observation(user, *last)), shown).masked_fill(shown, -torch.inf)

    def agent(self, options: RunOptions) -> "WindowAgent":
        assert isinstance(options, WindowPolicy.Options)
        return WindowAgent(self, options.mask_shown, sample=self.scores_are_logits and not options.is_greedy)


class WindowAgent:
    """With probability `epsilon` it shows a uniform video."""

    def __init__(self, policy: WindowPolicy, mask_shown: bool, sample: bool = False, epsilon: float = 0) -> None:
        self.policy, self.mask_shown, self.sample, self.epsilon = policy, mask_shown, sample, epsilon

    def begin(self, world: CatalogueWorld, no_repeat: bool) -> None:
        self.no_repeat, episodes = no_repeat or self.mask_shown, len(world.user)
        self.videos, self.feedback = world.user.new_empty(episodes, 0), torch.empty(episodes, 0, device=world.device)
        self.shown = torch.zeros(episodes, world.videos, dtype=torch.bool, device=world.device)

    def act(self, world: CatalogueWorld, turn: Turn) -> Tensor:
        if turn.number:
            self.feedback = torch.column_stack((self.feedback, turn.feedback))
        scores = self.policy.after(
            *(take(each, world.rows) for each in (world.user, self.videos, self.feedback, self.shown))
        )
        action = Categorical(scores).sample() if self.sample else scores.argmax(1)
        if self.epsilon:
            explores = torch.rand(len(action), device=world.device) < self.epsilon
            action = torch.where(explores, Categorical(scores.clamp(max=-1e30)).sample(), action)
        action = spread(action, world.rows, len(world.user))
        self.videos = torch.column_stack((self.videos, action))
        if self.no_repeat:
            self.shown.scatter_(1, action.unsqueeze(1), True)
        return action

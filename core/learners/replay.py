"""Learners that replay single steps in a catalogue: off-policy in the planning environment, or offline from the log."""

import functools
from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from gymnasium import spaces
from torch import Tensor

from core.learners.base import Learner, Losses, UserModelChoice, mean_by_name
from core.learners.experience import Experience, Transitions, logged_experience
from core.policy.window import WindowAgent, WindowPolicy
from core.registry import CATALOGUE, option
from core.user_model.base import UserModel
from core.user_model.kuaishou import VideoModel
from environments.catalogue.data import Catalogue, Log
from environments.catalogue.world import CatalogueWorld
from environments.rollout import Episodes, rollout
from environments.rules import COAT
from util.errors import UserError
from util.files import Stored
from util.options import Values

if TYPE_CHECKING:
    from core.learners.tianshou import Algorithm

_UPDATES_AT_ONCE = 64  # whose steps are drawn together


class ReplayLearner(Learner):
    """A subclass names its `policy_class`, and builds the algorithm that updates it."""

    kind = CATALOGUE
    defaults: ClassVar = {
        "tracker": "average",
        "encoder": "ids",
        "embedding_std": 1.0,
        "batch_size": 256,
        "adapt": False,
    }
    policy_class: ClassVar[type[WindowPolicy]]

    class Options(Learner.Options, WindowPolicy.Options):
        n_step: int = option(3, "steps of reward in a target, before the value that follows", low=1, high=100)
        target_update_freq: int = option(320, "updates after which the target network is copied", low=1)

    options: Options
    policy: WindowPolicy
    world: CatalogueWorld
    experience: Experience

    @classmethod
    def build_policy(cls, options: Learner.Options, model: UserModel | Catalogue | None) -> WindowPolicy:
        assert isinstance(options, WindowPolicy.Options) and isinstance(model, VideoModel | Catalogue)
        return cls.policy_class(options, model)

    @abstractmethod
    def build_algorithm(self, discount: float) -> "Algorithm":
        """Steps come with their `n_step` rewards summed, so `discount` is that of so many turns."""

    @property
    def actions(self) -> spaces.Discrete:
        return spaces.Discrete(self.policy.videos)

    def arguments(self, discount: float) -> Values:
        from core.learners import tianshou

        options = self.options
        return {"optim": tianshou.adam(options.lr), "gamma": discount, "target_update_freq": options.target_update_freq}

    @functools.cached_property
    def algorithm(self) -> "Algorithm":
        return self.build_algorithm(self.options.gamma**self.options.n_step).to(self.world.device)

    @property
    def optimizers(self) -> Sequence[torch.optim.Optimizer]:
        from core.learners import tianshou

        return tianshou.optimizers(self.algorithm)

    def replay(self, steps: int) -> Losses:
        """Learn from about so many steps, drawn from the experience."""
        from core.learners import tianshou

        options, records = self.options, []
        updates = max(1, steps // options.batch_size)
        for first in range(0, updates, _UPDATES_AT_ONCE):
            count = min(_UPDATES_AT_ONCE, updates - first)
            drawn = self.experience.sample(count * options.batch_size, options.history, options.n_step, options.gamma)
            arrays = {name: each.cpu() for name, each in drawn._asdict().items()}
            records += tianshou.replay(self.algorithm, arrays, options.batch_size, count)
        return mean_by_name(records)

    def state(self) -> Stored:
        from core.learners import tianshou

        return {"algorithm": dict(self.algorithm.state_dict()), "updates": tianshou.updates_done(self.algorithm)}

    def restore(self, state: Stored) -> None:
        from core.learners import tianshou

        tianshou.restore(self.algorithm, state["algorithm"], state["updates"])


class OffPolicyLearner(ReplayLearner):
    """Plays the planning environment epsilon-greedily, and replays its latest steps."""

    # The published runs take 3-step returns and steps of 0.001 for ten million turns; these get there in a minute.
    defaults: ClassVar = {
        **ReplayLearner.defaults, "n_step": 10, "target_update_freq": 100, "lr": 0.005, "lr_half_life": 8, "epoch": 30,
        "episode_per_collect": 400, "repeat_per_collect": 4,
    }  # fmt: skip

    class Options(ReplayLearner.Options, UserModelChoice):
        eps_train: float = option(0.01, "chance of a uniform action in training", low=0, high=1)
        replay_size: int = option(100_000, "steps that are kept to be replayed", low=1, high=10**8)

    options: Options

    def collect_and_update(self) -> tuple[Episodes, Losses]:
        """The first collection is uniform, so that every video has been tried."""
        options, is_first = self.options, not hasattr(self, "experience")
        agent = WindowAgent(self.policy, options.mask_shown, epsilon=1 if is_first else options.eps_train)
        episodes = rollout(self.world, agent, self.world.draw_users(options.episode_per_collect))
        new = Experience.of(episodes)
        self.experience = new if is_first else self.experience.extended(new, options.replay_size)
        return episodes, self.replay(options.repeat_per_collect * len(new.turn))

    def state(self) -> Stored:
        return super().state() | ({"experience": list(self.experience)} if hasattr(self, "experience") else {})

    def restore(self, state: Stored) -> None:
        super().restore(state)
        if "experience" in state:
            self.experience = Experience(*(each.to(self.world.device) for each in state["experience"]))


class OfflineLearner(ReplayLearner):
    """Learns from the log's own episodes, with no user model. Most of the log's users are not the environment's."""

    # The log's users hardly ever repeat an item, and a window of three turns could not show that.
    defaults: ClassVar = {**ReplayLearner.defaults, "new_users": True, "mask_shown": True}
    defaults_when: ClassVar[dict[tuple[str, object], Values]] = {
        ("env", COAT): {"epoch": 3}
    }  # more would learn its 6,960 rows by heart

    class Options(ReplayLearner.Options):
        def check(self) -> None:
            if self.encoder != "ids" or not self.new_users:
                raise UserError(
                    f"--algorithm {self.algorithm} has no user model, so it needs --encoder ids and --new_users"
                )

    def __init__(self, options: Options, policy: WindowPolicy, world: CatalogueWorld, log: Log) -> None:
        super().__init__(options, policy, world, log)
        self.experience = logged_experience(world, log, options.seed)

    def collect_and_update(self) -> tuple[Episodes | None, Losses]:
        return None, self.replay(self.options.repeat_per_collect * self.options.step_per_epoch)


class OwnLossLearner(OfflineLearner):
    """One that Tianshou lacks. A subclass needs only `losses`."""

    @abstractmethod
    def losses(self, steps: Transitions, target: Any, discount: float) -> dict[str, Tensor]:
        """Scalars by name, whose sum is minimised. `target` is an earlier copy of the policy."""

    def build_algorithm(self, discount: float) -> "Algorithm":
        from core.learners import tianshou

        return tianshou.OwnLosses(self.policy, self.actions, self.losses, **self.arguments(discount))


def of_action(values: Tensor, steps: Transitions) -> Tensor:
    """From [steps, videos] to each step's own video."""
    return values.gather(1, steps.act.unsqueeze(1)).squeeze(1)

"""Gymnasium's `Env` and `VectorEnv` as thin views of a batched `World`."""

import sys
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import gymnasium
import numpy as np
import torch
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from environments.rules import Rules
from environments.sources import DEMO
from environments.world import World


def announce(rules: Rules, path: str) -> None:
    """Nobody should take the demo for the real environment because their files were not found."""
    if rules.data is None and path == DEMO:
        print("No data found: this is the synthetic demo. Pass data=FOLDER, or data='demo'.", file=sys.stderr)


class Adapter(ABC):
    """What an environment tells the views: its spaces, and its bookkeeping in NumPy, one row an episode."""

    world: World
    observation_space: gymnasium.Space
    action_space: gymnasium.Space

    @abstractmethod
    def allocate(self, episodes: int) -> None: ...

    @abstractmethod
    def checked(self, actions: Any, episodes: int) -> np.ndarray:
        """A copy of the actions as they will be played. Raises ValueError for invalid ones."""

    @abstractmethod
    def record(self, actions: np.ndarray, rewards: np.ndarray) -> None: ...

    @abstractmethod
    def forget(self, rows: np.ndarray | slice) -> None: ...

    @abstractmethod
    def info(self, observation: np.ndarray) -> dict[str, np.ndarray]: ...

    @abstractmethod
    def describe(self, row: int) -> str: ...


class _Batch:
    """The episodes behind either view."""

    def __init__(self, adapter: Adapter, episodes: int, render_mode: str | None) -> None:
        if render_mode not in (None, "ansi"):
            raise ValueError(f"render_mode must be 'ansi' or None, not {render_mode!r}")
        self.adapter, self.world, self.episodes = adapter, adapter.world, episodes
        self.generator = self.world.generator = torch.Generator()
        self.generator.seed()
        self.rewards = np.zeros(episodes, np.float32)
        self.left = np.zeros(episodes, bool)
        adapter.allocate(episodes)

    @torch.inference_mode()
    def reset(self, seed: int | None) -> np.ndarray:
        if seed is not None:
            self.generator.manual_seed(seed)
        self.world.reset(self.world.draw_users(self.episodes))
        self.turns = self.world.turn.numpy()  # a view: it follows the world
        self.adapter.forget(slice(None))
        return self.world.observe().numpy()

    def step(self, actions: Any, restart: np.ndarray | None = None) -> np.ndarray:
        """Play a turn, then begin new episodes in the rows `restart`. Returns the observations."""
        actions = self.adapter.checked(actions, self.episodes)
        with torch.inference_mode():
            rewards, left = self.world.step(torch.from_numpy(actions))
            self.rewards, self.left = rewards.numpy(), left.numpy()
            self.adapter.record(actions, self.rewards)
            if restart is not None and restart.size:
                self.world.restart(torch.from_numpy(restart))
                self.adapter.forget(restart)
                self.rewards[restart], self.left[restart] = 0, False
            return self.world.observe().numpy()

    def render(self, row: int) -> str:
        if not self.turns[row]:
            return "a new user; nothing shown yet"
        outcome = f"reward {self.rewards[row]:g}" + (", the user leaves" if self.left[row] else "")
        return f"turn {self.turns[row] - 1}: {self.adapter.describe(row)}, {outcome}"


class SingleView(gymnasium.Env):
    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["ansi"], "render_fps": 1}  # type: ignore[misc]

    def __init__(self, adapter: Adapter, render_mode: str | None) -> None:
        self._batch, self.render_mode = _Batch(adapter, 1, render_mode), render_mode
        self.observation_space, self.action_space = adapter.observation_space, adapter.action_space

    def _info(self, observation: np.ndarray) -> dict[str, Any]:
        return {key: values.item() for key, values in self._batch.adapter.info(observation).items()}

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        observation = self._batch.reset(seed)
        return observation[0], self._info(observation)

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        batch = self._batch
        observation = batch.step(action)
        truncated = batch.turns.item() >= batch.world.rules.max_turn
        return observation[0], batch.rewards.item(), batch.left.item(), truncated, self._info(observation)

    def render(self) -> Any:
        return self._batch.render(0) if self.render_mode else None


class VectorView(VectorEnv):
    metadata: ClassVar[dict[str, Any]] = {**SingleView.metadata, "autoreset_mode": AutoresetMode.NEXT_STEP}  # type: ignore[misc]

    def __init__(self, adapter: Adapter, num_envs: int, render_mode: str | None) -> None:
        self._batch, self.num_envs, self.render_mode = _Batch(adapter, num_envs, render_mode), num_envs, render_mode
        self.single_observation_space, self.single_action_space = adapter.observation_space, adapter.action_space
        self.observation_space = batch_space(adapter.observation_space, num_envs)
        self.action_space = batch_space(adapter.action_space, num_envs)

    def _info(self, observation: np.ndarray) -> dict[str, Any]:
        info = self._batch.adapter.info(observation)
        return info | {f"_{key}": np.ones(self.num_envs, bool) for key in info}

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        observation = self._batch.reset(seed)
        self._ended = np.empty(0, np.int64)
        return observation, self._info(observation)

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        batch = self._batch
        observation = batch.step(actions, self._ended)
        truncated = batch.turns >= batch.world.rules.max_turn
        self._ended = np.flatnonzero(batch.left | truncated)
        return observation, batch.rewards.astype(np.float64), batch.left, truncated, self._info(observation)

    def render(self) -> Any:
        return tuple(map(self._batch.render, range(self.num_envs))) if self.render_mode else None

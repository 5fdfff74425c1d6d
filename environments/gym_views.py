"""Gymnasium's `Env` and `VectorEnv` as thin views of a batched `World`."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import gymnasium
import numpy as np
import torch
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike

from environments.rules import Rules
from environments.sources import DEMO
from environments.world import World
from util.errors import notice

Info = dict[str, Any]  # as Gymnasium has it

if hasattr(os, "register_at_fork"):
    # `AsyncVectorEnv` forks. A child that asked for the threads which torch started in its parent would wait for ever.
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


def announce(rules: Rules, path: str) -> None:
    """Nobody should take the demo for the real environment because their files were not found."""
    if rules.data is None and path == DEMO:
        notice("No data found: this is the synthetic demo. Pass data=FOLDER, or data='demo'.")


class Adapter(ABC):
    """What an environment tells the views: its spaces, and its bookkeeping in NumPy, one row an episode."""

    world: World
    observation_space: gymnasium.Space
    action_space: gymnasium.Space

    @abstractmethod
    def allocate(self, episodes: int) -> None: ...

    @abstractmethod
    def checked(self, actions: ArrayLike, episodes: int) -> np.ndarray:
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
        self.world.warn_of_idle_rule()
        self.rewards = np.zeros(episodes, np.float32)
        self.left = np.zeros(episodes, bool)
        adapter.allocate(episodes)

    @torch.inference_mode()
    def reset(self, seed: int | None) -> np.ndarray:
        if seed is not None:
            self.generator.manual_seed(seed)
        self.world.reset(self.world.draw_users(self.episodes))
        self.adapter.forget(slice(None))
        return self.world.observe().numpy()

    @torch.inference_mode()
    def restart(self, rows: np.ndarray, seed: int | None = None) -> None:
        if seed is not None:
            self.generator.manual_seed(seed)
        self.world.restart(torch.from_numpy(rows))
        self.adapter.forget(rows)

    def step(self, actions: ArrayLike, restart: np.ndarray | None = None) -> np.ndarray:
        """Play a turn, then begin new episodes in the rows `restart`. Returns the observations."""
        actions = self.adapter.checked(actions, self.episodes)
        with torch.inference_mode():
            rewards, left = self.world.step(torch.from_numpy(actions))
            self.rewards, self.left = rewards.numpy(), left.numpy()
            self.adapter.record(actions, self.rewards)
            if restart is not None and restart.size:
                self.restart(restart)
                self.rewards[restart], self.left[restart] = 0, False
            return self.world.observe().numpy()

    def render(self, row: int) -> str:
        if not (turns := int(self.world.turn[row])):
            return "a new user; nothing shown yet"
        outcome = f"reward {self.rewards[row]:g}" + (", the user leaves" if self.left[row] else "")
        return f"turn {turns - 1}: {self.adapter.describe(row)}, {outcome}"


class SingleView(gymnasium.Env):
    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["ansi"], "render_fps": 1}  # type: ignore[misc]

    def __init__(self, adapter: Adapter, render_mode: str | None) -> None:
        self._batch, self.render_mode = _Batch(adapter, 1, render_mode), render_mode
        self.observation_space, self.action_space = adapter.observation_space, adapter.action_space

    def _info(self, observation: np.ndarray) -> Info:
        return {key: values.item() for key, values in self._batch.adapter.info(observation).items()}

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, Info]:
        super().reset(seed=seed)
        observation = self._batch.reset(seed)
        return observation[0], self._info(observation)

    def step(self, action: ArrayLike) -> tuple[np.ndarray, float, bool, bool, Info]:
        batch = self._batch
        observation = batch.step(action)
        truncated = batch.world.turn.item() >= batch.world.rules.max_turn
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
        self._ended: np.ndarray = np.empty(0, np.int64)
        self._begun = False

    def _info(self, observation: np.ndarray) -> Info:
        info = self._batch.adapter.info(observation)
        return info | {f"_{key}": np.ones(self.num_envs, bool) for key in info}

    def _masked_rows(self, mask: np.ndarray) -> np.ndarray:
        if mask.shape != (self.num_envs,) or mask.dtype != bool or not self._begun:
            raise ValueError(f"reset_mask is an array of {self.num_envs} booleans, and needs an earlier reset")
        return np.flatnonzero(mask)

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict | None = None
    ) -> tuple[np.ndarray, Info]:
        """With a list of seeds, each episode begins as a single environment with its seed would."""
        seeds, shared_seed = (None, seed) if seed is None or isinstance(seed, int) else (seed, None)
        if seeds is not None and len(seeds) != self.num_envs:
            raise ValueError(f"there are {self.num_envs} environments and {len(seeds)} seeds")
        super().reset(seed=shared_seed)
        batch, mask = self._batch, (options or {}).get("reset_mask")
        if mask is None:
            rows = np.arange(self.num_envs)
            batch.reset(shared_seed)
        else:
            rows = self._masked_rows(np.asarray(mask))
            batch.restart(rows, shared_seed)
        if seeds is not None:
            for row, own in ((row, seeds[row]) for row in rows.tolist()):
                batch.restart(np.array([row]), None if own is None else int(own))
        self._begun, self._ended = True, np.setdiff1d(self._ended, rows)
        observation = batch.world.observe().numpy()
        return observation, self._info(observation)

    def step(self, actions: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Info]:
        batch = self._batch
        observation = batch.step(actions, self._ended)
        truncated = batch.world.turn.numpy() >= batch.world.rules.max_turn
        self._ended = np.flatnonzero(batch.left | truncated)
        return observation, batch.rewards.astype(np.float64), batch.left, truncated, self._info(observation)

    def render(self) -> Any:
        return tuple(map(self._batch.render, range(self.num_envs))) if self.render_mode else None

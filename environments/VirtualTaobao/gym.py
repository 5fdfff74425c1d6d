"""`VirtualTB-v0` for Gymnasium."""

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from util.imports import long_lived

with long_lived():
    from environments.gym_views import Adapter, SingleView, VectorView, announce
    from environments.rules import TaobaoRules, resolve_rules
    from environments.VirtualTaobao.data import load_simulator
    from environments.VirtualTaobao.simulator import ACTION_WIDTH, MAX_CLICKS, USER_WIDTH
    from environments.VirtualTaobao.world import TaobaoWorld


class _TaobaoAdapter(Adapter):
    def __init__(self, rules: TaobaoRules) -> None:
        simulator, found = load_simulator(rules.data)
        announce(rules, found.path)
        self.world = TaobaoWorld(simulator, rules)
        high = np.array([1] * USER_WIDTH + [MAX_CLICKS, MAX_CLICKS - 1, rules.max_turn], np.float32)
        self.observation_space = spaces.Box(np.zeros_like(high), high)
        self.action_space = spaces.Box(-1, 1, (ACTION_WIDTH,), np.float32)

    def allocate(self, episodes: int) -> None:
        self.clicks, self.pages = np.zeros((2, episodes))

    def checked(self, actions: ArrayLike, episodes: int) -> np.ndarray:
        actions = np.asarray(actions, np.float32)
        if actions.size != episodes * ACTION_WIDTH or actions.shape[-1] != ACTION_WIDTH or np.isnan(actions).any():
            raise ValueError(f"an action is {ACTION_WIDTH} weights, none of them NaN")
        return np.minimum(np.maximum(actions, -1), 1).reshape(episodes, ACTION_WIDTH)

    def record(self, actions: np.ndarray, rewards: np.ndarray) -> None:
        self.clicks += rewards
        self.pages += 1

    def forget(self, rows: np.ndarray | slice) -> None:
        self.clicks[rows] = self.pages[rows] = 0

    def info(self, observation: np.ndarray) -> dict[str, np.ndarray]:
        return {"CTR": self.clicks / (np.maximum(self.pages, 1) * MAX_CLICKS)}

    def describe(self, row: int) -> str:
        return "weights " + " ".join(f"{weight:.2f}" for weight in self.world.recent[row, 0].tolist())


class TaobaoEnv(SingleView):
    def __init__(self, render_mode: str | None = None, **rules: object) -> None:
        super().__init__(_TaobaoAdapter(resolve_rules(TaobaoRules, rules)), render_mode)


class TaobaoVectorEnv(VectorView):
    def __init__(self, num_envs: int = 1, render_mode: str | None = None, **rules: object) -> None:
        super().__init__(_TaobaoAdapter(resolve_rules(TaobaoRules, rules)), num_envs, render_mode)

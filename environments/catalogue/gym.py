"""`KuaishouEnv-v0`, and any other catalogue, for Gymnasium."""

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from util.imports import long_lived

with long_lived():
    import environments.Coat.dataset
    import environments.KuaishouRec.dataset  # noqa: F401  (registers them)
    from environments.catalogue.dataset import load_catalogue
    from environments.catalogue.world import CatalogueWorld, true_reward
    from environments.gym_views import Adapter, Info, SingleView, VectorView, announce
    from environments.rules import CatalogueRules, resolve_rules


class _CatalogueAdapter(Adapter):
    world: CatalogueWorld

    def __init__(self, rules: CatalogueRules) -> None:
        data = load_catalogue(rules)
        announce(rules, data.source.path)
        self.world = CatalogueWorld(data.catalogue, rules, true_reward(data, rules), data=data)
        self.observation_space = spaces.MultiDiscrete([self.world.users, self.world.videos + 1])
        self.action_space = spaces.Discrete(self.world.videos)
        self.user_ids, self.video_ids = data.catalogue.env_user_ids, data.catalogue.env_video_ids

    def allocate(self, episodes: int) -> None:
        self.rows = np.arange(episodes)
        self.unseen = np.ones((episodes, self.world.videos), bool)

    def checked(self, actions: ArrayLike, episodes: int) -> np.ndarray:
        played = np.array(actions, ndmin=1)
        if played.shape == (episodes,) and played.dtype.kind in "iu":
            played = played.astype(np.int64, copy=False)
            largest = played.item() if episodes == 1 else played.view(np.uint64).max()  # a negative one becomes huge
            if 0 <= largest < self.world.videos:
                return played
        raise ValueError(f"an action is the index of a video, from 0 to {self.world.videos - 1}, not {actions!r}")

    def record(self, actions: np.ndarray, rewards: np.ndarray) -> None:
        self.unseen[self.rows, actions] = False

    def forget(self, rows: np.ndarray | slice) -> None:
        self.unseen[rows] = True

    def info(self, observation: np.ndarray) -> dict[str, np.ndarray]:
        return {"user_id": self.user_ids[observation[:, 0]], "video_id": self.video_ids[observation[:, 1]]}

    def describe(self, row: int) -> str:
        user, video = self.world.observe()[row].tolist()
        tags = ", ".join(self.world.catalogue.tags_of(video))
        return f"user {self.user_ids[user]}, video {self.video_ids[video]} (tags {tags})"


class CatalogueEnv(SingleView):
    def __init__(self, render_mode: str | None = None, **rules: object) -> None:
        self._adapter = _CatalogueAdapter(resolve_rules(CatalogueRules, rules))
        super().__init__(self._adapter, render_mode)

    def action_masks(self) -> np.ndarray:
        """[videos], True for those not yet shown in this episode."""
        return self._adapter.unseen[0].copy()

    def _info(self, observation: np.ndarray) -> Info:
        info = super()._info(observation)
        info["action_mask"] = self.action_masks().view(np.int8)
        return info


class CatalogueVectorEnv(VectorView):
    def __init__(self, num_envs: int = 1, render_mode: str | None = None, **rules: object) -> None:
        self._adapter = _CatalogueAdapter(resolve_rules(CatalogueRules, rules))
        super().__init__(self._adapter, num_envs, render_mode)

    def action_masks(self) -> np.ndarray:
        """[episodes, videos], True for those not yet shown."""
        return self._adapter.unseen.copy()

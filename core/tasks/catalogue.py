"""KuaishouEnv, or any other catalogue."""

import dataclasses
import functools

import numpy as np
import torch
from torch import Tensor

import environments.Coat.dataset
import environments.KuaishouRec.dataset  # noqa: F401  (registers them)
from core.config.options import CatalogueRun
from core.tasks.base import Task
from environments.catalogue.data import CatalogueData
from environments.catalogue.dataset import Dataset, load_catalogue
from environments.catalogue.world import CatalogueWorld, true_reward
from environments.rollout import FREE, NO_REPEAT, Protocol
from environments.rules import CATALOGUE, DATASETS
from environments.world import Reward, World
from util.errors import UserError
from util.files import Stored


class CatalogueTask(Task):
    options: CatalogueRun
    data: CatalogueData

    def __init__(self, options: CatalogueRun, device: torch.device) -> None:
        super().__init__(options, device)
        data = load_catalogue(options)
        self.data = data if options.keep_copies else dataclasses.replace(data, log=data.log.without_copies())
        self.catalogue = data.catalogue
        if max(options.max_turn, options.force_length) > (videos := len(self.catalogue.env_videos)):
            raise UserError(f"the environment has only {videos} videos; --max_turn and --force_length cannot be more")
        self.truth = true_reward(data, options, device)
        forced = Protocol(f"NX_{options.force_length}", no_repeat=True, force_length=options.force_length)
        self.protocols = (FREE, NO_REPEAT, forced) if options.force_length else (FREE, NO_REPEAT)
        self.headline = FREE if DATASETS.find(options.env, CATALOGUE, Dataset).headline == FREE.name else NO_REPEAT

    def setup(self) -> Stored:
        return self.catalogue.plain()

    def world(self, protocol: Protocol = FREE, reward: Reward | None = None) -> CatalogueWorld:
        rules = self.options.changed(max_turn=protocol.force_length) if protocol.force_length else self.options
        return CatalogueWorld(self.catalogue, rules, reward or self.truth, self.device, self.data)

    @functools.cached_property
    def _by_eagerness(self) -> Tensor:
        users, log = len(self.catalogue.user_ids), self.data.log
        mean = np.bincount(log.user, log.reward, users) / np.bincount(log.user, minlength=users).clip(min=1)
        return torch.from_numpy(mean[self.catalogue.env_users].argsort(kind="stable")).to(self.device)

    def test_users(self, world: World, count: int | None = None) -> Tensor:
        """Everyone, or some spread evenly over the mean rewards in the log: a random hundred can score a tenth off."""
        users = len(self.catalogue.env_users)
        if count is None:
            return torch.arange(users, device=self.device)
        return self._by_eagerness[(2 * torch.arange(count) + 1) * users // (2 * count)]

    def find_user(self, world: World, name: str) -> Tensor:
        return torch.tensor([self.catalogue.find("user", name)], device=self.device)

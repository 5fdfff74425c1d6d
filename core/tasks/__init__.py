"""A task is an environment with its data loaded: the log, the true world, and the users and protocols of its tests."""

import torch

from core.config.options import CatalogueRun, RunOptions
from core.tasks.base import Task
from core.tasks.catalogue import CatalogueTask
from core.tasks.taobao import TaobaoTask

__all__ = ["CatalogueTask", "TaobaoTask", "Task", "load_task"]


def load_task(options: RunOptions, device: torch.device) -> Task:
    return CatalogueTask(options, device) if isinstance(options, CatalogueRun) else TaobaoTask(options, device)

"""A run's own copy of the log, so that it can serve without the data."""

import numpy as np

from core.tasks import CatalogueTask, Task
from environments.catalogue.data import Log
from util.cache import Arrays
from util.files import atomic_file, read_arrays
from util.runs import RunFolder


def save_log(folder: RunFolder, task: Task) -> None:
    """Who has had which videos. Reward terms are made from the whole log, so a run that has some keeps all of it."""
    if not isinstance(task, CatalogueTask):
        return
    log, catalogue = task.data.log, task.catalogue
    arrays: Arrays = {
        "starts": np.searchsorted(log.user, np.arange(len(catalogue.user_ids) + 1, dtype=log.user.dtype)),
        "video": log.video.astype(np.min_scalar_type(len(catalogue.video_ids))),
    }
    if vars(task.options).get("reward_terms"):
        arrays |= {"reward": log.reward, "time": log.time}
    if task.source.clicks:
        arrays["seen"] = log.reward > 0
    with atomic_file(folder.log) as file:
        np.savez(file, allow_pickle=False, **arrays)


class StoredLog:
    def __init__(self, folder: RunFolder) -> None:
        self.arrays = read_arrays(folder.log)

    def videos_of(self, user: int) -> np.ndarray:
        """In the log's numbers."""
        rows = slice(*self.arrays["starts"][user : user + 2])
        return self.arrays["video"][rows][self.arrays["seen"][rows] if "seen" in self.arrays else ...]

    def whole(self) -> Log:
        rows = np.diff(self.arrays["starts"])
        user = np.arange(len(rows), dtype=np.int32).repeat(rows)
        return Log(user, self.arrays["video"].astype(np.int32), self.arrays["reward"], self.arrays["time"])

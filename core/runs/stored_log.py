"""A run's own copy of the log, so that it can serve without the data."""

import zipfile

import numpy as np

from core.tasks import CatalogueTask, Task
from environments.catalogue.data import Log
from util.cache import Arrays
from util.errors import UserError
from util.files import atomic_file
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
    with atomic_file(folder.log) as file:
        np.savez(file, allow_pickle=False, **arrays)


class StoredLog:
    def __init__(self, folder: RunFolder) -> None:
        try:
            with np.load(folder.log, allow_pickle=False) as stored:
                self.arrays = dict(stored)
        except (zipfile.BadZipFile, ValueError, EOFError) as error:
            raise UserError(f"{folder.log} is damaged; restore it from a copy, or train the run again") from error

    def videos_of(self, user: int) -> np.ndarray:
        """In the log's numbers."""
        return self.arrays["video"][self.arrays["starts"][user] : self.arrays["starts"][user + 1]]

    def whole(self) -> Log:
        rows = np.diff(self.arrays["starts"])
        user = np.arange(len(rows), dtype=np.int32).repeat(rows)
        return Log(user, self.arrays["video"].astype(np.int32), self.arrays["reward"], self.arrays["time"])

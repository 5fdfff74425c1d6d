"""The reader of Coat's files (Schnabel et al., ICML 2016), with the rewards that RL4Rec completed (Huang et al., 2020).

Users' copies also have `test.ascii`. It is never read, because the rewards were fitted to it.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd

from environments.catalogue.assembly import check_matrix_size
from environments.catalogue.dataset import Dataset, Matrix, Tables
from environments.rules import COAT, DATASETS
from util.errors import UserError
from util.files import open_text
from util.tables import Table

_TAGGED = ("jackettype", "color")  # half of all coats share a gender, and a tag so common would say nothing


def _numbers(path: Path, rows: int | None = None, columns: int | None = None) -> np.ndarray:
    values = Table(path, ()).matrix([], check_matrix_size)[2]
    if values.shape != (wanted := (rows or len(values), columns or values.shape[1])) or np.isnan(values).any():
        raise UserError(f"{path} must have {wanted[0]} rows of {wanted[1]} numbers; is it truncated?")
    return values


def _attributes(one_hot: Path, legend: Path, rows: int) -> pd.DataFrame:
    """The legend names each column of 0s and 1s, as in `color:beige`."""
    with open_text(legend) as file:
        names = [line.strip() for line in file if line.strip()]
    try:
        return pd.from_dummies(pd.DataFrame(_numbers(one_hot, rows, len(names)).astype(int), columns=names), sep=":")
    except (ValueError, TypeError) as error:
        raise UserError(f"{one_hot} does not fit {legend.name}: {error}") from error


@DATASETS.register(COAT)
class Coat(Dataset):
    files: ClassVar = {
        "log": ("train.ascii",),
        "truth": ("coat_pseudoGT_ratingM.ascii",),
        **{name: (f"{name}_features.ascii",) for name in ("user", "item")},
        **{f"{name} legend": (f"{name}_features_map.txt",) for name in ("user", "item")},
    }
    how_to_get = "`CIRS-data.py download coat` gets all the files"
    defaults: ClassVar = {"num_leave_compute": 7, "leave_threshold": 6, "repeats": True}
    exit_rules: ClassVar = {"bubble": "distance", "paper": "distance-paper"}
    label: ClassVar = {"name": "Coat", "estimated": True}
    headline = "FB"
    paper_size = (6960, 290, 300)

    def read(self, files: Mapping[str, Path]) -> Tables:
        truth = _numbers(files["truth"])
        ratings = _numbers(files["log"], *truth.shape)
        user, item = ratings.nonzero()
        users, items = (
            _attributes(files[name], files[f"{name} legend"], count)
            for name, count in zip(("user", "item"), truth.shape, strict=True)
        )
        tags = {str(coat): [f"{name}:{items[name][coat]}" for name in _TAGGED] for coat in items.index}
        log = pd.DataFrame({"user": user, "item": item, "reward": ratings[user, item]})
        return Tables(log, Matrix(users.index, items.index, truth), tags, users, items)

"""The reader of KuaiRec's files, versions 2.0 and 1.0. Generated and built data sets have the same layout."""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

import pandas as pd

from environments.catalogue.data import CatalogueData
from environments.catalogue.dataset import Dataset, Matrix, Tables, load_catalogue
from environments.catalogue.tags import read_tags
from environments.KuaishouRec.demo import demo_folder
from environments.rules import DATASETS, KUAISHOU, CatalogueRules
from util.files import read_arrays
from util.tables import Column, Table

_VIDEO = ("video_id", "photo_id")


def _rows(path: Path, timed: bool) -> pd.DataFrame:
    table = Table(path, ("user_id", *_VIDEO, "watch_ratio"))
    return table.read(
        {
            "user": Column(table.require("user_id"), "text", may_be_empty=False),
            "item": Column(table.require(*_VIDEO), "text", may_be_empty=False),
            "reward": Column(table.require("watch_ratio"), "amount", may_be_empty=False),
            "duration": Column(table.find("video_duration", "photo_duration"), "amount"),
            "time": Column(table.find("timestamp", "time") if timed else [], "time"),
        }
    )


def _attributes(path: Path) -> pd.DataFrame:
    table = Table(path, ["user_id"])
    rows = table.read({name: Column([place], "text") for place, name in enumerate(table.header)})
    return rows.set_index(table.header[table.require("user_id")[0]])


@DATASETS.register(KUAISHOU)
class KuaiRec(Dataset):
    files: ClassVar = {
        "log": ("big_matrix.csv",),
        "matrix": ("small_matrix.csv", "small_matrix.npz"),
        "tags": ("item_categories.csv", "item_categories.json"),
    }
    optional_files: ClassVar = {"users": "user_attributes.csv"}
    how_to_get = "`CIRS-data.py download kuairec` gets all the files"
    paper_size = (12_530_806, 1411, 3327)  # with its exact copies

    def read(self, files: Mapping[str, Path]) -> Tables:
        table, truth = Table(files["tags"], (*_VIDEO, "feat")), files["matrix"]
        tags = read_tags(table, table.require(*_VIDEO, "id"), table.require("feat", "feature_index"))
        matrix = Matrix(**read_arrays(truth, Matrix._fields)) if truth.suffix == ".npz" else _rows(truth, timed=False)
        return Tables(
            _rows(files["log"], timed=True), matrix, tags, _attributes(files["users"]) if "users" in files else None
        )

    def demo(self) -> Path:
        return demo_folder()


def load_kuaishou(data: str | Path | None = None) -> CatalogueData:
    return load_catalogue(CatalogueRules(data=data))

"""The reader of KuaiRec's files, versions 2.0 and 1.0. Generated and built data sets have the same layout."""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from environments.catalogue.assembly import check_matrix_size
from environments.catalogue.data import CatalogueData
from environments.catalogue.dataset import Dataset, Tables, load_catalogue
from environments.catalogue.tags import read_tags
from environments.KuaishouRec.demo import demo_folder
from environments.rules import DATASETS, KUAISHOU, CatalogueRules
from util.tables import Column, Table

_VIDEO = Column(("video_id", "photo_id"), "label")
_MATRIX = {
    "user": Column(("user_id",), "label"),
    "item": _VIDEO,
    "reward": Column(("watch_ratio",), "amount"),
    "duration": Column(("video_duration", "photo_duration"), "amount", required=False),
}
_LOG = {**_MATRIX, "time": Column(("timestamp", "time"), "time", required=False)}


@DATASETS.register(KUAISHOU)
class KuaiRec(Dataset):
    files: ClassVar = {
        "log": ("big_matrix.csv",),
        "matrix": ("small_matrix.csv",),
        "tags": ("item_categories.csv", "item_categories.json"),
    }
    how_to_get = "`CIRS-data.py download kuairec` gets all the files"
    paper_size = (12_530_806, 1411, 3327)  # with its exact copies

    def read(self, files: Mapping[str, Path]) -> Tables:
        tags = read_tags(files["tags"], _VIDEO, Column(("feat",), "text"))
        matrix = Table(files["matrix"], _MATRIX).frame()
        check_matrix_size(len(matrix["user"].cat.categories), len(matrix["item"].cat.categories))
        return Tables(Table(files["log"], _LOG).frame(), matrix, tags)

    def demo(self) -> Path:
        return demo_folder()


def load_kuaishou(data: str | Path | None = None) -> CatalogueData:
    return load_catalogue(CatalogueRules(data=data))

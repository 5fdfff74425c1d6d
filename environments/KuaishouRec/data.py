"""Loading a Kuaishou data set, through the cache."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np

from environments import overexposure
from environments.KuaishouRec.dataset import Catalogue, KuaishouData, Log, Planted
from environments.KuaishouRec.demo import demo_folder
from environments.KuaishouRec.readers import read_kuairec
from environments.sources import locate
from util.cache import Arrays, cached_arrays, fingerprint

FILES = {
    "log": ("big_matrix.csv",),
    "matrix": ("small_matrix.csv",),
    "tags": ("item_categories.csv", "item_categories.json"),
}
KUAIREC_SIZE = (12_530_806, 1411, 3327)  # log rows; users and videos of the matrix
_CACHE_VERSION = 1


def _planted(label: dict[str, Any], catalogue: Catalogue) -> Planted | None:
    if not (planted := label.get("planted")):
        return None
    alpha = np.array(planted["alpha"], np.float32)[catalogue.user_ids]
    beta = np.array(planted["beta"], np.float32)[catalogue.video_ids]
    return Planted(**{**planted, "alpha": alpha, "beta": beta})


def load_kuaishou(data: str | Path | None = None) -> KuaishouData:
    found = locate(data, FILES, demo_folder, "`CIRS-data.py download kuairec` gets all the files")

    def parse() -> Arrays:
        arrays = read_kuairec(found.files)
        values = (np.asarray(value) for name, value in sorted(arrays.items()) if name != "notes")
        return {**arrays, "fingerprint": fingerprint(values)}

    stored = cached_arrays("kuaishou", [_CACHE_VERSION, *found.files.values()], parse)
    catalogue = Catalogue(**{field.name: stored[field.name] for field in dataclasses.fields(Catalogue)})
    log = Log(**{field.name: stored[field.name] for field in dataclasses.fields(Log)})
    source = found.source(str(stored["fingerprint"]), (len(log.user), *stored["matrix"].shape) == KUAIREC_SIZE)
    notes = json.loads(str(stored["notes"]))
    return KuaishouData(source, catalogue, log, stored["matrix"], notes, _planted(found.label, catalogue))


def log_exposure(log: Log, catalogue: Catalogue, tau: float) -> np.ndarray:
    """The overexposure sum of each log row, through the cache."""
    inputs = (log.user, log.time, log.video, catalogue.tags)
    key = [_CACHE_VERSION, fingerprint(inputs), float(tau)]
    return cached_arrays("exposure", key, lambda: {"sum": overexposure.over_log(*inputs, tau)[0]})["sum"]

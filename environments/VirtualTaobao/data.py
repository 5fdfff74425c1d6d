"""Loading a VirtualTaobao data set: the simulator and a log."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from environments.sources import Found, Source, locate
from environments.VirtualTaobao.demo import demo_folder
from environments.VirtualTaobao.log import TaobaoLog, read_log
from environments.VirtualTaobao.simulator import LAYERS, Simulator, read_weights
from util.cache import Arrays, cached_arrays, fingerprint
from util.files import git_blob_id, open_text

PAPER_LOG_BLOB = "2ee865b09f06c06e094c127d987b9b9bec60859f"
_CACHE_VERSION = 1
_NETWORKS: dict[str, tuple[str, ...]] = {name: (f"{name}.pt",) for name in LAYERS}
FILES = {"log": ("dataset.txt",), **_NETWORKS}
_FIX = (
    "`CIRS-data.py download taobao` gets all the files, and `CIRS-data.py generate taobao --simulator DIR` rolls a log"
    " out of a simulator"
)


@dataclass(frozen=True)
class TaobaoData:
    source: Source
    simulator: Simulator
    log: TaobaoLog


def _simulator(found: Found) -> Simulator:
    return Simulator({name: read_weights(name, found.files[name]) for name in LAYERS})


def load_simulator(data: str | Path | None = None) -> tuple[Simulator, Found]:
    """The simulator alone, which needs no log."""
    found = locate(data, _NETWORKS, demo_folder, _FIX)
    return _simulator(found), found


def load_taobao(data: str | Path | None = None) -> TaobaoData:
    found = locate(data, FILES, demo_folder, _FIX)
    simulator, path = _simulator(found), found.files["log"]

    def parse() -> Arrays:
        rows = read_log(path).rows
        with open_text(path) as file:
            paper = git_blob_id(file.read().encode()) == PAPER_LOG_BLOB
        return {"rows": rows, "paper": np.array(paper)}

    stored = cached_arrays("taobao", [_CACHE_VERSION, path], parse)
    weights = [value.numpy() for network in simulator.weights.values() for _, value in sorted(network.items())]
    source = found.source(fingerprint([stored["rows"], *weights]), bool(stored["paper"]))
    return TaobaoData(source, simulator, TaobaoLog(stored["rows"]))

"""What a catalogue data set is, and loading one through the cache."""

import dataclasses
import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

import numpy as np

from environments.catalogue.assembly import Matrix, Tables, assemble
from environments.catalogue.data import Catalogue, CatalogueData, Log, Planted
from environments.rules import CATALOGUE, DATASETS, CatalogueRules
from environments.sources import Found, locate
from util import options
from util.cache import Arrays, cached_arrays, fingerprint
from util.errors import UserError
from util.files import Stored
from util.registry import Part, is_built_in

__all__ = ["Dataset", "Matrix", "Tables", "load_catalogue"]

_CACHE_VERSION = 2


@DATASETS.holds
class Dataset(Part, ABC):
    """A reader and defaults. It is registered under the id of its environment."""

    Options: ClassVar[type[options.Options]] = options.Options
    files: ClassVar[Mapping[str, tuple[str, ...]]]  # for each role, the names that its file may have
    optional_files: ClassVar[Mapping[str, str]] = {}  # by role: files that are read if they lie beside the first
    how_to_get: ClassVar[str] = "name the folder that holds the files with --data"
    headline: ClassVar[str] = "NX_0"  # the protocol that tables lead with
    exit_rules: ClassVar[Mapping[str, str]] = {}  # other meanings that names of exit rules have here
    label: ClassVar[Stored] = {}  # what `cirs-data.json` would say
    paper_size: ClassVar[tuple[int, int, int] | None] = None  # log rows, users and videos of the published data

    def __init__(self, options: options.Options) -> None:
        self.options = options

    @abstractmethod
    def read(self, files: Mapping[str, Path]) -> Tables:
        """Parse the file of each role."""

    def demo(self) -> Path:
        """A folder of synthetic files, for users who have none."""
        raise UserError(f"no {', '.join(names[0] for names in self.files.values())} was found; {self.how_to_get}")


def _planted(found: Found, catalogue: Catalogue) -> Planted | None:
    if not (planted := found.label.get("planted")):
        return None
    alpha = np.array(planted["alpha"], np.float32)[catalogue.user_ids]
    beta = np.array(planted["beta"], np.float32)[catalogue.video_ids]
    return Planted(**{**planted, "alpha": alpha, "beta": beta})


def load_catalogue(rules: CatalogueRules) -> CatalogueData:
    cls = DATASETS.find(rules.env, CATALOGUE, Dataset)
    dataset = cls(rules)
    found = locate(rules.data, dataset.files, dataset.demo, dataset.how_to_get)
    found = dataclasses.replace(found, label=dataset.label | found.label)
    beside = {role: next(iter(found.files.values())).with_name(name) for role, name in dataset.optional_files.items()}
    files = found.files | {role: path for role, path in beside.items() if path.exists()}

    def parse() -> Arrays:
        arrays = assemble(dataset.read(files))
        values = (np.asarray(value) for name, value in sorted(arrays.items()) if name != "notes")
        return {**arrays, "fingerprint": np.array(fingerprint(values))}

    # A user's reader may change from one minute to the next, so its output is never cached.
    key = [_CACHE_VERSION, *files.values(), *(getattr(rules, name) for name in cls.Options.specs)]
    stored = cached_arrays(rules.env, key, parse) if is_built_in(cls) else parse()
    catalogue = Catalogue(
        **{field.name: stored[field.name] for field in dataclasses.fields(Catalogue) if field.name in stored}
    )
    log = Log(**{field.name: stored[field.name] for field in dataclasses.fields(Log)})
    source = found.source(str(stored["fingerprint"]), (len(log.user), *stored["matrix"].shape) == dataset.paper_size)
    notes = json.loads(str(stored["notes"]))
    return CatalogueData(source, catalogue, log, stored["matrix"], notes, _planted(found, catalogue))

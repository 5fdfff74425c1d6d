"""Finding an environment's files, and saying whose data they are."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from util.errors import UserError, notice
from util.files import Stored, read_json

DEMO = "demo"
LABEL_FILE = "cirs-data.json"
_MARKS = ("synthetic", "estimated", "clicks", "model_labelled", "uninformative")  # what a label may say of the data
DEFAULT_FOLDERS = ("data", "environments")
DOWNLOADS = ("paper", "kuairec", "taobao")  # folders that `CIRS-data.py download` makes, the preferred one first


@dataclass(frozen=True)
class Source:
    """Where data came from. It goes into every run, table and figure."""

    name: str
    path: str  # what `--data` needs to find it again
    fingerprint: str
    synthetic: bool = False
    estimated: bool = False  # the rewards were completed by a model
    paper: bool = False  # the very data that published scores are on
    clicks: bool = False  # the log had no feedback, and its zeros are pairs that were never seen
    model_labelled: bool = False  # the tags are clusters
    uninformative: bool = False  # the model that completed the rewards barely beat a constant

    @property
    def caption(self) -> str:
        remarks = {
            "synthetic": self.synthetic,
            "as published": self.paper and self.estimated,
            "estimated rewards": self.estimated,
            "the paper's data" if self.paper else "not the paper's data": not (self.synthetic or self.estimated),
            "unseen pairs stand in for 0": self.clicks,
            "model-labelled tags": self.model_labelled,
            "cannot tell methods apart": self.uninformative,
        }
        return f"{self.name} ({'; '.join(remark for remark, holds in remarks.items() if holds)})"


@dataclass(frozen=True)
class Found:
    """The files of one data set by role, and the label that `CIRS-data.py` left beside them, if any."""

    files: dict[str, Path]
    path: str
    label: Stored

    @property
    def name(self) -> str:
        folders = (part for part in reversed(Path(self.path).parts) if part != "data")  # KuaiRec's is KuaiRec 2.0/data
        return self.label.get("name") or next(folders)

    def source(self, fingerprint: str, paper: bool) -> Source:
        marks = {name: self.label[name] for name in _MARKS if name in self.label}
        return Source(self.name, self.path, fingerprint, **marks, paper=paper and not marks.get("synthetic"))


def _search(folder: Path, names: Mapping[str, tuple[str, ...]]) -> dict[str, list[Path]]:
    """For each role, its preferred file in each folder below `folder`."""
    found: dict[str, list[Path]] = {role: [] for role in names}
    visited = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        visited.add(os.path.realpath(parent))
        folders[:] = sorted(
            name for name in folders if name[0] != "." and os.path.realpath(Path(parent, name)) not in visited
        )
        present = {name.lower(): name for name in files}
        for role, accepted in names.items():
            spellings = (name + ending for name in map(str.lower, accepted) for ending in ("", ".gz"))
            if name := next((present[name] for name in spellings if name in present), None):
                found[role].append(Path(parent, name))
    return found


def holds_any(folder: str, names: Mapping[str, tuple[str, ...]]) -> bool:
    return any(_search(Path(folder).expanduser(), names).values())


def _one_set(folder: Path, found: dict[str, list[Path]]) -> dict[str, Path]:
    """The first role must have one file, or one in each download. For the others, the one nearest to it is taken."""
    first, anchors = next(iter(found.items()))
    by_folder = {path.relative_to(folder).parts[0]: path for path in anchors}
    if len(anchors) > 1 and len(by_folder.keys() & DOWNLOADS) == len(anchors):
        preferred = min(by_folder, key=DOWNLOADS.index)
        notice(f"{folder} holds several downloads: using {folder / preferred}. Choose another with --data.")
        found = {**found, first: [by_folder[preferred]]}
    anchor = found[first][0]
    files: dict[str, Path] = {}
    for role, paths in found.items():
        nearness = [len(Path(os.path.commonpath([anchor, path])).parts) if files else 0 for path in paths]
        nearest = [path for path, near in zip(paths, nearness, strict=True) if near == max(nearness)]
        if len(nearest) > 1:
            raise UserError(f"{folder} holds both {nearest[0]} and {nearest[1]}; choose one folder with --data")
        files[role] = nearest[0]
    return files


def locate(data: str | Path | None, names: Mapping[str, tuple[str, ...]], demo: Callable[[], Path], fix: str) -> Found:
    """Find a file for each role in `names`: below `data`, else in the default folders, else in the demo.

    `fix` tells the user how to get files that are missing.
    """
    if data is None:
        data = next((name for name in DEFAULT_FOLDERS if holds_any(name, names)), DEMO)
    folder = demo() if data == DEMO else Path(data).expanduser()
    if not folder.is_dir():
        raise UserError(f"--data {data}: there is no such folder")
    found = _search(folder, names)
    if missing := [names[role][0] for role, paths in found.items() if not paths]:
        raise UserError(f"{folder} has no {', '.join(missing)}; {fix}")
    files = _one_set(folder, found)
    label = next(iter(files.values())).with_name(LABEL_FILE)
    # The set's own folder, not the one searched: more data may arrive beside it before a run is opened again.
    home = os.path.commonpath([path.absolute().parent for path in files.values()])
    return Found(files, DEMO if data == DEMO else str(Path(home).resolve()), read_json(label) if label.exists() else {})

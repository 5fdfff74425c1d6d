"""Parts that users choose by name, and can add to with `--plugin FILE`."""

import runpy
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

from util.errors import UserError

T = TypeVar("T")


class Registry:
    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.entries: dict[str, Any] = {}

    def register(self, name: str) -> Callable[[T], T]:
        def add(entry: T) -> T:
            self.entries[name] = entry
            return entry

        return add

    def __getitem__(self, name: str) -> Any:
        if name not in self.entries:
            raise UserError(f"there is no {self.kind} {name!r}; choose from {', '.join(self.entries)}, or add --plugin")
        return self.entries[name]


TAOBAO_MODELS = Registry("Taobao user model")
KUAISHOU_MODELS = Registry("Kuaishou user model")
TRACKERS = Registry("tracker")
REWARD_TERMS = Registry("reward term")


def load_plugins(paths: Iterable[str]) -> None:
    """Run the files that the user names. A saved run never causes this by itself: opening one runs no code."""
    for path in paths:
        if not Path(path).is_file():
            raise UserError(f"--plugin {path}: there is no such file")
        runpy.run_path(path)

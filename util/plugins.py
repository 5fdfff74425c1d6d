"""Running users' Python files, and remembering which were run."""

import ast
import modulefinder
import sys
import types
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from util.errors import UserError
from util.files import digest
from util.options import Options, option
from util.registry import Entry

_PACKAGES = ("core", "environments", "util")


class PluginOptions(Options):
    plugin: tuple[str, ...] = option((), "Python files that register parts")


class Plugin(NamedTuple):
    """A file, as a run remembers it."""

    path: str
    digest: str | None  # None where the run did not record it

    @property
    def name(self) -> str:
        return Path(self.path).name


LOADED: dict[str, Plugin] = {}  # by the name of its module


def code_digest(paths: Iterable[Path]) -> str:
    """A checksum of Python files that comments and layout do not change."""
    return digest(ast.dump(ast.parse(path.read_bytes(), path)) for path in paths)


def with_helpers(path: Path) -> list[Path]:
    """A file, and those beside it that it imports."""
    finder = modulefinder.ModuleFinder([str(path.parent)], excludes=_PACKAGES)
    finder.run_script(str(path))
    files = (getattr(module, "__file__", None) or "" for module in finder.modules.values())
    return list(dict.fromkeys([path, *sorted(Path(file) for file in files if file.endswith(".py"))]))


def _identified(given: str | Path) -> Plugin:
    path = Path(given).resolve()
    if not path.is_file():
        raise UserError(f"--plugin {given}: there is no such file")
    return Plugin(str(path), digest([path]))


def load_plugins(paths: object) -> list[Plugin]:
    """Run the file or files that the user names. A saved run never causes this by itself: opening one runs no code."""
    plugins = list(dict.fromkeys(map(_identified, PluginOptions(plugin=paths).plugin)))
    if plugins == list(LOADED.values())[-len(plugins) :]:  # they have just been run
        return plugins
    for plugin in plugins:
        name, path = f"plugin_{digest([plugin.path])[:8]}", Path(plugin.path)
        module = sys.modules[name] = types.ModuleType(name)
        module.__file__ = plugin.path
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))  # so that it can import the files beside it
        LOADED.pop(name, None)
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
        LOADED[name] = plugin
    return plugins


def plugin_of(entry: Entry) -> Plugin | None:
    return LOADED.get(entry.__module__)


def imported(name: str) -> list[Plugin]:
    """The file of that name, if a program has run it by `import` rather than as a plugin."""
    file = getattr(sys.modules.get(name), "__file__", None)
    return [_identified(file)] if file and Path(file).is_file() else []


def product_files() -> list[Path]:
    root = Path(__file__).parent.parent
    return [path for package in _PACKAGES for path in sorted((root / package).rglob("*.py"))]

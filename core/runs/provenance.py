"""Whose code made a run. With other code in its place, the same weights would give other scores."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from core.registry import METRICS
from util.compose import Choice
from util.errors import UserError, notice
from util.files import Stored
from util.plugins import LOADED, Plugin, imported, plugin_of
from util.registry import is_built_in


def _own_parts(parts: Iterable[Choice]) -> list[Choice]:
    """Those that are not built in. A metric changes no other score, so a run opens without it."""
    return [part for part in parts if not is_built_in(part.entry) and part.registry is not METRICS]


def provenance(given: Sequence[Plugin], parts: Sequence[Choice], earlier: Stored | None) -> Stored:
    """Entries of `config.json`. `earlier` is the config of the run that this one resumes or plans against."""
    inherited = [_loaded(Plugin(*each)) for each in earlier["plugins"]] if earlier else []
    plugins = [*given, *(plugin_of(part.entry) for part in _own_parts(parts)), *inherited]
    own = earlier["own_parts"] if earlier else []  # None if that run did not record them
    metrics = (part for part in parts if part.registry is METRICS and not is_built_in(part.entry))
    return {
        "plugins": list(dict.fromkeys(filter(None, plugins))),
        "own_parts": None if own is None else list(dict.fromkeys([*own, *map(str, _own_parts(parts))])),
        "metric_options": [name for part in metrics for name in part.options.specs],
    }


def _loaded(plugin: Plugin) -> Plugin | None:
    """The same file wherever it is now, or else a file of its name."""
    present = [*imported(Path(plugin.path).stem), *LOADED.values()]
    same = [each for each in present if each.digest == plugin.digest]
    named = [each for each in present if each.name == plugin.name]
    return next(reversed(same or named), None)


def require_plugins(path: Path, config: Stored) -> None:
    for plugin in (Plugin(*each) for each in config["plugins"]):
        if not (loaded := _loaded(plugin)):
            raise UserError(f"{path} was made with the plugin {plugin.path}; give it again with --plugin")
        if plugin.digest not in (None, loaded.digest):
            notice(f"{loaded.path} has been edited since {path} was made, so its scores may differ.")


def require_same_parts(path: Path, config: Stored, parts: Iterable[Choice]) -> None:
    """A part that was built in must be so now, and a user's own must not have fallen back to the built-in one."""
    if config["own_parts"] is None:  # it was not recorded
        return
    for part in parts:
        was_own, is_own = str(part) in config["own_parts"], bool(_own_parts([part]))
        if was_own and not is_own:
            raise UserError(f"{path} was made with your own {part}; register it again, or give its file with --plugin")
        if is_own and not was_own:
            raise UserError(f"{path} was made with the built-in {part}, which is now replaced; leave that plugin out")

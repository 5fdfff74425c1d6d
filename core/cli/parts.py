"""The command line of a script whose flags depend on the registered parts."""

from collections.abc import Callable, Sequence
from importlib import resources

from util import flags
from util.plugins import PluginOptions, load_plugins


def stored_help(script: str) -> str:
    """Listing the parts' options takes torch, which takes seconds. So the built-in parts' are written down."""
    return resources.files("core.cli").joinpath("help", script.replace(".py", ".txt")).read_text(encoding="utf-8")


def load_parts(script: str, arguments: Sequence[str], help_text: Callable[[], str]) -> None:
    """Register the built-in parts and then the plugins', or else answer `--help` and end."""
    plugins = flags.parse_known(PluginOptions.specs, arguments)[0].get("plugin", ())
    if flags.asks_for_help(arguments) and not plugins:
        print(stored_help(script), end="")
        raise SystemExit

    import core.api  # noqa: F401

    load_plugins(plugins)
    if flags.asks_for_help(arguments):
        print(help_text(), end="")
        raise SystemExit

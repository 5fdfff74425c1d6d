"""`python -m core.cli.contract my_parts.py`: check that every part of a plugin trains, reopens and resumes."""

import itertools
import sys
import traceback
from collections.abc import Sequence

from core import api
from core.config.scripts import every_option
from core.registry import REGISTRIES
from util import flags
from util.errors import UserError, run_or_exit
from util.options import Options, option
from util.plugins import load_plugins, plugin_of


class Contract(Options):
    """Check that every part of some plugins trains, reopens and resumes. Training flags are passed on."""

    files: tuple[str, ...] = option((), "Python files that register parts", positional=True)


def run(arguments: Sequence[str]) -> None:
    files = list(itertools.takewhile(lambda word: word in ("-h", "--help") or word[:1] != "-", arguments))
    plugins = load_plugins(Contract(**flags.parse_or_help(Contract, files, "python -m core.cli.contract FILE")).files)
    given, failures = flags.parse(every_option(), arguments[len(files) :]), 0
    parts = [
        (each, name) for each in REGISTRIES for (name, _), entry in each.entries.items() if plugin_of(entry) in plugins
    ]
    if not parts:
        raise UserError(f"{' and '.join(files)} registered no part")
    for registry, name in parts:
        try:
            api.check_part(registry, name, **given)
            print(f"ok      {registry.noun} {name}", flush=True)
        except Exception as error:
            if not isinstance(error, UserError):
                traceback.print_exc()
            print(f"FAILED  {registry.noun} {name}: {error}", flush=True)
            failures += 1
    if failures:
        raise UserError(f"{failures} of {len(parts)} parts failed")


if __name__ == "__main__":
    run_or_exit(lambda: run(sys.argv[1:]))

"""`CIRS-data.py`."""

import importlib
import sys
from collections.abc import Sequence

from core.datasets.options import Build, Check, Download, Generate
from util import flags
from util.errors import UserError, run_or_exit

SCRIPT = "CIRS-data.py"
COMMANDS = {"download": Download, "check": Check, "generate": Generate, "build": Build}


def run(arguments: Sequence[str]) -> None:
    name = arguments[0] if arguments else ""
    if name in ("-h", "--help"):
        print(f"usage: {SCRIPT} COMMAND [options]\n")
        print("\n".join(f"  {command:10}{cls.__doc__}" for command, cls in COMMANDS.items()))
        return
    if name not in COMMANDS:
        raise UserError(f"the first argument must be one of {', '.join(COMMANDS)} (see --help)")
    cls = COMMANDS[name]
    options = cls(**flags.parse_or_help(cls, arguments[1:], f"{SCRIPT} {name}"))
    getattr(importlib.import_module(f"core.datasets.{name}"), name)(options)


def main() -> None:
    run_or_exit(lambda: run(sys.argv[1:]))

"""The four training scripts."""

import sys
from collections.abc import Sequence

from core.cli.scores import score_table
from core.options import Run
from core.recipes import REFUSED, resolve
from util import flags
from util.errors import run_or_exit


def run(cls: type[Run], arguments: Sequence[str]) -> None:
    given = flags.parse(cls, arguments, prog=cls.script(), about=cls.__doc__ or "", refused=REFUSED)
    options = resolve(cls, given)

    from core.training import train

    folder, result = train(cls, given)
    print(score_table(options.run_name[1], result))
    print(f"Saved in {folder.path}")


def main(cls: type[Run]) -> None:
    run_or_exit(lambda: run(cls, sys.argv[1:]))

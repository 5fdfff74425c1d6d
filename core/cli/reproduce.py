"""`CIRS-reproduce.py`."""

import sys
from collections.abc import Sequence

from core.study.options import StudyOptions
from util import flags
from util.errors import UserError, run_or_exit

SCRIPT = "CIRS-reproduce.py"


def run(arguments: Sequence[str]) -> None:
    given = flags.parse_or_help(StudyOptions, arguments, SCRIPT)

    from core import api

    study = api.study(verbose=True, **given)
    if study.missing:
        raise UserError(f"{len(study.missing)} runs failed or are unfinished; the report names them")


def main() -> None:
    run_or_exit(lambda: run(sys.argv[1:]))

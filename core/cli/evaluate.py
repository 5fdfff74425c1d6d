"""`CIRS-evaluate.py`."""

import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path

from core.cli.parts import load_parts
from util import flags
from util.errors import UserError, run_or_exit
from util.options import Options, Spec, option

SCRIPT = "CIRS-evaluate.py"


class Evaluate(Options):
    """Test saved runs without training, show one user's session, or draw the filter bubble."""

    run: tuple[str, ...] = option((), "folders of runs", positional=True)
    user: str | None = option(None, "show this user's session turn by turn")
    bubble: str | None = option(None, "draw the tags that each run shows one user into this .png or .pdf")
    save: str | None = option(None, "write result.json and episodes.npz into this new folder")

    def check(self) -> None:
        if self.save and (len(self.run) > 1 or self.user or self.bubble):
            raise UserError("--save keeps the test of one run, so it goes without --user and --bubble")


def option_groups() -> dict[str, dict[str, Spec]]:
    from core.config.scripts import SCRIPTS
    from core.runs.commands import TestOptions

    changes = {name: spec for script in SCRIPTS.values() for name, spec in script.test_specs().items()}
    changes["data"] = dataclasses.replace(changes["data"], help="where the run's data is now")
    return {
        "options": Evaluate.specs | TestOptions.specs,
        "changes to the run's own options": {
            name: dataclasses.replace(spec, default=None, optional=True) for name, spec in changes.items()
        },
    }


def help_text() -> str:
    return flags.help_text(option_groups(), f"{SCRIPT} RUN", Evaluate.__doc__ or "")


def run(arguments: Sequence[str]) -> None:
    load_parts(SCRIPT, arguments, help_text)

    from core import api
    from core.cli.scores import score_table
    from core.runs.commands import open_for_test

    given = flags.parse({name: spec for group in option_groups().values() for name, spec in group.items()}, arguments)
    options = Evaluate(**{name: given.pop(name) for name in Evaluate.specs if name in given})
    if not (options.user or options.bubble):
        for folder in options.run:
            scores = api.evaluate(folder, save=options.save, **given)
            print(f"{folder} on {scores['data'][0]}\n{score_table(scores)}")
        return

    from core.runs import sessions

    opened = [open_for_test(folder, given) for folder in options.run]
    for saved, task in opened:
        print(f"{saved.folder.path} on {task.source.caption}")
        if options.user:
            print(sessions.session_text(saved, task, options.user))
    if options.bubble:
        sessions.draw_bubble(opened, options.user, Path(options.bubble))
        print(f"Drew {options.bubble}")


def main() -> None:
    run_or_exit(lambda: run(sys.argv[1:]))

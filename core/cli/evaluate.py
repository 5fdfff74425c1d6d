"""`CIRS-evaluate.py`."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from core.cli.scores import score_table
from core.options import Machine
from core.recipes import implied_choice
from util import flags
from util.errors import UserError, run_or_exit
from util.flags import option

SCRIPT = "CIRS-evaluate.py"


@dataclass(kw_only=True)
class Changes(flags.Options):
    """The options of a run that a test may change. Auto is the run's own value."""

    data: str | None = option(None, "where the run's data is now")
    seed: int | None = option(None, "seed of the test")
    exit_rule: str | None = option(None, "bubble, paper, or on Taobao original")
    num_leave_compute: int | None = option(None, "N, the number of recent turns that the exit rule looks at")
    leave_threshold: float | None = option(None, "the exit rule's threshold")
    max_turn: int | None = option(None, "the longest episode")
    force_length: int | None = option(None, "turns of the protocol that ignores exits")
    top_rate: float | None = option(None, "share of liked rows that the dominant tags of MCD may cover")
    satiation: bool | None = option(None, "apply the demo's planted overexposure", off="no_satiation")
    is_greedy: bool | None = option(None, "a policy plays its most likely action", off="not_greedy")
    is_softmax: bool | None = option(None, "a static model samples from a softmax", off="not_softmax")
    temperature: float | None = option(None, "that softmax's temperature")
    epsilon: float | None = option(None, "a static model's chance of a uniform action")
    is_ucb: bool | None = option(None, "a static model adds the upper-confidence bonus", off="no_ucb")


@dataclass(kw_only=True)
class Evaluate(Machine, Changes):
    """Test saved runs without training, show one user's session, or draw the filter bubble."""

    run: tuple[str, ...] = option((), "folders of runs", positional=True)
    protocol: str | None = option(None, "only this one of FB, NX_0 and NX_<force_length>")
    epoch: int | None = option(None, "use a policy's weights of this epoch, which --is_save keeps", low=1)
    user: str | None = option(None, "show this user's session turn by turn")
    bubble: str | None = option(None, "draw the tags that each run shows one user into this .png or .pdf")
    save: str | None = option(None, "write result.json and episodes.npz into this new folder")


def run(arguments: Sequence[str]) -> None:
    given = flags.parse(Evaluate, arguments, prog=f"{SCRIPT} RUN", about=Evaluate.__doc__ or "")
    options = Evaluate(**given)
    if options.save and (len(options.run) > 1 or options.user or options.bubble):
        raise UserError("--save keeps the test of one run, so it goes without --user and --bubble")
    changes = {name: value for name, value in given.items() if name in flags.specs(Changes) and value is not None}

    from core import evaluation, sessions
    from core.registry import load_plugins
    from core.saved import open_run
    from util.compute import choose_device
    from util.files import new_folder, write_json
    from util.runs import RunFolder

    load_plugins(options.plugin)
    folders, opened = [RunFolder(Path(path)) for path in options.run], []
    threads = options.threads or folders[0].read_config()["options"]["threads"]
    device = choose_device(options.cuda, cpu=options.cpu, threads=threads)
    for folder in folders:
        saved = open_run(folder, device, options.epoch)
        known = flags.specs(type(saved.options))
        if foreign := [name for name in changes if name not in known]:
            raise UserError(f"--{foreign[0]} does not apply to a run of {saved.options.script()}")
        task = saved.task(device, **{**(implied_choice(changes) if "is_softmax" in known else {}), **changes})
        if options.protocol:
            task.keep_protocol(options.protocol)
        opened.append((saved, task))

    for saved, task in opened:
        print(f"{saved.folder.path} on {task.source.caption}")
        if options.user:
            print(sessions.session_text(saved, task, options.user, task.headline))
        elif not options.bubble:
            scores, played = evaluation.final_test(task, saved.agent(task), saved.model)
            print(score_table(saved.options.run_name[1], scores))
            if options.save:
                result: dict[str, Any] = {**scores, "run": str(saved.folder.path), "changes": changes}
                with new_folder(Path(options.save)) as staged:
                    evaluation.save_episodes(RunFolder(staged).episodes, task, played)
                    write_json(RunFolder(staged).result, result)
    if options.bubble:
        sessions.draw_bubble(opened, options.user, opened[0][1].headline.no_repeat, Path(options.bubble))
        print(f"Drew {options.bubble}")


def main() -> None:
    run_or_exit(lambda: run(sys.argv[1:]))

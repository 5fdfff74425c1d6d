"""Fitting, planning and evaluating. `core.api` offers these, and scripts and studies call them."""

import functools
import os
from pathlib import Path

import pandas as pd
import torch

from core.config.options import FitOptions, Machine, PlanOptions
from core.config.scripts import Given, Script, from_keywords, script_of, warn_of_idle
from core.evaluation.testing import Tester
from core.registry import DATASETS
from core.runs.migrations import read_config
from core.runs.results import Run, score_frame
from core.runs.saved import SavedRun
from core.runs.training import train
from core.tasks import Task
from environments.rules import TAOBAO
from util.compute import choose_device
from util.errors import UserError, notice
from util.files import new_folder, write_json
from util.options import option
from util.plugins import load_plugins
from util.runs import RunFolder

Folder = str | os.PathLike[str]


def _train(env: str, stage: str, flags: Given, verbose: bool, user_model: RunFolder | None = None) -> Run:
    load_plugins(flags.get("plugin", ()))
    if not isinstance(env, str) or env not in (known := [TAOBAO, *DATASETS.of_kind(None)]):
        raise UserError(f"--env must be one of {', '.join(known)}, or a plugin's, not {env!r}")
    if flags.get("env", env) != env:
        raise UserError(f"--env {flags['env']} is not the user model's environment, {env}")
    script = script_of(env, stage)
    given = from_keywords(script.schema.all_specs(), {**flags, "env": env})
    say = functools.partial(print, flush=True) if verbose else str
    with torch.random.fork_rng(devices=[]):  # the caller's random numbers go on as if nothing had happened
        return Run(train(script, given, say, user_model).path)


def fit(env: str, *, verbose: bool = False, **flags: object) -> Run:
    """Stage 1: learn a user model of the environment with this id. Keywords are the flags of `CIRS-UserModel-*.py`."""
    return _train(env, FitOptions.stage, flags, verbose)


def plan(model: Folder, *, verbose: bool = False, **flags: object) -> Run:
    """Stages 2 and 3: plan a policy, and test it. Keywords are the flags of `CIRS-RL-*.py`.

    `model` is what `fit` returned, or its folder; the policy is saved under the same `out`. Or it is an environment's
    id, and then the flags name the user model as they do in the scripts.
    """
    load_plugins(flags.get("plugin", ()))
    if isinstance(model, str) and not Path(model, "config.json").exists() and Path(model).name == model:
        return _train(model, PlanOptions.stage, flags, verbose)
    folder = RunFolder(Path(model))
    stored = read_config(folder)["options"]
    named = {"user_model_name": stored.get("user_model_name"), "read_message": stored["message"]}
    if other := [name for name, value in named.items() if flags.get(name, value) != value]:
        raise UserError(f"--{other[0]} names another user model than {folder.path}")
    in_its_out = folder.path.absolute().parent.parent.name == stored["env"]
    out = {"out": folder.path.absolute().parents[2]} if in_its_out else {}
    # A learner without a user model takes only its data.
    if (
        "read_message"
        not in script_of(stored["env"], PlanOptions.stage).compose({**flags, "env": stored["env"]}).cls.specs
    ):
        return _train(stored["env"], PlanOptions.stage, {**out, "data": stored["data"], **flags}, verbose)
    return _train(stored["env"], PlanOptions.stage, {**out, **flags, **named}, verbose, folder)


class TestOptions(Machine):
    """What a test is told beside the run's options that it changes."""

    protocol: str | None = option(None, "only this one of FB, NX_0 and NX_<force_length>")
    epoch: int | None = option(None, "use a policy's weights of this epoch, which --is_save keeps", low=1)


def _test_device(options: TestOptions, folder: RunFolder) -> torch.device:
    """Unless another is asked for, the kind of device that made the run: each kind draws other random numbers."""
    config, cuda = read_config(folder), options.cuda
    if config["device"].startswith("cuda") and cuda is None and not options.cpu:
        if torch.cuda.is_available():
            cuda = min(torch.device(config["device"]).index, torch.cuda.device_count() - 1)
        else:
            notice(f"{folder.path} was tested on a GPU. The CPU draws other random numbers, so scores may differ.")
    return choose_device(cuda, cpu=options.cpu, threads=options.threads or config["options"]["threads"])


def _changes(script: Script, flags: Given) -> Given:
    specs = script.test_specs()
    changes = from_keywords(specs, {name: value for name, value in flags.items() if name not in TestOptions.specs})
    if foreign := [name for name in changes if name not in specs]:
        takes = ", ".join([*TestOptions.specs, *specs])
        raise UserError(f"--{foreign[0]} does not apply to a test of a run of {script.name}, which takes {takes}")
    # None is the run's own value, unless it is a value of the option itself.
    return {name: value for name, value in changes.items() if value is not None or specs[name].optional}


def open_for_test(run: Folder, flags: Given) -> tuple[SavedRun, Task]:
    options = TestOptions(**{name: value for name, value in flags.items() if name in TestOptions.specs})
    load_plugins(options.plugin)
    folder = RunFolder(Path(run))
    saved = SavedRun(folder, _test_device(options, folder))
    if options.epoch:
        saved.use_epoch(options.epoch)
    elif not folder.result.exists():
        raise saved.unfinished()
    changes = _changes(saved.script, flags)
    task = saved.task(changes)
    warn_of_idle(task.options, changes)
    task.world().warn_of_idle_rule()
    if options.protocol:
        task.keep_protocol(options.protocol)
    return saved, task


def evaluate(run: Folder, *, save: Folder | None = None, **flags: object) -> pd.DataFrame:
    """Test a finished run beside the yardsticks. Keywords are the flags of `CIRS-evaluate.py`.

    Returns a row for each method and protocol. `save` is a new folder for `result.json` and `episodes.npz`.
    """
    with torch.random.fork_rng(devices=[]):
        saved, task = open_for_test(run, flags)
        tester = Tester(task)
        result, played = tester.final_test(saved.player(task), saved.model)
    if save is not None:
        changes = {name: task.options.plain()[name] for name in _changes(saved.script, flags)}
        origin = {"run": str(saved.folder.path), "changes": changes}
        with new_folder(Path(save)) as staged:
            tester.save_episodes(RunFolder(staged).episodes, played)
            write_json(RunFolder(staged).result, {**result, **origin})
    return score_frame(saved.options.method, result)

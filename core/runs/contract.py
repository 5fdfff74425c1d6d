"""What every part must do: train, save, reopen with the same scores, and resume exactly."""

import tempfile
from pathlib import Path

import torch

from core.config.options import FitOptions, PlanOptions, kind_of
from core.config.scripts import script_of
from core.learners.base import UserModelChoice
from core.registry import DATASETS, METRICS, REWARD_TERMS
from core.runs import commands
from core.runs.results import Run
from core.runs.saved import SavedRun
from environments.rules import KUAISHOU, TAOBAO
from util.errors import UserError
from util.options import Values
from util.registry import Registry
from util.runs import RunFolder

# Enough to take every path through a part. Each script takes those that its parts read.
_SHORT = {
    "max_turn": 6, "force_length": 3, "num_trajectory": 10, "test_num": 10, "step_per_epoch": 60,
    "episode_per_collect": 12,
}  # fmt: skip


class BrokenContract(UserError):
    pass


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise BrokenContract(fault)


def _same_weights(first: Run, second: Run) -> bool:
    checkpoints = (SavedRun(RunFolder(run.path)).checkpoint for run in (first, second))
    ours, theirs = (each.get("policy") or each["trainer"]["weights"] for each in checkpoints)
    return all(torch.equal(ours[name], theirs[name]) for name in ours)


def _train(env: str, stage: str, values: Values, **more: object) -> Run:
    values = {**_SHORT, "batch_size": 1024 if stage == FitOptions.stage else 32, **values, **more}
    read = script_of(env, stage).compose({**values, "env": env}).cls.specs
    given = {name: value for name, value in values.items() if name in read}
    return commands.fit(env, **given) if stage == FitOptions.stage else commands.plan(env, **given)


def _choice(registry: Registry, name: str, env: str) -> tuple[str, Values]:
    """The stage that exercises a part, and the flag that chooses it there."""
    if registry in (METRICS, DATASETS):
        return PlanOptions.stage, {}
    for stage in (PlanOptions.stage, FitOptions.stage):
        for part in script_of(env, stage).schema.all_parts():
            if part.registry is registry and part.flag:
                return stage, {part.flag: f"{name}=0.1" if registry is REWARD_TERMS else name}
    raise UserError(f"no script of {env} has a {registry.noun}")


def _check(env: str, stage: str, values: Values) -> None:
    if stage == PlanOptions.stage:
        options = script_of(env, stage).compose({**values, "env": env}).build()
        if isinstance(options, UserModelChoice):
            _train(env, FitOptions.stage, values, user_model_name=options.user_model_name, epoch=1)
    whole = _train(env, stage, values, message="whole", epoch=2)
    part = _train(env, stage, values, message="parts", epoch=1)
    _require(not _same_weights(whole, part), "a second epoch changed no weight")
    _require(commands.evaluate(whole).equals(whole.scores), "reopened, the run gives other scores than it stored")
    part = _train(env, stage, values, message="parts", epoch=2, resume=True)
    _require(
        _same_weights(whole, part) and part.scores.equals(whole.scores),
        "stopped and resumed, the run ends elsewhere than unbroken. Keep all state in parameters and buffers, and draw"
        " random numbers from torch",
    )


def check_part(registry: Registry, name: str, env: str | None = None, **flags: object) -> None:
    """Raise `BrokenContract` unless short runs with this part train, reopen and resume exactly.

    `flags` go to those runs. They use the demo unless `data` is given, in `env` or else the first that the part fits.
    """
    if env is None:
        fits_catalogue = name in registry.of_kind(kind_of(KUAISHOU))
        env = name if registry is DATASETS else KUAISHOU if fits_catalogue else TAOBAO
    registry.entry(name, kind_of(env))
    stage, choice = _choice(registry, name, env)
    known = {key for each in (FitOptions, PlanOptions) for key in script_of(env, each.stage).schema.all_specs()}
    if unknown := [key for key in flags if key not in known]:
        raise UserError(f"--{unknown[0]} is not an option here")
    data = {"data": "demo"} if env in (KUAISHOU, TAOBAO) else {}
    with tempfile.TemporaryDirectory() as out:
        _check(env, stage, {**data, **flags, **choice, "out": Path(out)})

"""A user's own sweep, from a TOML file. docs/reproducing.md describes the format."""

import itertools
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from core.options import Fit
from core.study.jobs import SCRIPTS, Cell, Jobs
from core.tasks import TASKS
from util import flags
from util.errors import UserError
from util.tables import open_text

MAX_RUNS = 10_000
_KEYS = {"script": str, "seeds": list, "fixed": dict, "vary": dict, "variants": dict}
_OURS = ("out", "message", "read_message", "resume", "seed", "cuda", "cpu", "threads")


def _checked(cls: type, values: Any) -> dict[str, Any]:
    """The values as the command line would give them."""
    if not isinstance(values, dict):
        raise UserError(f"{values!r} should be a table of options")
    known = flags.specs(cls)
    checked: dict[str, Any] = {}
    for key, value in values.items():
        name = key.replace("-", "_").lower()
        if name not in known or name in _OURS:
            raise UserError(f"{key} is not an option that a sweep of this script can set")
        if (known[name].kind is bool) != isinstance(value, bool):
            raise UserError(f"{key} cannot be {value!r}")
        value = [value] if known[name].many and not isinstance(value, list) else value
        checked |= flags.parse(cls, flags.as_arguments(cls, {name: value}), prog="", about="")
    return checked


def _read(path: Path) -> dict[str, Any]:
    with open_text(path) as file:
        sweep = tomllib.loads(file.read())
    for key, value in sweep.items():
        if not isinstance(value, _KEYS.get(key, ())):
            raise UserError(f"{key} is unknown or of the wrong type; a sweep has {', '.join(_KEYS)}")
    if sweep.get("script") not in SCRIPTS:
        raise UserError(f"script must be one of {', '.join(SCRIPTS)}")
    if not all(isinstance(values, list) and values for values in sweep.get("vary", {}).values()):
        raise UserError("each entry of [vary] is a list of values")
    if not all(isinstance(values, dict) for values in sweep.get("variants", {}).values()):
        raise UserError("each entry of [variants] is a table of options")
    if not all(isinstance(seed, int) for seed in sweep.get("seeds", [])):
        raise UserError("seeds is a list of whole numbers")
    return sweep


def _cells(jobs: Jobs, path: Path, recipe: str, default_seeds: Sequence[int]) -> Iterator[Cell]:
    sweep = _read(path)
    cls, vary, seeds = SCRIPTS[sweep["script"]], sweep.get("vary", {}), jobs.study.seeds or sweep.get("seeds")
    grid = itertools.product((sweep.get("variants") or {"": {}}).items(), seeds or default_seeds, *vary.values())
    points = list(itertools.islice(grid, MAX_RUNS + 1))
    if len(points) > MAX_RUNS:
        raise UserError(f"a sweep has at most {MAX_RUNS:,} runs")
    for (name, variant), seed, *point in points:
        varied = dict(zip(vary, point, strict=True))
        values = {"recipe": recipe, **sweep.get("fixed", {}), **variant, **varied}
        model_values = {} if issubclass(cls, Fit) else values.pop("user_model", {})
        values = {**_checked(cls, values), "seed": seed}
        if issubclass(cls, Fit):
            job = jobs.training(cls, values)
        else:
            job = jobs.policy(cls.env, values, _checked(TASKS[cls.env].fit_options, model_values))
        label = ", ".join(filter(None, [name, *(f"{key} {flags.shown(value)}" for key, value in varied.items())]))
        yield Cell(f"sweep {path.stem}", recipe, cls.env, {}, label or job.folder.parent.name, job)


def cells(jobs: Jobs, path: Path, recipe: str, default_seeds: Sequence[int]) -> list[Cell]:
    try:
        return list(_cells(jobs, path, recipe, default_seeds))
    except (UserError, tomllib.TOMLDecodeError) as error:
        raise UserError(f"{path}: {error}") from error

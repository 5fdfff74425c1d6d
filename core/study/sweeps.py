"""A user's own sweep, from a TOML file. docs/reproducing.md describes the format."""

import itertools
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from core.config.options import FitOptions
from core.config.scripts import SCRIPTS, Script, script_of
from core.study.jobs import Cell, Job, Jobs
from util.errors import UserError
from util.files import Stored, open_text
from util.options import Values, shown

MAX_RUNS = 10_000
_KEYS = {"script": str, "seeds": list, "fixed": dict, "vary": dict, "variants": dict}
_OURS = ("out", "message", "read_message", "resume", "seed", "cuda", "cpu", "threads")
_MODEL = "user_model."  # the prefix of stage 1's options in a sweep of policies


def _flat(table: Stored, prefix: str = "") -> Values:
    """{"user_model": {"Feature-Dim": 4}} as {"user_model.feature_dim": 4}, so that tables merge key by key."""
    flat: Values = {}
    for key, value in table.items():
        name = key.replace("-", "_").lower()
        if name in _OURS:
            raise UserError(f"{key} is not an option that a sweep can set")
        is_model = f"{prefix}{name}." == _MODEL and isinstance(value, dict)
        flat |= _flat(value, _MODEL) if is_model else {prefix + name: value}
    return flat


def _read(path: Path) -> Stored:
    with open_text(path) as file:
        sweep = tomllib.loads(file.read())
    for key, value in sweep.items():
        if not isinstance(value, _KEYS.get(key, ())):
            raise UserError(f"{key} is unknown or of the wrong type; a sweep has {', '.join(_KEYS)}")
    if sweep.get("script") not in SCRIPTS:
        raise UserError(f"script must be one of {', '.join(SCRIPTS)}")
    if not all(isinstance(values, list) and values for values in _flat(sweep.get("vary", {})).values()):
        raise UserError("each entry of [vary] is a list of values")
    if not all(isinstance(values, dict) for values in sweep.get("variants", {}).values()):
        raise UserError("each entry of [variants] is a table of options")
    if not all(isinstance(seed, int) for seed in sweep.get("seeds", [])):
        raise UserError("seeds is a list of whole numbers")
    return sweep


def _by_stage(values: Values) -> tuple[Values, Values]:
    own = {name: value for name, value in values.items() if not name.startswith(_MODEL)}
    return own, {name.removeprefix(_MODEL): value for name, value in values.items() if name not in own}


def _unread(jobs: Jobs, script: Script, values: Values) -> dict[str, str]:
    """The keys that the chosen parts do not read, each with its refusal."""
    own, model = _by_stage(values)
    for each in (model, own):
        jobs.load_plugins(each)
    stages = [("", script, script.compose(own), own)]
    policy, unread = stages[0][2], {}
    if "read_message" in policy.cls.specs:
        fit = script_of(own["env"], FitOptions.stage)
        name = policy.values.get("user_model_name", policy.cls.specs["user_model_name"].default)
        stages.append((_MODEL, fit, fit.compose({"env": own["env"], "user_model_name": name, **model}), model))
    else:
        unread = {_MODEL + name: "user_model is only for policies that plan against one" for name in model}
    for prefix, stage, composed, names in stages:
        for name in names:
            try:
                stage.schema.refuse_unread(composed, [name])
            except UserError as error:
                unread[prefix + name] = str(error)
    return unread


def _job(jobs: Jobs, script: Script, values: Values) -> Job:
    own, model = _by_stage(values)
    return jobs.training(script, own) if script.own.stage == FitOptions.stage else jobs.policy(own["env"], own, model)


def _cells(jobs: Jobs, path: Path, title: str, recipe: str, default_seeds: Sequence[int]) -> Iterator[Cell]:
    sweep = _read(path)
    script, seeds = SCRIPTS[sweep["script"]], jobs.study.seeds or sweep.get("seeds") or default_seeds
    fixed = {"env": script.env, "recipe": recipe, **_flat(sweep.get("fixed", {}))}
    vary = _flat(sweep.get("vary", {}))
    grid = itertools.product((sweep.get("variants") or {"": {}}).items(), seeds, *vary.values())
    points = list(itertools.islice(grid, MAX_RUNS + 1))
    if len(points) > MAX_RUNS:
        raise UserError(f"a sweep has at most {MAX_RUNS:,} runs")

    made: dict[tuple[str, int], Job] = {}
    refusals: dict[str, str] = {}
    read_somewhere: set[str] = set()
    for (name, table), seed, *point in points:
        variant = _flat(table)
        varied = {key: value for key, value in _flat(dict(zip(vary, point, strict=True))).items() if key not in variant}
        values = {**fixed, **varied, **variant, "seed": seed}
        unread = _unread(jobs, script, values)
        if own_fault := [key for key in variant if key in unread]:
            raise UserError(unread[own_fault[0]])
        refusals |= unread
        read_somewhere |= values.keys() - unread.keys()
        job = _job(jobs, script, {key: value for key, value in values.items() if key not in unread})
        varied = {key: value for key, value in varied.items() if key not in unread}
        shown_values = (f"{key} {shown(value)}" for key, value in varied.items())
        label = ", ".join(filter(None, [name, *shown_values])) or job.folder.parent.name
        if (label, seed) not in made:
            made[label, seed] = job
            columns = {**({"variant": name} if name else {}), **variant, **varied}
            yield Cell(title, fixed["recipe"], values["env"], {}, label, job, str(path.resolve()), columns)
        elif made[label, seed] != job:
            raise UserError(f"two different rows would be labelled {label!r}; rename a variant")
    if idle := [key for key in refusals if key not in read_somewhere]:
        raise UserError(refusals[idle[0]])


def cells(jobs: Jobs, path: Path, title: str, recipe: str, default_seeds: Sequence[int]) -> list[Cell]:
    try:
        return list(_cells(jobs, path, title, recipe, default_seeds))
    except (UserError, tomllib.TOMLDecodeError) as error:
        raise UserError(f"{path}: {error}") from error


def titles(paths: Sequence[str], earlier: Mapping[str, str]) -> dict[Path, str]:
    """A title for each file. Files of one name are told apart by their folders, also from `earlier` ones by path."""
    taken = {Path(path): title for path, title in earlier.items() if Path(path).exists()}
    given = {Path(path).resolve(): Path(path) for path in paths}
    for path in given:
        parts = path.with_suffix("").parts
        names = (f"sweep {'-'.join(parts[-count:])}" for count in range(1, len(parts) + 1))
        taken[path] = taken.get(path) or next((name for name in names if name not in taken.values()), f"sweep {path}")
    return {as_given: taken[path] for path, as_given in given.items()}

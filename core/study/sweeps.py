"""A user's own sweep, from a TOML file. docs/reproducing.md describes the format."""

import itertools
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from core.config.options import FitOptions
from core.config.scripts import SCRIPTS, Script, script_of
from core.evaluation.yardsticks import YARDSTICKS
from core.registry import BUILT_IN_COLUMNS, METRICS
from core.study.jobs import Cell, Job, Jobs
from util.errors import UserError
from util.files import Stored, open_text
from util.options import Values, shown
from util.registry import is_built_in

MAX_RUNS = 10_000
_KEYS = {"script": str, "seeds": list, "fixed": dict, "vary": dict, "variants": dict, "metrics": list, "reference": str}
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
    if not all(isinstance(values, list) and values for values in _flat(sweep.get("vary", {})).values()):
        raise UserError("each entry of [vary] is a list of values")
    if not all(isinstance(values, dict) for values in sweep.get("variants", {}).values()):
        raise UserError("each entry of [variants] is a table of options")
    scripts = [
        sweep.get("script", ""),
        *(each["script"] for each in sweep.get("variants", {}).values() if "script" in each),
    ]
    if not all(isinstance(each, str) and each in SCRIPTS for each in scripts):
        raise UserError(f"script must be one of {', '.join(SCRIPTS)}")
    if len({SCRIPTS[each].env for each in scripts}) > 1:
        raise UserError("a sweep's scripts must be those of one environment")
    if not all(isinstance(each, str) and len(each.split()) in (1, 2) for each in sweep.get("metrics", [])):
        raise UserError('metrics is a list such as ["R_tra", "MCD", "FB repeat_rate"]')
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


def _for_script(script: Script, sweeps_own: Script, key: str) -> str | None:
    """What a shared key is called for a variant's script, if anything.

    One of the other stage shares the rules, the data and the user model's options, but not how a policy is trained.
    """
    if script.own.stage == sweeps_own.own.stage or key in (
        *script.test_specs(),
        "env",
        "recipe",
        "plugin",
        "keep_copies",
    ):
        return key
    if script.own.stage == FitOptions.stage:
        return key.removeprefix(_MODEL) if key.startswith(_MODEL) else None
    return _MODEL + key


def _job(jobs: Jobs, script: Script, values: Values) -> Job:
    own, model = _by_stage(values)
    return jobs.training(script, own) if script.own.stage == FitOptions.stage else jobs.policy(own["env"], own, model)


def _refuse_unknown_names(asked: Values, labels: list[str]) -> None:
    """Before anything is trained. A plugin's metric may give numbers of any name, so with one, all are let through."""
    if "reference" in asked and asked["reference"] not in (known := [*dict.fromkeys(labels), *YARDSTICKS]):
        raise UserError(f"reference must be one of {'; '.join(known)}")
    names = [*BUILT_IN_COLUMNS[3:], "CV_turn", "CV_sample", "CV_turn_sample"]
    for *protocol, name in map(str.split, asked.get("metrics", ())):
        if protocol and not re.fullmatch(r"FB|NX_\d+", protocol[0]):
            raise UserError(f"metrics: there is no protocol {protocol[0]}")
        if name not in names and all(map(is_built_in, METRICS.entries.values())):
            raise UserError(f"metrics: there is no {name}; choose from {', '.join(names)}")


def _cells(jobs: Jobs, path: Path, title: str, recipe: str, default_seeds: Sequence[int]) -> Iterator[Cell]:
    sweep = _read(path)
    sweeps_own = SCRIPTS[sweep["script"]]
    asked: Values = {key: sweep[key] for key in ("metrics", "reference") if key in sweep}
    seeds = jobs.study.seeds or sweep.get("seeds") or default_seeds
    fixed = {"env": sweeps_own.env, "recipe": recipe, **_flat(sweep.get("fixed", {}))}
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
        script = SCRIPTS[variant.pop("script", sweep["script"])]
        shared, varied = (
            {
                new: value
                for key, value in each.items()
                if (new := _for_script(script, sweeps_own, key)) and new not in variant
            }
            for each in (fixed, _flat(dict(zip(vary, point, strict=True))))
        )
        values = {**shared, **varied, **variant, "seed": seed}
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
            yield Cell(title, fixed["recipe"], values["env"], {}, label, job, str(path.resolve()), columns, asked)
        elif made[label, seed] != job:
            raise UserError(f"two different rows would be labelled {label!r}; rename a variant")
    if idle := [key for key in refusals if key not in read_somewhere]:
        raise UserError(refusals[idle[0]])
    _refuse_unknown_names(asked, [label for label, _ in made])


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

"""The training scripts."""

import dataclasses
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from core.cli.parts import load_parts
from util import flags
from util.errors import UserError, run_or_exit
from util.options import Spec


def option_groups(name: str) -> dict[str, dict[str, Spec]]:
    """A script's options with their defaults, under the names of the parts that read them."""
    from core.config.scripts import SCRIPTS

    script = SCRIPTS[name]
    parts, groups = script.schema.all_parts(), defaultdict[str, dict[str, Spec]](dict)
    defaults, values, _ = script.compose({})
    for flag, spec in (script.schema.all_specs() | defaults.specs).items():
        readers = defaultdict(list)
        for part in parts if flag not in script.own.specs else []:
            if flag in part.options.specs:
                readers[part.registry.noun].append(part.name)
        title = "; ".join(f"{noun} {', '.join(names)}" for noun, names in readers.items())
        if spec.registry and spec.type is str:
            spec = dataclasses.replace(
                spec, help=f"{spec.help} ({', '.join(spec.registry.of_kind(script.kind)) or 'none is built in'})"
            )
        spec = dataclasses.replace(spec, default=values.get(flag, spec.default))
        groups[f"read by the {title}" if title else "options"][flag] = spec
    return groups


def help_text(name: str) -> str:
    from core.config.scripts import SCRIPTS

    return flags.help_text(option_groups(name), name, SCRIPTS[name].own.__doc__ or "")


def run(name: str, arguments: Sequence[str]) -> None:
    load_parts(name, arguments, lambda: help_text(name))

    from core import api
    from core.cli.scores import score_table
    from core.config.options import FitOptions, kind_of
    from core.config.recipes import ADVICE
    from core.config.scripts import SCRIPTS
    from core.user_model.evidence import Evidence

    script = SCRIPTS[name]
    given = flags.parse(script.schema.all_specs(), arguments, ADVICE)
    env = given.pop("env", script.env)
    if kind_of(env) != script.kind:
        raise UserError(f"--env {env} is not for {name}, whose environment is {script.env}")
    finished = (api.fit if script.own.stage == FitOptions.stage else api.plan)(env, verbose=True, **given)
    print(score_table(finished.scores))
    if fit := finished.result.get("fit"):
        values = {"mse": fit["mse"], "mae": fit["mae"], **fit.get("effect", {})}
        print("Fit: " + ", ".join(f"{key} {value:.4g}" for key, value in values.items()))
        if "evidence" in fit:
            print(f"In the log, {Evidence(*(fit['evidence'][name] for name in Evidence._fields))}.")
    if (epochs := finished.result["epochs"]) < (most := finished.options["epoch"]):
        print(f"It converged after {epochs} of at most {most} epochs; --epoch and --patience make it train on.")
    print(f"Saved in {Path(finished.options['out'], *finished.path.parts[-3:])}")


def main(name: str) -> None:
    run_or_exit(lambda: run(name, sys.argv[1:]))

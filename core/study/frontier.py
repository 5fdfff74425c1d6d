"""What bursting the bubble costs: reward against MCD and against coverage, for CIRS and the usual alternatives."""

from collections.abc import Iterator

import numpy as np

from core.planning.constraints import TOLERANCE
from core.registry import CATALOGUE, DATASETS
from core.study.jobs import Cell, Jobs
from core.study.results import Group, Row
from util.options import Values, shown

CIRS = "CIRS"
AXES = {"MCD": "max_mcd", "CV": "min_cv"}  # each metric's constraint
_LIMITS = {"max_mcd": (0.6, 0.4, 0.2, 0), "min_cv": (0.25, 0.6, 1)}
_EPOCHS = 6  # by which the planning reward has settled
_STATIC: dict[str, tuple[str, tuple[float, ...], Values]] = {
    "MMR": ("rerank_weight", (0.2, 0.4, 0.6, 0.9), {"rerank": "mmr"}),
    "DPP": ("rerank_weight", (0.1, 0.3, 0.6, 0.9), {"rerank": "dpp"}),
    "Softmax": ("temperature", (0.01, 0.03, 0.1, 0.5), {}),
}


def cells(jobs: Jobs, recipe: str, seed: int) -> Iterator[Cell]:
    env, run = jobs.study.env, {"recipe": recipe, "seed": seed}
    jobs.load_plugins({})
    DATASETS.entry(env, CATALOGUE, "env")
    rules = {"max_turn": 30, "exit_rule": "paper", "force_length": 0}
    points = [{}, *({name: limit} for name, limits in _LIMITS.items() for limit in limits)]
    made = [(CIRS, point, jobs.policy(env, {**run, **rules, "epoch": _EPOCHS, **point}, {})) for point in points]
    model = jobs.user_model(env, run)
    for curve, (name, values, more) in _STATIC.items():
        made += [(curve, {name: value}, jobs.retest(model, {**rules, **more, name: value})) for value in values]
    for curve, point, job in made:
        method = ", ".join([curve, *(f"{name} {shown(value)}" for name, value in point.items())])
        yield Cell("frontier", recipe, env, {"max_turn": 30}, method, job, None, {"curve": curve, **point})


def _mean(row: Row, metric: str) -> float:
    return float(np.mean(row.final(row.protocols[0], metric)))


def curves(group: Group, metric: str) -> dict[str, list[Row]]:
    """Each method's points in the order of its own setting, without CIRS's for the other constraint."""
    found: dict[str, list[Row]] = {}
    for row in group.methods:
        if not row.varied.keys() & (set(AXES.values()) - {AXES[metric]}):
            found.setdefault(row.varied["curve"], []).append(row)
    return found


def verdict(group: Group, metric: str) -> str:
    """Names the other methods' points that are above CIRS's curve, or over 0.01 beyond its end."""
    others, sign = curves(group, metric), -1 if metric == "MCD" else 1
    ours = np.array(sorted((sign * _mean(row, metric), _mean(row, "R_tra")) for row in others.pop(CIRS, [])))
    if not len(ours):
        return f"CIRS has no finished run to draw against {metric}."
    best_from_here_on = np.maximum.accumulate(ours[::-1, 1])[::-1]

    def is_above(row: Row) -> bool:
        place = sign * _mean(row, metric)
        return bool(
            place > ours[-1, 0] + TOLERANCE or _mean(row, "R_tra") > np.interp(place, ours[:, 0], best_from_here_on)
        )

    above = [row.method for rows in others.values() for row in rows if is_above(row)]
    against = f"Against {metric} on {group.source.caption}, CIRS is on or above the other methods' curves"
    return f"{against}, except at {'; '.join(above)}." if above else f"{against} everywhere."

"""The settings of the papers that followed CIRS, and their published scores.

`successors.csv` has figures recomputed from the logs that were released with DORL (Gao et al., SIGIR 2023), EasyRL4Rec
(Yu et al., SIGIR 2024) and ROLeR (Zhang et al., CIKM 2024). Each is one run: the mean of its 200 epochs, or for
EasyRL4Rec of the last 25 of 100. Those marked second-hand come from third parties' notes on DARLR and R3S.
"""

import csv
import functools
from collections.abc import Iterator
from importlib import resources
from typing import NamedTuple

from core.study.jobs import Cell, Jobs
from environments.rules import COAT, KUAISHOU
from util.options import Values


class Setting(NamedTuple):
    paper: str
    env: str
    window: int
    threshold: float
    protocol: str


SETTINGS = {
    "coat": (Setting("EasyRL4Rec", COAT, 7, 6, "FB"), Setting("ROLeR", COAT, 1, 0, "NX_0")),
    "successors": (
        Setting("DORL", KUAISHOU, 4, 0, "NX_0"),
        Setting("ROLeR", KUAISHOU, 1, 0, "NX_0"),
        Setting("EasyRL4Rec", KUAISHOU, 9, 1, "FB"),
    ),
}
_BY_A2C = ("DORL", "ROLeR", "MOPO", "MBPO")
ONLINE = "GT Reward"  # what ROLeR's table calls its learner on the true rewards
SEES_USER, SEES_SESSION, SEES_WINDOW = "the user and the session", "the session", "the last 3 turns"
_OURS: dict[str, tuple[str, Values]] = {
    "CIRS": (SEES_USER, {}),
    "CIRS, new users": (SEES_SESSION, {"new_users": True}),
}
_LONGER = {"lr": 0.005, "lr_half_life": 40, "epoch": 100}  # which A2C does not survive
# Where a paper has a row of this name, so have we. Their policy gradients are MBPO with each learner.
_THEIRS: dict[str, tuple[str, Values]] = {
    ONLINE: (SEES_USER, {"online": True}),
    "A2C": (SEES_WINDOW, {"model_name": "MBPO"}),
    **{
        name: (SEES_WINDOW, {"model_name": "MBPO", "algorithm": name.lower(), **_LONGER})
        for name in ("PPO", "REINFORCE")
    },
    **{
        name: (SEES_WINDOW, {"model_name": name})
        for name in (*_BY_A2C, "Intrinsic", "DQN", "C51", "BCQ", "CQL", "CRR", "SQN")
    },
}


def _for_setting(method: str, setting: Setting) -> Values:
    """What a published method needs in one setting, as chosen on the planning reward."""
    values: Values = {}
    if method in ("CRR", "SQN") and setting.threshold:  # greedy, they would lose every user at the same bad step
        values["is_greedy"] = False
    if setting.protocol == "NX_0":  # with repeats, a softmax learns its best item and not the thirty that are needed
        values["mask_shown"] = True
    if method in _BY_A2C and setting.env == COAT and not setting.threshold:  # later rewards are only noise here
        values |= {"gamma": 0.3, "lr": 0.003, "lr_half_life": 40, "epoch": 30}
    return values


@functools.cache
def published(setting: Setting) -> dict[str, dict[str, str]]:
    rows = csv.DictReader(resources.files("core.study").joinpath("successors.csv").read_text().splitlines())
    return {row["method"]: row for row in rows if (row["env"], row["setting"]) == (setting.env, setting.paper)}


def cells(jobs: Jobs, experiment: str, recipe: str, seed: int) -> Iterator[Cell]:
    for setting in SETTINGS[experiment]:
        rules = {"max_turn": 30, "num_leave_compute": setting.window, "leave_threshold": setting.threshold}
        run = {"recipe": recipe, "seed": seed, "exit_rule": "paper", **rules}
        for method, (sees, values) in (_OURS | _THEIRS).items():
            if method in _OURS or method in published(setting):
                more = _for_setting(method, setting) if sees == SEES_WINDOW else {}
                job = jobs.policy(setting.env, run | values | more, {})
                yield Cell(
                    experiment,
                    recipe,
                    setting.env,
                    {"paper": setting.paper, **rules},
                    method,
                    job,
                    None,
                    {"sees": sees},
                )

"""The paper's experiments."""

from collections.abc import Iterator
from typing import NamedTuple

from core.study import frontier, successors
from core.study.jobs import Cell, Jobs
from environments.rules import KUAISHOU, TAOBAO
from environments.sources import DEMO
from util.options import Values

CIRS, ABLATION = "CIRS", "CIRS w/o CI"
# The paper's figures, and its averages over epochs, need runs of one length. A default policy is near its best by 2.
_EPOCHS, _QUICK_EPOCHS = 20, 2


class Setting(NamedTuple):
    """An environment's rules, and what the paper used there. The tuned recipe is the same in every setting."""

    env: str
    rules: Values
    paper_policy: Values
    paper_model: Values


def _kuaishou(turns: int, window: int, tau: float, epochs: int) -> Setting:
    rules = {"max_turn": turns, "num_leave_compute": window, "leave_threshold": 0}
    return Setting(KUAISHOU, rules, {"tau": tau, "epoch": epochs}, {})


def _taobao(turns: int, threshold: int, model_tau: float, tau: float, epochs: int) -> Setting:
    rules = {"max_turn": turns, "num_leave_compute": 5, "leave_threshold": threshold}
    return Setting(TAOBAO, rules, {"tau": tau, "epoch": epochs}, {"tau": model_tau})


_MAIN = (
    _kuaishou(100, 1, tau=100, epochs=200),
    _kuaishou(30, 1, tau=10, epochs=1000),
    _taobao(50, 3, model_tau=0.01, tau=10, epochs=100),
    _taobao(10, 1, model_tau=1, tau=0.1, epochs=200),
)
# A baseline's user model, and how it chooses.
_BASELINES: dict[str, dict[str, tuple[str, Values]]] = {
    KUAISHOU: {
        **{name: (name, {}) for name in ("DeepFM", "IPS", "PD", "DICE")},
        "epsilon-greedy": ("DeepFM", {"epsilon": 0.1}),
        "UCB": ("DeepFM", {"is_ucb": True}),
    },
    TAOBAO: {"MLP": ("MLP-policy", {}), "epsilon-greedy": ("MLP-policy", {"epsilon": 0.1})},
}


def _methods(jobs: Jobs, experiment: str, setting: Setting, recipe: str, seed: int) -> Iterator[Cell]:
    env, run, is_paper = setting.env, {"recipe": recipe, "seed": seed}, recipe == "paper"
    training = setting.paper_policy if is_paper else {"epoch": _QUICK_EPOCHS if jobs.study.quick else _EPOCHS}
    policy = {**run, "exit_rule": "paper", **setting.rules, **training}
    made = {
        CIRS: jobs.policy(env, policy, setting.paper_model if is_paper else {}),
        ABLATION: jobs.policy(env, {**policy, "tau": 0}, {"tau": 0}),
    }
    for method, (name, choice) in _BASELINES[env].items():
        model = jobs.user_model(env, {**run, "user_model_name": name, "tau": 0})
        made[method] = jobs.retest(model, {**setting.rules, **choice})
    return (Cell(experiment, recipe, env, setting.rules, method, job) for method, job in made.items())


def cells(jobs: Jobs, experiment: str, recipe: str, seed: int) -> Iterator[Cell]:
    if experiment in successors.SETTINGS:
        yield from successors.cells(jobs, experiment, recipe, seed)
        return
    if experiment == "frontier":
        yield from frontier.cells(jobs, recipe, seed)
        return
    if experiment == "alpha-beta":
        data = {} if jobs.data(KUAISHOU, {})[1] else {"data": DEMO}  # it needs timestamps
        yield Cell(
            experiment, recipe, KUAISHOU, {}, CIRS, jobs.user_model(KUAISHOU, {"recipe": recipe, "seed": seed, **data})
        )
        return
    levels = (1, 5) if jobs.study.quick else (1, 2, 3, 4, 5)
    exit_rule = [
        *(_kuaishou(30, window, tau=10, epochs=100) for window in levels),
        *(_taobao(10, threshold, model_tau=1, tau=0.1, epochs=100) for threshold in levels),
    ]
    for setting in _MAIN if experiment == "main" else exit_rule:
        yield from _methods(jobs, experiment, setting, recipe, seed)

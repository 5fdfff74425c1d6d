"""What every part must do: train, save, reopen with the same scores, and resume exactly."""

import tempfile
from pathlib import Path

import torch
from torch import Tensor

from core.config.options import FitOptions, PlanOptions, kind_of
from core.config.scripts import every_option, script_of
from core.learners.base import UserModelChoice
from core.registry import DATASETS, EXIT_RULES, METRICS, REWARD_TERMS
from core.runs import commands
from core.runs.results import Run
from core.runs.saved import SavedRun
from core.tasks import Task
from environments.catalogue.world import CatalogueWorld
from environments.rules import KUAISHOU, TAOBAO
from environments.VirtualTaobao.simulator import ACTION_WIDTH
from environments.world import World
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


def _check_exit_rule(task: Task) -> None:
    """Asking must change nothing, and a restart of some episodes must be a new start for them alone."""

    def world_of(users: Tensor) -> World:
        torch.manual_seed(0)
        world = task.world()
        world.reset(users.clone())
        return world

    def play(world: World, actions: Tensor, ask: bool = False) -> Tensor:
        torch.manual_seed(0)
        exits = []
        for action in actions:
            if ask:
                world.leaves(action.unsqueeze(1))
            exits.append(world.step(action)[1])
        return torch.stack(exits)

    torch.manual_seed(0)
    users, rows = task.world().draw_users(64), torch.arange(0, 64, 2)
    plain, asked, restarted = map(world_of, [users] * 3)
    draws = (torch.get_rng_state() != torch.manual_seed(0).get_state()).any()  # then a restart cannot be repeated
    shape = (2, task.options.max_turn // 2, len(users))
    first, second = (
        torch.randint(min(8, plain.videos), shape)
        if isinstance(plain, CatalogueWorld)
        else torch.rand(*shape, ACTION_WIDTH)
    )
    _require(torch.equal(play(plain, first), play(asked, first, ask=True)), "`leaves` changes the rule's state")
    play(restarted, first)
    restarted.restart(rows)
    exits, fresh = play(restarted, second), world_of(restarted.user)
    _require(torch.equal(exits[:, rows + 1], play(plain, second)[:, rows + 1]), "`begin` touches rows that go on")
    _require(
        bool(draws) or torch.equal(exits[:, rows], play(fresh, second)[:, rows]), "`begin` keeps old state in `rows`"
    )


def _check(env: str, stage: str, values: Values) -> Run:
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
    return whole


def check_part(registry: Registry, name: str, env: str | None = None, **flags: object) -> None:
    """Raise `BrokenContract` unless short runs with this part train, reopen and resume exactly.

    `flags` go to those runs. They use the demo unless `data` is given, in `env` or else the first that the part fits.
    """
    if env is None:
        fits_catalogue = name in registry.of_kind(kind_of(KUAISHOU))
        env = name if registry is DATASETS else KUAISHOU if fits_catalogue else TAOBAO
    registry.entry(name, kind_of(env))
    stage, choice = _choice(registry, name, env)
    if unknown := [key for key in flags if key not in every_option()]:
        raise UserError(f"--{unknown[0]} is not an option here")
    data = {"data": "demo"} if env in (KUAISHOU, TAOBAO) else {}
    with tempfile.TemporaryDirectory() as out, torch.random.fork_rng(devices=[]):
        run = _check(env, stage, {**data, **flags, **choice, "out": Path(out)})
        if registry is EXIT_RULES:
            _check_exit_rule(SavedRun(RunFolder(run.path)).task({"max_turn": 20}))

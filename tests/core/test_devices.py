"""Device placement: simulated everywhere, and real where there is a GPU."""

import os
import subprocess
import sys

import pytest
import torch
from every_command import run_every_command
from helpers import KUAISHOU_PLAN, ROOT, TAOBAO_PLAN, stage_of
from torch.overrides import TorchFunctionMode

from environments.catalogue.data import Catalogue
from environments.rollout import rollout

META = torch.device("meta")
READS = ("item", "tolist", "numpy", "cpu", "nonzero", "__bool__", "__int__", "__float__")
BOTH = pytest.mark.parametrize("cls", [KUAISHOU_PLAN, TAOBAO_PLAN])
pytestmark = pytest.mark.parametrize("recipe", ["tuned", "paper"])


class OnTheDevice(TorchFunctionMode):
    """Fails on an operation that mixes devices, or that is `forbidden` since it makes a GPU wait for the host."""

    def __init__(self, forbidden=READS):
        self.forbidden = forbidden

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        assert function.__name__ not in self.forbidden
        given = (*arguments, *(keywords or {}).values())
        flat = [each for group in given for each in (group if isinstance(group, list | tuple) else [group])]
        assert len({each.device for each in flat if torch.is_tensor(each) and each.ndim}) <= 1, function
        return function(*arguments, **(keywords or {}))


def move(value, seen):
    """Every tensor that our objects can reach, to the `meta` device."""
    if torch.is_tensor(value) or isinstance(value, torch.device):
        return value.to(META) if torch.is_tensor(value) else META
    if type(value) is tuple:
        return tuple(move(each, seen) for each in value)
    is_ours = type(value).__module__.startswith(("core.", "environments.")) and not isinstance(value, Catalogue | tuple)
    if is_ours and id(value) not in seen:
        seen.add(id(value))
        if isinstance(value, torch.nn.Module):
            for child in value.to(META).children():
                move(child, seen)
        vars(value).update({name: move(each, seen) for name, each in vars(value).items()})
    return value


@BOTH
def test_rollouts_never_wait_for_the_host(runs, cls, recipe):
    """On the `meta` device, whose tensors have no values."""
    stage = stage_of(runs, cls, recipe=recipe, max_turn=3)
    stage.learner.collect()  # tables that are made on first use read values
    task = type(stage.task)(stage.task.options, META)
    reward = stage.learner.world.reward
    move(stage.policy, set())
    move(reward, set())
    for world in (task.world(), task.world(reward=reward)):
        with OnTheDevice():
            episodes = rollout(world, stage.learner.agent, world.draw_users(4))
        assert episodes.reward.device == META and episodes.reward.shape == (4, 3)


@pytest.mark.parametrize("environment", ["kuaishou", "taobao"])
def test_every_command_runs_on_a_second_device(tmp_path, videos, shop, environment, recipe):
    """In a process of its own, because the pretence cannot be undone."""
    program = [sys.executable, ROOT / "tests" / "second_device.py", environment, recipe]
    data = videos if environment == "kuaishou" else shop
    done = subprocess.run(
        [*program, data], cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(ROOT)}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("environment", ["kuaishou", "taobao"])
def test_every_command_runs_on_a_gpu(tmp_path, monkeypatch, videos, shop, environment, recipe):
    def allocations():
        return torch.cuda.memory_stats(0).get("allocation.all.allocated", 0)

    monkeypatch.chdir(tmp_path)
    torch.cuda.init()
    run_every_command(environment, recipe, videos if environment == "kuaishou" else shop, allocations, cuda=0)

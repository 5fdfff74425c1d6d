"""Synthetic VirtualTaobao data: a seeded simulator of the real architecture, and logs rolled out of any simulator."""

import itertools
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from environments.rules import TaobaoRules
from environments.sources import LABEL_FILE
from environments.VirtualTaobao.exits import DrawnLength
from environments.VirtualTaobao.log import TaobaoLog, write_log
from environments.VirtualTaobao.simulator import ACTION_WIDTH, LAYERS, MAX_CLICKS, USER_WIDTH, Simulator
from environments.VirtualTaobao.world import TaobaoWorld
from util.cache import cached_folder
from util.files import write_json
from util.tensors import save_tensors

DEMO_ROWS = 30_000
_SESSIONS = 2048


def make_simulator(seed: int) -> Simulator:
    """Random networks, with a last layer that makes clicks a noisy reading of one function of user and action."""
    generator = torch.Generator().manual_seed(seed)
    weights: dict[str, dict[str, Tensor]] = {name: {} for name in LAYERS}
    for name, sizes in LAYERS.items():
        for layer, (inputs, outputs) in enumerate(itertools.pairwise(sizes)):
            weights[name][f"{2 * layer}.weight"] = (
                torch.randn(outputs, inputs, generator=generator) * (2 / inputs) ** 0.5
            )
            weights[name][f"{2 * layer}.bias"] = torch.zeros(outputs)
    weights["leave_model"]["4.bias"] -= torch.arange(101) / 10
    responses = weights["action_model"]
    responses["0.weight"][:, :USER_WIDTH] *= 0.6
    responses["0.weight"][:, USER_WIDTH] *= 0.005

    simulator = Simulator(weights)
    action = _uniform(_SESSIONS, generator)
    pages = torch.column_stack((simulator.draw_users(_SESSIONS, generator), torch.zeros(_SESSIONS), action))
    raw = simulator.logits("action_model", pages)
    for first, count in ((0, MAX_CLICKS + 1), (MAX_CLICKS + 1, MAX_CLICKS)):
        # With logits k z - k^2 / 2, the response k is a unit Gaussian around z, rounded and cut to its range.
        scale = 1.8 / raw[:, first].std()
        levels = torch.arange(float(count))
        responses["4.weight"][first : first + count] = levels[:, None] * scale * responses["4.weight"][first]
        responses["4.bias"][first : first + count] = levels * (-1 - scale * raw[:, first].mean()) - levels**2 / 2
    return Simulator(weights)


def _uniform(count: int, generator: torch.Generator) -> Tensor:
    return torch.rand(count, ACTION_WIDTH, generator=generator) * 2 - 1


def _behaviour(name: str, simulator: Simulator, generator: torch.Generator) -> Callable[[int], Tensor]:
    """The logging policy: uniform actions; narrow ones around 0; or noisy ones around an action that does well."""
    if name == "uniform":
        return lambda count: _uniform(count, generator)
    centre = torch.zeros(ACTION_WIDTH)
    if name == "good":
        tried = _uniform(20_000, generator)
        clicks = simulator.expected_clicks(simulator.draw_users(len(tried), generator), torch.zeros(len(tried)), tried)
        centre = tried[clicks.topk(100).indices].mean(0)
    spread = 0.4 if name == "good" else 0.25
    return lambda count: (centre + spread * torch.randn(count, ACTION_WIDTH, generator=generator)).clamp(-1, 1)


def roll_log(
    simulator: Simulator, rows: int, seed: int, behaviour: str = "uniform", at_once: int = _SESSIONS
) -> TaobaoLog:
    """Sessions whose lengths come from the leave model."""
    world = TaobaoWorld(simulator, TaobaoRules(exit_rule="original"))
    generator = world.generator = torch.Generator().manual_seed(seed)
    rule = world.exit_rule
    assert isinstance(rule, DrawnLength)
    act = _behaviour(behaviour, simulator, generator)
    blocks: list[Tensor] = []
    while sum(map(len, blocks)) < rows:
        world.reset(world.draw_users(min(at_once, rows // 8 + 1)))
        pages = []
        for _ in range(int(rule.length.max())):
            observation, action = world.observe(), act(len(world.user))
            pages.append(torch.column_stack((observation, action, world.step(action)[0])))
        blocks.append(torch.stack(pages, 1)[torch.arange(len(pages)) < rule.length[:, None]])
    return TaobaoLog(torch.cat(blocks)[:rows].numpy())


def write_data(folder: Path, simulator: Simulator, name: str, rows: int, seed: int, behaviour: str) -> None:
    for network, weights in simulator.weights.items():
        save_tensors(folder / f"{network}.pt", dict(weights))
    write_log(folder / "dataset.txt", roll_log(simulator, rows, seed, behaviour))
    write_json(folder / LABEL_FILE, {"name": name, "synthetic": True})


def demo_folder() -> Path:
    return cached_folder(
        "demo-taobao-1", lambda folder: write_data(folder, make_simulator(0), "Taobao demo", DEMO_ROWS, 0, "uniform")
    )

"""`CIRS-data.py generate`."""

import dataclasses
from pathlib import Path

from core.datasets.options import Generate
from environments.KuaishouRec import demo as kuaishou
from environments.VirtualTaobao import demo as taobao
from environments.VirtualTaobao.data import load_simulator
from util.files import new_folder

_TAOBAO_ROWS = {"small": taobao.DEMO_ROWS, "full": 100_000}


def _kuaishou(folder: Path, options: Generate) -> None:
    size = kuaishou.SIZES[options.size]
    strength = kuaishou.STRENGTH if options.strength is None else options.strength
    name = f"Kuaishou demo, {options.size} size, seed {options.seed}, strength {strength:g}"
    kuaishou.write_data(folder, dataclasses.replace(size, rows=options.rows or size.rows), name, options.seed, strength)


def _taobao(folder: Path, options: Generate) -> None:
    behaviour = options.behaviour or "uniform"
    if options.simulator:
        simulator, found = load_simulator(options.simulator)
        origin = found.name
    else:
        simulator, origin = taobao.make_simulator(options.seed), f"Taobao demo simulator {options.seed}"
    rows = options.rows or _TAOBAO_ROWS[options.size]
    taobao.write_data(folder, simulator, f"{behaviour}-action log of {origin}", rows, options.seed, behaviour)


def generate(options: Generate) -> None:
    out = Path(options.out or f"demo-data/{options.name}")
    with new_folder(out) as staged:
        {"kuaishou": _kuaishou, "taobao": _taobao}[options.name](staged, options)
    print(f"Wrote synthetic data to {out}. Train on it with --data {out}")

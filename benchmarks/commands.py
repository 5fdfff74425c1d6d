"""Whole commands, timed as a user waits for them: beside another checkout, and on large made-up data."""

import os
import shlex
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.processes import alone, gigabytes
from environments.rules import KUAISHOU, TAOBAO
from environments.sources import DEMO
from util.errors import UserError, notice

ROOT = Path(__file__).parent.parent


def _write_inputs(folder: Path, users: int, items: int, rows: int, tags: int, matrix: bool = False) -> None:
    """Clicks from a factor model, one to three tags an item, and the model's matrix if it is asked for."""
    rng = np.random.default_rng(0)
    taste, factors = rng.normal(size=(users, 4)).astype("f"), rng.normal(0, 0.5, (items, 4)).astype("f")
    appeal = rng.normal(0.5, 0.7, items).astype("f")
    user, item = (rng.choice(n, rows, p=(w := rng.lognormal(size=n)) / w.sum()) for n in (users, items))
    clicked = rng.random(rows) < expit((taste[user] * factors[item]).sum(1) - appeal[item])
    log = {"user_id": user, "item_id": item, "timestamp": 16 * 10**8 + rng.integers(10**6, size=rows)}
    popularity = np.arange(1, tags + 1) ** -0.5
    lists = (rng.choice(tags, rng.integers(1, 4), False, popularity / popularity.sum()) for _ in range(items))
    folder.mkdir()
    pd.DataFrame({**log, "rating": 1 * clicked}).to_csv(folder / "log.csv", index=False)
    tag_table = pd.DataFrame({"tags": ["|".join(map(str, each)) for each in lists]})
    tag_table.to_csv(folder / "tags.csv", index_label="item_id")
    if matrix:
        np.save(folder / "truth.npy", expit(taste @ factors.T - appeal))


class Cost(NamedTuple):
    seconds: float
    gigabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.{int(self.seconds < 100)}f} s, in {self.gigabytes:.1f} GB"


def cost(checkout: Path, folder: Path, *lines: str) -> Cost:
    """Of running each line with Python in `folder`, which also holds the cache."""
    settings = {**os.environ, "PYTHONPATH": str(checkout), "CIRS_CACHE": str(folder / "cache")}
    folder.mkdir(parents=True, exist_ok=True)
    began, memory = time.perf_counter(), 0
    for line in lines:
        words = [str(checkout / word) if word.startswith("CIRS-") else word for word in shlex.split(line)]
        process = subprocess.Popen([sys.executable, *words], cwd=folder, env=settings, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise UserError(f"{line} failed in {checkout}")
        memory = max(memory, usage.ru_maxrss)
    return Cost(time.perf_counter() - began, gigabytes(memory))


def _both_stages(env: str, data: str | Path) -> list[str]:
    return [f"CIRS-UserModel-{env}.py --data {shlex.quote(str(data))}", f"CIRS-RL-{env}.py"]


def everyday(scratch: Path, checkouts: dict[str, Path], kuaishou_data: str, taobao_data: str) -> list[list[str]]:
    """Each piece of work is timed in one checkout right after the other. Those of one folder share its cache."""
    cost(ROOT, scratch, "CIRS-data.py generate kuaishou --size full --out full")
    alone(_write_inputs, scratch / "wide", 200_000, 50_000, 1_500_000, 20)
    work: list[tuple[str, str, list[str]]] = []
    for name, script, env, data in (
        (Path(kuaishou_data).name, "kuaishou", KUAISHOU, kuaishou_data),
        (Path(taobao_data).name, "taobao", TAOBAO, taobao_data),
        ("the full-size demo", "kuaishou", KUAISHOU, str(scratch / "full")),
    ):
        folder, run = f"{script} {name}", f"saved_models/{env}/CIRS/CIRS"
        data = data if data == DEMO else str(Path(data).resolve())
        make = f"import environments, gymnasium; gymnasium.make({env!r}, data={data!r}).reset()"
        work += [
            (f"Both stages on {name}", folder, _both_stages(script, data)),
            ("CIRS-evaluate.py on that policy", folder, [f"CIRS-evaluate.py {run}"]),
            ("api.load of it", folder, [shlex.join(["-c", f"from core import api; api.load({run!r})"])]),
            ("gymnasium.make on that data", folder, [shlex.join(["-c", make])]),
        ]
    inputs = shlex.join(str(scratch / "wide" / name) for name in ("log.csv", "tags.csv"))
    work += [
        ("install.sh demo, after the install", "demo", ["-m core.cli.demo"]),
        ("CIRS-reproduce.py --quick", "study", ["CIRS-reproduce.py --quick --data demo"]),
        ("build, 200,000 x 50,000, 1.5M rows", "build", [f"CIRS-data.py build {inputs} --out data"]),
    ]
    rows = [["Work", *checkouts, *["Speed-up"] * (len(checkouts) > 1)]]
    for name, folder, lines in work:
        costs = [cost(checkout, scratch / label / folder, *lines) for label, checkout in checkouts.items()]
        rows.append([name, *map(str, costs), *(f"{costs[0].seconds / each.seconds:.1f}x" for each in costs[1:])])
        notice(" | ".join(rows[-1]))
    return rows


def large(scratch: Path) -> list[list[str]]:
    """At KuaiRand's size, and with few and many tags."""
    build, (fit, plan) = "CIRS-data.py build log.csv tags.csv --out data", _both_stages("kuaishou", "data")
    test = f"CIRS-evaluate.py saved_models/{KUAISHOU}/DeepFM/UserModel1 --num_leave_compute 5"
    rows = [["Data", "Command", "Cost"]]
    alone(_write_inputs, folder := scratch / "large", 27_285, 7583, 1_400_000, 46, True)
    given = f"{build} --matrix truth.npy --first_id 0"
    for name, line in {"build --matrix": given, "stage 1": fit, "stages 2 and 3": plan}.items():
        rows.append(["27,285 x 7,583, 1.4M rows, 46 tags", name, str(cost(ROOT, folder, line))])
    for tags in (20, 1000):
        alone(_write_inputs, folder := scratch / str(tags), 2000, 3000, 400_000, tags)
        cost(ROOT, folder, build)
        for name, line in {"stage 1": fit, "its test with N = 5": test}.items():
            rows.append([f"1,000 x 2,000, {tags:,} tags", name, str(cost(ROOT, folder, line))])
    return rows

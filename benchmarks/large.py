"""Whole commands on made-up data: at KuaiRand's size, and with few and many tags."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

ROOT = Path(__file__).parent.parent


def write_inputs(folder: Path, users: int, items: int, rows: int, tags: int) -> None:
    """Clicks from a factor model, its matrix, and one to three tags an item."""
    rng = np.random.default_rng(0)
    taste, factors = rng.normal(size=(users, 4)).astype("f"), rng.normal(0, 0.5, (items, 4)).astype("f")
    truth = 1 / (1 + np.exp(-taste @ factors.T - rng.normal(-0.5, 0.7, items).astype("f")))
    user, item = (rng.choice(n, rows, p=(w := rng.lognormal(size=n)) / w.sum()) for n in (users, items))
    log = {"user_id": user, "video_id": item, "time_ms": 16 * 10**11 + rng.integers(10**9, size=rows)}
    popularity = np.arange(1, tags + 1) ** -0.5
    lists = (rng.choice(tags, rng.integers(1, 4), False, popularity / popularity.sum()) for _ in range(items))
    folder.mkdir()
    pd.DataFrame({**log, "is_click": 1 * (rng.random(rows) < truth[user, item])}).to_csv(
        folder / "log.csv", index=False
    )
    pd.DataFrame({"tag": [",".join(map(str, each)) for each in lists]}).to_csv(
        folder / "tags.csv", index_label="video_id"
    )
    np.save(folder / "truth.npy", truth)


def command(folder: Path, line: str) -> str:
    """Its time and peak memory."""
    (script, *arguments), began = line.split(), time.perf_counter()
    process = subprocess.Popen([sys.executable, ROOT / script, *arguments], cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert not status, line
    return (
        f"{time.perf_counter() - began:.0f} s, in {usage.ru_maxrss / (1e9 if sys.platform == 'darwin' else 1e6):.1f} GB"
    )


BUILD = "CIRS-data.py build log.csv tags.csv --out data"
STAGES = {"stage 1": "CIRS-UserModel-kuaishou.py", "stages 2 and 3": "CIRS-RL-kuaishou.py"}
TEST = "CIRS-evaluate.py saved_models/KuaishouEnv-v0/DeepFM/UserModel1 --num_leave_compute 5"

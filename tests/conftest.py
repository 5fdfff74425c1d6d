import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import KUAISHOU_FIT, KUAISHOU_PLAN, ROOT, TAOBAO_FIT, TAOBAO_PLAN, train

from core.registry import REGISTRIES
from core.runs import training
from environments.KuaishouRec import demo as kuaishou_demo
from environments.VirtualTaobao import demo as taobao_demo
from util import plugins


@pytest.fixture(autouse=True)
def _own_registries(monkeypatch):
    """What a test registers is forgotten after it."""
    for registry in REGISTRIES:
        monkeypatch.setattr(registry, "entries", dict(registry.entries))
    yield
    plugins.LOADED.clear()


@pytest.fixture(autouse=True)
def _no_curves(monkeypatch):
    """Drawing them would be a good part of every short run. The session's `runs` have them."""
    monkeypatch.setattr(training, "draw_curves", lambda *_: None)


@pytest.fixture(scope="session", autouse=True)
def _isolated(tmp_path_factory):
    """One thread, and a cache of the tests' own, which parallel workers share."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ.update(CIRS_CACHE=str(shared / "cache"), OMP_NUM_THREADS="1")
    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def reference():
    if "CIRS_REFERENCE" not in os.environ:
        pytest.skip("CIRS_REFERENCE is not set, so the golden values and real data are not available")
    return Path(os.environ["CIRS_REFERENCE"]).resolve()


@pytest.fixture(scope="session")
def golden(reference):
    return lambda name: json.loads((reference / "golden" / f"{name}.json").read_text())


@pytest.fixture(scope="session")
def videos(tmp_path_factory):
    """A tiny Kuaishou data set."""
    folder = tmp_path_factory.mktemp("videos")
    kuaishou_demo.write_data(folder, kuaishou_demo.Size(80, 200, 20_000, 30, 110), "tiny videos", seed=3)
    return str(folder)


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """A tiny Taobao data set."""
    folder = tmp_path_factory.mktemp("shop")
    taobao_demo.write_data(folder, taobao_demo.make_simulator(1), "tiny shop", 6000, 1, "uniform")
    return str(folder)


@pytest.fixture(scope="session")
def runs(tmp_path_factory, videos, shop):
    """A folder with a short run of both stages on both tiny data sets, under the default names."""
    out = str(tmp_path_factory.mktemp("runs"))
    for fit, plan, data in ((KUAISHOU_FIT, KUAISHOU_PLAN, videos), (TAOBAO_FIT, TAOBAO_PLAN, shop)):
        train(fit, {"out": out, "data": data, "epoch": 6, "max_turn": 12, "num_trajectory": 20})
        train(plan, {"out": out, "epoch": 2, "max_turn": 12, "step_per_epoch": 3000, "is_save": True})
    return Path(out)


@pytest.fixture
def script(tmp_path):
    """Runs a script as a user would, in an empty folder."""

    def run(name, *arguments, fails=False, **options):
        command = [sys.executable, str(ROOT / name), *map(str, arguments)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, **options)
        assert (done.returncode != 0) == fails, done.stdout + done.stderr
        return done

    return run

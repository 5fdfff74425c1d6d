import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers import ROOT, same_weights

from core.cli import reproduce, train
from core.study import experiments, results
from core.study.execution import execute, in_order
from core.study.jobs import SCRIPTS, Jobs
from core.study.options import Study
from core.study.report import write_report
from util.errors import UserError

SWEEP = """
script = "CIRS-RL-kuaishou.py"
seeds = [1, 2]
[fixed]
epoch = 10
max_turn = 12
step_per_epoch = 1000
user_model = { epoch = 1 }
[vary]
tau = [0, 2]
"""


@pytest.fixture
def sweep(tmp_path, videos):
    (tmp_path / "tau.toml").write_text(SWEEP)
    return ["--sweep", str(tmp_path / "tau.toml"), "--data", videos]


def policies(out):
    return sorted(path.parent for path in Path(out).glob("runs/*/CIRS/*/result.json"))


def test_interval():
    assert results.interval([1, 2, 3]) == pytest.approx((2, 4.302653 / 3**0.5))


def test_a_sweep_shares_models_skips_what_is_done_and_survives_a_failure(sweep, tmp_path, capsys):
    flags = [*sweep, "--out", str(tmp_path / "study"), "--max_epoch", "1"]
    reproduce.run([*flags, "--dry_run"])
    commands = [shlex.split(line) for line in capsys.readouterr().out.splitlines()]
    assert [command[1] for command in commands] == ["CIRS-UserModel-kuaishou.py"] * 2 + ["CIRS-RL-kuaishou.py"] * 4
    assert not (tmp_path / "study").exists()
    for command in (commands[0], commands[2]):
        train.run(SCRIPTS[command[1]], command[2:])
    (first,) = policies(tmp_path / "study")
    written = (first / "result.json").stat().st_mtime_ns
    (tmp_path / "tau.toml").write_text(SWEEP + '[variants]\n"=good & <b>" = {}\nbad = { tracker = "missing" }\n')
    with pytest.raises(UserError, match="4 runs failed"):
        reproduce.run(flags)
    assert len(policies(tmp_path / "study")) == 4 and (first / "result.json").stat().st_mtime_ns == written
    page = (tmp_path / "study" / "report.html").read_text()
    assert "there is no tracker" in page and "=good &amp; &lt;b&gt;, tau 2" in page and "Rule-aware greedy" in page


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("tau =", "tua =", "tua is not an option"),
        ("[0, 2]", "2", "list of values"),
        ("= 12", '= "x"', "max_turn"),
        ("[vary]", "[vary", "line 9"),
    ],
)
def test_bad_sweeps(sweep, tmp_path, old, new, message):
    (tmp_path / "tau.toml").write_text(SWEEP.replace(old, new))
    with pytest.raises(UserError, match=f"tau.toml.*{message}"):
        reproduce.run([*sweep, "--dry_run"])


def test_the_papers_experiments_and_their_report(tmp_path, videos, shop):
    study = Study(out=str(tmp_path), kuaishou_data=videos, taobao_data=shop, max_epoch=1, quick=True)
    jobs = Jobs(study)
    cells = [cell for name in ("main", "exit-rule", "alpha-beta") for cell in experiments.cells(jobs, name, "tuned", 1)]
    assert len({cell.job for cell in cells}) < len(cells)
    cells = [cell for cell in cells if cell.method in ("CIRS", "UCB") and cell.setting.get("max_turn") != 50]
    cells = [cell for cell in cells if cell.setting.get("leave_threshold") != 5]
    assert not any(execute(job, None) for wave in in_order([cell.job for cell in cells]) for job in wave)
    results.record(tmp_path, cells, {})
    page = write_report(tmp_path)[0].read_text()
    assert page.count("data:image/png") == 3 and "tiny videos (synthetic)" in page
    assert page.index("Published values, on other data") < page.index("122.5")
    assert {f"figure{number}-tuned.{kind}" for number in (5, 6, 7) for kind in ("pdf", "png")} < set(
        os.listdir(tmp_path)
    )
    reward = json.loads((cells[0].job.folder / "result.json").read_text())["test"]["NX_0"]["len_tra"]
    assert all(f"{reward:.1f}" in (tmp_path / f"table2-tuned.{kind}").read_text() for kind in ("md", "csv", "tex"))

    for path in tmp_path.glob("runs/**/result.json"):  # as if this had been the paper's data
        path.write_text(path.read_text().replace('"paper": false', '"paper": true'))
    page = write_report(tmp_path)[0].read_text()
    assert "on other data" not in page and "122.5" in page


def test_ray_cluster_survives_a_killed_worker(sweep, tmp_path, script, monkeypatch):
    pytest.importorskip("ray")
    monkeypatch.setenv("HOME", str(tmp_path))  # Ray leaves a token there
    monkeypatch.setenv("RAY_worker_niceness", "0")  # or other tests starve its workers
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Ray's switch for binding to loopback alone
    import ray._private.ray_constants
    import psutil  # Ray brings its own  # isort: skip
    from ray.cluster_utils import Cluster

    monkeypatch.setattr(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", False)
    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 10**8}
    cluster = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False})
    try:
        cluster.add_node(**node)
        flags = [*sweep, "--seeds", "1"]
        command = [
            sys.executable,
            ROOT / "CIRS-reproduce.py",
            *flags,
            "--out",
            tmp_path / "ray",
            "--ray_address",
            cluster.address,
        ]
        with subprocess.Popen(command) as driver:
            killed = None
            while not killed and driver.poll() is None:
                time.sleep(0.02)
                for metrics in (tmp_path / "ray").glob("runs/*/CIRS/*/metrics.jsonl"):
                    if not killed and metrics.stat().st_size and not metrics.with_name("result.json").exists():
                        workers = (
                            each
                            for each in psutil.Process().children(recursive=True)
                            if each.name().startswith("ray::")
                        )
                        lock = f".{metrics.parent.name}.lock"
                        killed = next(
                            each for each in workers if any(file.path.endswith(lock) for file in each.open_files())
                        )
                        killed.send_signal(signal.SIGKILL)
        assert killed and driver.returncode == 0
    finally:
        cluster.shutdown()
    script("CIRS-reproduce.py", *flags, "--out", tmp_path / "local")
    pairs = list(zip(policies(tmp_path / "ray"), policies(tmp_path / "local"), strict=True))
    assert len(pairs) == 2 and all(same_weights(*pair) for pair in pairs)
    assert (tmp_path / "ray" / "report.md").read_text() == (tmp_path / "local" / "report.md").read_text()

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers import ROOT, same_weights

from core import api
from core.cli import reproduce, train
from core.study import code, experiments, manifest, results, sweeps
from core.study.execution import execute, in_order
from core.study.jobs import Jobs
from core.study.options import StudyOptions
from core.study.report import write_report
from util import plugins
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


def test_a_sweep_shares_models_skips_what_is_done_and_survives_a_failure(sweep, tmp_path, capsys):
    flags = [*sweep, "--out", str(tmp_path / "study"), "--max_epoch", "1"]
    reproduce.run([*flags, "--dry_run"])
    commands = [shlex.split(line) for line in capsys.readouterr().out.splitlines()]
    assert [command[1] for command in commands] == ["CIRS-UserModel-kuaishou.py"] * 2 + ["CIRS-RL-kuaishou.py"] * 4
    assert not (tmp_path / "study").exists()
    for command in (commands[0], commands[2]):
        train.run(command[1], command[2:])
    (first,) = policies(tmp_path / "study")
    written = (first / "result.json").stat().st_mtime_ns
    (tmp_path / "tau.toml").write_text(SWEEP + '[variants]\n"=good & <b>" = {}\nbad = { max_turn = 500 }\n')
    with pytest.raises(UserError, match="4 runs failed"):
        reproduce.run(flags)
    assert len(policies(tmp_path / "study")) == 4 and (first / "result.json").stat().st_mtime_ns == written
    page = (tmp_path / "study" / "report.html").read_text()
    assert "has only 110 videos" in page and "=good &amp; &lt;b&gt;, tau 2" in page and "Rule-aware greedy" in page
    assert set(api.study(out=tmp_path / "study", report_only=True).results["tau"]) == {0, 2}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("tau =", "tua =", "tua is not an option"),
        ("[0, 2]", "2", "list of values"),
        ("= 12", '= "x"', "max_turn"),
        ("[vary]", "[vary", "line 9"),
        ("max_turn = 12", 'tracker = "gru"\nnhead = 2', "nhead has no effect with --tracker gru"),
        ("max_turn = 12", 'is_ab = "no"', "is_ab must be True or False"),
        ("{ epoch = 1 }", "{ colour = 1 }", "colour is not an option"),
    ],
)
def test_bad_sweeps(sweep, tmp_path, old, new, message):
    (tmp_path / "tau.toml").write_text(SWEEP.replace(old, new))
    with pytest.raises(UserError, match=f"tau.toml.*{message}"):
        reproduce.run([*sweep, "--dry_run"])


def test_the_papers_experiments_and_their_report(tmp_path, videos, shop):
    study = StudyOptions(out=str(tmp_path), kuaishou_data=videos, taobao_data=shop, max_epoch=1, quick=True)
    jobs = Jobs(study)
    cells = [cell for name in ("main", "exit-rule", "alpha-beta") for cell in experiments.cells(jobs, name, "tuned", 1)]
    assert len({cell.job for cell in cells}) < len(cells)
    cells = [cell for cell in cells if cell.method in ("CIRS", "UCB") and cell.setting.get("max_turn") != 50]
    cells = [cell for cell in cells if cell.setting.get("leave_threshold") != 5]
    assert not any(execute(job, None) for wave in in_order([cell.job for cell in cells]) for job in wave)
    manifest.record(jobs, cells, {})
    page = write_report(tmp_path, results.read(tmp_path)).read_text()
    assert page.count("data:image/png") == 3 and "tiny videos (synthetic)" in page
    assert "quick. Seeds: 1. Epochs: 1 for policies, 1 for user models" in (tmp_path / "table2-tuned.tex").read_text()
    assert page.index("Published values, on other data") < page.index("122.5")
    assert {f"figure{number}-tuned.{kind}" for number in (5, 6, 7) for kind in ("pdf", "png")} < set(
        os.listdir(tmp_path)
    )
    reward = json.loads((cells[0].job.folder / "result.json").read_text())["test"]["NX_0"]["len_tra"]
    assert all(f"{reward:.1f}" in (tmp_path / f"table2-tuned.{kind}").read_text() for kind in ("md", "csv", "tex"))

    for path in tmp_path.glob("runs/**/result.json"):  # as if this had been the paper's data
        path.write_text(path.read_text().replace('"paper": false', '"paper": true'))
    page = write_report(tmp_path, results.read(tmp_path)).read_text()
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


def cells_of(tmp_path, videos, text):
    """Each row's label, with the options of its policy and of its user model."""
    (path := tmp_path / "s.toml").write_text('script = "CIRS-RL-kuaishou.py"\nseeds = [1]\n' + text)
    cells = sweeps.cells(Jobs(StudyOptions(data=videos)), path, "s", "tuned", [1])
    return {cell.method: (cell.job.values, cell.job.needs.values) for cell in cells}


def test_a_variants_user_model_adds_to_the_fixed_one(tmp_path, videos):
    text = "[fixed]\nuser_model = { feature_dim = 16 }\n[variants]\na = {}\nb = { user_model = { tau = 0 } }"
    models = [model for _, model in cells_of(tmp_path, videos, text).values()]
    assert [(model["feature_dim"], model.get("tau")) for model in models] == [(16, None), (16, 0)]


def test_a_variant_is_not_varied_in_what_it_sets_or_does_not_read(tmp_path, videos):
    text = "[vary]\ntau = [1, 10]\n[variants]\na = {}\nb = { Tau = 0 }"
    found = cells_of(tmp_path, videos, text)
    assert {label: policy["tau"] for label, (policy, _) in found.items()} == {"a, tau 1": 1, "a, tau 10": 10, "b": 0}
    text = '[vary]\nnhead = [1, 2]\n[variants]\na = {}\nb = { tracker = "gru" }'
    assert list(cells_of(tmp_path, videos, text)) == ["a, nhead 1", "a, nhead 2", "b"]
    found = cells_of(tmp_path, videos, "[vary]\nuser_model.feature_dim = [2, 4]")
    assert [model["feature_dim"] for _, model in found.values()] == [2, 4]


def test_a_sweeps_own_recipe_heads_its_table(tmp_path, videos):
    (path := tmp_path / "s.toml").write_text('script = "CIRS-RL-kuaishou.py"\n[fixed]\nrecipe = "paper"')
    assert {cell.recipe for cell in sweeps.cells(Jobs(StudyOptions(data=videos)), path, "s", "tuned", [1])} == {"paper"}


def test_editing_the_code_gives_a_run_another_name(tmp_path, videos, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def name(plugin="import my_helper", helper="WEIGHT = 1"):
        Path("mine.py").write_text(plugin)
        Path("my_helper.py").write_text(helper)
        ((policy, _),) = cells_of(tmp_path, videos, '[fixed]\nplugin = "mine.py"').values()
        return policy["message"]

    first = name()
    assert first == name("import my_helper  # a comment")
    assert len({first, name("import my_helper\nWEIGHT = 2"), name(helper="WEIGHT = 2")}) == 3

    shutil.copytree(ROOT / "util", tmp_path / "source" / "util")
    monkeypatch.setattr(plugins, "__file__", str(tmp_path / "source" / "util" / "plugins.py"))
    monkeypatch.setattr(code, "_product", code._product.__wrapped__)
    before = name()
    with (tmp_path / "source" / "util" / "files.py").open("a") as file:
        file.write("EDITED = True")
    assert name() != before


METRIC = """
from core.evaluation.metrics import Metric
from core.registry import METRICS

@METRICS.register("first_reward")
class First(Metric):
    def __call__(self, episodes):
        return episodes.reward[:, 0].mean()
"""


def test_reports_keep_apart_what_differs_and_say_what_is_old(tmp_path, videos, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("metric.py").write_text(METRIC)
    for folder, turns in (("a", 4), ("b", 8)):
        Path(folder).mkdir()
        fixed = f'[fixed]\nepoch = 5\nmax_turn = {turns}\nplugin = "metric.py"\nbatch_size = 10_000'
        Path(folder, "same.toml").write_text(f'script = "CIRS-UserModel-kuaishou.py"\nseeds = [7]\n{fixed}')
    api.study(sweep=["a/same.toml", "b/same.toml"], data=videos)
    study = api.study(sweep="b/same.toml", data=videos, quick=True)
    rows = study.results.query("method == 'Oracle' and protocol == 'NX_0'")
    found = list(zip(rows.experiment, rows.quick, rows.epochs, rows.len_tra, strict=True))
    assert found == [("sweep same", False, 5, 4), ("sweep b-same", False, 5, 8), ("sweep b-same", True, 4, 8)]
    for name, epochs in (("tuned", 5), ("tuned-quick", 4)):
        table = Path(f"reproduction/sweep-b-same-{name}.md").read_text()
        assert f"Seeds: 7. Epochs: {epochs} for user models" in table and "NX_0 first_reward" in table
    assert "--quick" in study.report.read_text() and "code has changed" not in study.report.read_text()

    Path("metric.py").write_text(METRIC.replace("mean", "max"))
    assert "code has changed" in api.study(report_only=True).report.read_text()
    assert "code has changed" in capsys.readouterr().err


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_workers_end_with_their_study(tmp_path, videos, how):
    """Also: the study is called from a plain program, and asks for a GPU that is not there."""
    fixed = "[fixed]\nepoch = 100_000\npatience = 100_000"
    (tmp_path / "long.toml").write_text(f'script = "CIRS-UserModel-kuaishou.py"\nseeds = [1]\n{fixed}')
    call = f"api.study(sweep='long.toml', data={videos!r}, cuda=[0])"
    (tmp_path / "mine.py").write_text(f"from core import api\nfrom util.errors import *\nrun_or_exit(lambda: {call})")
    hidden = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": str(ROOT)}
    with subprocess.Popen([sys.executable, "mine.py"], cwd=tmp_path, env=hidden, stderr=subprocess.PIPE) as study:
        while not list(tmp_path.glob("reproduction/runs/*/*/*/metrics.jsonl")):
            assert study.poll() is None, study.stderr.read()
            time.sleep(0.05)
        study.send_signal(how)
        said = study.communicate(timeout=100)[1]  # which waits for every process that has this pipe
    assert study.returncode and b"on the CPU" in said

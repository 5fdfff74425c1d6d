import ast
import subprocess
import sys

import pytest
import torch
from helpers import ROOT

from util.compute import choose_device
from util.errors import UserError


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("CIRS-RL-taobao.py", [], "there is no user model"),
        ("CIRS-UserModel-kuaishou.py", ["--data", "nowhere"], "no such folder"),
        ("CIRS-RL-kuaishou.py", ["--epochs", "3"], "unrecognized arguments"),
        ("CIRS-RL-kuaishou.py", ["--gamma", "1.5"], "--gamma must be at most 1"),
        ("CIRS-RL-kuaishou.py", ["--lr", "nan"], "finite"),
        ("CIRS-RL-kuaishou.py", ["--nhead", "5"], "multiple"),
        ("CIRS-RL-kuaishou.py", ["--buffer-size", "5"], "--episode_per_collect"),
        ("CIRS-RL-kuaishou.py", ["--algorithm", "a2c", "--eps_clip", "0.1"], "no effect"),
        ("CIRS-UserModel-taobao.py", ["--feature_dim", "8"], "--dnn"),
        ("CIRS-UserModel-taobao.py", ["--env", "KuaishouEnv-v0"], "VirtualTB-v0"),
        ("CIRS-RL-taobao.py", ["--model_name", "DORL"], "CIRS-RL-kuaishou.py"),
        ("CIRS-data.py", ["fetch"], "download"),
    ],
)
def test_mistakes_get_one_clear_line(script, name, arguments, message):
    (line,) = script(name, *arguments, fails=True).stderr.splitlines()
    assert line.startswith("error: ") and message in line


@pytest.mark.parametrize("name", sorted(path.name for path in ROOT.glob("CIRS-*.py")))
def test_help_does_not_import_torch(name):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", ROOT / name, "--help"], capture_output=True, text=True, check=True
    )
    assert "usage" in done.stdout and "torch" not in done.stderr


def test_both_stages_on_the_demo_open_no_socket(tmp_path):
    program = f"""
import os, runpy, sys, threading
sys.path.insert(0, {str(ROOT)!r})
sys.addaudithook(lambda event, _: event in ("socket.__new__", "socket.getaddrinfo") and os._exit(7))
for name in ("UserModel-taobao", "RL-taobao", "UserModel-kuaishou", "RL-kuaishou"):
    sys.argv = [f"{ROOT}/CIRS-{{name}}.py", "--cuda", "0", "--cpu", "--epoch", "1", "--max_turn", "10"]
    runpy.run_path(sys.argv[0], run_name="__main__")
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert (
        "(synthetic)" in done.stdout.splitlines()[0] and len(list(tmp_path.glob("saved_models/*/*/*/result.json"))) == 4
    )


def test_cuda_flag(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert choose_device(3).type == "cpu" and capsys.readouterr().err.count("\n") == 1
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert choose_device(1) == torch.device("cuda:1") and choose_device(1, cpu=True).type == "cpu"
    with pytest.raises(UserError, match="0 to 1"):
        choose_device(2)


@pytest.mark.parametrize(("package", "forbidden"), [("util", {"environments", "core"}), ("environments", {"core"})])
def test_imports_run_one_way(package, forbidden):
    nodes = [node for path in (ROOT / package).rglob("*.py") for node in ast.walk(ast.parse(path.read_text()))]
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    assert modules and not {module.split(".")[0] for module in modules} & forbidden

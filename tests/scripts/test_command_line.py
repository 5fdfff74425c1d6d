import re
import shutil
import subprocess
import sys

import pytest
import torch
from helpers import KUAISHOU_PLAN, ROOT, stage_of

from core.cli import data, train
from core.config.scripts import warn_of_idle
from util.compute import choose_device
from util.errors import UserError


@pytest.mark.parametrize(("name", "arguments"), [("CIRS-RL-taobao.py", []), ("CIRS-data.py", ["fetch"])])
def test_a_mistake_ends_a_script_with_one_line(script, name, arguments):
    (line,) = script(name, *arguments, fails=True).stderr.splitlines()
    assert line.startswith("error: ")


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("CIRS-RL-taobao.py", [], "there is no user model"),
        ("CIRS-RL-kuaishou.py", ["--tau", "1e308"], "--tau must be at most"),
        ("CIRS-UserModel-kuaishou.py", ["--tau", "1e-50"], "--tau 1e-50 is too small"),
        ("CIRS-RL-taobao.py", ["--gamma_exposure", "1e300"], "too large"),
        ("CIRS-UserModel-kuaishou.py", ["--temperature", "1e-40"], "--temperature must be at least"),
        ("CIRS-RL-kuaishou.py", ["--tracker", "gru", "--nhead", "2"], "--nhead has no effect with --tracker gru"),
        ("CIRS-RL-kuaishou.py", ["--recompute_adv", "1", "--repeat_per_collect", "1"], "no effect with one pass"),
        ("CIRS-RL-kuaishou.py", ["--online", "--tau", "1"], "--tau has no effect with --online"),
        ("CIRS-RL-taobao.py", ["--model_name", "DDPG", "--tracker", "gru"], "no effect with --algorithm ddpg"),
        ("CIRS-UserModel-taobao.py", ["--exit_rule", "original", "--leave_threshold", "1"], "--exit_rule original"),
        ("CIRS-RL-kuaishou.py", ["--algorithm", "ddpg"], "'ddpg' is for another kind of environment"),
        ("CIRS-RL-kuaishou.py", ["--epoch", "x"], "--epoch must be a whole number"),
        ("CIRS-RL-kuaishou.py", ["--hidden_sizes"], "at least one"),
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
def test_mistakes_name_their_cause(tmp_path, monkeypatch, name, arguments, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=re.escape(message)):
        data.run(arguments) if name == data.SCRIPT else train.run(name, arguments)


def test_a_collection_that_would_not_fit_in_memory_is_refused(runs):
    with pytest.raises(UserError, match="--episode_per_collect must be at most"):
        stage_of(runs, KUAISHOU_PLAN, episode_per_collect=60_000, max_turn=30)
    assert stage_of(runs, KUAISHOU_PLAN, episode_per_collect=10_000, max_turn=30)


def test_a_flag_that_other_values_leave_idle_is_named(capsys):
    for given, named in (({"gamma_exposure": 5}, False), ({"gamma_exposure": 5, "tau": 0}, True)):
        warn_of_idle(KUAISHOU_PLAN.resolve(given), given)
        assert ("--gamma_exposure has no effect: --tau 0" in capsys.readouterr().err) == named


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
    for driver, said in ((None, "No GPU"), ("/bin/nvidia-smi", "an NVIDIA driver is installed, but torch")):
        monkeypatch.setattr(shutil, "which", lambda _, driver=driver: driver)
        assert choose_device(3).type == "cpu"
        (line,) = capsys.readouterr().err.splitlines()
        assert said in line

    current = []
    gpus = {"is_available": lambda: True, "device_count": lambda: 2, "set_device": current.append}
    gpus |= {"get_device_capability": [(7, 0), (9, 0)].__getitem__, "get_arch_list": lambda: ["sm_75", "sm_100a"]}
    for name, function in gpus.items():
        monkeypatch.setattr(torch.cuda, name, function)
    assert choose_device(1) == torch.device("cuda:1") and choose_device(1, cpu=True).type == "cpu" and current == [1]
    for index, message in ((2, "0 to 1"), (0, r"capability 7.0, .* built for 7.5 and up.*cu126")):
        with pytest.raises(UserError, match=message):
            choose_device(index)

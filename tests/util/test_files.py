import os
import signal
import subprocess
import sys

import pytest
import torch
from helpers import ROOT

from util.cache import cached_arrays
from util.errors import UserError
from util.files import new_folder
from util.plots import new_figure, save_figure
from util.tensors import load_tensors, save_tensors

FILLING = """
import pathlib, sys, time
from util.errors import run_or_exit
from util.files import new_folder

def fill():
    with new_folder(pathlib.Path(sys.argv[1])) as staged:
        print((staged / "half").write_text("x"), flush=True)
        time.sleep(100)

run_or_exit(fill)
"""


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_command_leaves_no_hidden_folder_for_good(tmp_path, how):
    with subprocess.Popen([sys.executable, "-c", FILLING, tmp_path / "a"], cwd=ROOT, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        with new_folder(tmp_path / "b"):
            pass
        assert len(list(tmp_path.glob(".*/*/half"))) == 1  # a live command's folder is left alone
        process.send_signal(how)
    if how == signal.SIGKILL:
        with new_folder(tmp_path / "b"):
            pass
    assert os.listdir(tmp_path) == ["b"]


def test_damage_inside_a_tensor_is_noticed(tmp_path):
    save_tensors(path := tmp_path / "weights.pt", {"weight": torch.rand(10_000)})
    content = path.read_bytes()
    path.write_bytes(content[:20_000] + bytes(4096) + content[24_096:])
    with pytest.raises(UserError, match=r"damaged.*restore it"):
        load_tensors(path)


def test_a_cache_that_cannot_be_written_names_the_remedy(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("CIRS_CACHE", str(tmp_path / "file" / "cache"))
    with pytest.raises(UserError, match="set CIRS_CACHE"):
        cached_arrays("entry", [], dict)


def test_characters_without_a_font_are_reported(tmp_path, capsys):
    for title, reported in (("Ünïcode", False), ("\U00013000", True)):  # a hieroglyph, which none of our fonts has
        save_figure(new_figure(1, 1, title)[0], tmp_path / "figure.png")
        assert ("drawn as boxes" in capsys.readouterr().err) == reported

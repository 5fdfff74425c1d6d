"""Imports follow the data: each layer may import only those before it."""

import ast

import pytest
from helpers import ROOT

CORE = "registry config tasks user_model planning policy learners baselines evaluation runs datasets study api cli"
LAYERS = ["util", "environments", *(f"core.{name}" for name in CORE.split())]


def layer_of(module):
    return next((place for place, layer in enumerate(LAYERS) if f"{module}.".startswith(f"{layer}.")), None)


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, path
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_every_part_of_core_is_a_layer():
    assert {path.stem for path in (ROOT / "core").iterdir() if not path.name.startswith("_")} == set(CORE.split())


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_run_one_way(layer):
    home = ROOT.joinpath(*layer.split("."))
    paths = list(home.rglob("*.py")) if home.is_dir() else [home.with_suffix(".py")]
    later = [(path, name) for path in paths for name in imported(path) if (layer_of(name) or 0) > layer_of(layer)]
    assert paths and not later


def test_one_file_imports_tianshou():
    users = {
        path.name for path in (ROOT / "core").rglob("*.py") for name in imported(path) if name.startswith("tianshou")
    }
    assert users == {"tianshou.py"}

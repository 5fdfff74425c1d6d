"""Users' text stays text."""

import csv
import io

import pytest
from helpers import KUAISHOU_PLAN

from util import flags, text_tables
from util.errors import UserError
from util.runs import RunFolder

NAMES = ["a b+c", "../..", "..", ".", "/etc/x", "a/b", "a%2Fb", "C:\\x", "实验 一", "a@2027", "x.", "x\n"]


def test_any_message_is_one_folder_inside_out(tmp_path):
    paths = [RunFolder.named(tmp_path, name).path for name in NAMES]
    assert all(path.resolve().parent == tmp_path for path in paths) and len(set(paths)) == len(NAMES)
    assert paths[0].name == "a b+c" and paths[8].name == "实验 一"
    for name in ("", "长" * 100):
        with pytest.raises(UserError):
            RunFolder.named(tmp_path, name)


def test_tables_escape_their_cells():
    rows = [["name", "value"], [r"=1+1 | <b> \input{x} 5%_&", "-1.5 ± 0.2"]]
    assert list(csv.reader(io.StringIO(text_tables.as_csv(rows))))[1] == ["'" + rows[1][0], rows[1][1]]
    assert r"\textbackslash{}input\{x\} 5\%\_\&" in text_tables.latex(rows, "")
    assert r"\| \<b\>" in text_tables.markdown(rows) and "&lt;b&gt;" in text_tables.as_html(rows)


def test_arguments_round_trip():
    values = {"message": "--odd name", "hidden_sizes": [8, 4], "is_ab": False, "is_save": True, "tau": None, "lr": 1e-5}
    specs = KUAISHOU_PLAN.schema.all_specs()
    assert flags.parse(specs, flags.as_arguments(specs, values)) == values
    assert flags.parse(specs, ["--step-per_epoch=7", "--no-ab"]) == {"step_per_epoch": 7, "is_ab": False}

"""What a study's tables say, and how sure they claim to be."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from core import api
from core.study import frontier, manifest, results, tables
from core.study.execution import execute, in_order
from core.study.jobs import Jobs
from core.study.options import StudyOptions
from core.study.report import write_report
from core.study.statistics import holm, interval, paired_p
from util.errors import UserError


def test_intervals():
    half = 4.302653 / 3**0.5
    assert interval([1, 2, 3]) == pytest.approx((2, 2 - half, 2 + half))
    assert tables.cell([1, 2, 3]) == "2.00 ± 2.48" and tables.cell([17, 35]) == "26.00"
    assert tables.cell([1, 2, 3], possible=(0, 100)) == "2.00 [0.00, 4.48]"


def test_the_paired_test_and_its_correction():
    ours, theirs = np.random.default_rng(0).normal(size=(2, 5))
    assert paired_p(ours - theirs) == pytest.approx(stats.ttest_rel(ours, theirs).pvalue)
    assert paired_p([0, 0, 0]) == 1 and paired_p([2, 2, 2]) == 0
    assert holm([0.04, 0.01, 0.03, 0.5]) == pytest.approx([0.09, 0.04, 0.09, 0.5])


MIXED = """
script = "CIRS-RL-kuaishou.py"
seeds = [1, 2, 3]
metrics = ["R_tra", "tag_entropy", "FB len_tra"]
reference = "Rule-aware greedy"
[fixed]
epoch = 1
max_turn = 6
force_length = 0
step_per_epoch = 300
user_model = { epoch = 2 }
[variants]
policy = {}
static = { script = "CIRS-UserModel-kuaishou.py", is_softmax = false }
"""


def test_one_sweep_holds_policies_and_static_baselines(tmp_path, videos, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for old, new in (("tag_entropy", "entropy"), ("Rule-aware", "Rude"), ("FB len", "BF len")):
        (tmp_path / "s.toml").write_text(MIXED.replace(old, new))
        with pytest.raises(UserError, match=r"metrics: there is no|reference must be"):
            api.study(sweep="s.toml", data=videos)
    (tmp_path / "s.toml").write_text(MIXED)
    study = api.study(sweep="s.toml", data=videos)
    assert set(study.results.query("method == 'static'").epochs) == {2}
    table = pd.read_csv("reproduction/sweep-s-tuned.csv", index_col="Method")
    assert list(table)[:4] == ["NX_0 R_tra", "NX_0 tag_entropy", "FB len_tra", "Seeds"]
    assert table["FB len_tra"]["static"] == "2.0 ± 0.0 ↓" and table["FB len_tra"]["Rule-aware greedy"] == "6.0 ± 0.0"
    page = study.report.read_text()
    assert "2.0 ↓ <small>± 0.0</small>" in page and page.index("Rule-aware greedy earns") < page.index("<table")
    assert r"$\downarrow$" in (tmp_path / "reproduction/sweep-s-tuned.tex").read_text()

    tidy = pd.read_csv("reproduction/results.csv")
    assert not tidy.duplicated(["run", "method", "protocol", "metric"]).any()
    pick = "method == 'policy' and protocol == 'NX_0'"
    assert tidy.query(f"{pick} and metric == 'MCD'").value.tolist() == pytest.approx(
        study.results.query(pick).MCD.tolist()
    )
    assert "static earns" in api.study(report_only=True, reference="static").report.read_text()


def test_the_frontier(tmp_path, videos):
    jobs = Jobs(StudyOptions(out=str(tmp_path), data=videos, max_epoch=1))
    wanted = ("CIRS", "CIRS, min_cv 1", "MMR, rerank_weight 0.9", "Softmax, temperature 0.5")
    cells = [cell for cell in frontier.cells(jobs, "tuned", 1) if cell.method in wanted]
    assert not any(execute(job, None) for wave in in_order([cell.job for cell in cells]) for job in wave)
    manifest.record(jobs, cells, {})
    found = results.read(tmp_path)
    assert "Against CV on tiny videos" in write_report(tmp_path, found).read_text()
    ((group,),) = found.sections.values()
    assert [len(frontier.curves(group, metric)["CIRS"]) for metric in ("MCD", "CV")] == [1, 2]
    for row in group.methods:
        row.results[0]["test"]["NX_0"] |= {"R_tra": 5 if "Softmax" in row.method else 10, "CV": 0.5}
    assert frontier.verdict(group, "CV").endswith("everywhere.")
    group.methods[2].results[0]["test"]["NX_0"]["R_tra"] = 11
    assert frontier.verdict(group, "CV").endswith("except at MMR, rerank_weight 0.9.")

"""The docs' commands and programs are run, on tiny data and with short training."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from helpers import ROOT

from core import registry
from core.cli import data, evaluate, reproduce, train
from core.datasets import download
from core.study.jobs import SCRIPTS

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def run(script, arguments):
    if script in SCRIPTS:
        short = [] if "--resume" in arguments else ["--max_turn", "10"]
        train.run(
            SCRIPTS[script], [*arguments, *short, "--epoch", "1"] + ["--step_per_epoch", "500"] * ("RL" in script)
        )
    elif script == reproduce.SCRIPT:  # whole studies are tested apart
        reproduce.run([*arguments, "--dry_run"])
    elif script == data.SCRIPT:
        data.run(arguments + ["--size", "small", "--rows", "10000"] * (arguments[0] == "generate"))
    else:
        assert script == evaluate.SCRIPT
        evaluate.run(arguments)


@pytest.fixture
def workplace(tmp_path, monkeypatch, videos, shop):
    """A working folder with the files that the docs assume. Downloading is tested apart."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(download, "download", lambda options: None)
    for each in (registry.KUAISHOU_MODELS, registry.TRACKERS, registry.REWARD_TERMS):
        monkeypatch.setattr(each, "entries", dict(each.entries))
    for source, name in ((videos, "data/kuairec"), (shop, "data/taobao"), (ROOT / "sweeps", "sweeps")):
        shutil.copytree(source, name)
    for source, name in ((videos, "kuairec-likes"), (shop, "virtualtaobao")):
        Path(name).symlink_to(source)
    log = pd.read_csv(Path(videos, "big_matrix.csv"), nrows=2000)
    ratings = {
        "userId": log.user_id,
        "movieId": log.video_id,
        "rating": log.watch_ratio.clip(upper=5),
        "timestamp": log.timestamp,
    }
    pd.DataFrame(ratings).to_csv("ratings.csv", index=False)
    pd.DataFrame({"movieId": range(200), "genres": ["Action|Comedy", "Drama", "War", "Comedy"] * 50}).to_csv(
        "movies.csv"
    )


@pytest.mark.parametrize("page", [page for page in PAGES if "```" in page.read_text()], ids=lambda page: page.name)
def test_examples(page, workplace):
    ran = 0
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.S | re.M):
        if named := re.match(r"# (\S+\.(py|toml))\n", block):
            Path(named[1]).write_text(block)
        elif language == "python":
            exec(block, {})
            ran += 1
        else:
            for words in (shlex.split(line, comments=True) for line in block.replace("\\\n", "").splitlines()):
                if words[:1] == ["python3"] and words[1].startswith("CIRS-"):
                    run(words[1], words[2:])
                    ran += 1
    assert ran


def test_links_lead_somewhere():
    links = [(page, target) for page in PAGES for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert links and not [link for link in links if not (link[0].parent / link[1]).exists()]


def test_the_options_page_is_current():
    page = subprocess.run(
        [sys.executable, "-m", "core.cli.reference"], cwd=ROOT, capture_output=True, text=True, check=True
    )
    assert page.stdout == (ROOT / "docs" / "options.md").read_text()

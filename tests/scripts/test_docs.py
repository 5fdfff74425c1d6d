"""The docs' commands and programs are run, on tiny data and with short training."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, write_coat

from core.cli import contract, data, evaluate, reference, reproduce, train
from core.cli.parts import stored_help
from core.config.scripts import SCRIPTS
from core.datasets import download
from core.registry import REGISTRIES, TAOBAO_MODELS

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def run(script, arguments):
    if script in SCRIPTS:
        short = [] if "--resume" in arguments else ["--max_turn", "10"]
        train.run(script, [*arguments, *short, "--epoch", "1"] + ["--step_per_epoch", "500"] * ("RL" in script))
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
    for source, name in ((videos, "data/kuairec"), (shop, "data/taobao"), (ROOT / "sweeps", "sweeps")):
        shutil.copytree(source, name)
    for source, name in ((videos, "kuairec-likes"), (videos, "jester"), (shop, "virtualtaobao")):
        Path(name).symlink_to(source)
    write_coat(Path("coat"))
    log = pd.read_csv(Path(videos, "big_matrix.csv"), nrows=2000)
    ratings = {
        "userId": log.user_id,
        "movieId": log.video_id,
        "rating": log.watch_ratio.clip(upper=5),
        "timestamp": log.timestamp,
    }
    pd.DataFrame(ratings).to_csv("ratings.csv", index=False)
    pd.DataFrame(ratings).sample(frac=0.5, random_state=0).to_csv("random.csv", index=False)
    log[["user_id", "video_id"]].to_csv("clicks.csv", index=False)
    pd.DataFrame({"user": range(80), "gender": ["F", "M"] * 40}).to_csv("people.csv", index=False)
    np.save("truth.npy", np.ones((80, 200)))
    Path("library").mkdir()
    for ours, theirs in (("big_matrix", "loans"), ("small_matrix", "survey")):
        rows = pd.read_csv(Path(videos, f"{ours}.csv"))[["user_id", "video_id", "watch_ratio"]]
        rows.to_csv(f"library/{theirs}.csv", header=["reader", "book", "stars"], index=False)
    pd.DataFrame({"book": range(200), "subjects": ["Art|Law", "Maps", "Sea", "Law"] * 50}).to_csv("library/books.csv")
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
                elif words[:3] == ["python3", "-m", "core.cli.contract"]:
                    contract.run(words[3:])
    assert ran


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def test_links_lead_somewhere():
    pages, pattern = [*PAGES, ROOT / "CHANGELOG.md"], r"\]\((?!http)([^)#]*)#?([^)]*)\)"
    links = [(page, *link) for page in pages for link in re.findall(pattern, page.read_text())]
    assert links
    for page, name, anchor in links:
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{page.name}: {name}#{anchor}"


def test_the_options_page_and_the_stored_help_are_current():
    assert reference.page() == (ROOT / "docs" / "options.md").read_text()
    assert all(stored_help(script) == text for script, text in reference.help_texts().items())


def test_the_extending_pages_parts_keep_the_contract(workplace, capsys):
    blocks = re.findall(r"^```python\n(# (\S+)\n.*?)^```", (ROOT / "docs" / "extending.md").read_text(), re.S | re.M)
    for block, name in blocks:
        Path(name).write_text(block)
    contract.run([*(name for _, name in blocks if name != "my_data.py"), "--data", "data/kuairec"])
    contract.run(["my_data.py", "--data", "library"])
    printed = capsys.readouterr().out
    assert all(f"ok      {registry.noun}" in printed for registry in REGISTRIES if registry is not TAOBAO_MODELS)

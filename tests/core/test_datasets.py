"""`CIRS-data.py`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import KUAISHOU_FIT, KUAISHOU_PLAN, train

from core.api import Run, load
from core.cli import data as cli
from environments.KuaishouRec.dataset import load_kuaishou
from environments.VirtualTaobao.data import load_taobao
from util.errors import UserError


def test_generate_and_check(tmp_path, shop, capsys):
    cli.run(
        [
            "generate",
            "taobao",
            "--simulator",
            shop,
            "--behaviour",
            "good",
            "--rows",
            "10000",
            "--out",
            str(tmp_path / "t"),
        ]
    )
    assert load_taobao(tmp_path / "t").log.clicks.mean() > 2 * load_taobao(shop).log.clicks.mean()
    for name in "ab":
        cli.run(["generate", "kuaishou", "--rows", "10000", "--out", str(tmp_path / name)])
    data = load_kuaishou(tmp_path / "a")
    assert data.source.fingerprint == load_kuaishou(tmp_path / "b").source.fingerprint
    assert not (
        np.isin(data.log.user, data.catalogue.env_users) & np.isin(data.log.video, data.catalogue.env_videos)
    ).any()
    shutil.rmtree(tmp_path / "b")
    capsys.readouterr()
    cli.run(["check", "--data", str(tmp_path), "--out", str(tmp_path)])
    printed = " ".join(capsys.readouterr().out.split())
    assert "log rows 10,000" in printed and "pages 10,000" in printed and printed.count("(synthetic)") == 2
    assert len(list(tmp_path.glob("data-check-*.png"))) == 3 and "stands clear of 0 and of the placebo" in printed


@pytest.fixture
def movies(tmp_path):
    """Made-up ratings in MovieLens's format, with text ids, and a function that builds from a file of them."""
    rng = np.random.default_rng(0)
    user, movie = np.nonzero(rng.random((60, 80)) < 0.5)
    rating = (3 + rng.normal(size=60)[user] * 0.7 + rng.normal(size=80)[movie] * 0.7).clip(0.5, 5).round(1)
    names = [f"m,{each:03}" for each in range(80)]
    ratings = pd.DataFrame(
        {"userId": [f"用户{each}" for each in user], "movieId": np.array(names)[movie], "rating": rating}
    )
    ratings["timestamp"] = 10**9 + rng.permutation(len(user)) * 30
    genres = [
        "|".join(rng.choice(["Action", "Comedy", "Sci-Fi", "Kids, young", "War"], 1 + each % 2, replace=False))
        for each in range(80)
    ]
    pd.DataFrame({"movieId": names, "title": "A, The (1999)", "genres": genres})[1:].to_csv(
        tmp_path / "movies.csv", index=False
    )

    def build(name, table, *flags):
        table.to_parquet(tmp_path / name) if name.endswith("parquet") else table.to_csv(
            tmp_path / name, index=False, sep="\t"
        )
        cli.run(
            [
                "build",
                str(tmp_path / name),
                str(tmp_path / "movies.csv"),
                "--out",
                str(tmp_path / f"{name}.set"),
                *flags,
            ]
        )
        return load_kuaishou(tmp_path / f"{name}.set")

    return ratings, build


def test_a_built_set_trains_and_serves(movies, tmp_path, capsys):
    ratings, build = movies
    data = build("ratings.tsv", ratings)
    error = json.loads(Path(data.source.path, "cirs-data.json").read_text())["held_out"]
    assert error["rmse"] < 0.8 * error["rmse_of_the_mean"] and "left out: the item is not in" in capsys.readouterr().out
    assert len(data.log.user) == pytest.approx(len(ratings) / 2, rel=0.05) and "Kids, young" in data.catalogue.tag_names
    train(KUAISHOU_FIT, {"data": data.source.path, "out": str(tmp_path), "epoch": 2})
    folder, result = train(KUAISHOU_PLAN, {"out": str(tmp_path), "epoch": 1, "step_per_epoch": 500})
    assert result["data"]["estimated"] and "(estimated rewards)" in Run(folder.path).scores.data[0]
    assert load(folder.path).recommend("用户3", [("m,007", 4)])[0].startswith("m,")
    renamed = ratings.rename(columns={"rating": "Stars"}).assign(timestamp=pd.to_datetime(ratings.timestamp, unit="s"))
    assert (
        build("r.parquet", renamed.sample(frac=1), "--feedback_column", "stars").source.fingerprint
        == data.source.fingerprint
    )


def test_the_matrix_is_fitted_on_rows_that_stage_1_never_sees(movies):
    ratings, build = movies
    first = build("a.tsv", ratings)
    logged = set(zip(first.catalogue.user_ids[first.log.user], first.catalogue.video_ids[first.log.video], strict=True))
    in_log = np.array([pair in logged for pair in zip(ratings.userId, ratings.movieId, strict=True)])
    second = build("b.tsv", ratings.assign(rating=np.where(in_log, 5 - ratings.rating, ratings.rating)))
    assert np.array_equal(first.matrix, second.matrix) and second.log.reward == pytest.approx(
        5 - first.log.reward, abs=1e-5
    )


def test_feedback_is_never_silently_clipped(movies):
    ratings, build = movies
    tens = ratings.assign(rating=2 * ratings.rating)
    with pytest.raises(UserError, match=r"line \d+: .* outside 0..5.*--rescale"):
        build("a.tsv", tens)
    assert build("a.tsv", tens, "--rescale", "0", "10").source.fingerprint == build("b.tsv", ratings).source.fingerprint

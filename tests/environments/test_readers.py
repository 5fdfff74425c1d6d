import gzip
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from environments.catalogue import assembly
from environments.KuaishouRec.dataset import load_kuaishou
from environments.VirtualTaobao.data import load_taobao
from util.cache import cache_root
from util.errors import UserError

LOG = """user_id,video_id,video_duration,timestamp,watch_ratio
7,30,9000,1593878903.438,1.25
5,10,4000,1593878990.5,300.5
5,30,9000,1593878950.25,0.5
5,10,4000,,2.5
"""
MATRIX = "user_id,video_id,watch_ratio\n7,10,1.5\n7,20,9\n5,20,1\n5,20,2.5\n"
TAGS = 'video_id,feat\n10,[8]\n20,"[27, 9]"\n30,[9]\n40,[1]\n'


def write(folder, log=LOG, matrix=MATRIX, tags=TAGS):
    folder.mkdir(exist_ok=True, parents=True)
    for name, text in (("big_matrix", log), ("small_matrix", matrix), ("item_categories", tags)):
        (folder / f"{name}.csv").write_bytes(text.encode())
    return folder


def test_what_real_files_hold(tmp_path):
    data = load_kuaishou(write(tmp_path))
    assert data.catalogue.video_ids.tolist() == [10, 20, 30]
    assert data.catalogue.video_ids[data.log.video].tolist() == [30, 10, 10, 30]
    assert data.log.reward.tolist() == [0.5, 5, 2.5, 1.25]
    np.testing.assert_array_equal(data.matrix, [[np.nan, 1.75], [1.5, 5]])
    assert data.catalogue.duration.tolist() == [4, 6.5, 9] and data.catalogue.tags_of(1) == ["9", "27"]
    assert list(data.notes.values()) == [1, 1, 1, 1, 1] and not data.source.synthetic


def with_times(*times):
    text = LOG
    for old, new in zip(("1593878903.438", "1593878990.5", "1593878950.25"), times, strict=True):
        text = text.replace(old, new)
    return text


SAVED_AS = {
    "semicolons": LOG.replace(",", ";"),
    "decimal commas": LOG.replace(",", ";").replace(".", ","),
    "tabs": LOG.replace(",", "\t"),
    "bom and crlf": "\ufeff" + LOG.replace("\n", "\r\n"),
    "header case": LOG.replace("user_id", "User ID").replace("watch_ratio", " WATCH_RATIO"),
    "blank rows": LOG.replace("1.25\n", "1.25\n\n,,,,\n  \n") + "\n\n",
    "title": "Export of 5 July\n\n" + LOG,
    "float ids": LOG.replace("\n5,", "\n5.0,"),
    "unsorted": "".join(LOG.splitlines(True)[line] for line in (0, 4, 3, 1, 2)),
    "milliseconds": with_times("1593878903438", "1593878990500", "1593878950250"),
    "iso": with_times("2020-07-04 16:08:23.438", "2020-07-04T16:09:50.5Z", "2020-07-05T00:09:10.25+08:00"),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_files_as_people_save_them(tmp_path, name):
    clean, saved = load_kuaishou(write(tmp_path / "a")), load_kuaishou(write(tmp_path / "b", SAVED_AS[name]))
    assert saved.source.fingerprint == clean.source.fingerprint


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (LOG.replace("0.5\n5,10", "nan\n5,10"), "line 4: watch_ratio 'nan' is not a finite"),
        ("title\n\n" + LOG.replace("1.25\n", "1.25\n\n").replace("300.5", "inf"), "line 6: watch_ratio 'inf'"),
        (LOG.replace("2.5\n", "-2.5\n"), "line 5: watch_ratio '-2.5' is negative"),
        (LOG[:-10], "line 5: 3 columns where the header has 5"),
        (LOG.replace("1.25", "1,25"), "line 2: 6 columns"),
        (LOG.replace("\n7,", "\n,"), "line 2: user_id '' is empty"),
        (LOG.replace("watch_ratio", "score"), "line 1: no column watch_ratio"),
        (LOG.replace("1593878990.5", "05/07/2020"), "line 3: timestamp '05/07/2020' is ambiguous"),
        (LOG.replace(",", ";").replace("9000", "9,000"), "line 2: video_duration '9,000' is ambiguous"),
        (LOG.replace(",", ";").replace("9000", "9.000"), "line 2: video_duration '9.000' is ambiguous"),
        (LOG.splitlines(True)[0], "no rows"),
        ("version https://git-lfs.github.com/spec/v1\n", "LFS pointer"),
    ],
)
def test_faults_name_file_line_and_cause(tmp_path, log, message):
    with pytest.raises(UserError, match=f"big_matrix.csv.*{message}"):
        load_kuaishou(write(tmp_path, log))


def test_truncated_gzip(tmp_path):
    (write(tmp_path) / "big_matrix.csv").unlink()
    (tmp_path / "big_matrix.csv.gz").write_bytes(gzip.compress(LOG.encode() * 50)[:-20])
    with pytest.raises(UserError, match="truncated"):
        load_kuaishou(tmp_path)


def test_version_1_is_the_same_data(tmp_path, videos):
    folder = tmp_path / "environments" / "KuaishouRec" / "data"
    folder.mkdir(parents=True)
    for name in ("big_matrix.csv", "small_matrix.csv"):
        rows = pd.read_csv(Path(videos, name), dtype=str).rename(columns=lambda name: name.replace("video", "photo"))
        rows["photo_id"] = rows.photo_id.astype(int).map(lambda video: video + (video >= 50))
        rows.to_csv(folder / name, index=False)
    tags = list(map(json.loads, pd.read_csv(Path(videos, "item_categories.csv")).feat))
    tags.insert(50, [30])
    (folder / "item_categories.json").write_text(
        json.dumps({i: {"feature_index": each} for i, each in enumerate(tags)})
    )
    old, new = load_kuaishou(tmp_path), load_kuaishou(videos)
    np.testing.assert_equal((vars(old.log), old.matrix), (vars(new.log), new.matrix))
    for name in ("tags", "duration", "env_users", "env_videos"):
        np.testing.assert_equal(getattr(old.catalogue, name), getattr(new.catalogue, name))


def test_official_excerpt(tmp_path, reference):
    excerpts = reference / "data" / "kuairec-excerpts"
    log, tags = ((excerpts / name).read_text() for name in ("big_matrix_head1000.csv", "item_categories.csv"))
    data = load_kuaishou(write(tmp_path, log, MATRIX, tags))
    rows = pd.read_csv(excerpts / "big_matrix_head1000.csv")
    assert data.log.time == pytest.approx(rows.timestamp.sort_values(), rel=0, abs=1e-4)
    assert data.log.reward.sum() == pytest.approx(rows.watch_ratio.clip(upper=5).sum())


def test_default_folders_incomplete_files_and_ambiguity(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load_kuaishou().source.synthetic
    write(tmp_path / "data" / "a")
    assert not load_kuaishou().source.synthetic and len(load_kuaishou().log.user) == 4
    found = load_kuaishou().source
    write(tmp_path / "data" / "b")
    assert found.name == "a" and load_kuaishou(found.path).source == found
    with pytest.raises(UserError, match="holds both"):
        load_kuaishou()
    shutil.rmtree(tmp_path / "data" / "b")
    (tmp_path / "data" / "a" / "small_matrix.csv").unlink()
    with pytest.raises(UserError, match=r"no small_matrix.csv; `CIRS-data.py download kuairec`"):
        load_kuaishou()


def test_cache_follows_content_and_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setenv("CIRS_CACHE", str(tmp_path / "cache"))
    first = load_kuaishou(write(tmp_path / "data"))
    (entry,) = cache_root().glob("*.npz")
    whole = entry.read_bytes()
    for damaged in (b"", whole[:-300], whole.replace(first.log.reward.tobytes(), bytes(16))):
        entry.write_bytes(damaged)
        assert load_kuaishou(tmp_path / "data").log.reward.tolist() == first.log.reward.tolist()
    assert load_kuaishou(write(tmp_path / "data", LOG.replace("1.25", "1.75"))).log.reward[-1] == 1.75


def test_limits(tmp_path, monkeypatch):
    sparse = "user_id,video_id,watch_ratio\n1,10,1\n2,20,1\n3,30,1\n"
    with pytest.raises(UserError, match=r"covers 33.3%"):
        load_kuaishou(write(tmp_path, matrix=sparse))
    monkeypatch.setattr(assembly, "MAX_CELLS", 8)
    with pytest.raises(UserError, match="over the limit"):
        load_kuaishou(tmp_path)


@pytest.fixture
def pages(tmp_path, shop):
    """Rewrites the first lines of a Taobao log, and loads the result."""
    shutil.copytree(shop, tmp_path / "shop")
    text = "".join(Path(shop, "dataset.txt").read_text().splitlines(True)[:30])

    def load(change):
        (tmp_path / "shop" / "dataset.txt").write_bytes(change(text).encode())
        return load_taobao(tmp_path / "shop")

    return load


def test_taobao_log(pages):
    clean = pages(lambda text: text)
    assert clean.log.page[0] == 0 and clean.log.action.shape == (30, 27)
    messy = pages(lambda text: "\ufeffMy log\n" + text.replace(",", ";").replace("\n", "\r\n\r\n"))
    floats = pages(lambda text: text.replace("0,", "0.0,", 60))
    assert messy.source.fingerprint == floats.source.fingerprint == clean.source.fingerprint


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:-40], "line 30: .* values where 119"),
        (lambda text: text.rpartition("\t")[0] + "\tnan\n", "line 30: a value is NaN"),
        (lambda text: text.rpartition("\t")[0] + "\t-1\n", "line 30: .*negative"),
        (lambda text: "x" + text[1:], "line 1: .*'x'"),
    ],
)
def test_taobao_faults(pages, change, message):
    with pytest.raises(UserError, match=f"dataset.txt, {message}"):
        pages(change)


def test_weights_that_are_not_weights(pages, tmp_path):
    path = tmp_path / "shop" / "leave_model.pt"
    for content, message in ((path.read_bytes()[:999], "truncated"), (b"version https://git-lfs.github.com/", "LFS")):
        path.write_bytes(content)
        with pytest.raises(UserError, match=f"leave_model.pt.*{message}"):
            pages(lambda text: text)

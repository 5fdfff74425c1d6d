import hashlib
import http.server
import io
import os
import shutil
import threading
import time
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from core.cli import data as cli
from core.datasets import download
from environments.KuaishouRec.dataset import load_kuaishou
from environments.VirtualTaobao.data import load_taobao
from util.download import Remote, verify
from util.errors import UserError
from util.files import git_blob_id

CONTENT = os.urandom(1_000_000)


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A loopback server of one file, offered as `kuairec`. Each request takes the next of its `faults`, if any."""
    site = SimpleNamespace(content=CONTENT, faults=[], requests=[], resumes=True, out=tmp_path / "data" / "got")

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            site.requests.append((time.monotonic(), self.headers))
            fault = site.faults.pop(0) if site.faults else None
            start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if site.resumes else 0
            body = b"" if isinstance(fault, int) else site.content[start:]
            self.send_response(fault if isinstance(fault, int) else 206 if start else 200)
            self.send_header("Content-Length", len(body))
            self.send_header("Retry-After", 1)
            self.end_headers()
            self.wfile.write(body[: len(body) * 9 // 10] if fault == "cut" else body)

    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def fetch(name="file.bin", checksum=None, mirror=f"http://127.0.0.1:{server.server_port}"):
        checksum = checksum or "md5:" + hashlib.md5(site.content).hexdigest()
        monkeypatch.setitem(download.REMOTES, "kuairec", [Remote(name, "the-real-address", checksum)])
        cli.run(["download", "kuairec", "--out", str(site.out), "--mirror", mirror])

    site.fetch = fetch
    yield site
    server.shutdown()
    server.server_close()


def test_download_unpacks(site, tmp_path, videos):
    archive = shutil.make_archive(tmp_path / "Kuai Rec", "zip", Path(videos).parent, Path(videos).name)
    site.content = Path(archive).read_bytes()
    site.fetch("Kuai Rec.zip")
    assert load_kuaishou(tmp_path / "data").source.fingerprint == load_kuaishou(videos).source.fingerprint
    assert os.listdir(tmp_path / "data") == ["got"] and site.requests[0][1]["User-Agent"].startswith("CIRS")
    with pytest.raises(UserError, match="already exists"):
        site.fetch("Kuai Rec.zip")


def test_a_mirror_may_be_a_folder(site, tmp_path):
    (tmp_path / "a file.bin").write_bytes(CONTENT)
    site.fetch("a file.bin", mirror=tmp_path.as_uri())
    assert (site.out / "a file.bin").read_bytes() == CONTENT


@pytest.mark.parametrize("resumes", [True, False])
def test_a_cut_download_is_completed(site, resumes):
    site.faults, site.resumes = ["cut"], resumes
    site.fetch()
    assert (site.out / "file.bin").read_bytes() == CONTENT and int(site.requests[1][1]["Range"][6:-1]) > 800_000


def test_a_busy_server_is_waited_for(site):
    site.faults = [429]
    site.fetch()
    assert site.requests[1][0] - site.requests[0][0] >= 1 and (site.out / "file.bin").read_bytes() == CONTENT


def test_the_next_command_resumes_what_a_failed_one_got(site):
    site.faults = ["cut", 404]
    with pytest.raises(UserError, match=r"404.*run the command again to resume"):
        site.fetch()
    site.fetch()
    assert (site.out / "file.bin").read_bytes() == CONTENT and "Range" in site.requests[2][1]


def test_a_server_that_always_breaks_off_is_given_up(site):
    site.faults, site.resumes = ["cut"] * 100, False
    with pytest.raises(UserError, match="cannot download"):
        site.fetch()
    assert len(site.requests) < 10


def test_failed_downloads_leave_nothing(site, tmp_path, capsys):
    for faults, message in (([], "checksum"), ([404], "404")):
        site.faults = faults
        with pytest.raises(UserError, match=message):
            site.fetch(checksum="md5:0")
        assert not os.listdir(tmp_path / "data")
    assert "by hand" in (printed := capsys.readouterr().out) and "the-real-address" in printed


def test_an_archive_cannot_write_outside_its_folder(site, tmp_path):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("../escaped.txt", "x")
    site.content = content.getvalue()
    with pytest.raises(UserError, match="leaves its folder"):
        site.fetch("bad.zip")
    assert not site.out.exists() and not list(tmp_path.rglob("escaped.txt"))


def test_checksums(reference):
    assert git_blob_id(b"hello\n") == "ce013625030ba8dba906f756967f9e9ca394464a"
    for remote in download.REMOTES["paper"][:3]:
        verify(reference / "data" / "virtualtaobao" / remote.name, remote.checksum)


def test_with_every_download_present_the_papers_is_used(tmp_path, monkeypatch, videos, shop, capsys):
    monkeypatch.chdir(tmp_path)
    for name in ("kuairec/KuaiRec 2.0/data", "paper/environment data/KuaishouEnv"):
        shutil.copytree(videos, f"data/{name}")
    for name in ("taobao", "paper/environment data/VirtualTaobao"):
        shutil.copytree(shop, f"data/{name}")
    for load in (load_kuaishou, load_taobao):
        assert Path(load().source.path).is_relative_to(tmp_path / "data" / "paper")
        assert "several downloads" in capsys.readouterr().err

"""Checked downloads that survive a broken connection, and safe unpacking."""

import hashlib
import shutil
import urllib.parse
import urllib.request
import zipfile
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import requests
from requests.adapters import HTTPAdapter, Retry

from util.errors import UserError
from util.files import git_blob_id
from util.progress import progress

TIMEOUT_SECONDS = 30
ATTEMPTS = 5  # in a row that bring no new byte
USER_AGENT = "CIRS (research toolkit for interactive recommendation)"  # Zenodo refuses libraries' own
_BUSY = (408, 429, 500, 502, 503, 504)


@dataclass(frozen=True)
class Remote:
    """A file on the web. `checksum` is `md5:...`, `sha256:...` or `git:...` (the file's blob id)."""

    name: str
    url: str
    checksum: str


def verify(path: Path, checksum: str) -> None:
    kind, expected = checksum.split(":")
    with path.open("rb") as file:
        found = git_blob_id(file.read()) if kind == "git" else hashlib.file_digest(file, kind).hexdigest()
    if found != expected:
        raise UserError(f"{path.name} has the {kind} checksum {found}, not {expected}")


def _get_rest(session: requests.Session, url: str, partial: Path) -> None:
    """Append what `partial` lacks. A server that cannot resume sends the whole file, which then replaces it."""
    have = partial.stat().st_size if partial.exists() else 0
    with session.get(
        url, headers={"Range": f"bytes={have}-"} if have else {}, stream=True, timeout=TIMEOUT_SECONDS
    ) as response:
        if have and response.status_code == requests.codes.range_not_satisfiable:  # nothing is lacking
            return
        response.raise_for_status()
        have = have if response.status_code == requests.codes.partial_content else 0
        size = have + int(response.headers["Content-Length"]) if "Content-Length" in response.headers else None
        with (
            partial.open("ab" if have else "wb") as file,
            progress(size, partial.name, initial=have, unit="B", unit_scale=True) as bar,
        ):
            for block in response.iter_content(1 << 16):
                bar.update(file.write(block))


def _download(url: str, partial: Path) -> None:
    with requests.Session() as session:
        session.headers.update({"User-Agent": USER_AGENT, "Accept-Encoding": "identity"})
        # This repeats a request that is refused or not answered, after any Retry-After. A broken body is ours to mend.
        retry = Retry(total=ATTEMPTS, connect=2, backoff_factor=0.5, status_forcelist=_BUSY)
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=retry))
        most = fruitless = 0
        while True:
            try:
                return _get_rest(session, url, partial)
            except (requests.exceptions.ChunkedEncodingError, requests.ConnectionError) as error:
                have = partial.stat().st_size if partial.exists() else 0
                most, fruitless = max(most, have), 0 if have > most else fruitless + 1
                if error.request or fruitless == ATTEMPTS:  # with a request, `retry` has given up already
                    raise


def fetch(remote: Remote, folder: Path) -> Path:
    """Complete the file in `folder`. What has arrived stays there for the next call, unless its checksum is wrong."""
    path, address = folder / remote.name, urllib.parse.urlparse(remote.url)
    try:
        if address.scheme == "file":
            shutil.copyfile(urllib.request.url2pathname(address.path), path)
        else:
            _download(remote.url, path)
    except (OSError, ValueError) as error:
        kept = f". {path.stat().st_size:,} bytes are kept: run the command again to resume" if path.exists() else ""
        raise UserError(f"cannot download {remote.url}: {error}{kept}") from error
    try:
        verify(path, remote.checksum)
    except UserError:
        path.unlink()
        raise
    return path


def unpack(archive: Path, folder: Path) -> None:
    """Unpack a zip file, all of which must stay inside `folder`."""
    try:
        with zipfile.ZipFile(archive) as zipped:
            for name in zipped.namelist():
                if PureWindowsPath(name).anchor or ".." in PureWindowsPath(name).parts:
                    raise UserError(f"{archive.name} holds a path that leaves its folder: {name!r}")
            if (size := sum(member.file_size for member in zipped.infolist())) > shutil.disk_usage(folder).free:
                raise UserError(f"{archive.name} unpacks to {size / 1e9:.1f} GB, more than is free in {folder.parent}")
            zipped.extractall(folder)
    except zipfile.BadZipFile as error:
        raise UserError(f"{archive.name} is damaged: {error}") from error

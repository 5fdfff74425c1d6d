"""Checked downloads and safe unpacking."""

import hashlib
import http.client
import shutil
import urllib.request
import zipfile
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from util.errors import UserError
from util.progress import progress

TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Remote:
    """A file on the web. `checksum` is `md5:...`, `sha256:...` or `git:...` (the file's blob id)."""

    name: str
    url: str
    checksum: str


def git_blob_id(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()


def verify(path: Path, checksum: str) -> None:
    kind, expected = checksum.split(":")
    with path.open("rb") as file:
        found = git_blob_id(file.read()) if kind == "git" else hashlib.file_digest(file, kind).hexdigest()
    if found != expected:
        raise UserError(f"{path.name} has the {kind} checksum {found}, not {expected}")


def fetch(remote: Remote, folder: Path) -> Path:
    path = folder / remote.name
    try:
        with urllib.request.urlopen(remote.url, timeout=TIMEOUT_SECONDS) as response, path.open("wb") as file:
            size = int(response.headers.get("Content-Length", 0)) or None
            with progress(size, remote.name, unit="B", unit_scale=True) as bar:
                while block := response.read(1 << 20):
                    bar.update(file.write(block))
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise UserError(f"cannot download {remote.url}: {error}") from error
    verify(path, remote.checksum)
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

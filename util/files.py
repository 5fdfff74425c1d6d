"""Opening files, writing them so that a crash leaves nothing half-written, and naming them so that text stays text."""

import codecs
import contextlib
import gzip
import hashlib
import io
import json
import os
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import xxhash
from filelock import FileLock

from util.errors import UserError

MAX_NAME_BYTES = 200
Stored = dict[str, Any]  # what `json` or `torch.load` gives back


def refuse_lfs_pointer(path: Path) -> None:
    with path.open("rb") as file:
        if file.read(23) == b"version https://git-lfs":
            raise UserError(f"{path}, line 1: this is a Git LFS pointer, not the file itself; run `git lfs pull`")


def _open_bytes(path: Path) -> IO[bytes] | gzip.GzipFile:
    """`a.zip` is the archive's one file, and `a.zip/b.csv` is one of several."""
    archive = next((each for each in (path, *path.parents) if each.suffix.lower() == ".zip" and each.is_file()), None)
    if not archive:
        refuse_lfs_pointer(path)
        return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")
    with zipfile.ZipFile(archive) as zipped:
        files = [name for name in zipped.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
        if len(named := [name for name in files if (archive / name).is_relative_to(path)]) != 1:
            raise UserError(
                f"{archive} is a zip archive; name one of its files as {archive}/NAME: {', '.join(files[:30])}"
            )
        return zipped.open(named[0])


@contextlib.contextmanager
def open_text(
    path: Path, encoding: str = "utf-8", errors: str = "strict", newline: str | None = ""
) -> Iterator[IO[str]]:
    """Open a plain, gzipped or zipped file."""
    try:
        codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
        with io.TextIOWrapper(_open_bytes(path), codec, errors, newline) as file:
            yield file
    except UnicodeError as error:
        raise UserError(f"{path} is not {encoding.upper()} text; save it in that encoding") from error
    except (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile) as error:
        raise UserError(f"{path} is truncated or damaged: {error}") from error


@contextlib.contextmanager
def atomic_file(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that takes the name `path` only once it is whole and on disk."""
    partial = path.with_name(f".{path.name}.part")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as file:
        file.write(text.encode())


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Stored:
    try:
        return json.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}") from error


def read_arrays(path: Path, names: Iterable[str] | None = None) -> dict[str, np.ndarray]:
    """Those of a NumPy archive: all, or the ones named."""
    try:
        with np.load(path, allow_pickle=False) as stored:
            return {name: stored[name] for name in names or stored}
    except (zipfile.BadZipFile, ValueError, EOFError, KeyError) as error:
        raise UserError(f"{path} is truncated or damaged; restore it from a copy, or make it again") from error


def _remove_abandoned(parent: Path) -> None:
    """Remove the half-filled folders of processes that were killed, whose locks the system has let go of."""
    for staged in parent.glob(".partial-*/staged"):  # made only once the lock is held
        with contextlib.suppress(OSError), FileLock(staged.with_name("lock"), timeout=0):
            shutil.rmtree(staged.parent)


@contextlib.contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Fill a folder that takes the name `path` only once it is whole. Nothing that exists is overwritten."""
    if path.exists() and (path.is_file() or any(path.iterdir())):
        raise UserError(f"{path} already exists; remove it or choose another --out")
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned(path.parent)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as scratch, FileLock(Path(scratch, "lock")):
        staged = Path(scratch, "staged")
        staged.mkdir()
        yield staged
        if path.exists():
            path.rmdir()
        staged.rename(path)


def safe_name(text: str) -> str:
    """One path component that stands for `text`; different texts get different names."""
    name = re.sub(r'[\x00-\x1f/\\:*?"<>|%@]|^\.|[. ]\Z', lambda match: f"%{ord(match[0]):02X}", text)
    if not 0 < len(os.fsencode(name)) <= MAX_NAME_BYTES:
        raise UserError(f"a name must have 1 to {MAX_NAME_BYTES} bytes, and {text[:40]!r} does not")
    return name


def digest(parts: Iterable[object]) -> str:
    """A checksum of files (given as paths), byte buffers and plain values."""
    total = xxhash.xxh3_128()
    for part in parts:
        if isinstance(part, Path):
            with part.open("rb") as file:
                while block := file.read(io.DEFAULT_BUFFER_SIZE * 64):
                    total.update(block)
        else:
            total.update(part if isinstance(part, bytes | memoryview) else repr(part).encode())
        total.update(b"\0")
    return total.hexdigest()


def git_blob_id(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()

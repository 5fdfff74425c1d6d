"""Writing files so that a crash leaves nothing half-written, and naming them so that text stays text."""

import contextlib
import io
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import xxhash

from util.errors import UserError

MAX_NAME_BYTES = 200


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


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}") from error


@contextlib.contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Fill a folder that takes the name `path` only once it is whole. Nothing that exists is overwritten."""
    if path.exists() and (path.is_file() or any(path.iterdir())):
        raise UserError(f"{path} already exists; remove it or choose another --out")
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".partial-", dir=path.parent))
    try:
        (scratch / path.name).mkdir()
        yield scratch / path.name
        if path.exists():
            path.rmdir()
        (scratch / path.name).rename(path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def safe_name(text: str) -> str:
    """One path component that stands for `text`; different texts get different names."""
    name = re.sub(r'[\x00-\x1f/\\:*?"<>|%@]|^\.|[. ]\Z', lambda match: f"%{ord(match[0]):02X}", text)
    if not 0 < len(os.fsencode(name)) <= MAX_NAME_BYTES:
        raise UserError(f"a name must have 1 to {MAX_NAME_BYTES} bytes, and {text[:40]!r} does not")
    return name


def digest(parts: Iterable[Any]) -> str:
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

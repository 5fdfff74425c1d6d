"""Results kept outside the source tree. An entry is built once, under a lock, and again if it is damaged."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import platformdirs
from filelock import FileLock

from util.errors import UserError
from util.files import atomic_file, digest, new_folder

Arrays = dict[str, np.ndarray]


def cache_root() -> Path:
    return Path(os.environ.get("CIRS_CACHE") or platformdirs.user_cache_dir("cirs"))


def _locked(entry: Path) -> contextlib.AbstractContextManager:
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(entry.with_suffix(".lock")).acquire()
    except OSError as error:
        raise UserError(
            f"cannot write the cache {entry.parent} ({error.strerror}); set CIRS_CACHE to a folder that you can write"
        ) from error


def fingerprint(arrays: Iterable[np.ndarray]) -> str:
    """A checksum of the arrays' values."""
    return digest(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data for array in arrays)[:16]


def cached_arrays(name: str, key: Iterable[object], build: Callable[[], Arrays]) -> Arrays:
    """What `build` returns, stored under the content of `key` (paths stand for their bytes)."""
    path = cache_root() / f"{name}-{digest(key)}.npz"
    with _locked(path):
        # A damaged archive fails in many ways: a bad checksum, a bad header, a bad directory entry.
        with contextlib.suppress(Exception), np.load(path, allow_pickle=False) as stored:
            return {name: stored[name] for name in stored["names"].tolist()}
        arrays = build()
        with atomic_file(path) as file:
            np.savez(file, allow_pickle=False, names=list(arrays), **arrays)
        return arrays


def cached_folder(name: str, build: Callable[[Path], None]) -> Path:
    """A folder that `build` has filled."""
    folder = cache_root() / name
    seal = folder.with_suffix(".digest")
    with _locked(folder):
        if not seal.exists() or seal.read_bytes() != digest(sorted(folder.glob("*"))).encode():
            shutil.rmtree(folder, ignore_errors=True)
            with new_folder(folder) as staged:
                build(staged)
            seal.write_text(digest(sorted(folder.glob("*"))))
    return folder

"""Measuring in a new process, whose time and peak memory are its own."""

import contextlib
import io
import multiprocessing
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def gigabytes(maxrss: int) -> float:
    return maxrss / (1e9 if sys.platform == "darwin" else 1e6)


def _quietly(function: Callable[..., T], *arguments: object) -> T:
    with contextlib.redirect_stdout(io.StringIO()):
        return function(*arguments)


def alone(function: Callable[..., T], *arguments: object) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_quietly, function, *arguments).result()

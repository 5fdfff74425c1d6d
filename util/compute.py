"""Devices, threads and seeds."""

import hashlib
import sys

import torch

from util.errors import UserError


def choose_device(cuda: int | None, *, cpu: bool = False, threads: int | None = None) -> torch.device:
    if threads:
        torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # weights that L2 shrinks towards 0 would otherwise slow every product
    if cuda is None or cpu:
        return torch.device("cpu")
    if not torch.cuda.is_available():
        print("No GPU is available: running on the CPU.", file=sys.stderr)
        return torch.device("cpu")
    if cuda >= torch.cuda.device_count():
        raise UserError(f"--cuda {cuda}: this machine's GPUs are numbered 0 to {torch.cuda.device_count() - 1}")
    return torch.device("cuda", cuda)


def reseed(seed: int, *purpose: object) -> None:
    """Start torch's random stream for one purpose, such as an epoch or a test.

    Each stream depends on the seed and the purpose alone. So tests cannot disturb training, and a resumed run draws
    what an unbroken one would.
    """
    torch.manual_seed(int.from_bytes(hashlib.sha256(repr((seed, *purpose)).encode()).digest()[:7]))

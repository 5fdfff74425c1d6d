"""Devices, threads and seeds."""

import hashlib
import shutil

import torch

from util.errors import UserError, notice

_BUILDS = (
    "PyPI's build needs CUDA 13, a driver from 580 on, and a GPU from Turing (RTX 20, T4) on. For older ones, run"
    " `pip install --force-reinstall torch==2.13.0 --index-url https://download.pytorch.org/whl/cu126`"
)


def has_usable_gpu() -> bool:
    """Says why not, if there is none."""
    if torch.cuda.is_available():
        return True
    if not shutil.which("nvidia-smi"):
        notice("No GPU is available: running on the CPU.")
    else:
        cause = f"needs a GPU and driver for CUDA {torch.version.cuda}" if torch.version.cuda else "has no CUDA"
        notice(f"Running on the CPU: an NVIDIA driver is installed, but torch {torch.__version__} {cause}. {_BUILDS}")
    return False


def check_gpu(index: int) -> None:
    if index >= torch.cuda.device_count():
        raise UserError(f"--cuda {index}: this machine's GPUs are numbered 0 to {torch.cuda.device_count() - 1}")
    major, minor = torch.cuda.get_device_capability(index)
    built = [int(name[3:].rstrip("af")) for name in torch.cuda.get_arch_list() if name.startswith("sm_")]
    if built and 10 * major + minor < min(built):
        raise UserError(
            f"--cuda {index}: this GPU has compute capability {major}.{minor}, and torch {torch.__version__} was built"
            f" for {min(built) / 10} and up. {_BUILDS}"
        )


def choose_device(cuda: int | None, *, cpu: bool = False, threads: int | None = None) -> torch.device:
    if threads:
        torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # weights that L2 shrinks towards 0 would otherwise slow every product
    # Once it has freed so large a block, glibc keeps smaller ones for reuse, rather than fetch new pages at every step.
    torch.empty(31 * 2**20, dtype=torch.uint8)
    if cuda is None or cpu or not has_usable_gpu():
        return torch.device("cpu")
    check_gpu(cuda)
    torch.cuda.set_device(cuda)  # or libraries that name no device would take memory on GPU 0
    return torch.device("cuda", cuda)


def _seed_for(seed: int, *purpose: object) -> int:
    return int.from_bytes(hashlib.sha256(repr((seed, *purpose)).encode()).digest()[:7])


def stream(seed: int, *purpose: object) -> torch.Generator:
    """A generator on the CPU for one purpose, apart from torch's own."""
    return torch.Generator().manual_seed(_seed_for(seed, *purpose))


def reseed(seed: int, *purpose: object) -> None:
    """Start torch's random stream for one purpose, such as an epoch or a test.

    Each stream depends on the seed and the purpose alone. So tests cannot disturb training, and a resumed run draws
    what an unbroken one would.
    """
    torch.manual_seed(_seed_for(seed, *purpose))

"""Files of tensors and plain values. Loading one never runs code from it."""

import gzip
import io
import warnings
import zipfile
from pathlib import Path

import torch

from util.errors import UserError
from util.files import Stored, atomic_file


def save_tensors(path: Path, value: object) -> None:
    buffer = io.BytesIO()  # torch reports a full disk obscurely, so the writing is ours
    torch.save(value, buffer)
    with atomic_file(path) as file:
        file.write(buffer.getbuffer())


def load_tensors(path: Path) -> Stored:
    content = path.read_bytes()
    try:
        stream = io.BytesIO(gzip.decompress(content) if path.suffix.lower() == ".gz" else content)
        # torch writes a checksum for each tensor, but does not read it. Files from before torch 1.6 have none.
        if zipfile.is_zipfile(stream) and (member := zipfile.ZipFile(stream).testzip()):
            raise zipfile.BadZipFile(f"{member} fails its checksum")
        stream.seek(0)
        with warnings.catch_warnings(action="ignore"):
            return torch.load(stream, map_location="cpu", weights_only=True)
    except Exception as error:  # what a damaged file raises depends on where the damage is
        raise UserError(
            f"{path} is truncated or damaged, or holds more than tensors and plain values;"
            " restore it from a copy, or download or train it again"
        ) from error


def load_weights(module: torch.nn.Module, weights: Stored, name: str) -> None:
    try:
        module.load_state_dict(weights)
    except RuntimeError as error:
        cause = " ".join(str(error).split())[:300]
        raise UserError(f"the saved weights do not fit the {name} as it is now defined: {cause}") from error

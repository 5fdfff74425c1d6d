"""Progress bars, which stay quiet when the output is not a terminal."""

from typing import Any

from tqdm import tqdm


def progress(total: int | None, label: str, **style: Any) -> tqdm:
    return tqdm(total=total, desc=label, disable=None, dynamic_ncols=True, **style)

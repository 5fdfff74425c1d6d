"""Progress bars, which stay quiet when the output is not a terminal."""

from tqdm import tqdm


def progress(total: int | None, label: str, **style: object) -> tqdm:
    return tqdm(total=total, desc=label, disable=None, dynamic_ncols=True, **style)

"""Figures in one style, drawn without a display."""

import warnings
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from util.files import atomic_file


def literal(text: str) -> str:
    """Text that Matplotlib will not read as mathematics."""
    return text.replace("$", r"\$")


def new_figure(rows: int, columns: int, title: str = "", panel: tuple[float, float] = (3.2, 2.6)) -> tuple[Figure, Any]:
    figure = Figure(figsize=(panel[0] * columns, panel[1] * rows + 0.4), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False)
    for axis in axes.flat:
        axis.spines[["top", "right"]].set_visible(False)
        axis.grid(alpha=0.25, linewidth=0.5)
        axis.set_axisbelow(True)
    if title:
        figure.suptitle(literal(title), wrap=True)
    return figure, axes


def save_figure(figure: Figure, path: Path, dpi: int = 130) -> None:
    if path.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise OSError(f"cannot write {path}: a figure's name ends in .png, .pdf or .svg")
    with atomic_file(path) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=dpi)

"""Figures in one style, drawn without a display."""

import warnings
from pathlib import Path

import numpy as np

from util.errors import notice
from util.files import atomic_file
from util.imports import long_lived

with long_lived():
    from matplotlib import font_manager, get_cachedir
    from matplotlib.figure import Figure
    from matplotlib.text import Text

# Matplotlib takes each character from the first font that has it. These come with Linux, Windows and macOS.
_CHINESE_FONTS = (
    "Noto Sans CJK SC", "Noto Sans CJK JP", "Noto Sans SC", "Source Han Sans SC", "WenQuanYi Zen Hei",
    "WenQuanYi Micro Hei", "Droid Sans Fallback", "Microsoft YaHei", "Hiragino Sans GB", "Arial Unicode MS",
)  # fmt: skip
_NO_GLYPH = (
    "some characters are drawn as boxes, for want of a font. For Chinese, Japanese or Korean, install Noto Sans CJK"
    f" (Debian's fonts-noto-cjk), then delete Matplotlib's list of fonts in {get_cachedir()}"
)


def literal(text: str) -> str:
    """Text that Matplotlib will not read as mathematics."""
    return text.replace("$", r"\$")


def new_figure(
    rows: int, columns: int, title: str = "", panel: tuple[float, float] = (3.2, 2.6)
) -> tuple[Figure, np.ndarray]:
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
    fonts = ["DejaVu Sans", *(name for name in _CHINESE_FONTS if name in font_manager.get_font_names())]
    for text in figure.findobj(Text):
        text.set_fontfamily(fonts)
    with atomic_file(path) as file, warnings.catch_warnings(record=True, action="always") as caught:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=dpi)
    for message in dict.fromkeys(_NO_GLYPH if "Glyph" in str(each.message) else str(each.message) for each in caught):
        notice(f"{path}: {message}")

"""A report's page."""

import base64
import html
import re
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from core.study import tables
from core.study.results import Group, Row
from core.study.tables import Table
from util import text_tables
from util.files import safe_name, write_text
from util.plots import save_figure

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; max-width: 1280px; margin: 2em auto; padding: 0 1em }
h2 { margin-top: 2em; border-bottom: 1px solid #ccc } h3 { margin: 1.6em 0 .3em } h2, h3 { break-after: avoid }
img { max-width: 100% } div { overflow-x: auto; margin: .6em 0 } img, table { break-inside: avoid }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums; border-block: 2px solid #222 }
th { border-bottom: 1px solid #222; vertical-align: bottom } th, td { padding: 3px 7px; text-align: right }
td { white-space: nowrap } td:first-child, th:first-child { text-align: left; white-space: normal; min-width: 9em }
td small { color: #555 } .wide td small { display: block }
tr:nth-child(even) { background: #f5f5f5 }
@media print { @page { size: landscape } body { margin: 0 } table { font-size: 9px } img { max-height: 90vh } }
"""
_WIDE = 7  # in a table with more columns, intervals go under their means, so that it fits the page


class Page:
    """The same content as HTML and as Markdown, with each named table and figure also in files of its own."""

    def __init__(self, out: Path, reference: str | None) -> None:
        self.out, self._reference = out, reference
        self.findings: list[str] = []
        self.html: list[str] = []
        self.markdown: list[str] = []

    def reference(self, rows: Sequence[Row], sweeps_own: str | None = None) -> Row:
        """The row that was asked for, if this table has it, or else the first."""
        named = (
            row
            for name in (self._reference, sweeps_own)
            for row in rows
            if name in (row.method, row.yardstick or row.method)
        )
        return next(named, rows[0])

    def text(self, text: str, level: int = 0) -> None:
        tag = f"h{level}" if level else "p"
        self.html.append(f"<{tag}>{html.escape(text)}</{tag}>")
        self.markdown.append(f"{'#' * level} {text_tables.markdown_text(text)}".strip() + "\n")

    def table(
        self, rows: Table, caption: str, name: str = "", of: Sequence[Group] = (), reference: Row | None = None
    ) -> None:
        """`of` is the runs behind it, whose seeds and epochs it states."""
        self.text(caption, 3)
        if notes := (tables.effort(of) if of else "") + (tables.about_marks(reference) if reference else ""):
            self.text(notes.removeprefix(". ") + ".")
        caption += notes
        cells = re.sub(
            r"(?<=\d) (± [\d.]+|\[[-\d.]+, [-\d.]+\])( .)?(?= *</td>)",
            r"\2 <small>\1</small>",
            text_tables.as_html(rows),
        )
        self.html.append(f'<div class="{"wide" * (len(rows[0]) > _WIDE)}">{cells}</div>')
        self.markdown.append(text_tables.markdown(rows))
        if name:
            stem = safe_name(name)
            write_text(self.out / f"{stem}.md", f"{text_tables.markdown_text(caption)}\n\n{self.markdown[-1]}")
            write_text(self.out / f"{stem}.tex", text_tables.latex(rows, caption))
            described = [[*rows[0], "Table"], *([*row, caption] for row in rows[1:])]
            write_text(self.out / f"{stem}.csv", text_tables.as_csv(described))

    def figure(self, figure: Figure, name: str) -> None:
        save_figure(figure, self.out / f"{name}.pdf", dpi=300)
        save_figure(figure, self.out / f"{name}.png")
        content = base64.b64encode((self.out / f"{name}.png").read_bytes()).decode()
        self.html.append(f'<img alt="{name}" src="data:image/png;base64,{content}">')
        self.markdown.append(f"![{name}]({name}.png)\n")

    def write(self) -> Path:
        """The findings go first, under the title."""
        head = f'<!doctype html><html lang="en"><meta charset="utf-8"><title>CIRS study</title><style>{_STYLE}</style>'
        top = Page(self.out, None)
        top.text("CIRS study", 1)
        top.text("What was found", 2)
        for finding in self.findings or ["No run has finished."]:
            top.text(finding)
        write_text(self.out / "report.md", "\n".join(top.markdown + self.markdown))
        write_text(self.out / "report.html", "\n".join([head, *top.html, *self.html, "</html>"]))
        return self.out / "report.html"

"""Rows of text as a table for a terminal, Markdown, CSV, LaTeX or HTML. Cells stay text in each."""

import csv
import io
import re
from collections.abc import Mapping, Sequence

from tabulate import tabulate

Rows = Sequence[Sequence[str]]  # the first is the header
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}", "\n": " "}
_LATEX |= {"↑": r"$\uparrow$", "↓": r"$\downarrow$"}
_LATEX |= {character: "\\" + character for character in "&%$#_{}"}


def aligned(rows: Rows) -> str:
    return tabulate(rows, tablefmt="plain", disable_numparse=True, preserve_whitespace=True)


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*|<>\[\]&$]|(?<!\w)_|_(?!\w))", r"\\\1", " ".join(text.splitlines()))


def markdown(rows: Rows) -> str:
    lines = ["| " + " | ".join(map(markdown_text, row)) + " |" for row in rows]
    return "\n".join([lines[0], "|" + "---|" * len(rows[0]), *lines[1:]]) + "\n"


def as_csv(rows: Rows) -> str:
    """A cell that a spreadsheet would run as a formula gets a leading apostrophe."""
    out = io.StringIO()
    formula = re.compile(r"(?!-[\d.]+(e-?\d+)?( ± [\d.]+)?$)\s*[=+@-]")
    csv.writer(out, lineterminator="\n").writerows([("'" if formula.match(c) else "") + c for c in row] for row in rows)
    return out.getvalue()


def latex(rows: Rows, caption: str) -> str:
    """Needs the booktabs and graphicx packages."""
    escape = str.maketrans(_LATEX)
    lines = [" & ".join(cell.translate(escape) for cell in row) + r" \\" for row in rows]
    return "\n".join([
        r"\begin{table*}", rf"\caption{{{caption.translate(escape)}}}", r"\centering",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}", r"\toprule", lines[0], r"\midrule", *lines[1:],
        r"\bottomrule", r"\end{tabular}}", r"\end{table*}", "",
    ])  # fmt: skip


def as_html(rows: Rows) -> str:
    return str(tabulate(rows[1:], rows[0], "html", disable_numparse=True, stralign=None))


def facts_text(facts: Mapping[str, object]) -> str:
    return aligned(
        [[f"  {name}", f"{value:,}" if isinstance(value, int) else str(value)] for name, value in facts.items()]
    )

"""Writing a study's tables, figures and report. It reads finished runs and nothing else."""

import base64
import functools
import html
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from core.study import figures, successors, tables
from core.study.results import Group, Results, Row, Section
from core.study.tables import Table
from environments.rules import KUAISHOU, TAOBAO
from util import text_tables
from util.files import safe_name, write_text
from util.options import shown
from util.plots import save_figure

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; max-width: 1280px; margin: 2em auto; padding: 0 1em }
h2 { margin-top: 2em; border-bottom: 1px solid #ccc } h3 { margin: 1.6em 0 .3em } h2, h3 { break-after: avoid }
img { max-width: 100% } div { overflow-x: auto; margin: .6em 0 } img, table { break-inside: avoid }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums; border-block: 2px solid #222 }
th { border-bottom: 1px solid #222; vertical-align: bottom } th, td { padding: 3px 7px; text-align: right }
td { white-space: nowrap } td:first-child, th:first-child { text-align: left; white-space: normal; min-width: 9em }
tr:nth-child(even) { background: #f5f5f5 }
@media print { @page { size: landscape } body { margin: 0 } table { font-size: 9px } img { max-height: 90vh } }
"""
_INTRODUCTION = (
    "Cells are means over seeds with 95% Student intervals, from the final test at the end of training, unless they say"
    ' "all epochs". Rule-aware greedy takes the user model\'s best choice among those that will not trigger the exit'
    " rule. One list does the same with the log's item means, Myopic with the planning reward, and Oracle with the true"
    " rewards. All are told the exit rule, and under FB they repeat videos."
)


class _Report:
    """The same content as HTML and as Markdown, with each named table and figure also in files of its own."""

    def __init__(self, out: Path) -> None:
        self.out = out
        self.html: list[str] = []
        self.markdown: list[str] = []

    def text(self, text: str, level: int = 0) -> None:
        tag = f"h{level}" if level else "p"
        self.html.append(f"<{tag}>{html.escape(text)}</{tag}>")
        self.markdown.append(f"{'#' * level} {text_tables.markdown_text(text)}".strip() + "\n")

    def table(self, rows: Table, caption: str, name: str = "", of: Sequence[Group] = ()) -> None:
        """`of` is the runs behind it, whose seeds and epochs it states."""
        caption += tables.effort(of) if of else ""
        self.text(caption, 3)
        self.html.append(f"<div>{text_tables.as_html(rows)}</div>")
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
        head = f'<!doctype html><html lang="en"><meta charset="utf-8"><title>CIRS study</title><style>{_STYLE}</style>'
        write_text(self.out / "report.md", "\n".join(self.markdown))
        write_text(self.out / "report.html", "\n".join([head, *self.html, "</html>"]))
        return self.out / "report.html"


def _setting(group: Group) -> str:
    return "{max_turn} turns, N = {num_leave_compute}, threshold {leave_threshold}".format(**group.setting)


def _main(report: _Report, groups: Sequence[Group], recipe: str, stem: str) -> None:
    report.figure(figures.learning_curves(groups, f"Figure 5: learning curves, {recipe}"), f"figure5-{stem}")
    for group in groups:
        table = tables.summary(group.rows)
        if group.source.paper:
            table = tables.beside(table, tables.published_summary(group))
        report.table(table, f"{group.source.caption}: {_setting(group)}", of=[group])
    for group in groups:
        if (group.env, group.setting["max_turn"]) == (KUAISHOU, 100):
            caption = f"Table 2: {group.source.caption}, {_setting(group)}, {recipe}"
            table = tables.table_2(group)
            if group.source.paper:
                table = tables.beside(table, tables.published_table_2(group))
            report.table(table, caption, f"table2-{stem}", [group])
            report.table(
                tables.table_2(group, over_epochs=True), f"{caption}, all epochs", f"table2-{stem}-all-epochs", [group]
            )


def _by_env(groups: Sequence[Group]) -> list[list[Group]]:
    return [some for env in (KUAISHOU, TAOBAO) if (some := [group for group in groups if group.env == env])]


def _exit_rule(report: _Report, groups: Sequence[Group], recipe: str, stem: str) -> None:
    report.figure(figures.exit_rule(_by_env(groups), f"Figure 6: exit rules, {recipe}"), f"figure6-{stem}")
    for some in _by_env(groups):
        table = tables.exit_rule(some) + (tables.published_exit_rule(some)[1:] if some[0].source.paper else [])
        report.table(table, f"{some[0].source.caption}: {some[0].setting['max_turn']} turns", of=some)


def _alpha_beta(report: _Report, groups: Sequence[Group], recipe: str, stem: str) -> None:
    report.figure(figures.alpha_beta(groups[0], f"Figure 7, {recipe}"), f"figure7-{stem}")
    report.table(
        tables.effects(groups[0].methods[0]), f"The fitted effect on {groups[0].source.caption}", of=groups[:1]
    )


def _successors(experiment: str, report: _Report, groups: Sequence[Group], recipe: str, stem: str) -> None:
    report.text(
        "A published score is one run, averaged over epochs, of a policy that sees the last 3 turns and never who the"
        " user is. Our A2C, PPO and REINFORCE have CIRS's head and planning reward."
    )
    for group in groups:
        setting = next(each for each in successors.SETTINGS[experiment] if each.paper == group.setting["paper"])
        caption = f"{setting.paper}'s setting on {group.source.caption}: {_setting(group)}"
        report.table(tables.beside_successors(group, setting), caption, f"{experiment}-{setting.paper}-{stem}", [group])
        if not group.source.paper:
            report.table(tables.published_successors(setting), "Published on other data, and not to be compared")


def _what_they_share(some: Sequence[Row], rows: Sequence[Row]) -> str:
    """One value that picks out just these rows, or else their names."""
    for key, value in some[0].varied.items():
        if key != "variant" and [row for row in rows if row.varied.get(key) == value] == list(some):
            return f"{key} {shown(value)}"
    return "; ".join(row.method for row in some)


def _sweep(report: _Report, groups: Sequence[Group], name: str) -> None:
    """A sweep may vary the rules or the model. A yardstick that then differs says which rows it stands beside."""
    methods = [row for group in groups for row in group.methods]
    beside: dict[tuple[str, str], list[Row]] = defaultdict(list)
    for row in methods:
        for yardstick in row.yardsticks():
            beside[yardstick.method, str([each["yardsticks"][yardstick.method] for each in row.results])].append(row)
    rows = list(methods)
    for (yardstick_name, _), some in beside.items():
        suffix = "" if len(some) == len(methods) else ", for " + _what_they_share(some, methods)
        rows.append(Row(yardstick_name + suffix, some[0].folders, yardstick_name))
    data = "; ".join(dict.fromkeys(row.source.caption for row in methods))
    report.table(tables.with_fit(tables.summary(rows), rows), data, name.replace(" ", "-"), groups)


def _published_apart(report: _Report, found: dict[Section, list[Group]]) -> None:
    apart: dict[str, Table] = {}
    for (experiment, _, _), groups in found.items():
        others = [group for group in groups if not group.source.paper]
        for group in others if experiment == "main" else []:
            apart[f"Published, {group.env}: {_setting(group)}"] = tables.published_summary(group)
            if (group.env, group.setting["max_turn"]) == (KUAISHOU, 100):
                apart["Published Table 2, all epochs"] = tables.published_table_2(group)
        for some in _by_env(others) if experiment == "exit-rule" else []:
            apart[f"Published, {some[0].env}: exit rules"] = tables.published_exit_rule(some)
    if apart:
        report.text("Published values, on other data", 2)
        report.text(
            "The runs above did not use the full KuaiRec or the authors' Taobao log, so these figures are on another"
            " scale and must not be compared with them. Each is one run, recomputed from the logs released with the"
            " paper (Gao et al., ACM TOIS 42(1), 2023)."
        )
    for caption, table in apart.items():
        report.table(table, caption)


def write_report(out: Path, found: Results) -> Path:
    """Returns the HTML page."""
    report = _Report(out)
    report.text("CIRS study", 1)
    report.text(_INTRODUCTION)
    if found.missing:
        report.table([["Run", "Why"], *map(list, found.missing.items())], "Runs that are missing from this report")
    writers: dict[str, Callable[..., None]] = {"main": _main, "exit-rule": _exit_rule, "alpha-beta": _alpha_beta}
    writers |= {name: functools.partial(_successors, name) for name in successors.SETTINGS}
    for section, groups in found.sections.items():
        recipe = f"{section.recipe} recipe" + ", quick" * section.quick
        beside_full = section.quick and section._replace(quick=False) in found.sections
        stem = section.recipe + "-quick" * beside_full
        report.text(f"{section.experiment}, {recipe}", 2)
        if section.quick:
            report.text("These runs were cut short by --quick. They show that the study works, not what methods reach.")
        if section in found.outdated:
            report.text("The code has changed since these runs were made. Run the study again to train them anew.")
        if section.experiment in writers:
            writers[section.experiment](report, groups, recipe, stem)
        else:
            _sweep(report, groups, f"{section.experiment} {stem}")
    _published_apart(report, found.sections)
    return report.write()

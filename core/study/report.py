"""Writing a study's tables, figures and report. It reads finished runs and nothing else."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from core.study import figures, frontier, successors, tables
from core.study.findings import finding
from core.study.page import Page
from core.study.results import Group, Results, Row, Section
from core.study.tables import Table
from environments.rules import KUAISHOU, TAOBAO
from util.errors import UserError
from util.files import write_text
from util.options import shown
from util.text_tables import as_csv

_INTRODUCTION = (
    "Cells are means over seeds, from the final test at the end of training unless they say 'all epochs'. With 3 seeds"
    " or more they have a 95% Student interval, which is given by its ends where the metric's range cuts it short."
    " Rule-aware greedy takes the user model's best choice among those that will not trigger the exit rule. One list"
    " does the same with the log's item means, Myopic with the planning reward, and Oracle with the true rewards. All"
    " are told the exit rule, and under FB they repeat videos. results.csv has every number."
)


def _setting(group: Group) -> str:
    return "{max_turn} turns, N = {num_leave_compute}, threshold {leave_threshold}".format(**group.setting)


def _main(report: Page, groups: Sequence[Group], recipe: str, stem: str) -> None:
    report.figure(figures.learning_curves(groups, f"Figure 5: learning curves, {recipe}"), f"figure5-{stem}")
    for group in groups:
        where, reference = f"{group.source.caption}: {_setting(group)}", report.reference(group.rows)
        table = tables.summary(group.rows, reference)
        if group.source.paper:
            table = tables.beside(table, tables.published_summary(group))
        report.table(table, where, of=[group], reference=reference)
        report.findings.append(finding(f"{group.source.caption}, {_setting(group)}, {recipe}", group.rows, reference))
    for group in groups:
        if (group.env, group.setting["max_turn"]) == (KUAISHOU, 100):
            caption, reference = (
                f"Table 2: {group.source.caption}, {_setting(group)}, {recipe}",
                report.reference(group.rows),
            )
            report.table(tables.table_2(group, reference), caption, f"table2-{stem}", [group], reference)
            over_epochs = tables.table_2(group, reference, over_epochs=True)
            report.table(over_epochs, f"{caption}, all epochs", f"table2-{stem}-all-epochs", [group])
            if group.source.paper:
                report.table(tables.published_table_2(group), "Published Table 2, all epochs", "table2-published")


def _by_env(groups: Sequence[Group]) -> list[list[Group]]:
    return [some for env in (KUAISHOU, TAOBAO) if (some := [group for group in groups if group.env == env])]


def _exit_rule(report: Page, groups: Sequence[Group], recipe: str, stem: str) -> None:
    report.figure(figures.exit_rule(_by_env(groups), f"Figure 6: exit rules, {recipe}"), f"figure6-{stem}")
    for some in _by_env(groups):
        references = [report.reference(group.rows) for group in some]
        table = tables.exit_rule(some, references) + (
            tables.published_exit_rule(some)[1:] if some[0].source.paper else []
        )
        caption = f"{some[0].source.caption}: {some[0].setting['max_turn']} turns"
        report.table(table, caption, of=some, reference=references[0])
        where = f"{some[-1].source.caption}, at the strictest exit rule ({_setting(some[-1])}), {recipe}"
        report.findings.append(finding(where, some[-1].rows, references[-1]))


def _alpha_beta(report: Page, groups: Sequence[Group], recipe: str, stem: str) -> None:
    report.figure(figures.alpha_beta(groups[0], f"Figure 7, {recipe}"), f"figure7-{stem}")
    report.table(
        tables.effects(groups[0].methods[0]), f"The fitted effect on {groups[0].source.caption}", of=groups[:1]
    )
    found = [each["fit"].get("evidence", {}).get("found", False) for each in groups[0].methods[0].results]
    report.findings.append(
        f"{groups[0].source.caption}, {recipe}: overexposure stands clear of its placebo"
        f" in {sum(found)} of {len(found)} seeds."
    )


def _frontier(report: Page, groups: Sequence[Group], recipe: str, stem: str) -> None:
    for group in groups:
        name, reference = f"frontier-{stem}", report.reference(group.rows)
        report.figure(figures.frontiers(group, "Reward against the filter bubble"), name)
        table = tables.summary(group.rows, reference, ("R_tra", "len_tra", "MCD", "CV", "exposure_gini", "tag_entropy"))
        report.table(table, f"The frontier on {group.source.caption}, {recipe}", name, [group], reference)
        report.findings += [frontier.verdict(group, metric) for metric in frontier.AXES]


def _successors(experiment: str, report: Page, groups: Sequence[Group], recipe: str, stem: str) -> None:
    report.text(
        "A published score is one run, averaged over epochs, of a policy that sees the last 3 turns and never who the"
        " user is."
    )
    for group in groups:
        setting = next(each for each in successors.SETTINGS[experiment] if each.paper == group.setting["paper"])
        caption = f"{setting.paper}'s setting on {group.source.caption}: {_setting(group)}"
        reference, name = report.reference(group.rows), f"{experiment}-{setting.paper}-{stem}"
        report.table(tables.beside_successors(group, setting, reference), caption, name, [group], reference)
        report.findings.append(finding(caption, group.rows, reference, setting.protocol))
        if not group.source.paper:
            report.table(tables.published_successors(setting), "Published on other data, and not to be compared")


def _what_they_share(some: Sequence[Row], rows: Sequence[Row]) -> str:
    """One value that picks out just these rows, or else their names."""
    for key, value in some[0].varied.items():
        if key != "variant" and [row for row in rows if row.varied.get(key) == value] == list(some):
            return f"{key} {shown(value)}"
    return "; ".join(row.method for row in some)


def _sweep(report: Page, groups: Sequence[Group], name: str) -> None:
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
    asked = groups[0].table
    reference = report.reference(rows, asked.get("reference"))
    report.table(
        tables.summary(rows, reference, asked.get("metrics", ())), data, name.replace(" ", "-"), groups, reference
    )
    report.findings.append(finding(f"{name} on {data}", rows, reference))


def _published_apart(report: Page, found: dict[Section, list[Group]]) -> None:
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


def write_report(out: Path, found: Results, reference: str | None = None) -> Path:
    """Returns the HTML page. `reference` names the row that the others are tested against."""
    methods = {row.method for groups in found.sections.values() for group in groups for row in group.rows}
    if reference and methods and reference not in methods:
        raise UserError(f"--reference must be one of {'; '.join(sorted(methods))}. Give it again with --report_only")
    write_text(out / "results.csv", as_csv(found.tidy()))
    report = Page(out, reference)
    report.text("How to read this", 2)
    report.text(_INTRODUCTION)
    if found.missing:
        report.table([["Run", "Why"], *map(list, found.missing.items())], "Runs that are missing from this report")
    writers: dict[str, Callable[..., None]] = {
        "main": _main,
        "exit-rule": _exit_rule,
        "alpha-beta": _alpha_beta,
        "frontier": _frontier,
    }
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

"""A study's tables, as rows of text. Cells are means over seeds with their 95% intervals."""

from collections.abc import Sequence

import numpy as np

from core.evaluation.metrics import printed
from core.evaluation.yardsticks import GREEDY, MYOPIC, ONE_LIST, ORACLE, RANDOM
from core.registry import BUILT_IN_COLUMNS
from core.study import successors
from core.study.published import published
from core.study.results import Group, Row, interval

Table = list[list[str]]
NONE = "n/a"
_YARDSTICKS_SEE = {
    RANDOM: "nothing", ONE_LIST: "the exit rule", GREEDY: "the user and the exit rule",
    MYOPIC: "the user, the session and the exit rule", ORACLE: "the true rewards and the exit rule",
}  # fmt: skip
_TABLE_2 = ("R_tra", "len_tra", "CV", "CV_turn", "MCD")


def cell(values: Sequence[float] | np.ndarray, metric: str = "R_tra") -> str:
    mean, half = interval(values)
    digits = {"R_tra": 1 if abs(mean) >= 100 else 2, "len_tra": 1, "mse": 4}.get(metric, 3)
    return f"{mean:.{digits}f}" + (f" ± {half:.{digits}f}" if len(values) > 1 else "")


def _span(values: Sequence[int]) -> str:
    return str(min(values)) + (f" to {max(values)}" if max(values) > min(values) else "")


def effort(groups: Sequence[Group]) -> str:
    """The end of a table's caption."""
    rows = [row for group in groups for row in group.methods]
    seeds = ", ".join(map(str, sorted({seed for row in rows for seed in row.seeds})))
    kinds = {"policies": [row for row in rows if row.records], "user models": [row for row in rows if not row.records]}
    spans = (f"{_span([n for row in some for n in row.epochs])} for {kind}" for kind, some in kinds.items() if some)
    return f". Seeds: {seeds}. Epochs: {', '.join(spans)}"


def _own_metrics(rows: Sequence[Row], protocol: str) -> list[str]:
    """Those that a plugin added to any of the runs."""
    names = (name for row in rows for name in printed(row.results[0]["test"].get(protocol, ())))
    return [name for name in dict.fromkeys(names) if name not in BUILT_IN_COLUMNS]


def _final(row: Row, protocol: str, metric: str) -> str:
    return cell(row.final(protocol, metric), metric) if metric in row.results[0]["test"].get(protocol, ()) else NONE


def label(row: Row) -> str:
    if row.yardstick:
        return row.method.replace(ORACLE, f"{ORACLE} (a reference, not a bound)")
    return row.method if row.results[0]["offline"] else f"{row.method} (not offline)"


def protocols(row: Row) -> list[str]:
    """Those that end by the exit rule, the headline first."""
    return [name for name in ("NX_0", "FB") if name in row.results[0]["test"]]


def _over_epochs(row: Row, protocol: str, metric: str) -> str:
    return cell(row.curves(protocol, metric).mean(1), metric) if row.records else NONE


def summary(rows: Sequence[Row]) -> Table:
    """The end of training, and for policies the average over all epochs, which is what the paper reports."""
    headline, *others = protocols(rows[0])
    columns = [(headline, "R_tra"), (headline, "len_tra")]
    columns += [(name, metric) for name in others for metric in ("R_tra", "repeat_rate")] or [(headline, "CTR")]
    columns += [(headline, metric) for metric in _own_metrics(rows, headline)]
    table = [["Method", *(f"{name} {metric}" for name, metric in columns), f"{headline} R_tra, all epochs", "Seeds"]]
    for row in rows:
        finals = (_final(row, name, metric) for name, metric in columns)
        table.append([label(row), *finals, _over_epochs(row, headline, "R_tra"), str(len(row.folders))])
    return table


def with_fit(table: Table, rows: Sequence[Row]) -> Table:
    """Adds the user models' error, if these are runs of stage 1."""
    if "fit" not in rows[0].results[0]:
        return table
    errors = (NONE if row.yardstick else cell([each["fit"]["mse"] for each in row.results], "mse") for row in rows)
    return [[*line, error] for line, error in zip(table, ["MSE", *errors], strict=True)]


def published_summary(group: Group) -> Table:
    names = protocols(group.methods[0])
    spans = {"end": published("main", group, "final"), "all epochs": published("main", group, "all")}
    table = [["Method", *(f"Published {name} R_tra, {span}" for name in names for span in spans)]]
    for method in dict.fromkeys(method for method, _ in spans["end"]):
        table.append([method, *(values[method, name]["R_tra"] for name in names for values in spans.values())])
    return table


def beside(ours: Table, theirs: Table) -> Table:
    """Two tables joined by their first column."""
    by_method = {line[0]: line[1:] for line in theirs}
    return [[*line, *by_method.get(line[0], [NONE] * (len(theirs[0]) - 1))] for line in ours]


def table_2(group: Group, *, over_epochs: bool = False) -> Table:
    """Coverage is over as many episodes as the paper plays: 100 for policies, 200 for static methods."""
    columns = [*(("FB", metric) for metric in (*_TABLE_2, "repeat_rate")), *(("NX_0", metric) for metric in _TABLE_2)]
    table = [["Method", *(f"{name} {metric}" for name, metric in columns)]]
    for row in group.rows:
        if not over_epochs:
            finals = (row.final(name, f"{metric}_sample" if "CV" in metric else metric) for name, metric in columns)
            table.append([label(row), *map(cell, finals, (metric for _, metric in columns))])
        elif row.records:
            table.append([label(row), *(_over_epochs(row, name, metric) for name, metric in columns)])
    return table


def published_table_2(group: Group) -> Table:
    values, columns = (
        published("main", group, "all"),
        [(name, metric) for name in ("FB", "NX_0") for metric in _TABLE_2],
    )
    methods = dict.fromkeys(method for method, _ in values)
    return [
        ["Method", *(f"Published {name} {metric}" for name, metric in columns)],
        *([method, *(values[method, name][metric] for name, metric in columns)] for method in methods),
    ]


def beside_successors(group: Group, setting: successors.Setting) -> Table:
    """The published column stays empty unless the data is theirs."""
    theirs, protocol = dict(successors.published(setting) if group.source.paper else {}), setting.protocol
    metrics = ("R_tra", "len_tra", *(["repeat_rate"] if protocol == "FB" else []))
    table = [["Method", "Sees", *(f"{protocol} {metric}" for metric in metrics), "Published R_tra"]]
    for row in group.rows:
        name = "CIRS, online (not offline)" if row.method == successors.ONLINE else label(row)
        sees = _YARDSTICKS_SEE.get(row.method, "") if row.yardstick else row.varied["sees"]
        table.append(
            [name, sees, *(_final(row, protocol, each) for each in metrics), _published(theirs.pop(row.method, None))]
        )
    return table + [[name, "", *[NONE] * len(metrics), _published(row)] for name, row in theirs.items()]


def _published(row: dict[str, str] | None) -> str:
    return row["R_tra"] + (f" ({row['note']})" if row["note"] else "") if row else NONE


def published_successors(setting: successors.Setting) -> Table:
    rows = successors.published(setting).items()
    return [["Method", f"Published {setting.protocol} R_tra"], *([name, _published(row)] for name, row in rows)]


def varied(groups: Sequence[Group]) -> str:
    """The rule that differs between the settings of one environment's exit-rule experiment."""
    rules = ("leave_threshold", "num_leave_compute")
    return max(rules, key=lambda rule: len({group.setting[rule] for group in groups}))


def exit_rule(groups: Sequence[Group]) -> Table:
    rule, headline = varied(groups), protocols(groups[0].methods[0])[0]
    lines: dict[str, list[str]] = {}
    for place, group in enumerate(groups):
        for row in group.rows:
            cells = {label(row): cell(row.final(headline, "R_tra"))}
            if row.records:
                cells[f"{label(row)}, all epochs"] = _over_epochs(row, headline, "R_tra")
            for name, text in cells.items():
                lines.setdefault(name, [NONE] * len(groups))[place] = text
    header = [f"{headline} R_tra", *(f"{rule} {group.setting[rule]}" for group in groups)]
    return [header, *([name, *cells] for name, cells in lines.items())]


def published_exit_rule(groups: Sequence[Group]) -> Table:
    headline, values = protocols(groups[0].methods[0])[0], [published("exit-rule", group, "all") for group in groups]
    methods = dict.fromkeys(method for method, _ in values[0])
    lines = ([f"Published {name}, all epochs", *(each[name, headline]["R_tra"] for each in values)] for name in methods)
    return [exit_rule(groups)[0], *lines]


def effects(row: Row) -> Table:
    """What stage 1 fitted of overexposure. Correlations exist only where an effect was planted."""
    fitted = [result["fit"]["effect"] for result in row.results]
    return [list(fitted[0]), [cell([each[name] for each in fitted], name) for name in fitted[0]]]

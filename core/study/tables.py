"""A study's tables, as rows of text. Cells are means over seeds with their 95% intervals."""

from collections.abc import Sequence

import numpy as np

from core.evaluation.metrics import printed
from core.evaluation.yardsticks import GREEDY, MYOPIC, ONE_LIST, ORACLE, RANDOM
from core.registry import BUILT_IN_COLUMNS
from core.study import successors
from core.study.published import published
from core.study.results import Group, Row
from core.study.statistics import ANY, LEAST_SEEDS, LEVEL, Range, holm, interval, paired_p

Table = list[list[str]]
NONE = "n/a"
ABOVE, BELOW = "↑", "↓"
_YARDSTICKS_SEE = {
    RANDOM: "nothing", ONE_LIST: "the exit rule", GREEDY: "the user and the exit rule",
    MYOPIC: "the user, the session and the exit rule", ORACLE: "the true rewards and the exit rule",
}  # fmt: skip
_TABLE_2 = ("R_tra", "len_tra", "CV", "CV_turn", "MCD")


def cell(values: Sequence[float] | np.ndarray, metric: str = "R_tra", possible: Range = ANY) -> str:
    """An interval that the metric's range cuts short on one side is given by its ends."""
    mean, low, high = interval(values, possible)
    digits = {"R_tra": 1 if abs(mean) >= 100 else 2, "len_tra": 1, "mse": 4}.get(metric, 3)
    text, below, above = (f"{each:.{digits}f}" for each in (mean, mean - low, high - mean))
    if len(values) < LEAST_SEEDS:
        return text
    return f"{text} ± {above}" if below == above else f"{text} [{low:.{digits}f}, {high:.{digits}f}]"


def differences(row: Row, reference: Row, protocol: str, metric: str) -> list[float]:
    """From the reference, for the seeds that both have."""
    if not (row.has(protocol, metric) and reference.has(protocol, metric)):
        return []
    theirs = dict(zip(reference.seeds, reference.final(protocol, metric), strict=True))
    return [
        ours - theirs[seed] for seed, ours in zip(row.seeds, row.final(protocol, metric), strict=True) if seed in theirs
    ]


def marks(rows: Sequence[Row], reference: Row, protocol: str, metric: str) -> list[str]:
    """Whether each row is above or below the reference, by a test paired by seed and corrected over the rows."""
    paired = {
        place: differences(row, reference, protocol, metric) for place, row in enumerate(rows) if row is not reference
    }
    paired = {place: each for place, each in paired.items() if len(each) >= LEAST_SEEDS}
    clear = dict(zip(paired, holm(list(map(paired_p, paired.values()))) < LEVEL, strict=True))
    return [(ABOVE if np.mean(paired[place]) > 0 else BELOW) if clear.get(place) else "" for place in range(len(rows))]


def about_marks(reference: Row) -> str:
    if len(reference.seeds) < LEAST_SEEDS:
        return f". Intervals and tests need {LEAST_SEEDS} seeds"
    test = f"paired by seed, Holm-corrected in each column, p < {LEVEL}"
    return f". {ABOVE} and {BELOW}: above or below {reference.method} ({test})"


def columns_of(rows: Sequence[Row], columns: Sequence[tuple[str, str]], reference: Row) -> Table:
    """A line for each row: its label, and a marked cell for each protocol and metric."""
    cells = (
        [
            f"{_final(row, *column)} {mark}".strip()
            for row, mark in zip(rows, marks(rows, reference, *column), strict=True)
        ]
        for column in columns
    )
    header = ["Method", *(f"{protocol} {metric.removesuffix('_sample')}" for protocol, metric in columns)]
    return [header, *map(list, zip(map(label, rows), *cells, strict=True))]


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
    return cell(row.final(protocol, metric), metric, row.possible(metric)) if row.has(protocol, metric) else NONE


def label(row: Row) -> str:
    if row.yardstick:
        return row.method.replace(ORACLE, f"{ORACLE} (a reference, not a bound)")
    if row.method == successors.ONLINE:
        return "CIRS on the true rewards (not offline)"
    return row.method if row.results[0]["offline"] else f"{row.method} (not offline)"


def _over_epochs(row: Row, protocol: str, metric: str) -> str:
    return cell(row.curves(protocol, metric).mean(1), metric, row.possible(metric)) if row.records else NONE


def summary(rows: Sequence[Row], reference: Row, metrics: Sequence[str] = ()) -> Table:
    """The end of training, and for policies the average over all epochs, which is what the paper reports.

    A metric is a name, or a protocol and a name.
    """
    headline, *others = rows[0].protocols
    usual = ["R_tra", "len_tra", *(["CV", "MCD"] if others else ["CTR"]), *_own_metrics(rows, headline)]
    usual += [f"{name} {metric}" for name in others for metric in ("R_tra", *["repeat_rate"] * (name == "FB"))]
    columns = [(words[0] if len(words) > 1 else headline, words[-1]) for words in map(str.split, metrics or usual)]
    table = columns_of(rows, columns, reference)
    if not metrics and any(row.records for row in rows):
        table = with_column(
            table, f"{headline} R_tra, all epochs", [_over_epochs(row, headline, "R_tra") for row in rows]
        )
    if not metrics and any("fit" in row.results[0] for row in rows):
        fitted = [
            None if row.yardstick or "fit" not in row.results[0] else [each["fit"]["mse"] for each in row.results]
            for row in rows
        ]
        table = with_column(table, "MSE", [cell(each, "mse", (0, np.inf)) if each else NONE for each in fitted])
    return with_column(table, "Seeds", [str(len(row.folders)) for row in rows])


def with_column(table: Table, name: str, cells: Sequence[str]) -> Table:
    return [[*line, each] for line, each in zip(table, [name, *cells], strict=True)]


def published_summary(group: Group) -> Table:
    names = group.methods[0].protocols
    spans = {"end": published("main", group, "final"), "all epochs": published("main", group, "all")}
    table = [["Method", *(f"Published {name} R_tra, {span}" for name in names for span in spans)]]
    for method in dict.fromkeys(method for method, _ in spans["end"]):
        table.append([method, *(values[method, name]["R_tra"] for name in names for values in spans.values())])
    return table


def beside(ours: Table, theirs: Table) -> Table:
    """Two tables joined by their first column."""
    by_method = {line[0]: line[1:] for line in theirs}
    return [[*line, *by_method.get(line[0], [NONE] * (len(theirs[0]) - 1))] for line in ours]


def table_2(group: Group, reference: Row, *, over_epochs: bool = False) -> Table:
    """Coverage is over as many episodes as the paper plays: 100 for policies, 200 for static methods."""
    columns = [*(("FB", metric) for metric in (*_TABLE_2, "repeat_rate")), *(("NX_0", metric) for metric in _TABLE_2)]
    if not over_epochs:
        return columns_of(
            group.rows, [(name, metric + "_sample" * ("CV" in metric)) for name, metric in columns], reference
        )
    lines = ([label(row), *(_over_epochs(row, *column) for column in columns)] for row in group.methods if row.records)
    return [["Method", *map(" ".join, columns)], *lines]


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


def beside_successors(group: Group, setting: successors.Setting, reference: Row) -> Table:
    """The published column stays empty unless the data is theirs."""
    theirs, protocol = dict(successors.published(setting) if group.source.paper else {}), setting.protocol
    metrics = ("R_tra", "len_tra", *(["repeat_rate"] if protocol == "FB" else []))
    rows, table = group.rows, columns_of(group.rows, [(protocol, metric) for metric in metrics], reference)
    table = with_column(table, "Published R_tra", [_published(theirs.pop(row.method, None)) for row in rows])
    table = with_column(table, "Sees", [row.varied.get("sees") or _YARDSTICKS_SEE[row.method] for row in rows])
    return table + [[name, *[NONE] * len(metrics), _published(row), ""] for name, row in theirs.items()]


def _published(row: dict[str, str] | None) -> str:
    return row["R_tra"] + (f" ({row['note']})" if row["note"] else "") if row else NONE


def published_successors(setting: successors.Setting) -> Table:
    rows = successors.published(setting).items()
    return [["Method", f"Published {setting.protocol} R_tra"], *([name, _published(row)] for name, row in rows)]


def varied(groups: Sequence[Group]) -> str:
    """The rule that differs between the settings of one environment's exit-rule experiment."""
    rules = ("leave_threshold", "num_leave_compute")
    return max(rules, key=lambda rule: len({group.setting[rule] for group in groups}))


def exit_rule(groups: Sequence[Group], references: Sequence[Row]) -> Table:
    rule, headline = varied(groups), groups[0].methods[0].protocols[0]
    lines: dict[str, list[str]] = {}
    for place, (group, reference) in enumerate(zip(groups, references, strict=True)):
        for row, (name, text) in zip(
            group.rows, columns_of(group.rows, [(headline, "R_tra")], reference)[1:], strict=True
        ):
            lines.setdefault(name, [NONE] * len(groups))[place] = text
            if row.records:
                lines.setdefault(f"{name}, all epochs", [NONE] * len(groups))[place] = _over_epochs(
                    row, headline, "R_tra"
                )
    return [_exit_rule_header(groups, rule, headline), *([name, *cells] for name, cells in lines.items())]


def _exit_rule_header(groups: Sequence[Group], rule: str, headline: str) -> list[str]:
    return [f"{headline} R_tra", *(f"{rule} {group.setting[rule]}" for group in groups)]


def published_exit_rule(groups: Sequence[Group]) -> Table:
    headline, values = groups[0].methods[0].protocols[0], [published("exit-rule", group, "all") for group in groups]
    methods = dict.fromkeys(method for method, _ in values[0])
    lines = ([f"Published {name}, all epochs", *(each[name, headline]["R_tra"] for each in values)] for name in methods)
    return [_exit_rule_header(groups, varied(groups), headline), *lines]


def effects(row: Row) -> Table:
    """What stage 1 fitted of overexposure. Correlations exist only where an effect was planted."""
    fitted = [result["fit"]["effect"] for result in row.results]
    return [
        list(fitted[0]),
        [
            cell([each[name] for each in fitted], name, (-1, 1) if "correlation" in name else (0, np.inf))
            for name in fitted[0]
        ],
    ]

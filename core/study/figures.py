"""The paper's Figures 5, 6 and 7, and the frontier, from a study's runs."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from core.evaluation.yardsticks import GREEDY, MYOPIC, ONE_LIST, ORACLE, RANDOM
from core.runs.saved import SavedRun
from core.study import frontier
from core.study.experiments import ABLATION, CIRS
from core.study.results import Group, Row
from core.study.statistics import interval
from core.study.tables import label, varied
from core.user_model.kuaishou import VideoModel
from environments.rules import KUAISHOU
from util.options import Values
from util.plots import literal, new_figure

_COLOURS = {
    CIRS: "#d55e00", ABLATION: "#0072b2", GREEDY: "black", ORACLE: "0.45", RANDOM: "0.7", ONE_LIST: "#a6761d",
    MYOPIC: "#1b4e37", "DeepFM": "#009e73", "IPS": "#cc79a7", "PD": "#e69f00", "DICE": "#56b4e9", "UCB": "#8c564b",
    "epsilon-greedy": "#7b3294", "MLP": "#8fb400", "MMR": "#0072b2", "DPP": "#009e73", "Softmax": "#cc79a7",
}  # fmt: skip


def _style(row: Row) -> dict[str, object]:
    dashes = "-" if row.records else "--" if row.yardstick else ":"
    layer, width = {CIRS: (4, 1.6), ABLATION: (3, 3.2)}.get(row.method, (2, 1.2))  # the two often coincide
    return {"color": _COLOURS[row.method], "linestyle": dashes, "label": label(row), "zorder": layer, "lw": width}


def _finish(figure: Figure) -> Figure:
    marks = {name: mark for axis in figure.axes for mark, name in zip(*axis.get_legend_handles_labels(), strict=True)}
    figure.legend(
        marks.values(), marks, loc="outside lower center", ncols=min(6, int(figure.get_figwidth() / 2)), frameon=False
    )
    return figure


def _with_errors(axis: Axes, x: Sequence[float], rows: Sequence[Row], protocol: str, style: Values) -> None:
    mean, low, high = np.array([interval(row.final(protocol, "R_tra"), row.possible("R_tra")) for row in rows]).T
    axis.errorbar(x, mean, np.abs([mean - low, high - mean]), marker="o", markersize=3, capsize=2, **style)


def learning_curves(groups: Sequence[Group], title: str) -> Figure:
    figure, axes = new_figure(3, len(groups), title, (3.3, 2.4))
    for column, group in zip(axes.T, groups, strict=True):
        protocol = group.methods[0].protocols[0]
        for axis, metric in zip(column, ("R_tra", "len_tra", "ctr"), strict=True):
            for row in group.rows:
                if row.records:
                    mean, *band = interval(row.curves(protocol, metric), row.possible(metric))
                    epochs = np.arange(1, len(mean) + 1)
                    axis.plot(epochs, mean, **_style(row))
                    limits = axis.dataLim.frozen()  # a band of few seeds can be huge; it must not set the scale
                    axis.fill_between(epochs, *band, color=_COLOURS[row.method], alpha=0.15, linewidth=0)
                    axis.dataLim.set(limits)
                    continue
                level = np.mean(row.final(protocol, metric))
                if row.method == ORACLE and level > 3 * axis.dataLim.y1:  # it would flatten every curve
                    axis.text(0.02, 0.98, f"Oracle: {level:.3g}", transform=axis.transAxes, va="top", color="0.3")
                else:
                    axis.axhline(level, **_style(row))
            axis.set(ylabel=f"{protocol} {metric}", ylim=(0, 1.15 * max(axis.dataLim.y1, 1e-9)))
            axis.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        column[0].set_title(literal(f"{group.source.caption}\n{group.setting['max_turn']} turns"), fontsize=10)
        column[-1].set_xlabel("epoch")
    return _finish(figure)


def exit_rule(by_env: Sequence[Sequence[Group]], title: str) -> Figure:
    figure, axes = new_figure(1, len(by_env), title, (5.2, 4))
    for axis, groups in zip(axes[0], by_env, strict=True):
        rule, protocol = varied(groups), groups[0].methods[0].protocols[0]
        points: dict[str, list[tuple[Row, float]]] = {}
        for group in groups:
            for row in group.rows:
                points.setdefault(row.method, []).append((row, group.setting[rule]))
        for line in points.values():
            _with_errors(axis, [x for _, x in line], [row for row, _ in line], protocol, _style(line[0][0]))
        axis.set(xlabel=rule, ylabel=f"{protocol} R_tra at the end", xticks=[each.setting[rule] for each in groups])
        axis.set_ylim(bottom=0)
        axis.set_title(literal(f"{groups[0].source.caption}, {groups[0].setting['max_turn']} turns"), fontsize=10)
    return _finish(figure)


def alpha_beta(group: Group, title: str) -> Figure:
    """The first seed's model. Where an effect was planted, its values are drawn too."""
    assert group.env == KUAISHOU
    row = group.methods[0]
    model = SavedRun(row.folders[0]).model
    assert isinstance(model, VideoModel)
    planted = row.results[0].get("planted")
    figure, axes = new_figure(2, 3 if planted else 1, f"{title}: {group.source.caption}", (3.4 if planted else 6, 2.8))
    sides = (("alpha", "user", model.effect.user_rows), ("beta", "video", model.effect.video_rows))
    for line, (name, kind, rows) in zip(axes, sides, strict=True):
        fitted, against = getattr(model.effect, name).numpy(), f"the {kind}'s rows in the log"
        panels = [(rows, fitted, against, f"fitted {name}")]
        if planted:
            panels.append((rows, planted[name], against, f"planted {name}"))
            panels.append((planted[name], fitted, f"planted {name}", f"fitted {name}"))
        for axis, (x, y, x_label, y_label) in zip(line, panels, strict=True):
            colour = _COLOURS[CIRS if y is fitted else ORACLE]
            axis.scatter(x, y, s=6, alpha=0.5, linewidths=0, color=colour, rasterized=True)
            axis.set(xlabel=x_label, ylabel=y_label, xscale="log" if x is rows else "linear")
            axis.set_title(f"Pearson r = {np.corrcoef(x, y)[0, 1]:.2f}", fontsize=10)
            axis.tick_params(which="minor", labelbottom=False)
    return figure


def frontiers(group: Group, title: str) -> Figure:
    figure, axes = new_figure(1, 2, f"{title}: {group.source.caption}", (4.6, 3.8))
    protocol = group.methods[0].protocols[0]
    for axis, metric in zip(axes[0], frontier.AXES, strict=True):
        for name, rows in frontier.curves(group, metric).items():
            x = [float(np.mean(row.final(protocol, metric))) for row in rows]
            _with_errors(
                axis, x, rows, protocol, {"color": _COLOURS[name], "label": name, "zorder": 2 + (name == CIRS)}
            )
        for row in group.methods[0].yardsticks():
            if row.method in (ONE_LIST, RANDOM):
                point = (np.mean(row.final(protocol, each)) for each in (metric, "R_tra"))
                axis.scatter(*point, marker="x", color=_COLOURS[row.method], label=row.method, zorder=4)
        better = "lower" if metric == "MCD" else "higher"
        axis.set(xlabel=f"{metric} ({better} is less of a bubble)", ylabel=f"{protocol} R_tra", xlim=(-0.02, 1.02))
        axis.set_ylim(bottom=0)
    return _finish(figure)

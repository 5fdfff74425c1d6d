"""`CIRS-data.py check`."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from core.datasets.options import Check
from core.user_model.evidence import Residuals, usual_gap
from environments.catalogue.dataset import load_catalogue
from environments.Coat.dataset import Coat
from environments.KuaishouRec.dataset import KuaiRec
from environments.rules import COAT, KUAISHOU, CatalogueRules
from environments.sources import DEFAULT_FOLDERS, DEMO, Source, holds_any
from environments.VirtualTaobao import data as taobao
from environments.VirtualTaobao.simulator import MAX_CLICKS
from util.errors import UserError
from util.plots import new_figure, save_figure
from util.text_tables import facts_text

_TAU_GAPS = 5  # the time constant that is looked at, in usual gaps between rows; stage 1 fits its own
_BINS = 10


class Summary(NamedTuple):
    source: Source
    facts: Mapping[str, object]
    distributions: dict[str, np.ndarray]
    residuals: Residuals | None = None


def _catalogue(env: str, folder: str | None) -> Summary:
    data = load_catalogue(CatalogueRules(env=env, data=folder))
    log, catalogue, observed = data.log, data.catalogue, data.matrix[~np.isnan(data.matrix)]
    users, videos = len(catalogue.user_ids), len(catalogue.video_ids)
    distinct = log.without_copies()
    copies = len(log.user) - len(distinct.user)
    facts: dict[str, object] = {
        **{"users": users, "videos": videos, "tags": len(catalogue.tag_names), "log rows": len(log.user)},
        "log density (rows / cells)": f"{len(log.user) / users / videos:.2%}",
        "time span": log.time_span or "none",
        "mean reward in the log": f"{log.reward.mean(dtype=np.float64):.4f}",
        "environment": "{:,} users x {:,} videos".format(*data.matrix.shape),
        "environment density": f"{observed.size / data.matrix.size:.2%}",
        "mean reward in the environment": f"{observed.mean(dtype=np.float64):.4f}",
        "median duration": f"{np.median(catalogue.duration):.2f} s" if catalogue.duration.any() else "none",
        "log rows that copy another, time included (counted once, unless --keep_copies)": copies,
        "other log rows that share an instant (they have no order)": int(distinct.tied().sum()),
        **data.notes,
    }
    distributions = {
        "reward in the log": log.reward,
        "reward in the environment": observed,
        "log rows a user": np.bincount(log.user),
        "log rows a video": np.bincount(log.video),
        "videos a tag": catalogue.tags.sum(0),
    }
    if not log.has_times:
        return Summary(data.source, facts | {"overexposure": "cannot be seen without times"}, distributions)
    residuals = Residuals(distinct, catalogue.tags, tau := _TAU_GAPS * usual_gap(distinct))
    facts[f"overexposure, at tau {tau:.3g} s"] = str(residuals.evidence())
    return Summary(data.source, facts, distributions, residuals)


def _taobao(folder: str | None) -> Summary:
    data = taobao.load_taobao(folder)
    log = data.log
    starts = np.union1d([0], np.flatnonzero(log.page == 0))
    facts = {
        **{"pages": len(log.page), "sessions": len(starts), "mean clicks a page": f"{log.clicks.mean():.4f}"},
        "weights": f"{log.action.min():.2f} to {log.action.max():.2f}",
        "pages with over 10 clicks (kept as 10)": int((log.clicks > MAX_CLICKS).sum()),
    }
    distributions = {
        "clicks a page": log.clicks,
        "pages a session": np.diff(starts, append=len(log.page)),
        "length of the action": np.linalg.norm(log.action, axis=1),
    }
    return Summary(data.source, facts, distributions)


def _overexposure_figure(source: Source, residuals: Residuals) -> Figure:
    """Mean feedback in tenths of the rows by exposure, with twice its standard error."""
    figure, axes = new_figure(1, 1, source.caption, (6.4, 4))
    for name, exposure, colour in ("the log", residuals.real, "#d55e00"), ("placebo", residuals.placebo, "0.5"):
        tenths = [rows for rows in np.array_split(exposure.argsort(), _BINS) if len(rows)]
        x, y = ([values[rows].mean() for rows in tenths] for values in (exposure, residuals.feedback))
        error = [2 * residuals.feedback[rows].std() / len(rows) ** 0.5 for rows in tenths]
        axes[0, 0].errorbar(x, y, error, marker="o", markersize=4, capsize=2, color=colour, label=name)
    axes[0, 0].set(
        xlabel="recent exposure to the same tags, within user and item", ylabel="feedback, within user and item"
    )
    axes[0, 0].legend(frameon=False)
    return figure


def check(options: Check) -> None:
    readers: dict[str, tuple[Mapping[str, tuple[str, ...]], Callable[[str | None], Summary]]] = {
        "kuaishou": (KuaiRec.files, functools.partial(_catalogue, KUAISHOU)),
        "taobao": (taobao.FILES, _taobao),
        "coat": (Coat.files, functools.partial(_catalogue, COAT)),
    }
    folders = DEFAULT_FOLDERS if options.data is None else () if options.data == DEMO else (options.data,)
    present = [
        name
        for name, (files, _) in readers.items()
        if (options.data in (None, DEMO) and name != "coat") or any(holds_any(each, files) for each in folders)
    ]
    if not present:
        raise UserError(f"--data {options.data}: it has neither KuaiRec's files, VirtualTaobao's nor Coat's")
    for name in present:
        source, facts, distributions, residuals = readers[name][1](options.data)
        print(f"{name.title()}: {source.caption}, fingerprint {source.fingerprint}")
        print(facts_text(facts))
        figure, axes = new_figure(1, len(distributions), source.caption)
        for axis, (label, values) in zip(axes[0], distributions.items(), strict=True):
            axis.stairs(*np.histogram(values, bins=40), fill=True)
            axis.set(xlabel=label, ylabel="count", yscale="log")
        Path(options.out).mkdir(parents=True, exist_ok=True)
        save_figure(figure, path := Path(options.out, f"data-check-{name}.png"))
        print(f"Drew {path}")
        if residuals:
            save_figure(
                _overexposure_figure(source, residuals),
                path := Path(options.out, f"data-check-{name}-overexposure.png"),
            )
            print(f"Drew {path}")

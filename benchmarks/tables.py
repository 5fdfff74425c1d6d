"""Prints the tables of docs/performance.md for this machine."""

import dataclasses
import os
import platform
import sys
import tempfile
from pathlib import Path

from benchmarks import commands
from benchmarks import measurements as measure
from benchmarks.commands import ROOT
from benchmarks.measurements import Measured
from benchmarks.processes import alone
from environments.rules import KUAISHOU, TAOBAO
from util import flags
from util.options import Options, option
from util.text_tables import markdown

RECIPES = ("tuned", "paper")
NO_EXITS = {"leave_threshold": 100}


class Benchmark(Options):
    """Measure speed and memory. It takes some minutes, and 2 GB of temporary files."""

    taobao_data: str = option("demo", "VirtualTaobao's simulator and a log")
    cuda: int | None = option(None, "train on this GPU", low=0)
    commands: bool = option(False, "in place of the usual tables, time everyday commands as a whole")
    beside: str | None = option(None, "with --commands, another checkout to time as well")
    kuaishou_data: str = option("demo", "with --commands, a catalogue")
    large: bool = option(False, "in place of the usual tables, time whole commands at KuaiRand's size")


def _peer(name: str, data: str) -> Measured:
    from benchmarks.peer import stock_tianshou

    return stock_tianshou(name, data)


def _generate(folder: Path, changes: dict[str, int]) -> None:
    from environments.KuaishouRec import demo

    folder.mkdir()
    demo.write_data(folder, dataclasses.replace(demo.SIZES["full"], **changes), folder.name, seed=0)


def _trained_and_served(data: str, out: str) -> Measured:
    from core import api

    model = api.fit(KUAISHOU, data=data, out=out, message="wide", epoch=1)
    return measure.serving(api.plan(model, message="wide", epoch=1).path, "all")


def _memory(measured: Measured) -> str:
    return f", in {measured['memory']:.1f} GB" if "memory" in measured else ""


def _rate(measured: Measured) -> str:
    rounded = float(format(measured["rate"], ".3g"))
    return f"{rounded:,.0f}{_memory(measured)}"


def _time(measured: Measured) -> str:
    return f"{measured['seconds']:.2g} s{_memory(measured)}"


class _Bench:
    def __init__(self, options: Benchmark, scratch: Path) -> None:
        self.options, self.scratch, self.out = options, scratch, str(scratch / "runs")
        self.peak = alone(measure.matrix_rate)["rate"]
        self.full = self.data("full")

    def data(self, name: str, **changes: int) -> str:
        alone(_generate, self.scratch / name, changes)
        return str(self.scratch / name)

    def fit(self, env: str, data: str, message: str, **given: object) -> Measured:
        given = {"out": self.out, "data": data, "message": message, "cuda": self.options.cuda, **given}
        return alone(measure.user_model, env, given)

    def plan(self, env: str, model: str, epochs: int, **given: object) -> Measured:
        given = {"out": self.out, "read_message": model, "exit_rule": "paper", "cuda": self.options.cuda, **given}
        return alone(measure.policy, env, given, epochs)

    def training(self) -> list[list[str]]:
        taobao = self.options.taobao_data
        self.videos = {
            each: self.fit(KUAISHOU, self.full, each, recipe=each, epoch=2 - RECIPES.index(each)) for each in RECIPES
        }
        pages = {each: self.fit(TAOBAO, taobao, each, recipe=each) for each in RECIPES}

        def planned(env: str, **given: object) -> dict[str, Measured]:
            return {each: self.plan(env, each, 10, recipe=each, **given) for each in RECIPES}

        work = (
            ("Taobao RL, 50 turns, steps/s", 1082, planned(TAOBAO)),
            ("Kuaishou RL, 30 turns, steps/s", 1411, planned(KUAISHOU)),
            ("Kuaishou RL, 100 full turns, steps/s", 127, planned(KUAISHOU, max_turn=100, **NO_EXITS)),
            ("Kuaishou stage 1, rows/s a model", 72_000, self.videos),
            ("Taobao stage 1, rows/s a model", 30_000, pages),
        )
        rows = [["Work", "Recipe", "Authors' code (recorded)", "Ours", "Ratio", "Ceiling", "Distance from it"]]
        for name, theirs, ours in work:
            for recipe, each in ours.items():
                ceiling = self.peak / each["operations"]
                ratios = f"{each['rate'] / theirs:.0f}x", _rate({"rate": ceiling}), f"{ceiling / each['rate']:.1f}x"
                rows.append([name, recipe, f"{theirs:,}", _rate(each), *ratios])
        return rows

    def interfaces(self, first_load: Measured) -> list[list[str]]:
        rows = [
            ["Work", "Authors' code (recorded)", "Ours"],
            ["Kuaishou: first load and exposure", "560 s, in 8 GB", _time(first_load)],
            ["Kuaishou: later loads, with exposure", "", _time(alone(measure.loading, self.full))],
            *(
                [f"Kuaishou stage 1 evaluation, {name}", "36 s", f"{each['seconds']:.2g} s"]
                for name, each in self.videos.items()
            ),
        ]
        for name, data, theirs in ((TAOBAO, self.options.taobao_data, "9,400"), (KUAISHOU, self.full, "470,000")):
            rows.append(
                [
                    f"{name}, make_vec with 1,024 episodes, steps/s",
                    theirs,
                    _rate(alone(measure.gym_steps, name, data, 1024)),
                ]
            )
            rows.append([f"{name}, make, steps/s", "", _rate(alone(measure.gym_steps, name, data, None))])
            rows.append([f"{name}, stock Tianshou PPO, training steps/s", "", _rate(alone(_peer, name, data))])
        for script in ("CIRS-RL-taobao.py", "CIRS-RL-kuaishou.py"):
            arguments = "--out", self.out, "--read_message", "tuned", "--epoch", "1"
            rows.append(
                [
                    f"{script}, start to first epoch",
                    "7 to 27 s",
                    _time(measure.first_line(ROOT / script, *arguments)),
                ]
            )
        rows.append(["--help", "", _time(measure.first_line(ROOT / "CIRS-RL-kuaishou.py", "--help"))])
        served = alone(measure.serving, Path(self.out, KUAISHOU, "CIRS", "CIRS"))
        rows.append(["core.api: one user with 30 turns of history", "", f"{1000 * served['seconds']:.2g} ms"])
        return [*rows, ["the same, among 100,000 videos", "", f"{1000 * self.serving_many():.2g} ms"]]

    def serving_many(self) -> float:
        data = self.data("wide", users=500, videos=100_000, rows=1_000_000, env_users=50)
        return alone(_trained_and_served, data, self.out)["seconds"]

    def growth(self, first_load: Measured) -> list[list[str]]:
        tenth = self.data("tenth", users=718, rows=1_253_081, env_users=141)
        small_load = alone(measure.loading, tenth)
        for videos in (3000, 30_000):
            data = self.data(
                str(videos), users=1000, videos=2 * videos, rows=1_000_000, env_users=300, env_videos=videos
            )
            self.fit(KUAISHOU, data, str(videos), epoch=1)

        def rl(model: str = "tuned", **given: object) -> str:
            return _rate(self.plan(KUAISHOU, model, 3, **NO_EXITS, **given))

        usual = rl()
        return [
            ["Ten times the (Kuaishou, tuned)", "Before", "After"],
            ["catalogue, 3,000 to 30,000: RL steps/s", rl("3000"), rl("30000")],
            ["turns, 30 to 300: RL steps/s", usual, rl(max_turn=300)],
            ["episodes a collection, 100 to 1,000: RL steps/s", usual, rl(episode_per_collect=1000)],
            ["log, 1.25M to 12.5M rows: first load", _time(small_load), _time(first_load)],
            ["log: stage 1 rows/s", _rate(self.fit(KUAISHOU, tenth, "tenth", epoch=2)), _rate(self.videos["tuned"])],
        ]


def main() -> None:
    options = Benchmark(**flags.parse_or_help(Benchmark, sys.argv[1:], "python -m benchmarks"))
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["CIRS_CACHE"] = str(Path(scratch, "cache"))
        if options.large:
            print(markdown(commands.large(Path(scratch))))
            return
        if options.commands:
            checkouts = {"Beside": Path(options.beside).resolve()} if options.beside else {}
            data = options.kuaishou_data, options.taobao_data
            print(markdown(commands.everyday(Path(scratch), checkouts | {"Ours": ROOT}, *data)))
            return
        bench = _Bench(options, Path(scratch))
        print(
            f"{platform.machine()}, {os.cpu_count()} cores, {bench.peak / 1e9:.0f} GFLOP/s in float32 matrix products"
        )
        print(f"Kuaishou: the full-size demo (synthetic). Taobao: {options.taobao_data}\n", flush=True)
        first_load = alone(measure.loading, bench.full)
        for table in (bench.training, lambda: bench.interfaces(first_load), lambda: bench.growth(first_load)):
            print(markdown(table()), flush=True)

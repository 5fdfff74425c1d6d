"""`sh install.sh demo`: CIRS beside its ablation and the yardsticks, on both synthetic demo sets."""

from core import api
from environments.rules import KUAISHOU, TAOBAO
from environments.sources import DEMO
from util.errors import run_or_exit
from util.options import Values
from util.text_tables import aligned

_WORLDS: dict[str, tuple[str, Values]] = {TAOBAO: ("FB", {}), KUAISHOU: ("NX_0", {"satiation": True})}
_METHODS: dict[str, tuple[str, Values]] = {"CIRS": ("demo", {}), "CIRS w/o CI": ("demo-ablation", {"tau": 0})}
_ABOUT = """
Reward an episode (R_tra), tested in the world that wrote each log. The Kuaishou demo's users tire of repeated tags, in
the log and in this test; the Taobao demo's never do. All yardsticks but Random are told the exit rule, and Oracle sees
the true rewards."""


def main() -> None:
    columns: dict[str, dict[str, float]] = {}
    for env, (protocol, world) in _WORLDS.items():
        runs = {}
        for name, (message, method) in _METHODS.items():
            model = api.fit(env, data=DEMO, message=message, **method)
            runs[name] = api.plan(model, message=message, epoch=3, **method, **world)
            print(f"Trained {name} on {env}, into {runs[name].path}", flush=True)
        result = runs["CIRS"].result
        tests = {name: run.result["test"] for name, run in runs.items()} | result["yardsticks"]
        columns[f"{runs['CIRS'].scores['data'][0]}, {protocol}"] = {
            name: test[protocol]["R_tra"] for name, test in tests.items()
        }
    methods = max(columns.values(), key=len)
    rows = [[name, *(f"{each[name]:.1f}" if name in each else "n/a" for each in columns.values())] for name in methods]
    print(f"{_ABOUT}\n\n{aligned([['', *columns], *rows])}")


if __name__ == "__main__":
    run_or_exit(main)

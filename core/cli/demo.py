"""`sh install.sh demo`: CIRS beside its ablation and the yardsticks, on both synthetic demo sets."""

import joblib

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


def _train(name: str) -> dict[str, api.Run]:
    (message, method), runs = _METHODS[name], {}
    for env, (_, world) in _WORLDS.items():
        model = api.fit(env, data=DEMO, message=message, **method, **world)
        runs[env] = api.plan(model, message=message, epoch=3, **method, **world)
        print(f"Trained {name} on {env}, into {runs[env].path}", flush=True)
    return runs


def main() -> None:
    trained = joblib.Parallel(len(_METHODS))(map(joblib.delayed(_train), _METHODS))
    columns: dict[str, dict[str, float]] = {}
    for env, (protocol, _) in _WORLDS.items():
        runs = {name: by_env[env] for name, by_env in zip(_METHODS, trained, strict=True)}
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

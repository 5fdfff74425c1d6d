"""`sh install.sh demo`: both stages on both synthetic demo sets, with short training."""

from core import api
from core.evaluation.yardsticks import GREEDY, ORACLE, RANDOM
from environments.rules import KUAISHOU, TAOBAO
from environments.sources import DEMO
from util.errors import run_or_exit
from util.text_tables import aligned


def main() -> None:
    rows = [["data", "protocol", "CIRS", RANDOM, GREEDY, f"{ORACLE} (a reference)"]]
    for env, protocol in ((TAOBAO, "FB"), (KUAISHOU, "NX_0")):
        model = api.fit(env, data=DEMO, message="demo", epoch=10, verbose=True)
        policy = api.plan(model, message="demo", epoch=10, verbose=True)
        print(f"Saved in {policy.path}")
        scores = policy.scores.query("protocol == @protocol")
        rows.append([scores["data"].iloc[0], protocol, *(f"{reward:.1f}" for reward in scores["R_tra"])])
    print(f"\nReward an episode (R_tra)\n{aligned(rows)}")


if __name__ == "__main__":
    run_or_exit(main)

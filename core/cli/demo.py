"""`sh install.sh demo`: both stages on both synthetic demo sets, with short training."""

from core.options import KuaishouFit, KuaishouPlan, TaobaoFit, TaobaoPlan
from core.tasks.base import GREEDY, ORACLE, RANDOM
from core.training import train
from environments.sources import DEMO
from util.errors import run_or_exit
from util.text_tables import aligned


def main() -> None:
    rows = [["data (synthetic)", "protocol", "CIRS", RANDOM, GREEDY, f"{ORACLE} (a reference)"]]
    shared = {"data": DEMO, "message": "demo", "epoch": 10}
    for fit, plan, protocol in ((TaobaoFit, TaobaoPlan, "FB"), (KuaishouFit, KuaishouPlan, "NX_0")):
        train(fit, shared)
        folder, result = train(plan, {**shared, "read_message": "demo"})
        print(f"Saved in {folder.path}")
        tests = (result["test"], *(result["yardsticks"][name] for name in (RANDOM, GREEDY, ORACLE)))
        rows.append([result["data"]["name"], protocol, *(f"{test[protocol]['R_tra']:.1f}" for test in tests)])
    print(f"\nReward an episode (R_tra)\n{aligned(rows)}")


if __name__ == "__main__":
    run_or_exit(main)

"""When a policy has stopped improving. Only its return in the planning environment is read, never a test."""

from core.config.options import PlanOptions, RunOptions
from util.runs import Record

_MIN_DELTA = 0.01  # relative; an epoch's mean return varies by about so much with the users that it drew


def has_converged(options: RunOptions, records: list[Record]) -> bool:
    """None of the last `patience` epochs has clearly beaten the best one before them."""
    if not isinstance(options, PlanOptions) or not options.patience or vars(options).get("online"):
        return False
    returns = [record["train"]["R_tra"] for record in records if "R_tra" in record["train"]]
    earlier, latest = returns[: -options.patience], returns[-options.patience :]
    return bool(earlier) and max(latest) <= max(earlier) + _MIN_DELTA * abs(max(earlier))

"""When training is over. Only validation rows and the planning return are read, never a test."""

from core.config.options import FitOptions, PlanOptions, RunOptions
from core.user_model.fitter import has_converged
from util.files import Stored

_MIN_DELTA = 0.01  # relative; an epoch's mean return varies by about so much with the users that it drew


def _policy_has_converged(options: PlanOptions, returns: list[float]) -> bool:
    """None of the last `patience` epochs has clearly beaten the best one before them."""
    if not options.patience or vars(options).get("online"):
        return False
    earlier, latest = returns[: -options.patience], returns[-options.patience :]
    return bool(earlier) and max(latest) <= max(earlier) + _MIN_DELTA * abs(max(earlier))


def is_trained(options: RunOptions, checkpoint: Stored) -> bool:
    if len(checkpoint["records"]) >= options.epoch:
        return True
    if isinstance(options, FitOptions):
        return has_converged(options, checkpoint)
    assert isinstance(options, PlanOptions)
    trained = (record["train"] for record in checkpoint["records"])
    return _policy_has_converged(options, [each["R_tra"] for each in trained if "R_tra" in each])

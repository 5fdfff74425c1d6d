"""A test's scores as a table for the terminal."""

import pandas as pd

from core.evaluation.metrics import printed
from util.text_tables import aligned


def score_table(scores: pd.DataFrame) -> str:
    columns = [name for name in printed(scores) if name not in ("method", "protocol", "data", "R_tra")]
    rows = [["protocol", "method", "R_tra ± s.e.", *columns]]
    for row in scores.to_dict("records"):
        reward = f"{row['R_tra']:.2f} ± {row['R_tra_se']:.2f}"
        rows.append([row["protocol"], row["method"], reward, *(f"{row[name]:.3f}" for name in columns)])
    return f"{aligned(rows)}\nAll yardsticks but Random are told the exit rule. Oracle is a reference, not a bound."

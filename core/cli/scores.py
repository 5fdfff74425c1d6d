"""A test's scores as a table for the terminal."""

from typing import Any

from util.text_tables import aligned

_COLUMNS = ("len_tra", "ctr", "CTR", "CV", "MCD", "repeat_rate", "diversity", "novelty")


def score_table(name: str, result: dict[str, Any]) -> str:
    if not result["offline"]:
        name += " (online, not offline)"
    methods = {name: result["test"], **result["yardsticks"]}
    columns = [column for column in _COLUMNS if column in next(iter(result["test"].values()))]
    rows = [["protocol", "method", "R_tra ± s.e.", *columns]]
    for protocol in result["test"]:
        for method, scores in methods.items():
            metrics = scores[protocol]
            reward = f"{metrics['R_tra']:.2f} ± {metrics['R_tra_se']:.2f}"
            rows.append([protocol, method, reward, *(f"{metrics[column]:.3f}" for column in columns)])
    lines = [aligned(rows), "Rule-aware greedy and Oracle are told the exit rule. Oracle is a reference, not a bound."]
    if fit := result.get("fit"):
        values = {"mse": fit["mse"], "mae": fit["mae"], **fit.get("effect", {})}
        lines.append("Fit: " + ", ".join(f"{key} {value:.4g}" for key, value in values.items()))
    return "\n".join(lines)

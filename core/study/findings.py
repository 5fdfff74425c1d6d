"""What a table shows, in a sentence or two."""

from collections.abc import Sequence

import numpy as np

from core.evaluation.yardsticks import ORACLE
from core.study import tables
from core.study.results import Row
from core.study.statistics import LEAST_SEEDS


def finding(where: str, rows: Sequence[Row], reference: Row, protocol: str | None = None) -> str:
    """The reference beside the best other method and the best simple rule. What sees the true rewards is left out."""
    protocol = protocol or reference.protocols[0]
    marks = dict(zip(map(id, rows), tables.marks(rows, reference, protocol, "R_tra"), strict=True))

    def reward(row: Row) -> float:
        return float(np.mean(row.final(protocol, "R_tra")))

    def compared(row: Row) -> str:
        if len(tables.differences(row, reference, protocol, "R_tra")) < LEAST_SEEDS:
            return "too few seeds to compare"
        return {tables.ABOVE: "clearly higher", tables.BELOW: "clearly lower"}.get(
            marks[id(row)], "no clear difference"
        )

    others = [row for row in rows if row is not reference and row.yardstick != ORACLE and row.has(protocol, "R_tra")]
    kinds = {
        "other method": [row for row in others if not row.yardstick and row.results[0]["offline"]],
        "simple rule": [row for row in others if row.yardstick],
    }
    best = {kind: max(some, key=reward) for kind, some in kinds.items() if some}
    rest = (
        f" The best {kind} is {row.method}, with {reward(row):.2f} ({compared(row)})." for kind, row in best.items()
    )
    return f"{where}: {reference.method} earns {reward(reference):.2f} under {protocol}.{''.join(rest)}"

"""The paper's results, for setting beside ours.

`published.csv` holds figures recomputed from the logs that the authors released with their code
(github.com/chongminggao/CIRS-codes; Gao et al., ACM TOIS 42(1), 2023). Each is one run. `epochs` is `final` for the
last tenth of training, and `all` for the average over epochs that the paper prints.
"""

import csv
import functools
from importlib import resources

from core.study.results import Group


@functools.cache
def _rows() -> list[dict[str, str]]:
    return list(csv.DictReader(resources.files("core.study").joinpath("published.csv").read_text().splitlines()))


def published(experiment: str, group: Group, epochs: str) -> dict[tuple[str, str], dict[str, str]]:
    """The published metrics of a group's setting, by method and protocol."""
    wanted = {"experiment": experiment, "env": group.env, "epochs": epochs, **group.setting}
    rows = (row for row in _rows() if all(row[name] == str(value) for name, value in wanted.items()))
    return {(row["method"], row["protocol"]): row for row in rows}

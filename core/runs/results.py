"""A finished run, as a notebook sees it."""

import contextlib
import glob
import os
from pathlib import Path

import pandas as pd

from core.evaluation.metrics import printed
from core.runs.migrations import read_config
from environments.sources import Source
from util.errors import UserError
from util.files import Stored, read_json
from util.runs import RunFolder, flatten


def score_frame(method: str, result: Stored) -> pd.DataFrame:
    """The content of a `result.json`, with a row for each protocol and each of the method and its yardsticks."""
    methods = [(method if result["offline"] else f"{method} (online, not offline)", result["test"])]
    methods += result["yardsticks"].items()
    rows = [
        {"method": name, "protocol": protocol, **tests[protocol], "data": Source(**result["data"]).caption}
        for protocol in result["test"]
        for name, tests in methods
    ]
    return pd.DataFrame(rows, columns=list(dict.fromkeys([*printed(rows[0]), *rows[0]])))


class Run(os.PathLike[str]):
    """A run's folder. If a later run takes its name, this object follows it to where it was moved."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).absolute()
        self._started = RunFolder(self._path).read_config()["started"]

    @property
    def path(self) -> Path:
        for path in (self._path, *self._path.parent.glob(f"{glob.escape(self._path.name)}@*")):
            with contextlib.suppress(UserError):
                if RunFolder(path).read_config()["started"] == self._started:
                    return path
        raise UserError(f"the run that was in {self._path} is gone")

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self._path)!r})"

    @property
    def options(self) -> Stored:
        return read_config(RunFolder(self.path))["options"]

    @property
    def result(self) -> Stored:
        """The content of `result.json`."""
        folder = RunFolder(self.path)
        if not folder.result.exists():
            raise UserError(f"{folder.path} is unfinished; wait for it, or finish it with resume=True")
        return read_json(folder.result)

    @property
    def scores(self) -> pd.DataFrame:
        """The final test, as `evaluate` gives it."""
        options = self.options
        return score_frame(options.get("model_name") or options["user_model_name"], self.result)

    @property
    def history(self) -> pd.DataFrame:
        """A row an epoch: what training reported, and the watched test as `test/<protocol>/<metric>`."""
        records = RunFolder(self.path).read_records()
        return pd.DataFrame(
            {"epoch": each["epoch"], **each["train"], **flatten(each["test"], "test/")} for each in records
        )

"""`CIRS-data.py build`: an environment from someone's log.

Its rewards are a given matrix, or else the estimates of a model that is fitted on rows which stage 1 never sees: those
of a test log, or half of the log's (user, item) pairs. A tenth of those pairs is held out to measure the model's error.
"""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import torch

from core.datasets import estimates
from core.datasets.inputs import Inputs, Tags
from core.datasets.options import Build
from environments.catalogue import assembly
from environments.catalogue.assembly import Matrix
from environments.catalogue.data import Catalogue, Log
from environments.sources import LABEL_FILE
from util.errors import UserError, notice
from util.files import Stored, new_folder, write_json
from util.text_tables import facts_text

LEAST_PAIRS = 100
USUAL_USERS, USUAL_ITEMS = 1000, 2000
_LEAST_GAIN = 0.02  # of the completing model's error over a constant's, below which the environment is mostly noise


def _commonest(column: np.ndarray, count: int | None, among: np.ndarray) -> np.ndarray:
    rows = np.bincount(column, minlength=among.max() + 1)[among]
    return np.sort(among[np.argsort(-rows, kind="stable")[:count]])


class _Builder:
    def __init__(self, inputs: Inputs) -> None:
        self.inputs, self.options, self.facts = inputs, inputs.options, inputs.facts
        self.tags = inputs.tags()
        rows = {role: inputs.log(role, self.tags) for role in ("log", "test_log") if getattr(self.options, role)}
        for role, each in rows.items():
            if (pairs := len(each.drop_duplicates(["user", "item"]))) < LEAST_PAIRS:
                read = facts_text(self.facts).replace("\n", "; ")
                raise UserError(
                    f"the {role} has {pairs} distinct pairs, and {LEAST_PAIRS} are needed: {' '.join(read.split())}"
                )
        self.matrix = inputs.matrix(rows["log"]) if self.options.matrix else None
        users, items, _ = self.matrix or ((), (), None)
        self.user_ids, self.item_ids = (
            assembly.vocabulary(map(str, [*more, *(name for each in rows.values() for name in each[key].unique())]))
            for key, more in (("user", users), ("item", items))
        )
        self.attributes = inputs.user_attributes()
        self.clicks = {role: "reward" not in each or each["reward"].nunique() == 1 for role, each in rows.items()}
        if idle := [role for role, each in rows.items() if "reward" in each and not each["reward"].any()]:
            raise UserError(f"all feedback in the {idle[0]} is 0; if every row is a click, give --feedback_column none")
        self._compare(rows)
        self.logs = {role: self._numbered(each, self.clicks[role]) for role, each in rows.items()}
        self.label: Stored = {
            "estimated": not self.matrix,
            "clicks": self.clicks["log"],
            "model_labelled": not self.tags,
        }

    def _compare(self, rows: dict[str, pd.DataFrame]) -> None:
        """The log's ids with those of the other tables, which may be spelled otherwise or be the wrong way round."""

        def among(key: str, names: Iterable[object]) -> int:
            return int((assembly.indices(rows["log"][key].unique(), assembly.vocabulary(map(str, names))) >= 0).sum())

        if self.attributes is not None:
            self.facts["log users with attributes"] = among("user", self.attributes.index)
        if self.matrix or "test_log" in rows:
            role = "matrix" if self.matrix else "test_log"
            users, items = self.matrix[:2] if self.matrix else (rows[role][key].unique() for key in ("user", "item"))
            shared = among("user", users), among("item", items)
            if not shared[1] or sum(shared) < 0.9 * (among("user", items) + among("item", users)):
                raise UserError(
                    f"--{role} has {shared[0]:,} of the log's users and {shared[1]:,} of its items; is it transposed?"
                )
            self.facts[f"{role} has, of the log's"] = "{:,} users and {:,} items".format(*shared)
            if not shared[0]:
                notice(f"--{role} has none of the log's users, so all of its own are new. Are their ids spelled alike?")

    def _numbered(self, rows: pd.DataFrame, clicks: bool) -> Log:
        user, item = (
            assembly.row_indices(rows["user"], self.user_ids),
            assembly.row_indices(rows["item"], self.item_ids),
        )
        reward = np.ones(len(rows), np.float32) if clicks else rows["reward"].to_numpy()
        log = Log(user, item, reward, rows["time"].to_numpy() if "time" in rows else np.full(len(rows), np.nan))
        return log.rows(assembly.log_order(*vars(log).values()))

    def _lots(self, log: Log) -> np.ndarray:
        """For each row a number from 0 to 1, which is the same for the rows of one pair."""
        pairs, pair = np.unique(log.user.astype(np.int64) * len(self.item_ids) + log.video, return_inverse=True)
        return (np.random.default_rng(self.options.seed).permutation(len(pairs)) / len(pairs))[pair]

    def _part(self, role: str, kept: np.ndarray) -> Log:
        log, sizes = self.logs[role], (len(self.user_ids), len(self.item_ids))
        return (
            estimates.with_stand_ins(log.rows(kept), log, *sizes, self.options.seed)
            if self.clicks[role]
            else log.rows(kept)
        )

    def _tags(self, log: Log) -> Tags:
        if self.tags:
            return self.inputs.commonest_tags(self.tags, self.item_ids)
        seen = log.rows(log.reward > 0) if self.clicks["log"] else log
        found = estimates.clusters(
            seen, len(self.user_ids), len(self.item_ids), self.options.clusters, self.options.seed
        )
        return {
            str(item): [f"cluster {number + 1}"] for item, number in zip(self.item_ids.tolist(), found, strict=True)
        }

    def _catalogue(self, log: Log, truth: Log) -> Catalogue:
        options, users, items = self.options, np.unique(truth.user), np.unique(truth.video)
        if self.matrix:
            users, items = (
                assembly.indices(self.matrix.users, self.user_ids),
                assembly.indices(self.matrix.items, self.item_ids),
            )
        users = _commonest(truth.user, options.users or (None if self.matrix else USUAL_USERS), users)
        items = _commonest(truth.video, options.items or (None if self.matrix else USUAL_ITEMS), items)
        assembly.check_matrix_size(len(users), len(items))
        return Catalogue(
            self.user_ids,
            self.item_ids,
            *assembly.tag_matrix(self.item_ids, self._tags(log), "the table of tags"),
            np.zeros(len(self.item_ids), np.float32),
            users,
            items,
            **assembly.attribute_arrays("user", self.attributes, self.user_ids),
        )

    def _given(self, matrix: Matrix) -> np.ndarray:
        kept = self.catalogue.env_user_ids, self.catalogue.env_video_ids[:-1]
        if (len(kept[0]), len(kept[1])) != matrix.reward.shape:
            rows, columns = assembly.indices(matrix.users, kept[0]) >= 0, assembly.indices(matrix.items, kept[1]) >= 0
            matrix = Matrix(
                np.array(matrix.users)[rows], np.array(matrix.items)[columns], matrix.reward[np.ix_(rows, columns)]
            )
        environment, unobserved = assembly.environment_arrays(matrix, self.user_ids, self.item_ids)
        self.facts["rewards"] = f"those of the matrix; {unobserved:,} cells are unobserved, and pay 0"
        return environment["matrix"]

    def _estimated(self, role: str, lot: np.ndarray) -> np.ndarray:
        """From the rows whose lot is 0 or more."""
        fitted, held_out = (self._part(role, kept).without_copies() for kept in (lot >= 0.1, (lot >= 0) & (lot < 0.1)))
        model = estimates.fit_completion(self.catalogue, fitted, self.options.seed)
        predicted = model.interest(torch.from_numpy(held_out.user), torch.from_numpy(held_out.video)).numpy()
        rmse, constant = (
            float(np.sqrt(np.mean((each - held_out.reward) ** 2))) for each in (predicted, fitted.reward.mean())
        )
        self.label["held_out"] = {"rmse": rmse, "rmse_of_the_mean": constant, "rows": len(held_out.user)}
        self.label["uninformative"] = rmse > (1 - _LEAST_GAIN) * constant
        self.facts["rewards"] = (
            f"estimates; RMSE {rmse:.4f} on {len(predicted):,} held-out rows (a constant's: {constant:.4f})"
        )
        return estimates.completed(model, self.logs[role].rows(lot >= 0).without_copies())

    def build(self, folder: Path) -> None:
        role = "test_log" if self.options.test_log else "log"
        lot, is_split = self._lots(self.logs[role]), not (self.matrix or self.options.test_log)
        log = self._part("log", lot < 0.5 if is_split else np.ones(len(self.logs["log"].user), bool))
        self.catalogue = self._catalogue(log, self.logs[role])
        self._describe(log)
        matrix = self._given(self.matrix) if self.matrix else self._estimated(role, 2 * lot - 1 if is_split else lot)
        self._write(folder, log, matrix)

    def _describe(self, stage_1: Log) -> None:
        log, catalogue = self.logs["log"], self.catalogue
        counts = pd.Series(catalogue.tags.sum(0), catalogue.tag_names).nlargest(8)
        self.facts |= {
            "users": len(np.unique(log.user)),
            "items": len(np.unique(log.video)),
            "rows": len(log.user),
            "time span": log.time_span or "none, so overexposure cannot be learned; see --time_column",
            "feedback": f"{log.reward.min():g} to {log.reward.max():g}, mean {log.reward.mean():.3g}",
            "tags": f"{len(catalogue.tag_names):,}"
            + ("" if self.tags else ", model-labelled: clusters of the log's items"),
            "commonest tags (items)": ", ".join(f"{str(tag)!r} ({count:,})" for tag, count in counts.items()),
            "rows for stage 1": len(stage_1.user),
            "environment": f"{len(catalogue.env_users):,} users x {len(catalogue.env_videos):,} items",
        }
        if self.clicks["log"]:
            self.facts["feedback"] = "every row is a click, worth 1; as many pairs never seen stand in for 0"

    def _write(self, folder: Path, log: Log, matrix: np.ndarray) -> None:
        catalogue = self.catalogue
        rows = {
            "user_id": pa.array(catalogue.user_ids).take(log.user),
            "video_id": pa.array(catalogue.video_ids).take(log.video),
            "watch_ratio": log.reward,
            "timestamp": pa.array(log.time, from_pandas=True),
        }
        pyarrow.csv.write_csv(pa.table(rows), folder / "big_matrix.csv")
        np.savez(
            folder / "small_matrix.npz", users=catalogue.env_user_ids, items=catalogue.env_video_ids[:-1], reward=matrix
        )
        tags = [json.dumps(catalogue.tag_names[row].tolist(), ensure_ascii=False) for row in catalogue.tags]
        pyarrow.csv.write_csv(pa.table({"video_id": catalogue.video_ids, "feat": tags}), folder / "item_categories.csv")
        if self.attributes is not None:
            used = assembly.indices(self.attributes.index, self.user_ids) >= 0
            self.attributes[used].to_csv(folder / "user_attributes.csv")


def build_set(options: Build, frames: Mapping[str, pd.DataFrame | np.ndarray]) -> str:
    """Returns what was understood of the input, for a reader."""
    out = Path(options.out)
    with new_folder(out) as staged, torch.random.fork_rng(devices=[]):
        builder = _Builder(Inputs(options, frames))
        builder.build(staged)
        write_json(staged / LABEL_FILE, {"name": out.resolve().name, **builder.label, "facts": builder.facts})
    if builder.label.get("uninformative"):
        notice(f"The completing model barely beats a constant, so the environment in {out} cannot tell methods apart.")
    return f"{facts_text(builder.facts)}\nBuilt {out}. Train on it with --data {out}"


def build(options: Build) -> None:
    print(build_set(options, {}))

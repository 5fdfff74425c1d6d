"""`CIRS-data.py build`: an environment from a sparse log.

The log's (user, item) pairs are split at random. Half become the log that stage 1 sees. The others, which it never
sees, fit the model that completes the environment's matrix, apart from a tenth of them that measure its error.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import torch

from core.config.options import CatalogueFit
from core.config.recipes import TUNED
from core.datasets.options import Build
from core.user_model.fitter import Fitter
from core.user_model.kuaishou import VideoModel
from environments.catalogue import assembly
from environments.catalogue.data import MAX_REWARD, Catalogue, Log
from environments.catalogue.tags import read_tags
from environments.rules import KUAISHOU
from environments.sources import LABEL_FILE
from util.compute import reseed
from util.errors import UserError
from util.files import new_folder, write_json
from util.tables import Column, Table

LEAST_ROWS = 100
_ITEMS = ("item_id", "movie_id", "video_id", "item")


def _names(chosen: str | None, *usual: str) -> tuple[str, ...]:
    return (chosen,) if chosen else usual


def _feedback(table: Table, options: Build) -> np.ndarray:
    values = table.columns["feedback"]
    low, high = options.rescale or (0, MAX_REWARD)
    if (outside := (values < low) | (values > high)).any():
        cause = f"{outside.sum():,} rows have feedback outside {low:g}..{high:g}"
        if not options.clip:
            first = int(outside.argmax())
            raise table.error(first, f"{cause}, such as {values[first]:g}; give --rescale LOW HIGH, or --clip")
        print(f"{cause}; they are clipped.")
    return ((values.clip(low, high) - low) * (MAX_REWARD / (high - low))).astype(np.float32)


def _read(options: Build) -> tuple[Catalogue, Log]:
    items = _names(options.item_column, *_ITEMS)
    tag_column = Column(_names(options.tag_column, "tags", "genres", "feat", "tag"), "text")
    tags = read_tags(Path(options.tags), Column((*items, *_ITEMS), "label"), tag_column)
    times = _names(options.time_column, "timestamp", "time", "datetime", "date")
    columns = {
        "user": Column(_names(options.user_column, "user_id", "user"), "label"),
        "item": Column(items, "label"),
        "feedback": Column(_names(options.feedback_column, "rating", "feedback", "watch_ratio"), "number"),
        "time": Column(times, "time", required=bool(options.time_column)),
    }
    table = Table(Path(options.log), columns)
    reward, time = _feedback(table, options), table.columns.get("time", np.full(table.rows, np.nan))
    user_ids = assembly.vocabulary(table.columns["user"].names)
    video_ids = assembly.vocabulary(name for name in table.columns["item"].names if assembly.plain_id(name) in tags)
    user, video = assembly.indices(table.columns["user"], user_ids), assembly.indices(table.columns["item"], video_ids)
    if (video < 0).any():
        print(f"{(video < 0).sum():,} rows are left out: their items are not in {options.tags}.")
    order = assembly.log_order(user, video, reward, time)
    order = order[video[order] >= 0]
    if len(order) < LEAST_ROWS:
        raise UserError(f"{options.log} has {len(order)} rows whose items have tags; at least {LEAST_ROWS} are needed")
    log = Log(user[order], video[order], reward[order], time[order])

    def commonest(column: np.ndarray, count: int) -> np.ndarray:
        rows = np.bincount(column)
        return np.sort(np.argsort(-rows, kind="stable")[: min(count, np.count_nonzero(rows))])

    env_users, env_videos = commonest(log.user, options.users), commonest(log.video, options.items)
    assembly.check_matrix_size(len(env_users), len(env_videos))
    tag_names, tag_table = assembly.tag_matrix(video_ids, tags, options.tags)
    duration = np.zeros(len(video_ids), np.float32)
    return Catalogue(user_ids, video_ids, tag_names, tag_table, duration, env_users, env_videos), log


def _fit(catalogue: Catalogue, log: Log, seed: int) -> VideoModel:
    options = VideoModel.Options(**TUNED[CatalogueFit], env=KUAISHOU, user_model_name="DeepFM", tau=0, seed=seed)
    reseed(seed, "completion")
    fitter = Fitter(VideoModel(options, catalogue), log)
    for epoch in range(1, options.epoch + 1):
        if not fitter.finished:
            fitter.train_epoch(epoch)
            fitter.review()
    assert isinstance(fitter.best, VideoModel)
    return fitter.best


def _completed(model: VideoModel, known: Log) -> np.ndarray:
    """The model's estimates, with the mean feedback in the cells that have some."""
    catalogue, matrix = model.catalogue, model.matrix.numpy()
    inside = np.isin(known.user, catalogue.env_users) & np.isin(known.video, catalogue.env_videos)
    row = np.searchsorted(catalogue.env_users, known.user[inside])
    column = np.searchsorted(catalogue.env_videos, known.video[inside])
    cells, group = np.unique(row * matrix.shape[1] + column, return_inverse=True)
    matrix.flat[cells] = np.bincount(group, known.reward[inside]) / np.bincount(group)
    return matrix


def _write(folder: Path, catalogue: Catalogue, log: Log, matrix: np.ndarray) -> None:
    def write(name: str, user: np.ndarray, video: np.ndarray, **columns: object) -> None:
        ids = {
            "user_id": pa.array(catalogue.user_ids).take(user),
            "video_id": pa.array(catalogue.video_ids).take(video),
        }
        pyarrow.csv.write_csv(pa.table({**ids, **columns}), folder / name)

    write("big_matrix.csv", log.user, log.video, watch_ratio=log.reward, timestamp=pa.array(log.time, from_pandas=True))
    users, videos = catalogue.env_users, catalogue.env_videos
    write(
        "small_matrix.csv", users.repeat(len(videos)), np.tile(videos, len(users)), watch_ratio=matrix.ravel().round(4)
    )
    tags = ["|" + "|".join(map(str, catalogue.tag_names[row])) + "|" for row in catalogue.tags]
    pyarrow.csv.write_csv(pa.table({"video_id": catalogue.video_ids, "feat": tags}), folder / "item_categories.csv")


def build(options: Build) -> None:
    out = Path(options.out)
    with new_folder(out) as staged:
        catalogue, log = _read(options)
        pairs, pair = np.unique(log.user.astype(np.int64) * len(catalogue.video_ids) + log.video, return_inverse=True)
        lot = (np.random.default_rng(options.seed).permutation(len(pairs)) / len(pairs))[pair]
        if len(pairs) < LEAST_ROWS:
            raise UserError(f"{options.log} has {len(pairs)} distinct pairs; at least {LEAST_ROWS} are needed")
        fitted, held_out = (log.rows(kept).without_copies() for kept in (lot >= 0.55, (lot >= 0.5) & (lot < 0.55)))
        model = _fit(catalogue, fitted, options.seed)
        predicted = model.interest(torch.from_numpy(held_out.user), torch.from_numpy(held_out.video)).numpy()
        rmse, constant = (
            float(np.sqrt(np.mean((each - held_out.reward) ** 2))) for each in (predicted, fitted.reward.mean())
        )
        _write(staged, catalogue, log.rows(lot < 0.5), _completed(model, log.rows(lot >= 0.5).without_copies()))
        error = {"rmse": rmse, "rmse_of_the_mean": constant, "rows": len(held_out.user)}
        write_json(staged / LABEL_FILE, {"name": out.resolve().name, "estimated": True, "held_out": error})
    print(f"Built {out}: {len(catalogue.env_users):,} users x {len(catalogue.env_videos):,} items in the environment.")
    print(
        f"Its rewards are estimates. RMSE on {error['rows']:,} held-out rows: {rmse:.4f} (the mean's: {constant:.4f})."
    )
    if not log.has_times:
        print("No time column was found, so overexposure cannot be learned from this log; see --time_column.")

"""A run's folder: one writer at a time, nothing destroyed, and every file whole at every moment."""

import contextlib
import io
import itertools
import json
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from filelock import FileLock, Timeout

from util.errors import UserError
from util.files import Stored, atomic_file, read_json, safe_name, write_text

FORMAT_VERSION = 3
Record = Stored  # of one epoch


def flatten(record: Record, prefix: str = "") -> dict[str, float]:
    """{"test": {"FB": {"ctr": 1}}} as {"test/FB/ctr": 1}."""
    flat = {}
    for key, value in record.items():
        if isinstance(value, dict):
            flat.update(flatten(value, f"{prefix}{key}/"))
        elif isinstance(value, int | float):
            flat[prefix + key] = value
    return flat


def _events(records: list[Record]) -> bytes:
    """TensorBoard's encoding of the records. Its usual writer has a thread of its own, which hides a full disk."""
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    buffer = io.BytesIO()
    for record in records:
        event = Event(step=record["epoch"], wall_time=record["time"])
        for tag, value in flatten(record).items():
            if tag not in ("epoch", "time"):
                event.summary.value.add(tag=tag, simple_value=value)
        RecordWriter(buffer).write(event.SerializeToString())
    return buffer.getvalue()


def _lines(records: list[Record]) -> str:
    return "".join(json.dumps(record) + "\n" for record in records)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.json"
        self.checkpoint = path / "checkpoint.pt"
        self.metrics = path / "metrics.jsonl"
        self.events = path / "events.out.tfevents.cirs"
        self.curves = path / "curves.png"
        self.log = path / "log.npz"
        self.episodes = path / "episodes.npz"
        self.result = path / "result.json"  # written last: it marks a finished run

    @classmethod
    def named(cls, out: str | Path, *names: str) -> "RunFolder":
        return cls(Path(out).joinpath(*map(safe_name, names)))

    def weights(self, epoch: int) -> Path:
        return self.path / f"weights-{epoch}.pt"

    def read_config(self) -> Stored:
        if not self.config.is_file():
            raise UserError(f"{self.path} is not a run: it has no {self.config.name}")
        config = read_json(self.config)
        if isinstance(config, dict) and config.get("format_version", 0) > FORMAT_VERSION:
            raise UserError(f"{self.path} was written by a later release of CIRS; upgrade to open it")
        if not isinstance(config, dict) or not {"format_version", "stage", "started", "data", "options"} <= set(config):
            raise UserError(f"{self.config} was not written by CIRS")
        return config

    def read_records(self) -> list[Record]:
        lines = self.metrics.read_text().splitlines(keepends=True) if self.metrics.exists() else []
        return [json.loads(line) for line in lines if line.endswith("\n")]

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the right to write this run. The system lets go of it when the process dies."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self.path.with_name(f".{self.path.name}.lock")).acquire(timeout=0)
        except Timeout:
            raise UserError(f"another process is writing {self.path}; wait for it or use another --message") from None
        with held:
            yield

    def make_room(self) -> Path | None:
        """Leave an empty folder. An earlier run moves aside, under a name with its start time, which is returned."""
        aside = None
        if self.path.exists() and any(self.path.iterdir()):
            try:
                started = datetime.fromisoformat(self.read_config()["started"])
            except UserError:
                started = datetime.fromtimestamp(self.path.stat().st_mtime)
            stem = f"{self.path.name}@{started:%Y-%m-%d_%H-%M-%S}"
            names = (stem if count == 1 else f"{stem}_{count}" for count in itertools.count(1))
            aside = next(path for path in map(self.path.with_name, names) if not path.exists())
            self.path.rename(aside)
        self.path.mkdir(exist_ok=True)
        return aside

    def rewrite_records(self, records: list[Record]) -> None:
        write_text(self.metrics, _lines(records))
        with atomic_file(self.events) as file:
            file.write(_events(records))

    def append_record(self, record: Record) -> None:
        for path, content in ((self.metrics, _lines([record]).encode()), (self.events, _events([record]))):
            with path.open("ab") as file:
                file.write(content)

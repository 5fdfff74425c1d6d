"""The options of `CIRS-data.py`'s commands."""

from util.errors import UserError
from util.options import Options, option


class Download(Options):
    """Download a data set, check it and unpack it."""

    name: str = option(
        "", "paper is the CIRS archive plus the simulator", choices=("taobao", "kuairec", "paper"), positional=True
    )
    out: str | None = option(None, "folder to create; auto is data/NAME")
    mirror: str | None = option(None, "address of a folder that holds the same files (https://... or file://...)")


class Check(Options):
    """Say what a folder's data holds, and draw its main distributions."""

    data: str | None = option(None, "folder that holds the data, or `demo`; auto is what the scripts would use")
    out: str = option(".", "folder for the figures")


class Generate(Options):
    """Write synthetic data in the official formats."""

    name: str = option("", "the environment", choices=("taobao", "kuaishou"), positional=True)
    out: str | None = option(None, "folder to create; auto is demo-data/NAME")
    seed: int = option(0, "seed of the data", low=0, high=2**32)
    rows: int | None = option(None, "rows of the log; auto is the size's own", low=10_000, high=200_000_000)
    size: str = option("small", "full is the real data's size", choices=("small", "full"))
    strength: float | None = option(None, "Kuaishou: strength of the planted overexposure; auto is 0.6", low=0)
    simulator: str | None = option(None, "Taobao: folder of the simulator to roll the log out of; auto makes one")
    behaviour: str | None = option(
        None, "Taobao: the logging policy; auto is uniform", choices=("uniform", "narrow", "good")
    )

    def check(self) -> None:
        for name in ("strength",) if self.name == "taobao" else ("simulator", "behaviour"):
            if getattr(self, name) is not None:
                raise UserError(f"--{name} does not apply to {self.name}")


class Build(Options):
    """Turn your own interaction log into a data set for the Kuaishou scripts."""

    log: str = option("", "CSV, TSV or Parquet with user, item, feedback and optionally time", positional=True)
    tags: str = option("", "table of each item's tags, as [27, 9] or Action|Comedy", positional=True)
    out: str = option("own-data", "folder to create")
    user_column: str | None = option(None, "header of the user; auto is user_id or user")
    item_column: str | None = option(
        None, "header of the item in both files; auto is item_id, movie_id, video_id, item"
    )
    feedback_column: str | None = option(None, "header of the feedback; auto is rating, feedback or watch_ratio")
    time_column: str | None = option(None, "header of the time; auto is timestamp, time, datetime or date, if any")
    tag_column: str | None = option(None, "header of the tags; auto is tags, genres, feat or tag")
    rescale: tuple[float, ...] = option((), "LOW HIGH: map feedback in that range linearly to 0..5")
    clip: bool = option(False, "cut feedback to its range, instead of refusing what lies outside")
    users: int = option(1000, "the environment keeps this many of the most active users", low=1)
    items: int = option(2000, "and this many of the most popular items", low=2)
    seed: int = option(0, "seed of the split and of the model", low=0)

    def check(self) -> None:
        if self.rescale and not (len(self.rescale) == 2 and self.rescale[0] < self.rescale[1]):
            raise UserError("--rescale takes two numbers, LOW and a larger HIGH")

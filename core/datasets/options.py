"""The options of `CIRS-data.py`'s commands."""

import re

from util.errors import UserError
from util.options import Options, option

_DIRECTIVES = "YymbBdjaAHIpMSfzZ"


class Download(Options):
    """Download a data set, check it and unpack it."""

    name: str = option(
        "",
        "paper is the CIRS archive plus the simulator",
        choices=("taobao", "kuairec", "coat", "paper"),
        positional=True,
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

    log: str = option("", "table of user, item, and optionally feedback and time", positional=True)
    tags: str | None = option(None, "table of each item's tags; without it, items are clustered", positional=True)
    out: str = option("own-data", "folder to create")
    matrix: str | None = option(None, "the true feedback of nearly every pair: a long or wide table, or .npy")
    test_log: str | None = option(None, "a uniformly sampled log, from which the environment's rewards are estimated")
    user_features: str | None = option(None, "table of users' attributes")
    user_column: str | None = option(None, "header of the user, or its place from 1; auto knows the usual ones")
    item_column: str | None = option(None, "the same for the item")
    feedback_column: str | None = option(None, "the same for the feedback; `none` makes every row a click")
    time_column: str | None = option(None, "the same for the time; DATE+CLOCK joins two, and `none` reads no time")
    tag_column: str | None = option(None, "the same for the tags")
    tag_item_column: str | None = option(None, "the same for the item in the table of tags")
    tag_separator: str | None = option(None, "what stands between tags; auto reads lists, |, commas and semicolons")
    time_format: str | None = option(None, "spelling of the times, such as '%d/%m/%Y %H:%M'; %s is plain seconds")
    encoding: str = option("utf-8", "of the text files, such as latin-1")
    feedback_values: tuple[str, ...] = option((), "numbers for feedback that is words: view=1 purchase=5")
    missing: tuple[float, ...] = option((), "feedback that means none, such as -1; those rows are left out")
    rescale: tuple[float, ...] = option((), "LOW HIGH: map feedback in that range linearly to 0..5")
    clip: bool = option(False, "cut feedback to its range, instead of refusing what lies outside")
    first_id: int | None = option(None, "id of the first row and column of a --matrix that has no ids", choices=(0, 1))
    users: int | None = option(
        None, "the environment keeps this many of the most active users; auto is 1,000, or all of a --matrix", low=1
    )
    items: int | None = option(None, "and this many of the most popular items; auto is 2,000, or all", low=2)
    clusters: int = option(20, "tags to make, if there is no table of them", low=2, high=1000)
    seed: int = option(0, "seed of the split and of the models", low=0, high=2**32 - 1)

    def check(self) -> None:
        if self.rescale and not (len(self.rescale) == 2 and self.rescale[0] < self.rescale[1]):
            raise UserError("--rescale takes two numbers, LOW and a larger HIGH")
        if self.matrix and self.test_log:
            raise UserError("--matrix and --test_log both give the environment's rewards; choose one")
        if not all(re.fullmatch(r".+=-?\d+(\.\d+)?", each) for each in self.feedback_values):
            raise UserError("--feedback_values takes WORD=NUMBER pairs, such as view=1 purchase=5")
        directives = re.findall("%(.?)", self.time_format or "")
        if self.time_format != "%s" and not (
            len(set(directives)) == len(directives) and set(directives) <= set(_DIRECTIVES)
        ):
            raise UserError(f"--time_format takes each of {' '.join('%' + each for each in _DIRECTIVES)} at most once")
        try:
            "".encode(self.encoding)
        except LookupError:
            raise UserError(f"--encoding {self.encoding} is unknown; usual ones are latin-1, cp1252 and gbk") from None

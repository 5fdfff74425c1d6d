"""Which columns of someone's tables hold what: by flags, by the usual headers, or by place where there is no header."""

import re

import pandas as pd

from core.datasets.options import Build
from environments.catalogue.tags import NO, YES
from util.cells import NOTHING
from util.errors import UserError
from util.tables import Table, plain_header

# In order of preference. They are those of MovieLens, RecBole, Amazon, KuaiRec, KuaiRand and shops' event logs.
USERS = ("user_id", "user", "uid", "reviewer_id", "visitor_id", "customer_id", "client_id", "member_id")
ITEMS = (
    "item_id", "movie_id", "video_id", "item", "iid", "photo_id", "product_id", "parent_asin", "asin", "book_id",
    "isbn", "article_id", "track_id", "song_id", "artist_id", "business_id", "stock_code", "sku",
)  # fmt: skip
FEEDBACK = (
    "rating", "feedback", "watch_ratio", "reward", "overall", "stars", "score", "book_rating", "is_click", "click",
    "clicked", "label",
)  # fmt: skip
TIMES = (
    "timestamp", "time_ms", "timestamp_ms", "unix_review_time", "unix_time", "ts", "datetime", "event_time",
    "created_at", "invoice_date", "time", "date",
)  # fmt: skip
TAGS = ("tags", "genres", "feat", "tag", "genre", "categories", "category", "class", "category_code", "feature_index")
_EVENTS = ("event", "event_type", "behavior_type", "behavior", "action")  # feedback only with --feedback_values
INDICES = ("id", "index", "__index_level_0__")  # the last two are what pandas calls an index without a name
NONE = "none"


def wanted_headers(options: Build) -> list[str]:
    given = (value for name, value in vars(options).items() if name.endswith("_column") and value)
    return ["id", *USERS, *ITEMS, *FEEDBACK, *TIMES, *TAGS, *(name for value in given for name in value.split("+"))]


def _chosen(table: Table, flag: str, given: str | None, usual: tuple[str, ...], place: int) -> list[int]:
    names = (given,) if given else usual if table.has_header else (str(place),)
    return table.require(*names, fix=f"; name it with --{flag}")


def _numbers(table: Table, place: int) -> pd.Series:
    text = table.sample[place].str.lower().replace({"true": "1", "false": "0"})
    return pd.to_numeric(text[~text.isin(NOTHING)].str.replace(",", "."), errors="coerce")


def _time(table: Table, given: str | None) -> list[int]:
    if given:
        names = [] if given == NONE else [given] if table.find(given) else given.split("+")
        return [place for name in names for place in table.require(name, fix="; check --time_column")]
    found, date = table.find(*TIMES), table.find("date")
    if date and found != date and len(sample := table.sample[found[0]]):
        if sample.str.match(r"\d\d?:\d\d").all():
            return date + found
        if sample.str.fullmatch(r"\d{1,6}(\.\d*)?").all():
            clock = table.header[found[0]]
            raise UserError(
                f"{table.name}: {clock} has small numbers, such as {sample.iloc[0]}. If they are the time of day, give"
                f" --time_column date+{clock} with a --time_format such as '%Y-%m-%d %H%M'; or else --time_column date"
            )
    return found


def _by_place(table: Table, options: Build, taken: list[int]) -> tuple[list[int], list[int]]:
    """Feedback and time in a file without a header, from the columns that no flag has named."""
    rest = [place for place in range(len(table.header)) if place not in taken]
    feedback = [] if options.feedback_column else [each for each in rest if _numbers(table, each).abs().max() < 1e6]
    time = [] if options.time_column else [each for each in rest if not _numbers(table, each).abs().max() < 1e6]
    if len(feedback) > 1 or len(time) > 1:
        raise UserError(
            f"{table.name} has no header; give the places of its columns, from 1, with --user_column, --item_column,"
            " --feedback_column and --time_column"
        )
    return feedback, time


def _refuse_unnamed_feedback(table: Table, taken: list[int]) -> None:
    """Ratings under an unknown header must not pass for clicks."""
    for place, name in enumerate(table.header):
        if place not in taken and name and not re.search(r"id$|^unnamed|^index", plain_header(name)):
            values = _numbers(table, place)
            if values.notna().all() and values.nunique() > 1 and values.abs().max() <= 10:
                raise UserError(
                    f"{table.name} has no column of feedback that is known, but {name} may be one; give"
                    f" --feedback_column {name!r}, or --feedback_column {NONE} if every row is a click"
                )


def log_columns(table: Table, options: Build) -> dict[str, list[int]]:
    """The places of user, item, feedback and time. The last two may have none."""
    swapped = options.item_column == "1" or options.user_column == "2"
    user = _chosen(table, "user_column", options.user_column, USERS, 1 + swapped)
    item = _chosen(table, "item_column", options.item_column, ITEMS, 2 - swapped)
    time, given = _time(table, options.time_column), options.feedback_column
    if given:
        feedback = [] if given == NONE else table.require(given, fix="; check --feedback_column")
    else:
        feedback = table.find(*(_EVENTS if options.feedback_values else ()), *FEEDBACK)
    if not table.has_header:
        more = _by_place(table, options, user + item + time + feedback)
        feedback, time = feedback or more[0], time or more[1]
    elif not (feedback or given):
        _refuse_unnamed_feedback(table, user + item + time)
    if len(set(taken := user + item + time + feedback)) < len(taken):
        raise UserError(f"{table.name}: one column cannot be two of user, item, feedback and time")
    if options.feedback_values and not feedback:
        raise UserError(f"{table.name}: name the column that --feedback_values is for with --feedback_column")
    return {"user": user, "item": item, "feedback": feedback, "time": time}


def id_column(table: Table, given: str | None, usual: tuple[str, ...], fix: str) -> list[int]:
    """Of a table about items or users. It is called as in the log or as is usual; without a header it is the first."""
    named = [given] if given and not given.isdecimal() else []
    return table.require(*named, *usual, *INDICES, fix=fix) if table.has_header else [0]


def tag_columns(table: Table, options: Build, item: list[int]) -> list[int]:
    """One column of lists, or several of 0s and 1s."""
    others = {place: set(table.sample[place]) for place in range(len(table.header)) if place not in item}
    flags = [place for place, values in others.items() if values and values <= YES | NO]
    if len(flags) > 1 and not options.tag_column and set(table.find(*TAGS)) <= set(flags):
        return [place for place, values in others.items() if place in flags or not values]
    return _chosen(table, "tag_column", options.tag_column, TAGS, len(table.header))

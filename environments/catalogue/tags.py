"""Reading items' tags, however their lists are spelled."""

import ast
import contextlib
import json
import re
import warnings
from collections.abc import Collection

import pandas as pd

from environments.catalogue.assembly import plain_id
from util.cells import NOTHING
from util.tables import Column, Table

YES, NO = {"1", "1.0", "true", "True", "TRUE"}, {"0", "0.0", "false", "False", "FALSE"}  # in a column of one tag
_COMMAS = ",;\uff0c\u3001\uff1b\u060c"  # with those of Chinese, Japanese and Arabic
_LISTED = re.compile(r"""\s*("(?:[^"\\]|\\.)*"|'[^']*'|[^,;|\[\]{}]+)""")


def _flat(value: object) -> list[str]:
    """The tags of a list as Python or JSON has it. An object stands for its name."""
    if isinstance(value, dict) and value:
        value = next((value[key] for key in ("name", "tag", "label", "title") if key in value), ...)
    if value is ... or (isinstance(value, tuple | list) and {str, float} <= set(map(type, value))):
        raise ValueError("has weights, objects without a name, or an ellipsis")
    if isinstance(value, list | tuple | set | dict):
        return [tag for each in value for tag in _flat(each)]
    return [] if value is None else [str(value)]


def _listed(text: str) -> list[str] | None:
    """The tags of a list in brackets or quotes, or None if it is none."""
    with_commas = re.sub(r"""(?<=['"\]])\s+(?=['"\[])""", ",", text)  # NumPy prints none
    for parse, source in ((json.loads, text), (ast.literal_eval, with_commas)) if text[0] in "[{('\"" else ():
        try:
            with warnings.catch_warnings(action="ignore"):
                value = parse(source)
        except (ValueError, SyntaxError, TypeError, MemoryError):
            continue
        return _flat(value)
    if re.match(r"""[\w.]+\([\['"]|\[\w+[.(]\w*[('"]|\[[^\]]*$|\{[^}]*$""", text):
        raise ValueError("is not closed, or is not a plain list")
    if text[0] + text[-1] in ("[]", "{}") or re.fullmatch(r"\([^()]*,[^()]*\)", text):  # bare words, as Postgres has
        return _numbers_apart([tag.replace('\\"', '"') for tag in _LISTED.findall(text[1:-1])])
    return None


def _numbers_apart(parts: list[str]) -> list[str]:
    return [tag for part in parts for tag in (part.split() if re.fullmatch(r"[\d\s.]+", part) else [part])]


def _separator(texts: Collection[str], header: str) -> str:
    """A pattern for what separates the tags of lists without brackets. It is the same throughout a column."""
    bars, commas, spaces = (
        sum(bool(re.search(marks, text)) for text in texts) for marks in (r"\|", f"[{_COMMAS}]", " ")
    )
    if header.endswith(":token_seq") and spaces > 2 * max(bars, commas):
        return r"\s"
    if 0 < 2 * bars < commas or (not bars and {",", ";"} <= set("".join(texts))):
        raise ValueError("is in a column with two kinds of separator")
    if commas and not bars:
        return f"[{_COMMAS}]"
    return r"\s" if set("".join(texts)) <= set("0123456789 ") else r"\|"


def _refuse_unsplit(tags: Collection[str]) -> None:
    """Single tags are not combinations of a few words, as lists of them are."""
    for mark in {mark for tag in tags for mark in re.findall(r"[^\w.'-]+", tag)}:
        joined = [tag.split(mark) for tag in tags if mark in tag]
        if len(joined) > 1 and len({word for words in joined for word in words if word}) <= max(
            len(joined), len(tags) // 2
        ):
            raise ValueError(f"is in a column that may have {mark!r} between tags ('|' keeps such tags whole)")


def _lists(table: Table, place: int, cells: pd.Series, separator: str | None, wary: bool) -> dict[str, list[str]]:
    """The tags that each distinct cell holds."""
    listed, text = dict[str, list[str] | None](), ""
    try:
        for text in cells.cat.categories:
            with contextlib.suppress(*[ValueError] * bool(separator)):
                listed[text] = [] if text.lower() in NOTHING else _listed(text)
        plain = [each for each in cells.cat.categories if listed.get(each) is None]
        text = max(plain or cells.cat.categories, key=len, default="")
        pattern = re.escape(separator) if separator else _separator(plain, table.header[place])
        lists = {each: re.split(pattern, each) for each in plain}
        for each, tags in listed.items():
            if tags is not None:
                lists[each] = [
                    part for tag in tags if tag != "nan" for part in (tag.split(separator) if separator else [tag])
                ]
        if wary and not separator and not any(len(each) > 1 for each in lists.values()):
            _refuse_unsplit({tag for each in lists.values() for tag in each})
    except (ValueError, RecursionError) as error:
        cause = f"{table.title([place])} {text[:60]!r} {error}; say what separates tags with --tag_separator"
        raise table.error(int((cells == text).argmax()), cause) from None
    return {text: [plain_id(tag) for part in parts if (tag := part.strip(" \n'\""))] for text, parts in lists.items()}


def read_tags(
    table: Table, item: list[int], tags: list[int], separator: str | None = None, wary: bool = False
) -> dict[str, list[str]]:
    """Each item's tags, from one column of lists or several of 0s and 1s. An item may have several rows.

    If `wary`, tags that look like lists with an unknown separator are refused.
    """
    rows = table.read({"item": Column(item, "text"), **{str(place): Column([place], "text") for place in tags}})
    found: dict[str, list[str]] = {plain_id(name): [] for name in rows["item"].cat.categories}
    for place in tags:
        is_flag = len(tags) > 1
        lists = (
            {yes: [table.title([place])] for yes in YES}
            if is_flag
            else _lists(table, place, rows[str(place)], separator, wary)
        )
        for name, text in rows[["item", str(place)]].dropna().drop_duplicates().itertuples(index=False):
            found[plain_id(name)] += lists.get(text, [])
    return found

"""Reading items' tags, however their lists are spelled."""

import ast
import json
import re
import warnings
from collections.abc import Collection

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
    present = set("".join(texts))
    if "|" in present:
        return r"\|"
    if {",", ";"} <= present:
        raise ValueError("is in a column with both commas and semicolons")
    if present & set(_COMMAS):
        return f"[{_COMMAS}]"
    if header.endswith(":token_seq") or present <= set("0123456789 "):
        return r"\s"
    for mark in " /+>&\n":  # single tags are not combinations of a few words, as lists of them are
        joined = [text.split(mark) for text in texts if mark in text]
        if len(joined) > 1 and len({word for words in joined for word in words}) <= max(len(joined), len(texts) // 2):
            raise ValueError(f"may be several with {mark!r} between them, or one, which '|' keeps whole")
    return r"\|"


def read_tags(table: Table, item: list[int], tags: list[int], separator: str | None = None) -> dict[str, list[str]]:
    """Each item's tags, from one column of lists or several of 0s and 1s. An item may have several rows."""
    rows = table.read({"item": Column(item, "text"), **{str(place): Column([place], "text") for place in tags}})
    found: dict[str, list[str]] = {plain_id(name): [] for name in rows["item"].cat.categories}
    for place in tags:
        cells, text = rows[str(place)], ""
        lists: dict[str, list[str] | None] = {yes: [table.title([place])] for yes in YES} if len(tags) > 1 else {}
        try:
            for text in cells.cat.categories if len(tags) == 1 else ():
                lists[text] = [] if text.lower() in NOTHING else None if separator else _listed(text)
            plain = [each for each, listed in lists.items() if listed is None]
            text = max(plain, key=len, default="")
            pattern = re.escape(separator) if separator else _separator(plain, table.header[place])
        except (ValueError, RecursionError) as error:
            cause = f"{table.title([place])} {text[:60]!r} {error}; say what separates tags with --tag_separator"
            raise table.error(int((cells == text).argmax()), cause) from None
        for text in plain:
            lists[text] = re.split(pattern, text[1:-1] if text[0] + text[-1] in ("[]", "{}") else text)
        for name, text in rows[["item", str(place)]].dropna().drop_duplicates().itertuples(index=False):
            found[plain_id(name)] += [plain_id(tag) for part in lists.get(text) or () if (tag := part.strip(" \n'\""))]
    return found

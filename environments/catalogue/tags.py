"""Reading a file of items' tags."""

import json
import re
from pathlib import Path

from environments.catalogue.assembly import plain_id
from util.errors import UserError
from util.tables import Column, Table, open_text


def _split_tags(text: str) -> list[str]:
    """`[27, 9]` or `Action|Comedy`."""
    parts = text.split("|") if "|" in text else re.split("[,;]", text.strip("[]"))
    if len(parts) == 1 and re.fullmatch(r"\[[\d\s]+\]", text):  # as NumPy prints it
        parts = text.strip("[]").split()
    return [plain_id(tag) for part in parts if (tag := part.strip(" '\""))]


def read_tags(path: Path, video: Column, tags: Column) -> dict[str, list[str]]:
    """Each video's tags. A video may have several rows."""
    found: dict[str, list[str]] = {}
    if ".json" in map(str.lower, path.suffixes):
        with open_text(path) as file:
            text = file.read()
        try:
            return {name: list(map(str, entry["feature_index"])) for name, entry in json.loads(text).items()}
        except json.JSONDecodeError as error:
            raise UserError(f"{path}, line {error.lineno}: truncated or invalid JSON ({error.msg})") from error
        except (AttributeError, KeyError, TypeError) as error:
            raise UserError(f'{path}: entries must look like "0": {{"feature_index": [8]}}') from error
    table = Table(path, {"video": video, "tags": tags})
    videos, texts = table.columns["video"], table.columns["tags"]
    for row, (name, code) in enumerate(zip(videos.codes, texts.codes, strict=True)):
        if (text := texts.names[code]).startswith("[") != text.endswith("]"):
            raise table.error(row, f"the list of tags {text!r} is not closed")
        found.setdefault(plain_id(videos.names[name]), []).extend(_split_tags(text))
    return found

"""A version of the code that makes a run's numbers, so that a study never takes old numbers for current ones."""

import functools
from collections.abc import Iterable
from pathlib import Path

from util.files import digest
from util.plugins import code_digest, product_files, with_helpers

_ONLY_REPORTING = ("study", "cli")


@functools.cache
def _product() -> str:
    return code_digest(path for path in product_files() if path.parent.name not in _ONLY_REPORTING)


def code_version(plugins: Iterable[str]) -> str | None:
    """Of the product and some plugins. None if one of those is gone, or no longer parses."""
    try:
        return digest([_product(), *(code_digest(with_helpers(Path(plugin))) for plugin in plugins)])[:16]
    except (OSError, SyntaxError):
        return None

"""A version of the code that makes a run's numbers, so that a study never takes old numbers for current ones."""

import functools
from collections.abc import Iterable
from pathlib import Path

from util.files import digest
from util.plugins import code_digest, with_helpers

_ROOT = Path(__file__).parents[2]
_ONLY_REPORTING = (_ROOT / "core" / "study", _ROOT / "core" / "cli")


@functools.cache
def _product() -> str:
    files = (path for package in ("core", "environments", "util") for path in sorted((_ROOT / package).rglob("*.py")))
    return code_digest(path for path in files if path.parent not in _ONLY_REPORTING)


def code_version(plugins: Iterable[str]) -> str | None:
    """Of the product and some plugins. None if one of those is gone, or no longer parses."""
    try:
        return digest([_product(), *(code_digest(with_helpers(Path(plugin))) for plugin in plugins)])[:16]
    except (OSError, SyntaxError):
        return None

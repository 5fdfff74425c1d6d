"""The error that users can fix, and how a script reports it."""

import sys
from collections.abc import Callable


class UserError(ValueError):
    """Bad input or a wrong request. The message is one line that names the cause."""


def run_or_exit(main: Callable[[], None]) -> None:
    """Run a script's body. Failures that are not bugs end it with one line and a non-zero status."""
    try:
        main()
    except (UserError, OSError) as error:
        sys.exit("error: " + " ".join(str(error).splitlines()))
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(130)

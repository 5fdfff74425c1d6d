"""The error that users can fix, notices that they should read, and how a script reports both."""

import signal
import sys
from collections.abc import Callable


class UserError(ValueError):
    """Bad input or a wrong request. The message is one line that names the cause."""


def run_or_exit(main: Callable[[], None]) -> None:
    """Run a script's body. Failures that are not bugs end it with one line and a non-zero status."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that clean-up runs
    try:
        main()
    except (UserError, OSError) as error:
        sys.exit("error: " + " ".join(str(error).splitlines()))
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(130)


def notice(text: str) -> None:
    print(text, file=sys.stderr)

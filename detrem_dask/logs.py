"""The package's log, as plain lines on standard error."""

import contextlib
import logging
import sys
from collections.abc import Iterator


class _Lines(logging.Handler):
    """Looks up standard error for each line, since a progress bar redirects it."""

    def emit(self, record: logging.LogRecord) -> None:
        level = f"{record.levelname.capitalize()}: " if record.levelno > logging.INFO else ""
        print(level + record.getMessage(), file=sys.stderr, flush=True)


@contextlib.contextmanager
def logging_to_stderr() -> Iterator[None]:
    package, handler = logging.getLogger("detrem_dask"), _Lines()
    level = package.level
    package.setLevel(logging.INFO)
    package.addHandler(handler)
    try:
        yield
    finally:
        package.removeHandler(handler)
        package.setLevel(level)


@contextlib.contextmanager
def quiet_below(least: int) -> Iterator[None]:
    package = logging.getLogger("detrem_dask")
    level = package.level
    package.setLevel(max(package.getEffectiveLevel(), least))
    try:
        yield
    finally:
        package.setLevel(level)

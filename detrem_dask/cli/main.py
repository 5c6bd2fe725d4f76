"""The command line: exit statuses, logging and signals."""

import atexit
import contextlib
import gc
import logging
import shlex
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from detrem_dask.cli.arguments import PROGRAM, parse_arguments
from detrem_dask.errors import InputError, RunError
from detrem_dask.logs import logging_to_stderr

logger = logging.getLogger(__name__)


class _Stopped(KeyboardInterrupt):
    """Carries the signal's number."""


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0 for success, 2 for bad input, 1 for a failure, and 128 + N after signal N."""
    if argv is None:
        # Imports make objects that live to the end. Searching them for cycles, again and again and
        # then at exit, is a tenth of a short command's time.
        gc.set_threshold(5000, 10, 1000)
        atexit.register(gc.freeze)
    arguments = list(sys.argv[1:] if argv is None else argv)
    command, values = parse_arguments(arguments)
    with logging_to_stderr(), _stopping_on_signals():
        try:
            command.function(command.options.parse(values))
        except InputError as error:
            logger.error("%s", error)
            return 2
        except (RunError, OSError, MemoryError) as error:
            logger.error("%s", str(error) or "There is not enough memory.")
            return 1
        except _Stopped as stop:
            logger.warning(
                "Stopped. The finished work is kept. To resume, run the same command:\n  %s",
                shlex.join([PROGRAM, *arguments]),
            )
            return 128 + stop.args[0]
    return 0


@contextlib.contextmanager
def _stopping_on_signals() -> Iterator[None]:
    """The first signal unwinds the job, and a second one kills it."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()

    def stop(number: int, _: Any) -> None:
        for each in numbers:
            signal.signal(each, signal.SIG_DFL)
        raise _Stopped(number)

    before = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)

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
    with logging_to_stderr():
        try:
            with _stopping_on_signals():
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
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    numbers = [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        numbers.append(signal.SIGHUP)  # A closed terminal, unless under nohup
    received: list[int] = []
    timers: list[threading.Timer] = []

    def stop(number: int, _: Any) -> None:
        received.append(number)
        for each in numbers:
            signal.signal(each, signal.SIG_DFL)
        raise _Stopped(number)

    def send_again(unraisable: Any) -> None:
        """Python drops what is raised within a finaliser or a weak reference's callback."""
        if unraisable.exc_type is not _Stopped:
            return hook(unraisable)
        signal.signal(received[0], stop)
        timers.append(threading.Timer(0.02, signal.raise_signal, received[:1]))
        return timers[-1].start()

    before = {number: signal.signal(number, stop) for number in numbers}
    hook, sys.unraisablehook = sys.unraisablehook, send_again
    try:
        yield
    finally:
        for timer in timers:
            timer.cancel()
        sys.unraisablehook = hook
        for number, handler in before.items():
            signal.signal(number, handler)
        if received:  # Whatever a library has made of it on the way
            raise _Stopped(received[0])

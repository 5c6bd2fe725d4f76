"""Progress of long work: a bar on a terminal, and log lines elsewhere."""

import contextlib
import datetime
import logging
import sys
import time
from collections.abc import Callable, Iterator

logger = logging.getLogger(__name__)

LOG_EVERY_SECONDS = 10.0


def track(label: str, total: int) -> contextlib.AbstractContextManager[Callable[[], None]]:
    """Yields a function to call as each unit ends."""
    return (_bar if sys.stderr.isatty() else _log_lines)(label, total)


@contextlib.contextmanager
def _bar(label: str, total: int) -> Iterator[Callable[[], None]]:
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("left"),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(label, total=total)
        yield lambda: bar.advance(task)


@contextlib.contextmanager
def _log_lines(label: str, total: int) -> Iterator[Callable[[], None]]:
    start = last_line = time.monotonic()
    done = 0

    def advance() -> None:
        nonlocal done, last_line
        done += 1
        now = time.monotonic()
        if now - last_line >= LOG_EVERY_SECONDS and done < total:
            last_line = now
            left = datetime.timedelta(seconds=round((now - start) / done * (total - done)))
            logger.info("%s: %d of %d, %s left", label, done, total, left)

    yield advance
    if (elapsed := time.monotonic() - start) >= 1:
        logger.info("%s: done in %.1f s", label, elapsed)

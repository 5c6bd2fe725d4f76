"""Preloaded by local worker processes."""

import signal
from typing import Any


def dask_setup(_worker: Any) -> None:
    """Ctrl-C reaches the whole process group, but stopping the workers is the driver's job."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

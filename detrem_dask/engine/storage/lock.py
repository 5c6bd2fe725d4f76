"""One run at a time in an output folder. A killed run needs no unlocking."""

import contextlib
import json
import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

from detrem_dask.engine.storage import files
from detrem_dask.errors import InputError, RunError

logger = logging.getLogger(__name__)

LEASE_SECONDS = 60.0

# Raises if the folder is no longer ours.
Confirm = Callable[[], None]


def hold(location: str, folder: str) -> contextlib.AbstractContextManager[Confirm]:
    """Hold the lock file at `location`, which guards `folder`."""
    return (_lease if files.is_remote(location) else _file_lock)(location, folder)


@contextlib.contextmanager
def _file_lock(location: str, folder: str) -> Iterator[Confirm]:
    """The operating system releases this lock when its process dies."""
    import filelock

    lock = filelock.FileLock(location)
    try:
        Path(location).parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"Another run is writing to {folder}. Wait for it, or stop it.") from None
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from None
    try:
        yield lambda: None
    finally:
        with contextlib.suppress(OSError):
            Path(location).unlink()
        lock.release()


@contextlib.contextmanager
def _lease(location: str, folder: str) -> Iterator[Confirm]:
    """An object that its holder renews, and that expires when the holder is gone."""
    system, path = files.remote(location)
    token = uuid.uuid4().hex
    released = threading.Event()

    def current() -> dict:
        return json.loads(files.read(location) or b"{}")

    def lease() -> bytes:
        return json.dumps({"token": token, "expires": time.time() + LEASE_SECONDS}).encode()

    def confirm() -> None:
        if current().get("token") != token:
            raise RunError(f"This run's lease on {folder} expired, and another run took it.")

    def renew() -> None:
        while not released.wait(LEASE_SECONDS / 6):
            try:
                confirm()
                system.pipe_file(path, lease())
            except RunError:
                return
            except OSError as error:
                logger.warning("Could not renew the lease on %s: %s", folder, error)

    found = current()
    remaining = found.get("expires", 0) - time.time()
    try:
        if remaining > 0:
            raise FileExistsError
        if found:
            system.rm_file(path)
        system.pipe_file(path, lease(), mode="create")  # Fails if another run got there first.
    except FileExistsError:
        raise InputError(
            f"Another run is writing to {folder}. If it was killed, its lease expires in "
            f"{remaining if remaining > 0 else LEASE_SECONDS:.0f} s."
        ) from None
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield confirm
    finally:
        released.set()
        renewer.join()
        if current().get("token") == token:
            system.rm_file(path)

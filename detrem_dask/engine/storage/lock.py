"""One run at a time in an output folder. A killed run needs no unlocking."""

import contextlib
import errno
import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

from detrem_dask.engine.storage import files
from detrem_dask.engine.storage.remote_systems import remote
from detrem_dask.errors import InputError, RunError

logger = logging.getLogger(__name__)

LEASE_SECONDS = 60.0
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)

# Raises if the folder is no longer ours.
Confirm = Callable[[], None]


@contextlib.contextmanager
def hold(location: str, folder: str) -> Iterator[Confirm]:
    """Hold the lock file at `location`, which guards `folder`."""
    with contextlib.ExitStack() as stack:
        is_locked = not files.is_remote(location) and _lock_file(location, folder, stack)
        yield (lambda: None) if is_locked else stack.enter_context(_Lease(location, folder).held())


def _busy(folder: str) -> InputError:
    return InputError(f"Another run is writing to {folder}. Wait for it, or stop it.")


def _lock_file(location: str, folder: str, stack: contextlib.ExitStack) -> bool:
    """The operating system releases this lock when its process dies. False if it has none."""
    import filelock

    # A soft lock would outlive a run that was killed on another node.
    lock = filelock.FileLock(location, fallback_to_soft=False)
    try:
        Path(location).parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise _busy(folder) from None
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from None
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
    stack.callback(lock.release)
    stack.callback(_unlink, location)
    return lock.is_locked


def _unlink(location: str) -> None:
    with contextlib.suppress(OSError):
        Path(location).unlink()


class _Lease:
    """Numbered files, of which the highest holds the folder while its run renews it.

    A run takes over by creating the next number, which only one of several can do.
    """

    def __init__(self, location: str, folder: str) -> None:
        self._location, self._folder = location, folder
        self._token = uuid.uuid4().hex.encode()
        self._number = 0

    def _file(self, number: int) -> str:
        return f"{self._location}.{number}"

    def _numbers(self) -> set[int]:
        parent, _, stem = self._location.rpartition("/")
        ends = (name.removeprefix(f"{stem}.") for name in files.names(parent))
        return {int(end) for end in ends if end.isdigit()}

    def _renewed(self, number: int) -> float:
        system, path = remote(self._file(number))
        try:
            return system.modified(path).timestamp()
        except FileNotFoundError:
            return 0

    def _outwait(self, number: int) -> None:
        """A living run renews its lease long before it expires."""
        renewed = self._renewed(number)
        left = min(renewed + LEASE_SECONDS - time.time(), LEASE_SECONDS)
        if left > 0:
            logger.info(f"Waiting up to {left:.0f} s for another run's lease on {self._folder}.")
        deadline = time.monotonic() + left
        while time.monotonic() < deadline:
            time.sleep(LEASE_SECONDS / 60)
            if not (now := self._renewed(number)):
                return
            if now != renewed:
                raise _busy(self._folder)

    def _take(self) -> None:
        earlier: set[int] = set()
        while (found := self._numbers()) - earlier:  # Another may take over while we wait.
            self._outwait(max(earlier := found))
        self._number = max(earlier, default=0) + 1
        own = self._file(self._number)
        try:
            files.create(own, self._token)
        except OSError:  # Stores differ in how they say that it exists.
            if (token := files.read(own)) is None:
                raise
            if token != self._token:  # Or else a retry met our own first attempt.
                raise _busy(self._folder) from None
        if self._numbers() - earlier - {self._number}:
            files.remove(own)
            raise _busy(self._folder)
        for number in earlier:
            files.remove(self._file(number))

    def _is_ours(self) -> bool:
        is_highest = max(self._numbers(), default=0) == self._number
        return is_highest and files.read(self._file(self._number)) == self._token

    def _confirm(self) -> None:
        if not self._is_ours():
            raise RunError(f"This run's lease on {self._folder} expired, and another run took it.")

    def _renew(self, released: threading.Event) -> None:
        while not released.wait(LEASE_SECONDS / 6):
            try:
                if not self._is_ours():
                    return
                files.write(self._file(self._number), self._token)
            except OSError as error:
                logger.warning(f"The lease on {self._folder} was not renewed this time. {error}")

    @contextlib.contextmanager
    def held(self) -> Iterator[Confirm]:
        self._take()
        released = threading.Event()
        renewer = threading.Thread(target=self._renew, args=(released,), daemon=True)
        renewer.start()
        try:
            yield self._confirm
        finally:
            released.set()
            renewer.join()
            with contextlib.suppress(OSError):  # Then it expires.
                if self._is_ours():
                    files.remove(self._file(self._number))

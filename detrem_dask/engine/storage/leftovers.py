"""Temporary files and folders. Each names its process, so a later run can clear a killed one's."""

import contextlib
import functools
import os
import re
import shutil
import socket
import tempfile
import uuid
import weakref
from pathlib import Path

import xxhash

_OWNED = re.compile(r"(?:detrem|\.[0-9a-f]{8})-([0-9a-f]{8})-(\d+)-\w+(?:\.partial)?")


class TemporaryFolder:
    """A private folder, removed with its `with` block or else once nothing refers to it."""

    def __init__(self, parent: str | Path | None = None) -> None:
        clear_abandoned(parent)
        self.path = Path(tempfile.mkdtemp(prefix=f"detrem-{_owner()}-", dir=parent)).absolute()
        self.remove = weakref.finalize(self, _remove_folder, self.path, os.getpid())

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *_: object) -> None:
        self.remove()


def partial_name(name: str) -> str:
    """The hidden name under which the file `name` is written."""
    return f"{_prefix(name)}{_owner()}-{uuid.uuid4().hex[:12]}.partial"


def clear_abandoned(folder: str | Path | None = None) -> None:
    """Remove what dead processes of this machine left in `folder`, or in the system's."""
    import psutil

    with contextlib.suppress(OSError), os.scandir(folder or tempfile.gettempdir()) as entries:
        for entry in entries:
            owner = _OWNED.fullmatch(entry.name)
            if owner and owner[1] == _machine() and not psutil.pid_exists(int(owner[2])):
                _remove(Path(entry.path))


def clear_attempts_at(finished: Path) -> None:
    """Remove other machines' partial copies of a file that is now whole."""
    for path in finished.parent.glob(f"{_prefix(finished.name)}*.partial"):
        if _machine() not in path.name:
            _remove(path)


def clear_partial_files(folder: str) -> None:
    """For a store that nothing writes to any more."""
    for parent, _, names in os.walk(folder):
        for name in filter(_OWNED.fullmatch, names):
            _remove(Path(parent, name))


@functools.cache
def _machine() -> str:
    """Containers may share a host's name and number their processes apart."""
    namespace = Path("/proc/self/ns/pid")
    return _short(f"{socket.gethostname()} {namespace.exists() and namespace.stat().st_ino}")


def _owner() -> str:
    return f"{_machine()}-{os.getpid()}"


def _prefix(name: str) -> str:
    return f".{_short(name)}-"


def _short(text: str) -> str:
    return xxhash.xxh32_hexdigest(os.fsencode(text))


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with contextlib.suppress(OSError):
        path.unlink()


def _remove_folder(path: Path, creator: int) -> None:
    if os.getpid() == creator:  # A forked child must leave its parent's results.
        _remove(path)

"""The few file operations that stores need, on a local disk or an object store.

A location is an absolute path or a URL. fsspec's recursive calls expand `[` and `*` in names,
so nothing here uses them.
"""

import contextlib
import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from detrem_dask.engine.storage.leftovers import TemporaryFolder, partial_name
from detrem_dask.engine.storage.remote_systems import is_on_the_web, remote


def is_remote(location: str) -> bool:
    return "://" in location


def resolve(location: str) -> str:
    """The form of a location that means the same in every working directory."""
    location = location.removeprefix("file://")
    if is_remote(location):
        return location.rstrip("/")
    return Path(location).expanduser().resolve().as_posix()


def join(location: str, *parts: str) -> str:
    return "/".join([location, *filter(None, parts)])


def for_each(location: str, action: Callable[[Any], object], items: Sequence[Any]) -> None:
    """Requests to an object store mostly wait, so they go side by side."""
    if is_remote(location):
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(action, items))
    else:
        for item in items:
            action(item)


def exists(location: str) -> bool:
    if is_remote(location):
        system, path = remote(location)
        return bool(system.exists(path))
    return Path(location).exists()


def read(location: str) -> bytes | None:
    """A file's content, or None if there is no such file."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
        if is_remote(location):
            system, path = remote(location)
            return bytes(system.cat_file(path))
        return Path(location).read_bytes()
    return None


def write(location: str, content: bytes | memoryview) -> None:
    """Write a file so that readers see all of it or none."""
    if is_remote(location):
        system, path = remote(location)
        system.pipe_file(path, bytes(content))
        return
    with replacing(location) as partial:
        partial.write_bytes(content)


def create(location: str, content: bytes) -> None:
    """Write a file, or raise if there is one. Of several that try at once, one succeeds."""
    if is_remote(location):
        system, path = remote(location)
        system.pipe_file(path, content, mode="create")
        return
    with Path(location).open("xb") as file:
        file.write(content)


@contextlib.contextmanager
def replacing(location: str) -> Iterator[Path]:
    """Yield a local path to write; it takes the place of `location` if nothing goes wrong."""
    if is_remote(location):
        with TemporaryFolder() as folder:
            yield folder / "upload"
            system, path = remote(location)
            system.put_file(str(folder / "upload"), path)
        return
    target = Path(location)
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(partial_name(target.name))
    try:
        yield partial
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def names(location: str) -> list[str]:
    """The entries of a folder; none if there is no such folder."""
    if is_on_the_web(location):
        return []
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        if is_remote(location):
            system, path = remote(location)
            entries = (entry.rstrip("/") for entry in system.ls(path, detail=False))
            return sorted({entry.rpartition("/")[2] for entry in entries if entry != path})
        return sorted(entry.name for entry in Path(location).iterdir())
    return []


def remove(location: str) -> None:
    """Remove a file or a whole folder, if it exists."""
    if is_remote(location):
        system, path = remote(location)
        for_each(location, system.rm_file, system.find(path))
    elif Path(location).is_dir() and not Path(location).is_symlink():
        shutil.rmtree(location)
    else:
        Path(location).unlink(missing_ok=True)


def remove_if_empty(location: str) -> None:
    if not is_remote(location):
        with contextlib.suppress(OSError):
            Path(location).rmdir()


def move(source: str, destination: str) -> None:
    """Move a file or folder. If interrupted, or already done, it can be repeated."""
    if is_remote(source):
        system, path = remote(source)
        target = remote(destination)[1]

        def copy(key: str) -> None:
            system.cp_file(key, target + key.removeprefix(path))

        for_each(source, copy, system.find(path))
        remove(source)
    elif Path(source).exists():
        Path(destination).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(source, destination)


def used_bytes(location: str) -> int:
    """Of the files in a local folder."""
    return sum(path.stat().st_size for path in Path(location).rglob("*") if path.is_file())


def free_bytes(location: str) -> int | None:
    """Free space on the disk that holds or would hold `location`; None for an object store."""
    if is_remote(location):
        return None
    path = Path(location)
    return shutil.disk_usage(next(p for p in (path, *path.parents) if p.exists())).free

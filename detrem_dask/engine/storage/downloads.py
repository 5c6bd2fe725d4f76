"""Users' inputs as local files, for the readers."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from detrem_dask.engine.storage import files
from detrem_dask.engine.storage.leftovers import TemporaryFolder
from detrem_dask.engine.storage.remote_systems import input_files, is_on_the_web, remote
from detrem_dask.errors import InputError
from detrem_dask.options import Options


@contextlib.contextmanager
def fetched(inputs: Any, scratch: Path | None = None) -> Iterator[Any]:
    """A source, a group of options or a tuple of them, with what is on an object store copied."""
    stamps: dict[str, tuple[int, int]] = {}
    with contextlib.ExitStack() as stack:

        def local(source: Any) -> Any:
            if isinstance(source, tuple):
                return tuple(map(local, source))
            if isinstance(source, Options):
                named = {n: local(value) for n, value in source if source.names_a_file(n)}
                return source.model_copy(update=named)
            if not isinstance(source, str):
                return source
            if files.is_remote(location := files.resolve(source)):
                return _download(location, stack.enter_context(TemporaryFolder(scratch)))
            if Path(location).is_file():
                stamps[location] = _stamp(location)
            return source if Path(source).exists() else location

        yield local(inputs)
    for location, stamp in stamps.items():
        if _stamp(location) != stamp:
            raise InputError(f"{location} changed while it was read. Try again once it is written.")


def _stamp(location: str) -> tuple[int, int]:
    found = Path(location).stat()
    return found.st_size, found.st_mtime_ns


def _download(location: str, folder: Path) -> str:
    """A file or a folder keeps its own and its parent's name, which may name a sample."""

    def copy_of(key: str) -> Path:
        name = urlsplit(key).path if is_on_the_web(location) else key
        if ".." in name.split("/"):
            raise InputError(f"{location} holds an object named {key!r}, which is not a file name.")
        return folder / name.lstrip("/")

    system, path = remote(location)
    for key in input_files(location):
        copy_of(key).parent.mkdir(parents=True, exist_ok=True)
        system.get_file(key, str(copy_of(key)))
    return str(copy_of(path))

"""Users' inputs as local files, for the readers."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from detrem_dask.engine.storage import files
from detrem_dask.errors import InputError
from detrem_dask.options import Options


@contextlib.contextmanager
def fetched(inputs: Any, scratch: Path | None = None) -> Iterator[Any]:
    """A source, a group of options or a tuple of them, with what is on an object store copied."""
    with contextlib.ExitStack() as stack:

        def local(source: Any) -> Any:
            if isinstance(source, tuple):
                return tuple(map(local, source))
            if isinstance(source, Options):
                named = {n: local(value) for n, value in source if source.names_a_file(n)}
                return source.model_copy(update=named)
            if not isinstance(source, str):
                return source
            if not files.is_remote(location := files.resolve(source)):
                return source if Path(source).exists() else location
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="detrem-", dir=scratch))
            return _download(location, Path(folder))

        yield local(inputs)


def _download(location: str, folder: Path) -> str:
    """A file or a folder keeps its own and its parent's name, which may name a sample."""
    system, path = files.remote(location)
    keys = system.find(path)
    if not keys:
        raise InputError(f"{location} does not exist.")
    for key in keys:
        if ".." in key.split("/"):
            raise InputError(f"{location} holds an object named {key!r}, which is not a file name.")
        (folder / key.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
        system.get_file(key, str(folder / key.lstrip("/")))
    return str(folder / path.lstrip("/"))

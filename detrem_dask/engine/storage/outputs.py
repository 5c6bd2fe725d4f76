"""Files that a user names: the one guard against overwriting."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from detrem_dask.engine.storage import files, leftovers
from detrem_dask.errors import InputError


def require_free(location: str, *, overwrite: bool) -> None:
    if Path(location).is_dir():
        raise InputError(f"{location} is a folder. Name a file to write.")
    if not overwrite and files.exists(files.resolve(location)):
        raise InputError(f"{location} exists. Pass --overwrite to replace it.")


def creating(location: str, *, overwrite: bool) -> contextlib.AbstractContextManager[Path]:
    """Yields a local path to write, which takes the place of `location` once it is whole."""
    require_free(location, overwrite=overwrite)
    return _replacing(files.resolve(location))


@contextlib.contextmanager
def _replacing(location: str) -> Iterator[Path]:
    """Also clears what a killed run left beside the file."""
    leftovers.clear_abandoned(Path(location).parent)
    with files.replacing(location) as partial:
        yield partial
    if not files.is_remote(location):
        leftovers.clear_attempts_at(Path(location))


def write_outputs(contents: dict[str, bytes], *, overwrite: bool) -> None:
    """All of the files or none. Running the same command again is no conflict."""
    changed = [path for path, new in contents.items() if files.read(files.resolve(path)) != new]
    for path in changed:
        require_free(path, overwrite=overwrite)
    for path in changed:
        with _replacing(files.resolve(path)) as partial:
            partial.write_bytes(contents[path])

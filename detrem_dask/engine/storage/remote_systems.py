"""Object stores and web servers, through fsspec."""

import logging
import time
from collections.abc import Callable
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from detrem_dask.errors import InputError

logger = logging.getLogger(__name__)

# Between attempts. botocore makes several quick ones of its own within each.
PAUSE_SECONDS = (1.0, 4.0)
# By name, since these libraries are optional. Their errors are not all OSErrors.
_PASSING = {"ConnectionError", "HTTPClientError", "ClientConnectionError", "ClientPayloadError"}
_PASSING |= {"TimeoutError", "IncompleteReadError"}
_LASTING = {"BotoCoreError", "ClientError"}


class RemoteSystem:
    """An fsspec file system whose calls outlast a short outage, and fail only with an OSError."""

    def __init__(self, system: Any, location: str) -> None:
        self._system, self._location = system, location

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return partial(self.attempt, getattr(self._system, name))

    def attempt(self, call: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        pauses = iter(PAUSE_SECONDS)
        while True:
            try:
                return call(*arguments, **options)
            except Exception as error:
                kinds = {kind.__name__ for kind in type(error).__mro__}
                if not kinds & (_PASSING | _LASTING):
                    raise
                message = f"Cannot reach {self._location}: {str(error) or type(error).__name__}"
                if not kinds & _PASSING or (pause := next(pauses, None)) is None:
                    raise OSError(message) from None
                logger.warning(f"{message}. Trying again in {pause:g} s.")
                time.sleep(pause)


def is_on_the_web(location: str) -> bool:
    return location.startswith(("http://", "https://"))


def remote(location: str) -> tuple[RemoteSystem, str]:
    """The file system of a URL, and the path within it."""
    import fsspec

    # Other processes change the folders that we list.
    try:
        system, path = fsspec.url_to_fs(location, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        raise InputError(f"Cannot reach {location}: {error}. S3 needs the `s3` extra.") from None
    return RemoteSystem(system, location), path


def input_files(location: str) -> dict[str, dict[str, Any]]:
    """The details of each file that a user's URL names, by its key."""
    system, path = remote(location)
    found: dict[str, dict[str, Any]]
    if is_on_the_web(location):  # fsspec would take the links in a file for a folder's entries.
        found = {path: {}} if system.exists(path) else {}
    else:
        # Consoles make a folder by writing an empty object under its name.
        found = system.find(path, detail=True)
        folders = {str(folder) for key in found for folder in PurePosixPath(key).parents}
        found = {key: found[key] for key in found if key not in folders and key[-1] != "/"}
    if not found:
        raise InputError(f"{location} does not exist.")
    return found

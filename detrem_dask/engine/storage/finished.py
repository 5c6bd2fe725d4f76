"""Finished stores that a user names, which may be replaced or edited behind our back."""

import contextlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import numpy as np

from detrem_dask.engine.storage import files
from detrem_dask.engine.storage.arrays import FORMAT_VERSION
from detrem_dask.engine.storage.chunks import REPAIR, checksum, verified
from detrem_dask.engine.storage.fingerprints import of_values
from detrem_dask.engine.storage.store import MARKER, PRIVATE, Store
from detrem_dask.errors import DamagedStoreError, InputError, RunError


class FinishedStore(Store):
    """A result as it was when opened. Reading it raises once another has taken its place.

    `owner` is kept alive with it, for a temporary folder.
    """

    def __init__(self, location: str, opened: str, owner: object = None) -> None:
        super().__init__(location)
        self._opened, self._owner = opened, owner

    def __reduce__(self) -> tuple[Any, ...]:
        return FinishedStore, (self.location, self._opened)

    def read(self, name: str, index: Any = ...) -> np.ndarray:
        with self._unchanged():
            return super().read(name, index)

    def load(self, step: str, unit: int) -> np.ndarray:
        with self._unchanged():
            return super().load(step, unit)

    def results(self, step: str) -> list[dict[str, Any]]:
        with self._unchanged():
            return super().results(step)

    @cached_property
    def edits(self) -> dict[str, str]:
        """The files that Zarr has rewritten, with their checksums. Reads the whole store."""
        recorded = [
            written
            for step, units in self.plan.steps.items()
            for unit in range(units)
            for written in self.record(step, unit)["files"].items()
            if not written[0].startswith(f"{PRIVATE}/")
        ]
        with ThreadPoolExecutor(4) as pool:
            return dict(filter(None, pool.map(self._edit, recorded)))

    def _edit(self, written: tuple[str, str]) -> tuple[str, str] | None:
        """An edited chunk has a sound CRC, and a damaged one has not."""
        key, expected = written
        content = files.read(self.path(key))
        if content is not None and checksum(content) == expected:
            return None
        if content is None or not key.endswith(MARKER):
            content = verified(content, self.path(key))
        return key, checksum(content)

    @property
    def content_fingerprint(self) -> str:
        return of_values(self.fingerprint, self.edits) if self.edits else self.fingerprint

    @contextlib.contextmanager
    def _unchanged(self) -> Iterator[None]:
        try:
            yield
        finally:
            if self.attributes.get("fingerprint") != self._opened:
                raise RunError(
                    f"{self.location} was replaced or removed after it was opened. Open it again. "
                    "In Python, .load() keeps a result that you are about to overwrite."
                )


def open_finished(location: str, owner: object = None) -> FinishedStore:
    """Open a store of ours that a user names, or say why it will not do."""
    found = Store(files.resolve(location)).attributes
    if not found:
        raise InputError(f"{location} is not finished. Run the command that began it again.")
    if found.get("format_version", 0) > FORMAT_VERSION:
        raise InputError(
            f"{location} has format version {found['format_version']}, and this release reads up "
            f"to version {FORMAT_VERSION}. Upgrade detrem-dask."
        )
    store = FinishedStore(files.resolve(location), found.get("fingerprint", ""), owner)
    if not store.is_sealed:
        raise DamagedStoreError(f"The plan or the marker of {location} is damaged. {REPAIR}")
    return store

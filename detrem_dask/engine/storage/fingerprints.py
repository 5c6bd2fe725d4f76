"""Fingerprints of content, which decide whether earlier work can be reused."""

import json
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import xxhash

from detrem_dask.engine.storage import files
from detrem_dask.errors import InputError
from detrem_dask.options import Options
from detrem_dask.version import __version__

_SEGMENT = 64 << 20
_BUFFER = 1 << 19


@dataclass(frozen=True)
class Recipe:
    """All that decides a store's content. Workers, memory and schedulers are no part of it."""

    kind: str
    settings: dict[str, Any] = field(default_factory=dict)
    inputs: Mapping[str, str | None] = field(default_factory=dict)

    @classmethod
    def of(cls, kind: str, options: Options, *groups: type[Options], **inputs: str | None) -> Self:
        """The options that `groups` declare, with those that name files as further inputs."""
        settings = options.settings(*groups)
        sources = {
            name: settings.pop(name) for name in list(settings) if options.names_a_file(name)
        }
        found = {name: of_source(source) for name, source in sources.items() if name not in inputs}
        return cls(kind, settings, found | inputs)

    def with_settings(self, **settings: Any) -> Self:
        return replace(self, settings=self.settings | settings)

    @property
    def fingerprint(self) -> str:
        return of_values(__version__, self.kind, self.settings, self.inputs)


def of_values(*values: Any) -> str:
    """Fingerprint NumPy arrays and anything that JSON can hold."""

    def describe(value: Any) -> Any:
        array = np.asarray(value)
        if array.dtype.kind not in "biuf":
            return array.astype(str).tolist()
        return [array.dtype.str, array.shape, xxhash.xxh3_128_hexdigest(array.tobytes())]

    return xxhash.xxh3_128_hexdigest(json.dumps(values, sort_keys=True, default=describe).encode())


def of_source(source: Any) -> str | None:
    """Fingerprint a user's input: a file, a folder, a URL or an object in memory."""
    if source is None:
        return None
    if isinstance(source, tuple):
        return of_values([of_source(part) for part in source])
    if not isinstance(source, str):
        return _of_object(source)
    location = files.resolve(source)
    if files.is_remote(location):
        system, path = files.remote(location)
        return of_values({key.removeprefix(path): system.ukey(key) for key in system.find(path)})
    root = Path(location)
    if not root.exists():
        raise InputError(f"{source} does not exist.")
    try:
        if root.is_file():
            return _of_file(root)
        if not root.is_dir():
            raise InputError(f"{source} is a pipe or a device. Save its content to a file first.")
        members = (path for path in root.rglob("*") if path.is_file())
        return of_values({path.relative_to(root).as_posix(): _of_file(path) for path in members})
    except PermissionError as error:
        raise InputError(f"{error.filename} cannot be read: permission denied.") from None


def _of_file(path: Path) -> str:
    def of_segment(start: int) -> str:
        digest, buffer = xxhash.xxh3_128(), memoryview(bytearray(_BUFFER))
        with path.open("rb") as file:
            file.seek(start, os.SEEK_SET)
            for _ in range(_SEGMENT // _BUFFER):
                if not (size := file.readinto(buffer)):
                    break
                digest.update(buffer[:size])
        return digest.hexdigest()

    with ThreadPoolExecutor(4) as pool:
        return of_values(list(pool.map(of_segment, range(0, path.stat().st_size, _SEGMENT))))


def _of_object(source: Any) -> str:
    from dask.tokenize import tokenize

    if not hasattr(source, "obs_names"):
        return tokenize(source)
    # Pickling an AnnData would copy it whole, and fails on one backed by a file.
    labels = (source.obs, source.var)
    if source.isbacked:
        return tokenize(of_source(os.fspath(source.filename)), labels)
    raw = source.raw and (source.raw.X, source.raw.var)
    return tokenize(source.X, dict(source.layers), raw, labels)

"""Fingerprints of content, which decide whether earlier work can be reused."""

import functools
import json
import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import xxhash

from detrem_dask.engine.storage import files
from detrem_dask.engine.storage.object_content import content_of
from detrem_dask.engine.storage.remote_systems import input_files, remote
from detrem_dask.errors import InputError
from detrem_dask.options import Options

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
        return of_values(of_code(), self.kind, self.settings, self.inputs)


@functools.cache
def of_code() -> str:
    """Fingerprint the package's source, since a version number outlives many changes."""
    package = Path(__file__).parents[2]
    sources = {path.relative_to(package).as_posix(): path for path in package.rglob("*.py")}
    return of_values({name: path.read_text(encoding="utf-8") for name, path in sources.items()})


def of_values(*values: Any) -> str:
    """Fingerprint NumPy arrays, the content of paths, and anything that JSON can hold."""

    def describe(value: Any) -> Any:
        if isinstance(value, Path):
            return of_source(str(value))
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
        return of_values(content_of(source))
    location = files.resolve(source)
    if files.is_remote(location):
        return _of_remote(location)
    root = Path(location)
    if not root.exists():
        raise InputError(f"{source} does not exist.")
    try:
        if root.is_file():
            return _of_file(root)
        if not root.is_dir():
            raise InputError(f"{source} is a pipe or a device. Save its content to a file first.")
        return of_values({p.relative_to(root).as_posix(): _of_file(p) for p in _members(root)})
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

    starts = range(0, path.stat().st_size, _SEGMENT)
    with ThreadPoolExecutor(4) as pool:
        return of_values(list((pool.map if len(starts) > 1 else map)(of_segment, starts)))


def _members(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Readers follow links to folders, so this does too."""
    if (real := folder.resolve()) not in above:
        for path in folder.iterdir():
            if path.is_dir():
                yield from _members(path, (*above, real))
            elif path.is_file():
                yield path


def _of_remote(location: str) -> str:
    """S3's tag follows an object's bytes. Other servers' need not, so their files are read."""
    system, path = remote(location)

    def of_content(key: str) -> str:
        digest = xxhash.xxh3_128()
        with system.open(key, block_size=0) as file:
            while content := file.read(_BUFFER):
                digest.update(content)
        return digest.hexdigest()

    return of_values(
        {
            key.removeprefix(path): details.get("ETag") or system.attempt(of_content, key)
            for key, details in input_files(location).items()
        }
    )

"""What the Zarr library does for a store: write its arrays' metadata, and open it for xarray."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import zarr
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest, Store
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.storage import FsspecStore, LocalStore, MemoryStore, WrapperStore

from detrem_dask.engine.storage import files
from detrem_dask.engine.storage.chunks import ZSTD_LEVEL, Grid, verified
from detrem_dask.errors import RunError

if TYPE_CHECKING:
    import xarray as xr


def array_metadata(grid: Grid, dims: Sequence[str], description: str) -> bytes:
    written: dict[str, Any] = {}
    zarr.create_array(
        MemoryStore(written),
        shape=grid.shape,
        chunks=grid.chunks,
        dtype=str if grid.dtype == object else grid.dtype,
        fill_value=np.nan if grid.dtype.kind == "f" else None,
        compressors=[*[ZstdCodec(level=ZSTD_LEVEL)] * grid.compressed, Crc32cCodec()],
        dimension_names=dims,
        attributes={"long_name": description},
        zarr_format=3,
    )
    return bytes(written["zarr.json"].to_bytes())


def open_dataset(location: str) -> "xr.Dataset":
    import xarray as xr

    backend: Store
    if files.is_remote(location):
        backend = FsspecStore.from_url(location, dict(files.REMOTE_OPTIONS), read_only=True)
    else:
        backend = LocalStore(location, read_only=True)
    guarded = _Guarded(backend, files.read(files.join(location, "zarr.json")))
    return xr.open_zarr(guarded, consolidated=False, zarr_format=3)


class _Guarded(WrapperStore[Store]):
    """Refuses a lost chunk, which Zarr would read as the fill value, and another result's."""

    def __init__(self, store: Store, as_opened: bytes | None) -> None:
        super().__init__(store)
        self._as_opened = as_opened

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        content = await super().get(key, prototype, byte_range)
        if key.split("/")[1:2] == ["c"]:
            marker = await super().get("zarr.json", prototype)
            if marker is None or marker.to_bytes() != self._as_opened:
                raise RunError(
                    f"{self._store} was replaced after it was opened. Open it again, or call "
                    ".load() on a result before you overwrite it."
                )
            verified(None if content is None else content.as_numpy_array(), f"{self._store}/{key}")
        return content

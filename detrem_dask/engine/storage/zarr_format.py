"""The metadata of a store's arrays, as the Zarr library writes it."""

from typing import Any

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.storage import MemoryStore

from detrem_dask.engine.storage.chunks import ZSTD_LEVEL, Grid


def array_metadata(grid: Grid) -> bytes:
    written: dict[str, Any] = {}
    zarr.create_array(
        MemoryStore(written),
        shape=grid.shape,
        chunks=grid.chunks,
        dtype=str if grid.dtype == object else grid.dtype,
        fill_value=np.nan if grid.dtype.kind == "f" else None,
        compressors=[*[ZstdCodec(level=ZSTD_LEVEL)] * grid.compressed, Crc32cCodec()],
        dimension_names=grid.dims,
        attributes={"long_name": grid.description},
        zarr_format=3,
    )
    return bytes(written["zarr.json"].to_bytes())

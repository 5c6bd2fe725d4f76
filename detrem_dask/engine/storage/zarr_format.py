"""The metadata of a store's arrays. Importing Zarr to write it would add 0.2 s to every command."""

import json
from typing import Any

from detrem_dask.engine.storage.chunks import ZSTD_LEVEL, Grid


def array_metadata(grid: Grid) -> bytes:
    kind = grid.dtype.kind
    layout: dict[str, Any] = {"name": "vlen-utf8" if kind == "O" else "bytes"}
    if grid.dtype.itemsize > 1:
        layout["configuration"] = {} if kind == "O" else {"endian": "little"}
    zstd = {"name": "zstd", "configuration": {"level": ZSTD_LEVEL, "checksum": False}}
    metadata = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": list(map(int, grid.shape)),
        "data_type": "string" if kind == "O" else grid.dtype.name,
        "chunk_grid": {
            "name": "regular",
            "configuration": {"chunk_shape": list(map(int, grid.chunks))},
        },
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": {"O": "", "f": "NaN", "b": False}.get(kind, 0),
        "codecs": [layout, *[zstd] * grid.compressed, {"name": "crc32c"}],
        "attributes": {"long_name": grid.description},
        "dimension_names": grid.dims,
        "storage_transformers": [],
    }
    return json.dumps(metadata, indent=2).encode()

"""Our arrays' metadata is what the Zarr library writes for them."""

import json

import numpy as np
import pytest
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec

from detrem_dask.engine.storage.chunks import ZSTD_LEVEL, Grid
from detrem_dask.engine.storage.zarr_format import array_metadata


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize(
    "dtype", list(map(np.dtype, ["O", "f4", "f8", "?", "i1", "u2", "i4", "i8"]))
)
def test_metadata_is_the_librarys(tmp_path, dtype, compressed):
    zarr.create_array(
        tmp_path,
        shape=(3, 5),
        chunks=(2, 5),
        dtype=str if dtype.kind == "O" else dtype,
        fill_value=np.nan if dtype.kind == "f" else None,
        compressors=[*[ZstdCodec(level=ZSTD_LEVEL)] * compressed, Crc32cCodec()],
        dimension_names=("a", "b"),
        attributes={"long_name": "λ"},
    )
    ours = array_metadata(Grid((3, 5), (2, 5), dtype, compressed, ("a", "b"), "λ"))
    assert json.loads(ours) == json.loads((tmp_path / "zarr.json").read_bytes())

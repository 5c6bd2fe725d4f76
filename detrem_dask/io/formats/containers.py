"""Opening the files that hold several parts: HDF5, Zarr, netCDF and R's."""

import re
import zipfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from detrem_dask.engine.resources import alone
from detrem_dask.errors import InputError
from detrem_dask.io.opening import EXPORT_RECIPE, R_FILE, decoding, first_bytes

_NETCDF, _ZARR_MARKS = re.compile(b"CDF[\x01\x02\x05]"), ("zarr.json", ".zgroup")
_PARQUET_BYTES = 250_000_000  # Measured, for the blocks on their way through Arrow and pandas


def open_container(source: Any, stack: ExitStack, memory: int | None = None) -> Any:
    """What such a file holds: a group, an AnnData, a Dataset or `RContents`. Else `source`.

    `memory` is the limit, which refuses a file that is read in parts too large for it.
    """
    if not isinstance(source, str | Path):
        return source
    path = Path(source)
    start = b"" if path.is_dir() else first_bytes(path)
    with decoding(str(path)):
        if R_FILE.match(start):
            return _of_r(path, stack, memory)
        if memory and start.startswith(b"PAR1"):
            _require_row_groups(path, memory)
        if memory and start.startswith(b"PK") and zipfile.is_zipfile(path):
            _require_sheet(path, memory)
        if start.startswith(b"\x89HDF"):
            import h5py
            import hdf5plugin  # noqa: F401  It adds zstd and the other filters.

            # Given a path, HDF5 refuses a file that a notebook has open. Each chunk is read once,
            # so a cache would only add a copy.
            file = stack.enter_context(path.open("rb", buffering=0))
            root = stack.enter_context(h5py.File(file, "r", rdcc_nbytes=0))
            if isinstance(root.get("obs"), h5py.Dataset):  # Before anndata 0.7
                import anndata

                return anndata.read_h5ad(path)
            if "_NCProperties" not in root.attrs:
                return root
        elif (path / "obs").is_dir():
            import zarr

            return zarr.open_group(path, mode="r")
        elif not (_NETCDF.match(start) or any((path / name).exists() for name in _ZARR_MARKS)):
            return source
        import xarray as xr

        how: dict[str, Any] = {"engine": "zarr", "consolidated": False} if path.is_dir() else {}
        return stack.enter_context(xr.open_dataset(path, cache=False, **how))


def _require_row_groups(path: Path, memory: int) -> None:
    """Arrow holds a row group about four times over, however small its batches are."""
    from pyarrow.parquet import read_metadata

    found = read_metadata(path)
    groups = (found.row_group(number).total_byte_size for number in range(found.num_row_groups))
    blocks = min(_PARQUET_BYTES, 30 * found.num_rows * found.num_columns)
    remedy = ", or save it with smaller row groups"
    alone(memory).require(blocks + 4 * max(groups, default=0), f"Reading {path}", remedy)


def _require_sheet(path: Path, memory: int) -> None:
    """A workbook's cells take about twice what their XML does."""
    with zipfile.ZipFile(path) as book:
        sizes = [part.file_size for part in book.infolist() if part.filename.endswith(".xml")]
    alone(memory).require(2 * max(sizes, default=0), f"Reading {path}", ", or save it as text")


def _of_r(path: Path, stack: ExitStack, memory: int | None) -> Any:
    import psutil

    from detrem_dask.io.formats.r_files import RFile
    from detrem_dask.io.formats.r_objects import RContents

    contents = RContents(str(path))
    try:
        free = psutil.virtual_memory().available
        contents.add(RFile(path, stack, min(free, memory or free)).read())
    except MemoryError:
        raise InputError(f"{path} is too large for the memory. {EXPORT_RECIPE}") from None
    return contents

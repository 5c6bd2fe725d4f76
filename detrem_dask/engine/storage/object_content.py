"""What a user's object in memory holds, whatever its layout. Lazy arrays are read for this."""

import itertools
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

_SLAB_BYTES = 16 << 20  # Read at once from an array that has no chunks of its own


def content_of(value: Any) -> Any:
    """Nested lists of text, and the `Path` of any file whose content belongs to the object."""
    if hasattr(value, "obs_names"):
        return _of_anndata(value)
    if hasattr(value, "dims") and hasattr(value, "coords"):
        arrays = getattr(value, "variables", None) or {value.name: value.variable, **value.coords}
        variables = {name: (array.dims, _of_array(array)) for name, array in arrays.items()}
        return [repr(sorted(variables.items(), key=str)), _token(dict(value.attrs))]
    if hasattr(value, "iloc"):
        return _of_table(value)
    if isinstance(value, Mapping):
        return [[str(name), content_of(part)] for name, part in value.items()]
    if hasattr(value, "to_memory") and hasattr(value, "group"):  # A sparse matrix on disk
        return [value.format, repr(value.shape), content_of(dict(value.group))]
    return _of_array(value) if hasattr(value, "__array__") else _token(value)


def _token(*values: Any) -> str:
    """Right only for what is in memory: Dask knows a lazy array by its path."""
    from dask.tokenize import tokenize

    return tokenize(*values)


def _of_anndata(data: Any) -> list[Any]:
    layers = {name: data.layers[name] for name in data.layers if name}
    parts = [data.obs, data.var, layers]
    if data.isbacked:
        return [Path(os.fspath(data.filename)), *map(content_of, parts)]
    return list(
        map(content_of, [*parts, data.X, *([data.raw.X, data.raw.var] if data.raw else [])])
    )


def _of_table(table: Any) -> list[Any]:
    if hasattr(table, "to_memory"):  # The obs or var of a lazy AnnData
        table = table.to_memory()
    table = table.to_frame() if table.ndim == 1 else table
    labels = [repr((axis.names, axis.tolist())) for axis in table.axes]
    dtype, *others = set(table.dtypes) or {None}
    if not others and isinstance(dtype, np.dtype):
        return [_token(*labels), _of_array(table.to_numpy().T)]
    return [_token(*labels), *(_of_column(column) for _, column in table.items())]


def _of_column(column: Any) -> Any:
    if column.dtype == "category":
        return [_of_array(column.cat.codes.to_numpy()), _of_array(column.cat.categories.to_numpy())]
    return _of_array(column.to_numpy())


def _of_array(array: Any) -> str:
    """Each row is hashed apart, so that chunks can be read once and in any shape."""
    digest = xxhash.xxh3_128(repr((array.shape, str(array.dtype))).encode())
    if len(array.shape) < 2:
        digest.update(_bytes(_read(array)))
        return digest.hexdigest()
    for band, *across in ([band, *_cuts(array, 1)] for band in _cuts(array, 0)):
        rows = [xxhash.xxh3_128() for _ in range(band.stop - band.start)]
        for columns in across:
            block = _read(array[band, columns])
            if not isinstance(block, np.ndarray):
                digest.update(_token(block).encode())
                continue
            for row, values in zip(rows, np.ascontiguousarray(block), strict=True):
                row.update(_bytes(values))
        digest.update(b"".join(row.digest() for row in rows))
    return digest.hexdigest()


def _cuts(array: Any, axis: int) -> list[slice]:
    """Slabs that end where the array's chunks do."""
    length, chunks = array.shape[axis], getattr(array, "chunks", None)
    if chunks and isinstance(chunks[axis], tuple):
        ends = list(itertools.accumulate(chunks[axis]))
    else:
        fitting = _SLAB_BYTES // max(8 * math.prod(array.shape[axis + 1 :]), 1)
        step = chunks[axis] if chunks else max(fitting, 1)
        ends = [*range(step, length, step), length]
    return list(itertools.starmap(slice, itertools.pairwise([0, *ends])))


def _read(array: Any) -> Any:
    """A NumPy array, or a sparse one if that is what a lazy array's chunks are."""
    if hasattr(array, "compute") and array.chunks:
        array = array.compute(scheduler="synchronous")
    return array if hasattr(array, "nnz") else np.asarray(array)


def _bytes(values: np.ndarray) -> Any:
    if values.dtype.kind in "biufcmM":
        return values.ravel().view(np.uint8).data
    return "".join(f"{value!r}," for value in values.ravel().tolist()).encode()

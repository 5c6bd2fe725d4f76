"""AnnData in memory, in HDF5 or in Zarr.

Importing anndata takes a third as long as a whole `deconvolve`, so a file's plain arrays and
categories are sliced directly, and anndata decodes every other kind of element.
"""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from detrem_dask.errors import InputError
from detrem_dask.io.formats.matrix import (
    Coded,
    Matrix,
    Readers,
    SparseArrays,
    code,
    decode,
    factorized,
    frame_columns,
    naming_columns,
    of_array,
)
from detrem_dask.io.opening import LAYER_OPTIONS, DamageError, choose_part
from detrem_dask.io.tables.table import texts_of

logger = logging.getLogger(__name__)

# Labels that change this often from one row to the next cannot be alike for a whole chunk.
_MIXED = 0.01


def of_stored(root: Any, name: str, layer: str | None) -> Matrix:
    """`root` is the open HDF5 file or Zarr group."""

    def read(path: str) -> Matrix:
        obs, var = root["obs"], root["raw/var" if path == "raw/X" else "var"]
        return of_array(
            name,
            _stored_values(root[path], name),
            partial(_stored_index, obs),
            _stored_index(var),
            gene_columns=naming_columns(_stored_columns(var, is_checked=False)),
            profile_columns=_stored_columns(obs),
        )

    paths = ["X", *(f"layers/{key}" for key in root.get("layers", ())), "raw/X"]
    paths = [p for p in paths if p in root and _attribute(root[p], "encoding-type") != "null"]
    return _chosen({path: partial(read, path) for path in paths}, layer, name)


def of_object(data: Any, name: str, layer: str | None) -> Matrix:
    def read(values: Any, var: Any) -> Matrix:
        return of_array(
            name,
            values,
            partial(texts_of, data.obs_names),
            texts_of(var.index),
            gene_columns=naming_columns(frame_columns(var)),
            profile_columns=frame_columns(data.obs),
        )

    held = {"X": data.X} | {f"layers/{key}": values for key, values in data.layers.items() if key}
    layers = {path: partial(read, x, data.var) for path, x in held.items() if x is not None}
    if data.raw is not None:
        layers["raw/X"] = partial(read, data.raw.X, data.raw.var)
    return _chosen(layers, layer, name)


def obs_frame(obs: Any) -> Any:
    import pandas as pd

    columns = {name: decode(read()) for name, read in _stored_columns(obs).items()}
    return pd.DataFrame(columns, _stored_index(obs))


def _chosen(layers: Mapping[str, Callable[[], Matrix]], wanted: str | None, name: str) -> Matrix:
    """A layer goes by its own name, and `.raw` by 'raw', unless that would mean two things."""
    short = [path.removeprefix("layers/") if path != "raw/X" else "raw" for path in layers]
    names = [s if short.count(s) == 1 else path for s, path in zip(short, layers, strict=True)]
    others = dict(zip(names, layers.values(), strict=True))
    likely = names if len(names) == 1 else [key for key in names if key == "X"]
    matrix = others.pop(choose_part(names, wanted, likely, name, LAYER_OPTIONS))()
    return replace(matrix, other_layers=others)


def _attribute(node: Any, name: str, default: str = "") -> str:
    """Writers store text as bytes, at a fixed length, or as an array of one."""
    return texts_of(np.ravel(node.attrs.get(name, default)))[0]


def _lacks_chunks(array: Any) -> bool:
    """Zarr reads a lost chunk as zeros, and does not write one that is all zeros."""
    return hasattr(array, "nchunks") and array.size and array.nchunks_initialized < array.nchunks


def _require_only_empty_lines(array: Any, name: str) -> None:
    """Unexpressed genes or empty cells leave out whole lines of chunks, and a loss leaves holes."""
    folder, sizes = array.store.root / array.path, array.shards or array.chunks
    is_there = np.zeros(-(-np.array(array.shape) // sizes), bool)
    for place in np.ndindex(is_there.shape):
        is_there[place] = (folder / array.metadata.encode_chunk_key(place)).exists()
    if (is_there != np.outer(is_there.any(axis=1), is_there.any(axis=0))).any():
        raise InputError(
            f"{name} lacks chunks of its matrix, for genes and cells that have counts elsewhere. "
            "Copy it again. If those values really are 0, save it as .h5ad or as a sparse matrix."
        )
    logger.warning(f"{name} has no chunks for some of its genes or cells, which read as 0.")


def _stored_values(node: Any, name: str) -> Any:
    if hasattr(node, "shape"):
        if _lacks_chunks(node):
            _require_only_empty_lines(node, name)
        return node
    parts = [node[part] for part in ("indptr", "indices", "data")]
    if parts[2].size and any(map(_lacks_chunks, parts)):
        raise DamageError("chunks of its matrix are missing")
    form = _attribute(node, "encoding-type") or _attribute(node, "h5sparse_format")
    shape = node.attrs["shape" if "shape" in node.attrs else "h5sparse_shape"]
    return SparseArrays(form.removesuffix("_matrix"), tuple(map(int, shape)), *parts)


def _stored_index(frame: Any) -> list[str]:
    return decode(_stored_column(frame, _attribute(frame, "_index", "_index")))


def _stored_columns(frame: Any, is_checked: bool = True) -> Readers:
    index = _attribute(frame, "_index", "_index")
    listed = frame.attrs.get("column-order")
    names = list(frame) if listed is None else texts_of(np.ravel(listed))
    return {
        name: partial(_stored_column, frame, name, is_checked)
        for name in names
        if name in frame and name != "__categories" and (listed is not None or name != index)
    }


def _stored_column(frame: Any, name: str, is_checked: bool = True) -> Coded:
    node = frame[name]
    if f"__categories/{name}" in frame:  # Before anndata 0.8, and from R's converters
        stored, labels = node, texts_of(frame["__categories"][name][:])
    elif hasattr(node, "shape"):
        if is_checked and node.dtype.kind in "OTUS" and _lacks_chunks(node) and any(node[:]):
            raise DamageError(f"chunks of its column {name!r} are missing")
        return code(texts_of(node[:]))
    elif "codes" in node:
        stored, labels = node["codes"], decode(_stored_column(node, "categories", is_checked))
        if is_checked and _lacks_chunks(node["categories"]):
            raise DamageError(f"the categories of its column {name!r} are missing")
    else:
        from anndata.io import read_elem

        if is_checked and node["values"].dtype.kind in "OTUS" and _lacks_chunks(node["values"]):
            raise DamageError(f"chunks of its column {name!r} are missing")
        return factorized(read_elem(node))
    codes = stored[:].astype(np.intp)
    if len(codes) and not -1 <= codes.min() <= codes.max() < len(labels):
        raise DamageError(f"its column {name!r} has codes without a category")
    if is_checked and _lacks_chunks(stored) and len(labels) > 1:
        is_mixed = np.count_nonzero(np.diff(codes)) > _MIXED * len(codes)
        if is_mixed or len(np.unique(codes[codes >= 0])) < len(labels):
            raise DamageError(f"chunks of its column {name!r} are missing")
    return codes, labels

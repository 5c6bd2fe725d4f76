"""AnnData in memory, in HDF5 or in Zarr.

Files are read without the anndata package, whose import takes longer than a small job.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from detrem_dask.errors import InputError, some
from detrem_dask.io import words
from detrem_dask.io.matrix import (
    Coded,
    Matrix,
    array_slabs,
    code,
    compressed_slabs,
    decode,
    of_array,
)
from detrem_dask.io.table import as_text
from detrem_dask.io.table_forms import as_cell

_NUMBER = frozenset("0123456789.-+e")


def of_stored(root: Any, name: str, layer: str | None) -> Matrix:
    """`root` is the open HDF5 file or Zarr group."""
    paths = {"X": "X"} | {key: f"layers/{key}" for key in root.get("layers", ())} | {"raw": "raw/X"}
    layers = [key for key, path in paths.items() if path in root and _holds_values(root[path])]
    layer = _choose_layer(layers, layer, name)
    values, obs = root[paths[layer]], root["obs"]
    var = root["raw/var" if layer == "raw" else "var"]
    genes = _texts(_stored_column(var, var.attrs["_index"]))
    shape = tuple(values.shape if hasattr(values, "shape") else values.attrs["shape"])
    barcodes = obs[obs.attrs["_index"]]
    if shape != (
        (barcodes if hasattr(barcodes, "shape") else barcodes["values"]).shape[0],
        len(genes),
    ):
        raise ValueError("its matrix and its labels differ in size")
    if hasattr(values, "shape"):
        slabs = partial(array_slabs, values)
    else:
        by_gene = {"csr_matrix": False, "csc_matrix": True}[values.attrs["encoding-type"]]
        parts = [values[part] for part in ("indptr", "indices", "data")]
        if parts[0].shape != (shape[by_gene] + 1,):
            raise ValueError("its index pointers and its shape differ in size")
        # Zarr reads a lost chunk as zeros, which a sparse matrix does not store.
        if any(p.nchunks_initialized < p.nchunks for p in parts[1:] if hasattr(p, "nchunks")):
            raise ValueError("chunks of its matrix are missing")
        slabs = partial(compressed_slabs, by_gene, *parts)
    return Matrix(
        name,
        int(shape[0]),
        lambda: _texts(_stored_column(obs, obs.attrs["_index"])),
        genes,
        slabs,
        gene_columns=_gene_names(_stored_columns(var)),
        profile_columns=_stored_columns(obs),
        other_layers=tuple(key for key in layers if key != layer),
    )


def of_object(data: Any, name: str, layer: str | None) -> Matrix:
    holders = {"X": data.X, **data.layers, "raw": data.raw and data.raw.X}
    layers = [key for key, values in holders.items() if key and values is not None]
    layer = _choose_layer(layers, layer, name)
    var = data.raw.var if layer == "raw" else data.var
    return of_array(
        *(name, holders[layer], texts_of(data.obs_names), texts_of(var.index)),
        by_gene=False,
        gene_columns=_gene_names(_frame_columns(var)),
        profile_columns=_frame_columns(data.obs),
        other_layers=tuple(key for key in layers if key != layer),
    )


def texts_of(values: Any) -> list[str]:
    """An array of labels of any type, as text."""
    return [
        value.decode().strip() if type(value) is bytes else as_text(as_cell(value))
        for value in values.tolist()
    ]


def _choose_layer(layers: list[str], wanted: str | None, name: str) -> str:
    if wanted is None and len(layers) == 1:
        return layers[0]
    if (wanted or "X") not in layers:
        raise InputError(
            f"{name} has no values in {wanted or 'X'!r}. Its layers are: {some(layers, 20)}. "
            "Choose one with --layer, or with --bulk-layer for the cohort."
        )
    return wanted or "X"


def _holds_values(node: Any) -> bool:
    return node.attrs.get("encoding-type") != "null"


def _gene_names(columns: Mapping[str, Callable[[], Coded]]) -> dict[str, list[str]]:
    """The columns of `var` that may name genes: text, and Entrez IDs."""
    names = {}
    for column, read in columns.items():
        codes, labels = read()
        if words.ENTREZ.fullmatch(column) or not all(map(_NUMBER.issuperset, labels[:100])):
            names[column] = decode((codes, labels))
    return names


def _frame_columns(frame: Any) -> dict[str, Callable[[], Coded]]:
    def read(position: int) -> Coded:
        codes, labels = frame.iloc[:, position].factorize()
        return codes, texts_of(labels)

    return {str(name): partial(read, position) for position, name in enumerate(frame.columns)}


def _stored_columns(frame: Any) -> dict[str, Callable[[], Coded]]:
    names = texts_of(np.asarray(frame.attrs["column-order"]))
    return {name: partial(_coded_column, frame, name) for name in names if name in frame}


def _coded_column(frame: Any, name: str) -> Coded:
    column = _stored_column(frame, name)
    return column if isinstance(column, tuple) else code(column)


def _texts(column: Coded | list[str]) -> list[str]:
    return decode(column) if isinstance(column, tuple) else column


def _stored_column(frame: Any, name: str) -> Coded | list[str]:
    node = frame[name]
    if hasattr(node, "shape"):
        if "categories" not in node.attrs:
            return texts_of(node[:])
        codes, labels = node[:], texts_of(frame["__categories"][name][:])  # Before anndata 0.8
    elif "codes" in node:
        codes, labels = node["codes"][:], _texts(_stored_column(node, "categories"))
    else:
        cells = zip(texts_of(node["values"][:]), node["mask"][:].tolist(), strict=True)
        return ["" if is_missing else cell for cell, is_missing in cells]
    if len(codes) and not -1 <= codes.min() <= codes.max() < len(labels):
        raise ValueError(f"its column {name!r} has codes without a category")
    return codes, labels

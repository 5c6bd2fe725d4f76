"""AnnData in memory, in HDF5 or in Zarr.

Importing anndata takes a third as long as a whole `deconvolve`, so a file's plain arrays and
categories are sliced directly, and anndata decodes every other kind of element.
"""

from functools import partial
from typing import Any

import numpy as np

from detrem_dask.errors import InputError, some
from detrem_dask.io import words
from detrem_dask.io.matrix import Coded, Matrix, Readers, SparseArrays, code, decode, of_array
from detrem_dask.io.table import texts_of

_NUMBER = frozenset("0123456789.-+e")


def of_stored(root: Any, name: str, layer: str | None) -> Matrix:
    """`root` is the open HDF5 file or Zarr group."""
    paths = {"X": "X"} | {key: f"layers/{key}" for key in root.get("layers", ())} | {"raw": "raw/X"}
    layers = [
        key
        for key, path in paths.items()
        if path in root and root[path].attrs.get("encoding-type") != "null"
    ]
    layer = _choose_layer(layers, layer, name)
    values, obs, var = root[paths[layer]], root["obs"], root["raw/var" if layer == "raw" else "var"]
    if not hasattr(values, "shape"):
        parts = [values[part] for part in ("indptr", "indices", "data")]
        # Zarr reads a lost chunk as zeros, which a sparse matrix does not store.
        if any(p.nchunks_initialized < p.nchunks for p in parts[1:] if hasattr(p, "nchunks")):
            raise ValueError("chunks of its matrix are missing")
        form = values.attrs["encoding-type"].removesuffix("_matrix")
        values = SparseArrays(form, tuple(values.attrs["shape"]), *parts)
    return of_array(
        name,
        values,
        lambda: decode(_stored_column(obs, obs.attrs["_index"])),
        decode(_stored_column(var, var.attrs["_index"])),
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
        name,
        holders[layer],
        partial(texts_of, data.obs_names),
        texts_of(var.index),
        gene_columns=_gene_names(_frame_columns(var)),
        profile_columns=_frame_columns(data.obs),
        other_layers=tuple(key for key in layers if key != layer),
    )


def _choose_layer(layers: list[str], wanted: str | None, name: str) -> str:
    if wanted is None and len(layers) == 1:
        return layers[0]
    if (wanted or "X") not in layers:
        raise InputError(
            f"{name} has no values in {wanted or 'X'!r}. Its layers are: {some(layers, 20)}. "
            "Choose one with --layer, or with --bulk-layer for the cohort."
        )
    return wanted or "X"


def _gene_names(columns: Readers) -> dict[str, list[str]]:
    """The columns of `var` that may name genes: text, and Entrez IDs."""
    return {
        column: decode(coded)
        for column, coded in ((column, read()) for column, read in columns.items())
        if words.ENTREZ.fullmatch(column) or not all(map(_NUMBER.issuperset, coded[1][:100]))
    }


def _frame_columns(frame: Any) -> Readers:
    return {str(name): partial(_factorized, values) for name, values in frame.items()}


def _factorized(values: Any) -> Coded:
    codes, labels = values.factorize()
    return codes, texts_of(labels)


def _stored_columns(frame: Any) -> Readers:
    names = texts_of(np.asarray(frame.attrs["column-order"]))
    return {name: partial(_stored_column, frame, name) for name in names if name in frame}


def _stored_column(frame: Any, name: str) -> Coded:
    node = frame[name]
    if "categories" in node.attrs:  # Before anndata 0.8
        codes, labels = node[:], texts_of(frame["__categories"][name][:])
    elif hasattr(node, "shape"):
        return code(texts_of(node[:]))
    elif "codes" in node:
        codes, labels = node["codes"][:], decode(_stored_column(node, "categories"))
    else:
        from anndata.io import read_elem

        return _factorized(read_elem(node))
    if len(codes) and not -1 <= codes.min() <= codes.max() < len(labels):
        raise ValueError(f"its column {name!r} has codes without a category")
    return codes, labels

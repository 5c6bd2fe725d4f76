"""R's matrices and data frames, as ours and as pandas'."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import coo_array

from detrem_dask.errors import InputError
from detrem_dask.io.formats.matrix import (
    Matrix,
    SparseArrays,
    frame_columns,
    naming_columns,
    of_array,
)
from detrem_dask.io.formats.r_files import RValue
from detrem_dask.io.opening import EXPORT_RECIPE


def shape_of(value: RValue) -> tuple[int, ...]:
    sizes = value["Dim"] or value["dim"]
    return tuple(map(int, sizes.data)) if sizes.is_numeric else ()


def dimnames(value: RValue) -> list[list[str]]:
    names = [names.texts() for _, names in (value["Dimnames"] or value["dimnames"]).items()]
    return [*names, [], []][:2]


def as_frame(value: RValue) -> pd.DataFrame:
    """Of a data frame of R or Bioconductor, without any columns that are not plain vectors."""
    names = value["rownames"] or value["row.names"]
    columns = [(key, v.column()) for key, v in value.items() if shape_of(v)[1:] in ((), (1,))]
    columns = [(key, cells) for key, cells in columns if cells is not None]
    frame = pd.DataFrame(dict(enumerate(cells for _, cells in columns)), copy=False)
    frame.columns = pd.Index([key for key, _ in columns], object)
    # R writes the row numbers 1 to n as NA and ±n.
    if not names or (names.is_numeric and np.isnan(names.data[:1]).all()):
        return frame
    return frame.set_axis(names.texts()) if columns else pd.DataFrame(index=names.texts())


def array_as_frame(value: RValue) -> pd.DataFrame:
    shape, (rows, columns) = shape_of(value), dimnames(value)
    if len(shape) < 2:
        names, cells = value["names"].texts() or rows, value.column()
        return pd.DataFrame({"value" if names else "name": cells}, names or None)
    cells = np.asarray(value.column()).reshape(shape[::-1]).T
    columns = columns or [f"V{n + 1}" for n in range(shape[1])]
    return pd.DataFrame(cells, rows or None, columns, copy=False)


def as_matrix(
    name: str,
    assay: RValue,
    rows: Callable[[], pd.DataFrame] = pd.DataFrame,
    columns: Callable[[], pd.DataFrame] = pd.DataFrame,
) -> Matrix:
    """Genes × profiles, as R has them. `rows` and `columns` describe them in that order."""
    shape, frames = shape_of(assay)[::-1], (rows(), columns())
    if assay["p"] and assay["x"]:
        form, indices = ("csr", assay["i"]) if assay["i"] else ("csc", assay["j"])
        array: Any = SparseArrays(form, shape, assay["p"].data, indices.data, assay["x"].data)
    elif assay["j"] and assay["x"]:
        array = coo_array((assay["x"].data[:], (assay["j"].data[:], assay["i"].data[:])), shape)
    elif len(shape) == 2 and (dense := assay["x"] or assay).is_numeric:
        array = dense.data.reshape(shape)
    elif assay.is_a("data.frame"):
        array = (table := as_frame(assay)).to_numpy().T
        frames = (frames[0] if len(frames[0]) else table[[]], frames[1])
    else:
        kind = (assay["class"].texts() or ["vector"])[0]
        raise InputError(
            f"{name} keeps its counts as a {kind}, which only R reads. {EXPORT_RECIPE}"
        )
    if assay["uplo"]:
        raise InputError(f"{name} stores only a triangle of its matrix. {EXPORT_RECIPE}")
    genes, profiles = (
        list(frame.index)
        if frame.index.inferred_type == "string" and len(frame) == size
        else own or [str(n + 1) for n in range(size)]
        for frame, own, size in zip(frames, dimnames(assay), array.shape[::-1], strict=True)
    )
    about_genes = frames[0] if len(frames[0]) == len(genes) else pd.DataFrame()
    return of_array(
        name,
        array,
        profiles.copy,
        genes,
        gene_columns=naming_columns(frame_columns(about_genes)),
        profile_columns=frame_columns(frames[1]),
    )

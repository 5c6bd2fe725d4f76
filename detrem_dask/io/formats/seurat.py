"""The layers and the cells of a Seurat object, of version 3, 4 or 5."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from detrem_dask.io.formats.matrix import Matrix, Slab, frame_columns, naming_columns
from detrem_dask.io.formats.r_arrays import as_frame, as_matrix, dimnames, shape_of
from detrem_dask.io.formats.r_files import RValue

# A matrix, and which of its assay's genes and cells it has
_Layer = tuple[RValue, np.ndarray, np.ndarray]


def cells_of(seurat: RValue) -> pd.DataFrame:
    """Its metadata, and its identities as the column that Seurat calls 'ident'."""
    cells, identities = as_frame(seurat["meta.data"]), seurat["active.ident"]
    if identities["names"] and "ident" not in cells:
        cells["ident"] = pd.Series(identities.texts(), identities["names"].texts())
    return cells


def layers_of(seurat: RValue) -> dict[str, Callable[[str], Matrix]]:
    """By 'assay/layer'. Each takes the name of the file."""
    found = {}
    for key, assay in seurat["assays"].items():
        for name, layers in (_of_version_5 if assay["layers"] else _of_version_3)(assay).items():
            found[f"{key}/{name}"] = partial(_joined, seurat, assay, layers)
    return {**found}


def _of_version_3(assay: RValue) -> dict[str, list[_Layer]]:
    shapes = {name: shape_of(assay[name]) for name in ("counts", "data")}
    return {
        name: [(assay[name], np.arange(shape[0]), np.arange(shape[1]))]
        for name, shape in shapes.items()
        if shape and all(shape)
    }


def _of_version_5(assay: RValue) -> dict[str, list[_Layer]]:
    """Layers that were split by sample, such as 'counts.a' and 'counts.b', are one layer."""

    def members(of: RValue, layer: str) -> np.ndarray:
        return np.flatnonzero(of.data[:].reshape(shape_of(of)[::-1])[dimnames(of)[1].index(layer)])

    stems: dict[str, dict[str, _Layer]] = {}
    for name, values in assay["layers"].items():
        if not name.startswith("scale."):
            layer = values, members(assay["features"], name), members(assay["cells"], name)
            stems.setdefault(name.partition(".")[0], {})[name] = layer
    found: dict[str, list[_Layer]] = {}
    for stem, layers in stems.items():
        cells = np.concatenate([cells for *_, cells in layers.values()])
        is_split = len(np.unique(cells)) == len(cells)
        found |= {stem: [*layers.values()]} if is_split else {k: [v] for k, v in layers.items()}
    return found


def _joined(seurat: RValue, assay: RValue, layers: list[_Layer], name: str) -> Matrix:
    genes, cells = dimnames(layers[0][0])
    if assay["layers"]:
        genes, cells = dimnames(assay["features"])[0], dimnames(assay["cells"])[0]
    cells = [cells[cell] for *_, own in layers for cell in own]
    used = np.unique(np.concatenate([own for _, own, _ in layers]))
    parts = [(as_matrix(name, values), np.searchsorted(used, own)) for values, own, _ in layers]

    def slabs() -> Iterator[Slab]:
        first = 0
        for part, places in parts:
            for by_gene, start, values in part.read_slabs():
                if by_gene and len(parts) > 1:  # Rare: a matrix that is compressed by rows
                    start, values = 0, _spread(values.T, places[start:], len(used))
                    by_gene = False
                elif not by_gene and len(places) < len(used):
                    values = _spread(values, places, len(used))
                yield Slab(by_gene, first + start, values)
            first += part.profile_count

    about = as_frame(assay["meta.features"] or assay["meta.data"])
    return Matrix(
        name,
        len(cells),
        cells.copy,
        [genes[gene] for gene in used],
        slabs,
        naming_columns(frame_columns(about.iloc[used])) if len(about) == len(genes) else {},
        frame_columns(cells_of(seurat).reindex(cells)),
    )


def _spread(values: np.ndarray, places: np.ndarray, genes: int) -> csr_array:
    """A layer's own genes, in their places among those of all the layers."""
    own = csr_array(values)
    return csr_array((own.data, places[own.indices], own.indptr), (own.shape[0], genes))

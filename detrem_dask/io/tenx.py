"""Cell Ranger's matrices: a Matrix Market folder, or an HDF5 file."""

import logging
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from detrem_dask.errors import InputError, some
from detrem_dask.io.matrix import Matrix, Slab, SparseArrays, of_array
from detrem_dask.io.opening import text_chunks
from detrem_dask.io.reading_options import TableOptions
from detrem_dask.io.table import texts_of
from detrem_dask.io.table_forms import open_table

logger = logging.getLogger(__name__)

_CHUNK_BYTES = 8 << 20
_GENES = "Gene Expression"


def of_hdf5(root: Any, name: str) -> Matrix:
    """Version 3 has one group, 'matrix'; earlier ones have a group for each genome."""
    groups = [key for key in root if hasattr(root[key], "keys") and "barcodes" in root[key]]
    if len(groups) != 1:
        raise InputError(
            f"{name} is neither AnnData nor a Cell Ranger matrix of one genome. It holds "
            f"{some(root)}. Convert it to .h5ad."
        )
    group = root[groups[0]]
    paths = ("features/id", "features/name", "features/feature_type")
    features = [
        texts_of(group[p][:]) for p in (paths if "features" in group else ("genes", "gene_names"))
    ]
    barcodes = texts_of(group["barcodes"][:])
    genes, symbols = _genes(features, name)
    parts = (group[part] for part in ("indptr", "indices", "data"))
    counts = SparseArrays("csr", (len(barcodes), len(genes)), *parts)
    return of_array(name, counts, barcodes.copy, genes, gene_columns=symbols)


def of_folder(folder: Path, options: TableOptions) -> Matrix:
    matrix = _member(folder, "matrix.mtx", ".mtx")
    barcodes = _columns(_member(folder, "barcodes.tsv"), options)[0]
    features = _columns(_member(folder, "features.tsv", "genes.tsv"), options)
    genes, symbols = _genes(features, str(folder))
    slabs = partial(_market_slabs, matrix, (len(genes), len(barcodes)))
    return Matrix(str(folder), len(barcodes), barcodes.copy, genes, slabs, symbols)


def _genes(features: list[list[str]], name: str) -> tuple[list[str], dict[str, list[str]]]:
    """`features` are the IDs, then any symbols, then any kinds."""
    genes, symbols = features[0], {"symbol": features[1]} if len(features) > 1 else {}
    if len(features) > 2 and _GENES in features[2] and (others := set(features[2]) - {_GENES}):
        logger.info(f"{name}: features of the kinds {some(sorted(others))} are not genes")
        genes = [g if kind == _GENES else "" for g, kind in zip(genes, features[2], strict=True)]
    return genes, symbols


def _member(folder: Path, *endings: str) -> Path:
    found = sorted(
        path
        for path in folder.iterdir()
        if path.name.lower().removesuffix(".gz").endswith(endings) and path.name[0] != "."
    )
    if len({path.name.removesuffix(".gz") for path in found}) != 1:
        raise InputError(
            f"{folder} has {len(found)} files named like {endings[0]}, and a 10x folder has one. "
            "Give a 10x folder, an AnnData Zarr store, or the files themselves."
        )
    return found[0]


def _columns(path: Path, options: TableOptions) -> list[list[str]]:
    table = open_table(path, options)
    table.require_rows()
    return table.read_texts(table.filled_columns()[:3])


def _market_slabs(path: Path, shape: tuple[int, int]) -> Iterator[Slab]:
    import pyarrow as pa
    from scipy.sparse import csr_array

    from detrem_dask.io.text_table import arrow_values, read_arrow

    stated: list[int] = []
    count = 0
    for line, text in text_chunks(path, _CHUNK_BYTES):
        if line == 1 and not {"coordinate", "general"} <= set(text[:100].lower().split()):
            raise InputError(f"{path} is not a Matrix Market file in general coordinate form.")
        while text and not stated:
            top, _, text = text.partition("\n")
            stated = [] if top.startswith("%") else list(map(int, top.split()))
        if not text.strip():
            continue
        if tuple(stated[:2]) not in (shape, shape[::-1]):
            raise InputError(
                f"{path} is {stated[0]:,} × {stated[1]:,}, and its folder lists {shape[0]:,} genes "
                f"and {shape[1]:,} barcodes. Put the three files of one run together."
            )
        entries = arrow_values(read_arrow(text, " ", 3, dict.fromkeys("012", pa.float64())))
        count += len(entries)
        genes, cells = (entries[:, :2].T.astype(np.int64) - 1)[
            :: 1 if stated[0] == shape[0] else -1
        ]
        first, last = cells.min(), cells.max()
        if first < 0 or last >= shape[1]:
            raise ValueError("its entries do not fit its labels")
        yield Slab(
            False,
            first,
            csr_array((entries[:, 2], (cells - first, genes)), (last + 1 - first, shape[0])),
        )
    if stated[2:] != [count]:
        raise ValueError(f"{path.name} has {count:,} entries, which is not what its header says")

"""Cell Ranger's matrices: a Matrix Market folder, or an HDF5 file."""

import logging
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from detrem_dask.errors import InputError, some
from detrem_dask.io.formats.matrix import Matrix, Slab, SparseArrays, of_array
from detrem_dask.io.opening import DamageError, text_chunks
from detrem_dask.io.reading_options import TableOptions
from detrem_dask.io.tables.table import texts_of
from detrem_dask.io.tables.table_forms import open_table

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
    return Matrix(
        str(folder), len(barcodes), barcodes.copy, genes, slabs, symbols, may_be_unordered=True
    )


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
    """Whole cells at a time, or whole genes, if the file is in that order."""
    from scipy.sparse import csr_array

    def slab(entries: np.ndarray) -> Slab:
        lines, across = entries[:, :2].T.astype(np.int64)[:: 1 if by_gene else -1] - 1
        size = lines.max() + 1 - (first := lines.min()), shape[by_gene]
        return Slab(by_gene, first, csr_array((entries[:, 2], (lines - first, across)), size))

    rest, by_gene = np.empty((0, 3)), False
    for number, entries in enumerate(_market_entries(path, shape)):
        if not number:
            by_gene = bool((np.diff(entries[:, 1]) < 0).any())
        entries = np.concatenate([rest, entries])
        # The last line may go on in the next chunk.
        others = np.flatnonzero(entries[:, 1 - by_gene] != entries[-1, 1 - by_gene])
        whole, rest = np.split(entries, [others[-1] + 1 if len(others) else 0])
        if len(whole):
            yield slab(whole)
    if len(rest):
        yield slab(rest)


def _market_entries(path: Path, shape: tuple[int, int]) -> Iterator[np.ndarray]:
    """Rows of a gene, a cell and a value. The first two count from 1."""
    import pyarrow as pa

    from detrem_dask.io.tables.text_table import arrow_values, read_arrow

    stated: list[int] = []
    count, types = 0, dict.fromkeys("012", pa.float64())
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
        try:
            entries = arrow_values(read_arrow(text, " ", 3, types))
        except pa.ArrowInvalid:  # The format allows any white space between the fields.
            if len(fields := text.split()) % 3:
                raise DamageError(f"{path.name} has a line without three numbers") from None
            entries = np.array(fields, float).reshape(-1, 3)
        entries = entries if stated[0] == shape[0] else entries[:, [1, 0, 2]]
        if entries[:, :2].min() < 1 or (entries[:, :2].max(axis=0) > shape).any():
            raise DamageError("its entries do not fit its labels")
        count += len(entries)
        yield entries
    if stated[2:] != [count]:
        raise DamageError(f"{path.name} has {count:,} entries, which is not what its header says")

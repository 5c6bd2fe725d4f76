"""A reference of cells, pseudobulk rows or a signature, summed by subject and type."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import psutil

from detrem_dask.errors import InputError, some
from detrem_dask.io.cells import ONE_SUBJECT, CellTable, Groups, group_cells, read_cell_table
from detrem_dask.io.expression_table import find_values
from detrem_dask.io.gene_labels import index_genes
from detrem_dask.io.matrix import Matrix, Slab
from detrem_dask.io.matrix_forms import as_values
from detrem_dask.io.opening import decoding, name_of, open_container
from detrem_dask.io.reading_options import ReferenceOptions
from detrem_dask.io.sums import Sums
from detrem_dask.io.table import Table, require_unique, texts_of
from detrem_dask.io.xarray_forms import gene_aliases
from detrem_dask.labels import Genes
from detrem_dask.limits import LIMITS


@dataclass(frozen=True)
class ReferenceCounts:
    genes: Genes
    subjects: list[str]
    cell_types: list[str]
    totals: np.ndarray  # (subject, type, gene)
    squares: np.ndarray | None  # Likewise, if the rows were single cells
    cells: np.ndarray  # (subject, type)
    kind: str  # "cells", "pseudobulk" or "signature"


def read_reference(source: Any, options: ReferenceOptions) -> ReferenceCounts:
    cells = None if options.cells is None else read_cell_table(options)
    with ExitStack() as stack:
        held, name = open_container(source, stack), name_of(source)
        if {"total", "cells"} <= set(getattr(held, "data_vars", ())):
            return _of_sums(held, name)
        opened = as_values(held, name, options, options.layer)
        if isinstance(opened, Table):
            return _summarise(_of_table(opened, cells), cells, True, options)
        may_be_a_signature = hasattr(held, "coords") and not opened.profile_columns
        return _summarise(opened, cells, may_be_a_signature, options)


def _of_sums(dataset: Any, name: str) -> ReferenceCounts:
    """A Dataset shaped like our reference store. Its other totals may be stale, so are not read."""
    dims = ("subject", "cell_type", "gene")
    if lacking := [dim for dim in dims if dim not in dataset.coords]:
        raise InputError(f"{name} has no labels along {some(lacking)}. Add them as coordinates.")
    dataset = dataset.expand_dims([dim for dim in dims if dim not in dataset.dims])
    subjects, types, genes = labels = [texts_of(dataset[dim].values) for dim in dims]
    for dim, names in zip(dims, labels, strict=True):
        require_unique(names, dim.replace("_", " "), name)

    def read(variable: str) -> np.ndarray:
        values = np.ascontiguousarray(
            dataset[variable].transpose(*dims, missing_dims="ignore"), float
        )
        if not (np.isfinite(values) & (values >= 0)).all():
            raise InputError(
                f"{variable!r} of {name} has missing or negative values. Correct them."
            )
        return values

    cells, squares = read("cells"), read("sum_of_squares") if "sum_of_squares" in dataset else None
    is_signature = len(subjects) == 1 and (cells == 1).all()
    kind = "cells" if squares is not None else "signature" if is_signature else "pseudobulk"
    return ReferenceCounts(
        Genes(genes, gene_aliases(dataset)), subjects, types, read("total"), squares, cells, kind
    )


def _summarise(
    matrix: Matrix, cells: CellTable | None, may_be_a_signature: bool, options: ReferenceOptions
) -> ReferenceCounts:
    with decoding(matrix.name):
        if cells is not None:
            columns = cells.columns_for(matrix.read_profiles(), matrix.name)
            groups = group_cells({**matrix.profile_columns, **columns}, options, cells.name)
        elif may_be_a_signature:
            groups = _each_a_type(matrix)
        elif matrix.profile_columns:
            groups = group_cells(matrix.profile_columns, options, matrix.name)
        else:
            raise InputError(f"{matrix.name} has no types or subjects. Give them with --cells.")
        if len(groups.of_row) != matrix.profile_count:
            raise ValueError("its matrix and its labels differ in size")
    index = index_genes(matrix.genes, matrix.gene_columns, options, matrix.name)
    shape = (*groups.cells.shape, len(index.genes))
    _require_memory(shape, matrix.name)
    sums = Sums(matrix, groups.of_row, groups.cells.size, index)
    if not options.assume_linear:
        sums.scale.require_linear(matrix.name, matrix.remedy("--layer"))
    totals = sums.totals.reshape(shape)
    for subject, cell_type in np.argwhere((groups.cells == 0) & totals.any(axis=2))[:1]:
        raise InputError(
            f"{matrix.name} has counts but no cells for {groups.cell_types[cell_type]!r} in "
            f"{groups.subjects[subject]!r}. Correct its number of cells."
        )
    is_signature = may_be_a_signature and cells is None
    kind = "signature" if is_signature else "pseudobulk" if groups.are_pseudobulk else "cells"
    squares = sums.squares.reshape(shape) if kind == "cells" else None
    return ReferenceCounts(
        index.genes, groups.subjects, groups.cell_types, totals, squares, groups.cells, kind
    )


def _each_a_type(matrix: Matrix) -> Groups:
    """A signature is one subject with one cell of each type."""
    types = matrix.read_profiles()
    if len(types) > LIMITS["cell types"]:
        raise InputError(
            f"{matrix.name} has {len(types):,} profiles ({some(types, 3)}), and a signature has at "
            f"most {LIMITS['cell types']} cell types. If they are cells, give --cells a table of "
            "their types and subjects."
        )
    require_unique(types, "cell type", matrix.name)
    return Groups([ONE_SUBJECT], types, np.arange(len(types)), np.ones((1, len(types))), False)


def _of_table(table: Table, cells: CellTable | None) -> Matrix:
    """Read the labels now, and the values in a second pass."""
    found = find_values(table)
    columns = found.names
    rows, *annotations = table.read_texts([found.key, *found.annotations])
    if cells is not None:
        by_gene = cells.count_among(columns) >= cells.count_among(rows)
    else:
        has_few_rows = len(rows) <= LIMITS["cell types"] < len(columns)
        is_a_cell_table = has_few_rows and table.header[found.key].lower().startswith("gene")
        by_gene = is_a_cell_table or not (has_few_rows or found.has_genes_in_columns())

    def slabs() -> Iterator[Slab]:
        start = 0
        for block in found.blocks():
            yield Slab(by_gene, start, block.values)
            start += len(block.values)

    if by_gene:
        return Matrix(
            table.name, len(columns), columns.copy, rows, slabs, found.by_heading(annotations)
        )
    return Matrix(table.name, len(rows), rows.copy, columns, slabs)


def _require_memory(shape: tuple[int, ...], name: str) -> None:
    needed = 16 * int(np.prod(shape))
    present = psutil.virtual_memory().total
    if needed > present:
        raise InputError(
            f"{name} has {shape[0]:,} subjects × {shape[1]} types × {shape[2]:,} genes, whose sums "
            f"need {needed / 1e9:.1f} GB, and this machine has {present / 1e9:.1f} GB. Check "
            "--subject-key, or use fewer subjects."
        )

"""A reference of cells, pseudobulk rows or a signature, summed by subject and type."""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from detrem_dask.engine.resources import alone
from detrem_dask.errors import InputError, some
from detrem_dask.io.cells import ONE_SUBJECT, CellTable, Groups, group_cells, open_cell_table
from detrem_dask.io.formats.containers import open_container
from detrem_dask.io.formats.matrix import Matrix, Slab, code
from detrem_dask.io.formats.matrix_forms import as_values
from detrem_dask.io.formats.xarray_forms import gene_aliases
from detrem_dask.io.gene_labels import index_genes
from detrem_dask.io.opening import DamageError, decoding, name_of
from detrem_dask.io.reading_options import ReferenceOptions
from detrem_dask.io.sums import Sums
from detrem_dask.io.tables import roles, words
from detrem_dask.io.tables.expression_table import find_values
from detrem_dask.io.tables.table import Table, require_unique, texts_of
from detrem_dask.labels import Genes
from detrem_dask.limits import LIMITS

logger = logging.getLogger(__name__)

_SLAB_BYTES = 50_000_000  # Of the cells that are being read and summed
# What R, pandas and readr add to a heading that is repeated
_REPEAT = re.compile(r"\.(\.\.)?\d+$")


@dataclass(frozen=True)
class ReferenceCounts:
    genes: Genes
    subjects: list[str]
    cell_types: list[str]
    totals: np.ndarray  # (subject, type, gene)
    squares: np.ndarray | None  # Likewise, if the rows were single cells
    cells: np.ndarray  # (subject, type)
    kind: str  # "cells", "pseudobulk" or "signature"


def read_reference(
    source: Any, options: ReferenceOptions, memory: int | None = None
) -> ReferenceCounts:
    cells = None if options.cells is None else open_cell_table(options)
    with ExitStack() as stack:
        held, name = open_container(source, stack, memory), name_of(source)
        if {"total", "cells"} <= set(getattr(held, "data_vars", ())):
            return _of_sums(held, name)
        opened = as_values(held, name, options, options.layer)
        matrix = _of_table(opened, cells, options) if isinstance(opened, Table) else opened
        is_plain = isinstance(opened, Table) or hasattr(held, "coords")
        return _summarise(matrix, cells, is_plain and not matrix.profile_columns, options, memory)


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
    matrix: Matrix,
    cells: CellTable | None,
    may_be_a_signature: bool,
    options: ReferenceOptions,
    memory: int | None,
) -> ReferenceCounts:
    with decoding(matrix.name):
        if cells is not None:
            if cells.count_among(matrix.genes) > len(matrix.genes) / 2 and not cells.count_among(
                matrix.read_profiles()
            ):
                matrix = matrix.transposed()
            columns = cells.columns_for(matrix.read_profiles(), matrix.name)
            groups = group_cells({**matrix.profile_columns, **columns}, options, cells.name)
        elif may_be_a_signature:
            groups = _each_a_type(matrix)
        elif matrix.profile_columns:
            groups = group_cells(matrix.profile_columns, options, matrix.name)
        else:
            raise InputError(f"{matrix.name} has no types or subjects. Give them with --cells.")
        if len(groups.of_row) != matrix.profile_count:
            raise DamageError("its matrix and its labels differ in size")
    index = index_genes(matrix.genes, matrix.gene_columns, options, matrix.name)
    shape = (*groups.cells.shape, len(index.genes))
    _require_memory(shape, matrix, memory)
    sums = Sums(matrix, groups.of_row, groups.cells.size, index)
    if not options.assume_linear:
        sums.scale.require_linear(matrix.name, partial(matrix.remedy, "--layer"))
    totals = sums.totals.reshape(shape)
    for subject, cell_type in np.argwhere((groups.cells == 0) & totals.any(axis=2))[:1]:
        raise InputError(
            f"{matrix.name} has counts but no cells for {groups.cell_types[cell_type]!r} in "
            f"{groups.subjects[subject]!r}. Correct its number of cells."
        )
    is_signature = may_be_a_signature and cells is None and groups.cells.max() == 1
    kind = "signature" if is_signature else "pseudobulk" if groups.are_pseudobulk else "cells"
    squares = sums.squares.reshape(shape) if kind == "cells" else None
    return ReferenceCounts(
        index.genes, groups.subjects, groups.cell_types, totals, squares, groups.cells, kind
    )


def _each_a_type(matrix: Matrix) -> Groups:
    """Profiles named by their type, of one subject: a signature, or cells if the names repeat."""
    names = _without_repeat_numbers(matrix.read_profiles())
    if "" in names:
        require_unique(names, "cell type", matrix.name)
    of_row, types = code(names)
    if len(types) > LIMITS["cell types"]:
        raise InputError(
            f"{matrix.name} has {len(types):,} profiles ({some(types, 3)}), and a signature has at "
            f"most {LIMITS['cell types']} cell types. If they are cells, give --cells a table of "
            "their types and subjects."
        )
    if len(types) < len(names):
        logger.info(f"{matrix.name}: profiles with one name are cells or replicates of that type")
    return Groups([ONE_SUBJECT], types, of_row, np.bincount(of_row)[None].astype(float), False)


def _without_repeat_numbers(names: list[str]) -> list[str]:
    """'B', 'B.1', 'B.2' were all 'B', if every name is numbered just as R or pandas would."""
    stems, seen = [_REPEAT.sub("", name) for name in names], Counter[str]()
    for place, (name, stem) in enumerate(zip(names, stems, strict=True), 1):
        expected = f"{stem}.{seen[stem]}" if seen[stem] else stem
        if name not in (expected, f"{stem}...{place}", f"{stem}...{place + 1}"):
            return names
        seen[stem] += 1
    # Pairs of subtypes, or one type in many, are not a table of replicates.
    are_repeated = 2 * sum(count > 1 for count in seen.values()) > len(seen)
    return stems if are_repeated and len(names) > 2 * len(seen) else names


def _of_table(table: Table, cells: CellTable | None, options: ReferenceOptions) -> Matrix:
    """Read the labels now, and the values in a second pass."""
    found = find_values(table)
    rows, *texts = table.read_texts([found.key, *found.annotations])
    roles.require_wide(table, found.key, rows)
    about, columns = found.by_heading(texts), found.names
    has_types = words.find_name(options.cell_type_key, about) is not None
    if cells is not None:
        by_gene = cells.count_among(columns) >= cells.count_among(rows)
    else:
        has_few_rows = len(set(rows)) <= LIMITS["cell types"] < len(columns)
        has_cells = has_types and words.find_name(options.subject_key, about) is not None
        is_a_cell_table = has_few_rows and table.header[found.key].lower().startswith("gene")
        by_gene = is_a_cell_table or not (has_few_rows or has_cells or found.has_genes_in_columns())
    if (
        by_gene
        and cells is None
        and not found.label_rows
        and len(set(columns)) <= LIMITS["cell types"]
    ):
        found = found.without_statistics()
        columns = found.names

    def slabs() -> Iterator[Slab]:
        start = 0
        for block in found.blocks():
            yield Slab(by_gene, start, block.values)
            start += len(block.values)

    if by_gene:
        # Without a row of types, such rows are only notes on a signature.
        above = found.label_rows if words.find_name(options.cell_type_key, found.label_rows) else {}
        labels = {key: partial(code, [row[c] for c in found.values]) for key, row in above.items()}
        return Matrix(table.name, len(columns), columns.copy, rows, slabs, about, labels)
    labels = {key: partial(code, column) for key, column in about.items() if has_types}
    return Matrix(table.name, len(rows), rows.copy, columns, slabs, profile_columns=labels)


def _require_memory(shape: tuple[int, ...], matrix: Matrix, memory: int | None) -> None:
    slabs = min(_SLAB_BYTES, 16 * matrix.profile_count * shape[2])
    alone(memory).require(
        16 * int(np.prod(shape)) + slabs,
        f"Summing {shape[0]:,} subjects × {shape[1]} types × {shape[2]:,} genes of {matrix.name}",
        ", or check --subject-key",
    )

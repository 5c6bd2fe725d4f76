"""One file or object of a bulk cohort, checked and summed as it is read."""

import logging
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from detrem_dask.errors import InputError
from detrem_dask.io import scale
from detrem_dask.io.formats.matrix import SLAB_VALUES, Matrix, decode
from detrem_dask.io.formats.matrix_forms import open_source
from detrem_dask.io.gene_labels import are_genes
from detrem_dask.io.opening import DamageError, decoding
from detrem_dask.io.reading_options import BulkOptions
from detrem_dask.io.shelf import Keep, Shelved
from detrem_dask.io.tables import roles, words
from detrem_dask.io.tables.expression_table import find_values
from detrem_dask.io.tables.table import Table
from detrem_dask.limits import check_limit

logger = logging.getLogger(__name__)

EXACT_COUNTS = 2**24  # Up to here, float32 holds every whole number.


class Part:
    def __init__(
        self, name: str, remedy: Callable[[], str], options: BulkOptions, keep: Keep
    ) -> None:
        self.name, self.remedy, self.options, self.keep = name, remedy, options, keep
        self.genes: list[str] = []  # As the file has them
        self.gene_columns: Mapping[str, list[str]] = {}
        self.samples: list[str] = []  # [""] for one sample that the file does not name
        self.samples_in = "columns"
        self.gene_totals, self.sample_totals = np.zeros(0), np.zeros(0)
        self.is_integer, self.largest = True, 0.0
        self.pieces: list[tuple[Shelved, slice, int]] = []  # With their rows and first column
        self._is_gene = np.zeros(0, bool)
        self.scale = scale.Evidence()

    def read_table(self, table: Table) -> None:
        found, side = find_values(table, self.options.strand), self.options.samples_in
        if side == "rows" or (side == "auto" and found.has_genes_in_columns()):
            logger.info(f"{table.name} has its samples in rows")
            self.genes, self.samples_in = found.names, "rows"
            for block in found.blocks():
                self.samples += block.texts[0]
                self._add(block.values.T, 0, len(self.sample_totals))
            roles.require_wide(table, found.key, self.samples)
            return
        found = found.without_statistics()
        self.samples = [""] if found.is_unnamed else found.names
        check_limit("samples", len(self.samples), table.name)
        annotations: list[list[str]] = [[] for _ in found.annotations]
        for block in found.blocks():
            for column, cells in zip([self.genes, *annotations], block.texts, strict=True):
                column += cells
            self._add(block.values, len(self.gene_totals), 0)
        roles.require_wide(table, found.key, self.genes)
        self.gene_columns = found.by_heading(annotations)

    def read_matrix(self, matrix: Matrix) -> None:
        if not matrix.profile_count:
            raise InputError(f"{matrix.name} has no samples.")
        check_limit("samples", matrix.profile_count, matrix.name)
        self.genes, self.gene_columns = matrix.genes, matrix.gene_columns
        with decoding(matrix.name):
            key = words.find_name(self.options.sample_key or "", matrix.profile_columns)
            self.samples = decode(matrix.profile_columns[key]()) if key else matrix.read_profiles()
            if len(self.samples) != matrix.profile_count:
                raise DamageError("its matrix and its labels differ in size")
        self.samples_in = "columns" if self.options.samples_in == "columns" else "rows"
        self._grow()
        for by_gene, start, values in matrix.slabs():
            step = max(SLAB_VALUES // max(values.shape[1], 1), 1)
            for line in range(0, values.shape[0], step):
                block = values[line : line + step]
                block = block if isinstance(block, np.ndarray) else block.astype(float).toarray()
                if by_gene:
                    self._add(block, start + line, 0)
                else:
                    self._add(block.T, 0, start + line)

    def _grow(self) -> None:
        """Make room for the labels that have been read since the last block."""
        self._is_gene = np.append(self._is_gene, are_genes(self.genes[len(self._is_gene) :]))
        self.gene_totals, self.sample_totals = (
            np.append(totals, np.zeros(len(labels) - len(totals)))
            for totals, labels in (
                (self.gene_totals, self.genes),
                (self.sample_totals, self.samples),
            )
        )

    def _add(self, values: np.ndarray, row: int, column: int) -> None:
        """`values` (gene, sample) start at this row and column of the file."""
        self._grow()
        if not values.size:
            return
        rows = slice(row, row + len(values))
        if not (is_gene := self._is_gene[rows]).all():
            values = np.where(is_gene[:, None], values, 0)
        least = -np.finfo(np.float64).max if self.options.assume_linear else 0
        low, high = values.min(), values.max()
        if not (low >= least and np.isfinite(high)):
            i, j = np.argwhere(~np.isfinite(values) | (values < least))[0]
            where = f"gene {self.genes[row + i]!r} in sample {self.samples[column + j]!r}"
            remedy = f"{self.remedy()} If the values really are linear, add --assume-linear."
            raise scale.refuse_value(values[i, j], where, self.name, remedy)
        self.gene_totals[rows] += values.sum(axis=1, dtype=np.float64)
        self.sample_totals[column : column + values.shape[1]] += values.sum(
            axis=0, dtype=np.float64
        )
        if self.is_integer and values.dtype.kind == "f":
            self.is_integer = bool((values == np.rint(values)).all())
        if self.scale.wants_profiles(high) and column < scale.PROFILES:
            i, j = np.nonzero(values[:, : scale.PROFILES - column])
            self.scale.add(column + j, row + i, values[i, j])
        self.largest = max(self.largest, float(high), -float(low))
        if self.is_integer and self.largest <= EXACT_COUNTS:
            values = values.astype(np.float32)
        self.pieces.append((self.keep(values), rows, column))


def read_part(source: Any, options: BulkOptions, keep: Keep, memory: int | None) -> Part:
    with open_source(source, options, options.bulk_layer, options.samples_in, memory) as opened:
        if isinstance(opened, Table):
            part = Part(opened.name, lambda: scale.GIVE_COUNTS, options, keep)
            part.read_table(opened)
        else:
            part = Part(opened.name, partial(opened.remedy, "--bulk-layer"), options, keep)
            part.read_matrix(opened)
        if not options.assume_linear:  # Each file alone: one of many may be on another scale.
            part.scale.require_linear(part.name, part.remedy)
    return part

"""One file or object of a bulk cohort, read onto the shelf."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from detrem_dask.errors import InputError
from detrem_dask.io.expression_table import find_values
from detrem_dask.io.matrix import SLAB_VALUES, Matrix
from detrem_dask.io.matrix_forms import is_matrix, open_matrix
from detrem_dask.io.opening import decoding
from detrem_dask.io.reading_options import BulkOptions
from detrem_dask.io.shelf import Shelf, Tile
from detrem_dask.io.table_forms import open_table
from detrem_dask.limits import check_limit

logger = logging.getLogger(__name__)

_FILE_ENDING = re.compile(
    r"((^|[._-])(quant(\.genes)?\.sf|abundance\.tsv)|[._-]?ReadsPerGene\.out\.tab"
    r"|\.(genes|isoforms)\.results|(\.(htseq|counts?|tsv|csv|txt|tab|gct|sf|xlsx?|parquet))*)"
    r"(\.gz)?$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Part:
    name: str
    genes: list[str]  # As the file has them
    gene_columns: Mapping[str, list[str]]
    samples: list[str]  # [""] for one sample that the file does not name
    samples_in: str
    tiles: list[Tile]
    remedy: str = "Give counts, CPM or TPM."


def read_part(source: Any, options: BulkOptions, shelf: Shelf) -> Part:
    if not is_matrix(source):
        return _of_table(source, options, shelf)
    with open_matrix(source, options, options.bulk_layer, options.samples_in) as matrix:
        return _of_matrix(matrix, options, shelf)


def names_from_files(sources: list[Any]) -> list[str]:
    """Name each sample after its file, or after its folder if the files are named alike."""
    if not all(isinstance(source, str | Path) for source in sources):
        return [f"sample{number}" for number in range(1, len(sources) + 1)]
    paths = [Path(source).absolute() for source in sources]
    stems = [_FILE_ENDING.sub("", path.name, count=1) for path in paths]
    if all(stems) and (len(set(stems)) > 1 or len(set(paths)) == 1):
        return stems
    if any(stems) and not all(stems):
        return [stem or path.parent.name for stem, path in zip(stems, paths, strict=True)]
    folders = zip(*([folder.name for folder in path.parents] for path in paths), strict=False)
    differing = (list(level) for level in folders if len(set(level)) > 1)
    return next(differing, [path.parent.name for path in paths])


def _of_table(source: Any, options: BulkOptions, shelf: Shelf) -> Part:
    table = open_table(source, options)
    found = find_values(table, options.strand)
    is_turned = options.samples_in == "rows" or (
        options.samples_in == "auto" and found.has_genes_in_columns()
    )
    names = [""] if found.is_unnamed and not is_turned else found.names
    if is_turned:
        logger.info("%s has its samples in rows", table.name)
    else:
        check_limit("samples", len(names), table.name)
    texts: list[list[str]] = [[] for _ in range(1 + len(found.annotations))]
    tiles = []
    for block in found.blocks():
        start = len(texts[0])
        tiles.append(
            shelf.keep(block.values.T, 0, start)
            if is_turned
            else shelf.keep(block.values, start, 0)
        )
        for column, cells in zip(texts, block.texts, strict=True):
            column += cells
    if is_turned:
        return Part(table.name, names, {}, texts[0], "rows", tiles)
    return Part(table.name, texts[0], found.by_heading(texts[1:]), names, "columns", tiles)


def _of_matrix(matrix: Matrix, options: BulkOptions, shelf: Shelf) -> Part:
    if not matrix.profile_count:
        raise InputError(f"{matrix.name} has no samples.")
    check_limit("samples", matrix.profile_count, matrix.name)
    tiles = []
    for slab in matrix.slabs():
        width = matrix.profile_count if slab.by_gene else len(matrix.genes)
        lines = np.repeat(slab.lines, np.diff(slab.pointers))
        step = max(SLAB_VALUES // width, 1)
        for start in range(lines.min(), lines.max() + 1, step):
            height = min(step, lines.max() + 1 - start)
            inside = (lines >= start) & (lines < start + height)
            places = (lines[inside] - start) * width + slab.indices[inside]
            dense = np.bincount(places, slab.values[inside], height * width).reshape(height, width)
            tiles.append(
                shelf.keep(dense, start, 0) if slab.by_gene else shelf.keep(dense.T, 0, start)
            )
    with decoding(matrix.name):
        samples = matrix.read_profiles()
    samples_in = "columns" if options.samples_in == "columns" else "rows"
    remedy = matrix.remedy("--bulk-layer")
    return Part(matrix.name, matrix.genes, matrix.gene_columns, samples, samples_in, tiles, remedy)

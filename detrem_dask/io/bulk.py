"""A bulk cohort, from one table or matrix or from many files."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from detrem_dask.errors import InputError, some
from detrem_dask.io.bulk_parts import EXACT_COUNTS, Part, read_part
from detrem_dask.io.gene_labels import GeneIndex, index_genes
from detrem_dask.io.reading_options import BulkOptions
from detrem_dask.io.shelf import Shelved, open_shelf
from detrem_dask.io.tables.table import require_unique
from detrem_dask.labels import Genes
from detrem_dask.limits import check_limit

_FILE_ENDING = re.compile(
    r"((^|[._-])(quant(\.genes)?\.sf|abundance\.tsv)|[._-]?ReadsPerGene\.out\.tab"
    r"|\.(genes|isoforms)\.results|(\.(htseq|counts?|tsv|csv|txt|tab|gct|sf|xlsx?|parquet))*)"
    r"(\.gz)?$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Bulk:
    """Checked values. `read_genes` may be called from several threads."""

    genes: Genes
    samples: list[str]
    samples_in: str
    gene_totals: np.ndarray
    sample_totals: np.ndarray
    is_integer: bool
    dtype: str  # The narrowest float that holds every value exactly
    pieces: list[
        tuple[Shelved, np.ndarray, int]
    ]  # With each row's gene or −1, and its first sample

    def read_genes(self, start: int, stop: int) -> np.ndarray:
        """Values (sample, gene)."""
        values = np.zeros((len(self.samples), min(stop, len(self.genes)) - start), self.dtype)
        for piece, places, first in self.pieces:
            if not len(rows := np.flatnonzero((places >= start) & (places < stop))):
                continue
            genes, block = places[rows] - start, piece()
            target = values[first : first + block.shape[1]]
            if (np.diff(rows) == 1).all() and (np.diff(genes) == 1).all():
                target[:, genes[0] : genes[-1] + 1] += block[rows[0] : rows[-1] + 1].T
            else:
                np.add.at(target.T, genes, block[rows].astype(self.dtype))
        return values


@contextmanager
def open_bulk(
    sources: tuple[Any, ...],
    options: BulkOptions,
    scratch: Path | None = None,
    memory: int | None = None,
) -> Iterator[Bulk]:
    """Read and check a cohort. What memory cannot hold goes to `scratch`; without it, none is."""
    with open_shelf(scratch, memory) as keep:
        first = read_part(sources[0], options, keep, memory)
        index = index_genes(first.genes, first.gene_columns, options, first.name)
        gene_totals = np.zeros(len(index.genes))
        names, totals, pieces, start, is_integer, largest = [], [], [], 0, True, 0.0
        for number, source in enumerate(sources):
            part = read_part(source, options, keep, memory) if number else first
            places = _places_in(index, first, part, options)
            gene_totals += np.bincount(places + 1, part.gene_totals, len(gene_totals) + 1)[1:]
            pieces += [(piece, places[rows], start + column) for piece, rows, column in part.pieces]
            largest = max(largest, part.largest * np.bincount(places + 1)[1:].max())
            names.append(part.samples)
            totals.append(part.sample_totals)
            start, is_integer = start + len(part.samples), is_integer and part.is_integer
        samples = _sample_names(sources, names)
        name = first.name if len(sources) == 1 else f"The cohort of {len(sources):,} files"
        require_unique(samples, "sample", name)
        check_limit("samples", len(samples), name)
        sample_totals = np.concatenate(totals)
        dtype = "float32" if is_integer and largest <= EXACT_COUNTS else "float64"
        yield Bulk(
            index.genes,
            samples,
            first.samples_in,
            gene_totals,
            sample_totals,
            is_integer,
            dtype,
            pieces,
        )


def _places_in(index: GeneIndex, first: Part, part: Part, options: BulkOptions) -> np.ndarray:
    """Where a file's rows belong among the first file's genes."""
    if part.genes == first.genes:
        return index.places
    own = index_genes(part.genes, {}, options, part.name)
    place = {gene: position for position, gene in enumerate(index.genes.ids)}
    if differing := sorted(place.keys() ^ set(own.genes.ids)):
        raise InputError(
            f"{part.name} and {first.name} do not list the same genes: only one has "
            f"{some(differing)}. Count all samples against one annotation, and check that "
            "neither file was cut short."
        )
    return np.array([*(place[gene] for gene in own.genes.ids), -1])[own.places]


def _sample_names(sources: tuple[Any, ...], names: list[list[str]]) -> list[str]:
    # A heading that every file has, such as 'abundance', names no sample.
    are_alike = len(names) > 1 and all(len(own) == 1 and own == names[0] for own in names)
    unnamed = [number for number, own in enumerate(names) if are_alike or own == [""]]
    for number, name in zip(unnamed, _names_from_files([sources[n] for n in unnamed]), strict=True):
        names[number] = [name]
    return [name for own in names for name in own]


def _names_from_files(sources: list[Any]) -> list[str]:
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

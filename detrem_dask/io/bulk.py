"""A bulk cohort, from one table or matrix or from many files."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from detrem_dask.errors import InputError, some
from detrem_dask.io.bulk_parts import Part, names_from_files, read_part
from detrem_dask.io.gene_labels import GeneIndex, index_genes
from detrem_dask.io.reading_options import BulkOptions
from detrem_dask.io.scale import PROFILES, refuse_value, require_linear
from detrem_dask.io.shelf import Tile, open_shelf
from detrem_dask.io.table import require_unique
from detrem_dask.labels import Genes
from detrem_dask.limits import check_limit

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Placed:
    """A tile, and where it belongs in the cohort."""

    tile: Tile
    genes: np.ndarray  # For each row, its gene, or −1
    samples: slice
    part: Part


class Bulk:
    """Checked values. `read_genes` may be called from several threads."""

    def __init__(
        self, genes: Genes, samples: list[str], tiles: list[_Placed], samples_in: str
    ) -> None:
        self.genes, self.samples, self.samples_in = genes, samples, samples_in
        self.gene_totals, self.sample_totals = np.zeros(len(genes)), np.zeros(len(samples))
        self.is_integer = True
        self._tiles = tiles

    def read_genes(self, start: int, stop: int, samples: int | None = None) -> np.ndarray:
        """Values (sample, gene), for all samples or for the first few."""
        values = np.zeros((len(self.samples[:samples]), min(stop, len(self.genes)) - start))
        for placed in self._tiles:
            rows = np.flatnonzero((placed.genes >= start) & (placed.genes < stop))
            target = values[placed.samples]
            if not len(rows) or not len(target):
                continue
            genes = placed.genes[rows] - start
            if (np.diff(rows) == 1).all() and (np.diff(genes) == 1).all():
                block = placed.tile.read(slice(rows[0], rows[-1] + 1))
                target[:, genes[0] : genes[-1] + 1] += block.T[: len(target)]
            else:
                np.add.at(target.T, genes, placed.tile.read(rows)[:, : len(target)])
        return values

    def survey(self, assume_linear: bool) -> None:
        """Find the totals, and refuse values that are not linear expression."""
        largest: dict[str, float] = {}
        for placed in self._tiles:
            is_gene = placed.genes >= 0
            values = placed.tile.read(slice(None) if is_gene.all() else np.flatnonzero(is_gene))
            if not values.size:
                continue
            genes, low, high = placed.genes[is_gene], values.min(), values.max()
            if not np.isfinite([low, high]).all() or (low < 0 and not assume_linear):
                row, column = np.argwhere(
                    ~np.isfinite(values) | (values < 0) & ~np.bool(assume_linear)
                )[0]
                raise refuse_value(
                    *(values[row, column], self.genes.ids[genes[row]]),
                    f"sample {self.samples[placed.samples][column]!r}",
                    placed.part.name,
                    f"{placed.part.remedy} If the values really are linear, add --assume-linear.",
                )
            largest[placed.part.name] = max(high, largest.get(placed.part.name, 0))
            self.gene_totals += np.bincount(genes, values.sum(axis=1), len(self.genes))
            self.sample_totals[placed.samples] += values.sum(axis=0)
            self.is_integer = self.is_integer and bool((values == np.rint(values)).all())
        if not assume_linear and not self.is_integer:
            for name, high in largest.items():
                self._require_linear(name, high)

    def _require_linear(self, name: str, largest: float) -> None:
        """Each file is judged alone, since one of many may be on another scale."""
        own = [placed for placed in self._tiles if placed.part.name == name]
        first, last = min(p.samples.start for p in own), max(p.samples.stop for p in own)
        shifted = [replace(p, samples=_shift(p.samples, -first)) for p in own]
        alone = Bulk(self.genes, self.samples[first:last], shifted, self.samples_in)
        require_linear(
            largest,
            lambda: alone.read_genes(0, len(self.genes), PROFILES),
            *(name, own[0].part.remedy),
        )


@contextmanager
def open_bulk(sources: tuple[Any, ...], options: BulkOptions, scratch: Path) -> Iterator[Bulk]:
    """Read and check a cohort, keeping in `scratch` what does not fit in memory."""
    with open_shelf(scratch) as shelf:
        first = read_part(sources[0], options, shelf)
        index = index_genes(first.genes, first.gene_columns, options, first.name)
        parts, places = [first], [index.places]
        for source in sources[1:]:
            part = read_part(source, options, shelf)
            places.append(_places_in(index, first, part, options))
            parts.append(replace(part, genes=[], gene_columns={}))
        samples = _sample_names(sources, parts)
        name = first.name if len(parts) == 1 else f"The cohort of {len(parts):,} files"
        require_unique(samples, "sample", name)
        check_limit("samples", len(samples), name)
        tiles, start = [], 0
        for part, genes in zip(parts, places, strict=True):
            tiles += [_Placed(t, genes[t.rows], _shift(t.columns, start), part) for t in part.tiles]
            start += len(part.samples)
        bulk = Bulk(index.genes, samples, tiles, first.samples_in)
        bulk.survey(options.assume_linear)
        yield bulk


def _shift(span: slice, by: int) -> slice:
    return slice(span.start + by, span.stop + by)


def _places_in(index: GeneIndex, first: Part, part: Part, options: BulkOptions) -> np.ndarray:
    """Where a later file's rows belong among the first file's genes."""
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


def _sample_names(sources: tuple[Any, ...], parts: list[Part]) -> list[str]:
    names = [list(part.samples) for part in parts]
    # A heading that every file has, such as 'abundance', names no sample.
    are_alike = len(parts) > 1 and all(len(own) == 1 and own == names[0] for own in names)
    unnamed = [number for number, own in enumerate(names) if are_alike or own == [""]]
    for number, name in zip(unnamed, names_from_files([sources[n] for n in unnamed]), strict=True):
        names[number] = [name]
    return [name for own in names for name in own]

"""A synthetic single-nucleus reference of several subjects, drawn a block of nuclei at a time."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp

from detrem_dask.engine.blocks import block_count, block_slice
from detrem_dask.simulate.streams import stream
from detrem_dask.simulate.type_means import TypeMeans, numbered, typical_abundance

# Standard deviations on the log scale
_SUBJECT_SPREAD = 0.25  # Of a gene's level in a type, between subjects
_TYPE_SIZE_SPREAD = 0.3  # Of counts a nucleus, between types
_CELL_SIZE_SPREAD = 0.4  # Likewise within a type
BLOCK_READS = 2_000_000


@dataclass(frozen=True)
class Nuclei:
    profiles: TypeMeans
    subject: np.ndarray  # (cell,), as are the next two
    cell_type: np.ndarray
    reads: np.ndarray
    block_cells: int
    seed: int

    @property
    def blocks(self) -> int:
        return block_count(len(self.reads), self.block_cells)

    def counts(self, block: int) -> sp.csr_matrix:
        """One block, as (cell, gene). Drawing reads takes time by the read, not by the gene."""
        cells = block_slice(block, len(self.reads), self.block_cells)
        generator = stream(self.seed, "nuclei", block)
        bounds = {s: self._cumulative_shares(s) for s in np.unique(self.subject[cells])}
        hits = [
            np.searchsorted(bounds[subject][k], np.sort(generator.random(reads)), side="right")
            for subject, k, reads in zip(
                self.subject[cells], self.cell_type[cells], self.reads[cells], strict=True
            )
        ]
        genes = np.concatenate(hits, dtype=np.int32)
        starts = np.concatenate([[0], np.cumsum(self.reads[cells])])
        counts = sp.csr_matrix(
            (np.ones(len(genes), np.float32), genes, starts), (len(hits), len(self.profiles.genes))
        )
        counts.sum_duplicates()
        return counts

    def _cumulative_shares(self, subject: int) -> np.ndarray:
        shares = self.profiles.shares
        own = stream(self.seed, "subject", int(subject)).lognormal(0, _SUBJECT_SPREAD, shares.shape)
        cumulative = np.cumsum(shares * own, axis=1)
        return cumulative / cumulative[:, -1:]

    def write_h5ad(self, path: Path, blocks: Iterable[sp.csr_matrix], notes: Mapping) -> None:
        """`blocks` are those of `counts`, in order; `notes` go into `uns`."""
        import anndata
        import h5py

        subjects = numbered("subject", self.subject[-1] + 1)
        labels = {
            "cell_type": pd.Categorical.from_codes(
                self.cell_type, _index(self.profiles.cell_types)
            ),
            "subject": pd.Categorical.from_codes(self.subject, _index(subjects)),
        }
        anndata.AnnData(
            obs=pd.DataFrame(labels, index=_index(numbered("cell", len(self.reads)))),
            var=pd.DataFrame(index=_index(self.profiles.genes)),
            uns=dict(notes),
        ).write_h5ad(path)
        with h5py.File(path, "r+") as file:
            empty = sp.csr_matrix((0, len(self.profiles.genes)), dtype=np.float32)
            layout = {"indptr_dtype": "int64", "chunks": (1 << 16,)}
            anndata.io.write_elem(file, "X", empty, dataset_kwargs=layout)
            matrix = anndata.io.sparse_dataset(file["X"])
            for block in blocks:
                matrix.append(block)


def nuclei(profiles: TypeMeans, cells: int, subjects: int, reads: int, seed: int) -> Nuclei:
    """Subjects are of equal size, and each has every type, in proportions of its own."""
    generator = stream(seed, "cells")
    types = len(profiles.cell_types)
    subject = np.arange(cells) * subjects // cells
    by_subject = []
    for size in np.bincount(subject):
        composition = generator.dirichlet(100 * typical_abundance(types))
        by_subject += [np.arange(types), generator.choice(types, size - types, p=composition)]
    cell_type = np.concatenate(by_subject)
    type_size = reads * generator.lognormal(0, _TYPE_SIZE_SPREAD, types)
    cell_size = type_size[cell_type] * generator.lognormal(0, _CELL_SIZE_SPREAD, cells)
    block_cells = min(2000, BLOCK_READS // reads)
    return Nuclei(profiles, subject, cell_type, np.ceil(cell_size).astype(int), block_cells, seed)


def _index(labels: list[str]) -> pd.Index:
    """As objects, which every release of anndata can write and read."""
    return pd.Index(labels, dtype=object)

"""Each reference subject's counts per million in each cell type, laid out by gene."""

from functools import partial

import numpy as np

from detrem_dask.data.cell_types import CellTypes, sum_genes
from detrem_dask.engine import Blocks, Job, Stage, gene_blocks
from detrem_dask.engine.storage import Recipe, Store, Variable, of_values
from detrem_dask.errors import InputError

# The reference is chunked by subject, so each block reads all of it: make them few.
_MOST_GENES = 1 << 16


def library_sizes(types: CellTypes, min_cells: int = 1) -> np.ndarray:
    """Total counts (subject, cell_type), and 0 where there are too few cells for a profile."""
    if types.reference.plan.attributes["source_kind"] == "signature":
        raise InputError(
            "The reference is a signature, which has no variation between subjects. Give single "
            "cells or pseudobulk of several subjects."
        )
    library, cells = (types.reference.read(n) @ types.membership.T for n in ("library", "cells"))
    return np.where(cells >= min_cells, library, 0)


def pseudobulk_plan(types: CellTypes, genes: int) -> Blocks:
    size = 8 * library_sizes(types).size
    return gene_blocks("Pseudobulk", genes, 2 * size, size, most=_MOST_GENES)


def pseudobulk(job: Job, types: CellTypes, groups: np.ndarray, genes: int) -> Store:
    """A store of `expression(cell_type, gene, sample)`, whose samples are the subjects.

    `groups` sums the reference's genes into `genes` of them (−1 for none).
    """
    chosen = of_values(types.membership, groups, genes)
    recipe = Recipe("pseudobulk", {}, {"reference": types.reference.fingerprint, "chosen": chosen})
    stage, library = Stage(job, recipe, pseudobulk_plan(types, genes)), library_sizes(types)
    dims, chunks = ("cell_type", "gene", "sample"), {"cell_type": 1, "gene": 1024}
    variables = {
        "library": Variable(("sample", "cell_type"), "Total counts", values=library),
        "expression": Variable(dims, "Per million", chunks=chunks, compressed=False),
    }
    stage.begin(variables=variables)
    stage.map_blocks(partial(_scale_block, types, groups, library))
    return stage.seal()


def _scale_block(
    types: CellTypes, groups: np.ndarray, library: np.ndarray, genes: slice
) -> dict[str, np.ndarray]:
    count = genes.stop - genes.start
    groups = np.where((groups >= genes.start) & (groups < genes.stop), groups - genes.start, -1)
    is_found = np.isin(np.arange(count), groups)
    values = np.empty((len(library), len(types.names), count))
    for subject, sizes in enumerate(library):
        totals = sum_genes(types.read("total", subject), groups, count) * is_found
        values[subject] = totals * (1e6 / np.where(sizes > 0, sizes, np.inf))[:, None]
    return {"expression": values.transpose(1, 2, 0)}

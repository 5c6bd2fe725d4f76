"""Each reference subject's counts per million in each cell type, laid out by gene."""

from functools import partial

import numpy as np

from detrem_dask.data.cell_types import CellTypes, sum_genes
from detrem_dask.engine.blocks import block_count, block_slice
from detrem_dask.engine.job import Job
from detrem_dask.engine.storage.fingerprints import Recipe, of_values
from detrem_dask.engine.storage.store import Store, Variable
from detrem_dask.errors import InputError

_LABEL = "Pseudobulk"
# The reference is chunked by subject, so each block reads all of it: make them few.
_MOST_GENES = 1 << 16


def library_sizes(types: CellTypes, min_cells: int = 1) -> np.ndarray:
    """Total counts (subject, cell_type), and 0 where there are too few cells for a profile."""
    if types.reference.facts["source_kind"] == "signature":
        raise InputError(
            "The reference is a signature, which has no variation between subjects. Give single "
            "cells or pseudobulk of several subjects."
        )
    library, cells = (types.reference.read(n) @ types.membership.T for n in ("library", "cells"))
    return np.where(cells >= min_cells, library, 0)


def pseudobulk(job: Job, types: CellTypes, groups: np.ndarray, genes: int) -> Store:
    """A store of `expression(cell_type, gene, sample)`, whose samples are the subjects.

    `groups` sums the reference's genes into `genes` of them (−1 for none).
    """
    library = library_sizes(types)
    inputs = {"reference": types.reference.fingerprint}
    chosen = of_values(types.membership, groups, genes)
    store = job.workspace.intermediate(Recipe("pseudobulk", inputs={**inputs, "chosen": chosen}))
    gene_bytes = 2 * 8 * library.size
    block = job.block(store, "block", _MOST_GENES, gene_bytes)
    blocks = block_count(genes, block)
    job.budget(
        *(store, _LABEL, f"{blocks:,} blocks of {min(block, genes):,} genes"),
        memory=min(block, genes) * gene_bytes,
        disk=8 * genes * library.size,
    )
    chunks = {"cell_type": 1, "gene": min(block, 1024)}
    store.begin(
        labels={
            "cell_type": len(types.names),
            "gene": genes,
            "sample": len(library),
            "reference_gene": len(groups),
        },
        variables={
            "group": Variable(("reference_gene",), "Its gene here", "int64", values=groups),
            "library": Variable(("sample", "cell_type"), "Total counts", values=library),
            "expression": Variable(
                ("cell_type", "gene", "sample"), "Per million", chunks=chunks, compressed=False
            ),
        },
        steps={"block": blocks},
        layout={"block": block, "genes": genes},
    )
    job.runner.run(store, "block", partial(_scale_block, types), _LABEL)
    store.seal()
    return store


def _scale_block(types: CellTypes, store: Store, index: int) -> None:
    genes = block_slice(index, store.layout["genes"], store.layout["block"])
    groups, library, count = store.read("group"), store.read("library"), genes.stop - genes.start
    groups = np.where((groups >= genes.start) & (groups < genes.stop), groups - genes.start, -1)
    is_found = np.isin(np.arange(count), groups)
    values = np.empty((len(library), len(types.names), count))
    for subject, sizes in enumerate(library):
        totals = sum_genes(types.read("total", subject), groups, count) * is_found
        values[subject] = totals * (1e6 / np.where(sizes > 0, sizes, np.inf))[:, None]
    store.write("expression", (slice(None), genes), values.transpose(1, 2, 0))

"""Whether a type expresses a gene at all, by the reference."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from detrem_dask.data.results import Results

# Under this level, co-expression that is put in a type more likely belongs to another.
LOW_LEVEL = 0.5


def reference_levels(
    folder: Results, cell_types: Sequence[str], genes: Sequence[str]
) -> pd.DataFrame:
    """Each gene's expression in each type over that in the mean tissue. NaN where unknown."""
    store = folder.stores.get("network")
    if store is not None and "reference_level" in store:
        labels = store.labels("cell_type"), store.labels("gene")
        table = pd.DataFrame(store.read("reference_level"), *labels)
        return table.reindex(index=list(cell_types), columns=list(genes))
    store = folder.stores.get("deconvolution")
    # A deconvolution that has replaced the network's own may have another reference.
    if store is None or "signature" not in store or "network" in folder.on_other_proportions:
        return pd.DataFrame(np.nan, list(cell_types), list(genes))
    abundance = store.read("signature") / store.read("rna_per_cell")[:, None]
    tissue = np.nanmean(store.read("rna_fraction"), axis=0) @ abundance
    levels = abundance / np.where(tissue > 0, tissue, np.nan)
    table = pd.DataFrame(levels, store.labels("cell_type"), store.labels("gene"))
    return table.reindex(index=list(cell_types), columns=list(genes))

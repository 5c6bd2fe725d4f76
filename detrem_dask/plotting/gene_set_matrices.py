"""A gene set's matrices for bulk and for each type, ready to be drawn side by side."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from detrem_dask.data.network import Network
from detrem_dask.data.results import Results
from detrem_dask.errors import InputError
from detrem_dask.networks.modules.reference_levels import LOW_LEVEL, reference_levels
from detrem_dask.networks.query.matrix_options import MOST_GENES
from detrem_dask.networks.query.submatrix import submatrix
from detrem_dask.plotting.ordering_math import overlap_order


@dataclass(frozen=True)
class Matrices:
    """Of one set of samples. A gene that is not estimable is NaN, in its row and its column."""

    bulk: np.ndarray | None
    by_type: dict[str, np.ndarray]
    expressed: dict[str, np.ndarray]  # By type, the genes that the reference shows in it

    def order(self) -> np.ndarray:
        """As in the CSNet paper, by the bulk. Without it, by each pair's strongest type."""
        if self.bulk is not None:
            return overlap_order(self.bulk)
        strongest = np.abs(np.nan_to_num(list(self.by_type.values()))).max(axis=0)
        return overlap_order(np.minimum(strongest, 1))


def check_size(genes: int) -> None:
    if genes > MOST_GENES:
        raise InputError(
            f"--genes names {genes:,} genes, and a heat map takes {MOST_GENES:,}. For more, "
            "`detrem-dask modules` finds the groups."
        )


def gene_set_matrices(
    folder: Results, network: Network, genes: np.ndarray, types: Sequence[int]
) -> Matrices:
    check_size(len(genes))
    matrices = submatrix(network, genes, types)
    known = network.estimable[types][:, genes]
    matrices[~(known[:, :, None] & known[:, None, :])] = np.nan
    by_type = {network.cell_types[k]: own for k, own in zip(types, matrices, strict=True)}
    expressed = expressed_genes(folder, list(by_type), network.genes.take(genes).ids)
    return Matrices(bulk_correlation(folder, network, genes), by_type, expressed)


def expressed_genes(
    folder: Results, cell_types: list[str], genes: list[str]
) -> dict[str, np.ndarray]:
    levels = reference_levels(folder, cell_types, genes).to_numpy()
    return dict(zip(cell_types, levels >= LOW_LEVEL, strict=True))


def bulk_correlation(folder: Results, network: Network, genes: np.ndarray) -> np.ndarray | None:
    """Pearson's r over the expression behind a network, if detrem-work/ still holds it."""
    work = folder.work
    behind = (work[name] for name in network.store.plan.upstream if name in work)
    # The network's own comes before a validation cohort's or a panel's.
    store = next((s for s in behind if s.plan.kind == "normalised"), None)
    if store is None or network.values[0] != "correlation":
        return None
    values = store.read("expression", np.sort(genes))[np.argsort(np.argsort(genes))]
    values[np.ptp(values, axis=1) == 0] = np.nan
    return np.corrcoef(values)

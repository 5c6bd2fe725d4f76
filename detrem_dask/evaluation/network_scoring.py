"""Two sets of networks, matched by name and scored type by type."""

from functools import partial

import numpy as np
import pandas as pd

from detrem_dask.data.cell_types import type_positions
from detrem_dask.data.gene_lists import load_gene_list
from detrem_dask.data.network import BULK, Network
from detrem_dask.engine import Batch, Job, Tiles, Tiling, blas
from detrem_dask.errors import InputError, some
from detrem_dask.evaluation.evaluate_options import EvaluateCommand
from detrem_dask.evaluation.network_scores import TILE_BYTES, NetworkScore, score_network
from detrem_dask.io.matching import find_genes
from detrem_dask.labels import Genes
from detrem_dask.numerics.scad import CANDIDATES

_MOST_TILE = 2048
# Beyond this, the errors of a dense estimate are read again rather than kept.
_MOST_KEPT_BYTES = 2e9


def network_tables(
    job: Job, estimate: Network, truth: Network, options: EvaluateCommand
) -> tuple[pd.DataFrame, pd.DataFrame] | None:
    """The scores and the ROC curves. A dry run gives neither."""
    types = _scored_types(estimate, truth, options)
    genes = _scored_genes(estimate, truth, options)
    available = job.runner.capacity.task_bytes
    side = max(64, min(_MOST_TILE, int(np.sqrt(max(available, 0) / 2 / TILE_BYTES))))
    if estimate.tile_size < side:
        side -= side % estimate.tile_size  # Whole chunks, each read once
    tiling = Tiling(len(genes), side)
    plan = Tiles("Scoring", 0, genes=len(genes), pair_bytes=TILE_BYTES, side=side)
    if not job.admit([plan]):
        return None
    first, second = (pd.Index(each.genes.ids).get_indexer(genes) for each in (estimate, truth))
    memory = min(available / 2, _MOST_KEPT_BYTES)
    task = partial(_score_type, (estimate, truth), (first, second), types, tiling, memory)
    scores = job.runner.map(Batch("scores", task, range(len(types))), plan.label)
    ordered = [scores[index] for index in range(len(types))]
    curves = (pd.DataFrame({"threshold": CANDIDATES, "tpr": s.tpr, "fpr": s.fpr}) for s in ordered)
    return (
        pd.DataFrame([score.summary() for score in ordered], pd.Index(types, name="cell_type")),
        pd.concat(curves, keys=types, names=["cell_type"]).droplevel(1),
    )


def _score_type(
    sides: tuple[Network, Network],
    positions: tuple[np.ndarray, np.ndarray],
    types: list[str],
    tiling: Tiling,
    memory: float,
    index: int,
) -> NetworkScore:
    def tile(side: int, rows: slice, columns: slice) -> np.ndarray:
        network, genes, name = sides[side], positions[side], types[index]
        known = [name] if network.cell_types == [BULK] else network.cell_types
        cell_type = known.index(name) if name in known else -1
        return network.block("correlation", cell_type, genes[rows], genes[columns])

    with blas.single_threaded():
        return score_network(partial(tile, 0), partial(tile, 1), tiling, memory)


def _scored_types(estimate: Network, truth: Network, options: EvaluateCommand) -> list[str]:
    """The estimate's own, unless it is an edge list or one network for all types."""
    if truth.cell_types == [BULK]:
        types = estimate.cell_types or [BULK]
    elif estimate.cell_types == [BULK]:
        types = truth.cell_types or [BULK]
    else:
        _check_names(estimate.cell_types, truth.cell_types, truth, "types")
        types = estimate.cell_types
        if estimate.is_edge_list:
            types = list(dict.fromkeys(truth.cell_types + types))
    if not types:
        raise InputError("Neither the estimate nor the truth has an edge to score.")
    return [types[k] for k in type_positions(options.cell_types, types, "--cell-types")]


def _scored_genes(estimate: Network, truth: Network, options: EvaluateCommand) -> list[str]:
    wanted = None if options.genes is None else load_gene_list(options.genes, options)
    if estimate.is_edge_list and truth.is_edge_list:
        if wanted is None:
            raise InputError("Two edge lists do not say which pairs are no edge. Give --genes.")
        genes = list(dict.fromkeys(wanted))
    else:
        genes = truth.genes.ids if estimate.is_edge_list else estimate.genes.ids
    if wanted is not None:
        genes = [genes[g] for g in np.sort(find_genes(wanted, Genes(genes), "the network"))]
    _check_names(
        genes if wanted is not None else estimate.genes.ids, truth.genes.ids, truth, "genes"
    )
    return genes


def _check_names(names: list[str], known: list[str], truth: Network, what: str) -> None:
    """An edge list may lack some names, but not all."""
    unknown = sorted(set(names) - set(known))
    if unknown and (not truth.is_edge_list or (known and len(unknown) == len(names))):
        raise InputError(
            f"The estimate has {what} that the truth lacks: {some(unknown)}. The truth has "
            f"{some(known)}. Name them alike."
        )

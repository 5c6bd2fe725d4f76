"""The edges of each type that deserve a reader's attention."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from detrem_dask.data.network import Network

# A λ ignores that pairs differ in precision. Nearer to 0 than this, its edges are mostly noise.
LEAST_STANDARD_ERRORS = 3
# With a larger standard error, even a correlation of 0.7 is missed more than one time in five.
VAGUE_ERROR = 0.25


@dataclass
class EdgeEvidence:
    """Of one type."""

    strongest: np.ndarray  # Firm edges, in falling order of `_least_size`
    firm: int = 0
    vague: int = 0  # Edges whose standard error is above VAGUE_ERROR


def is_unjudged(network: Network) -> bool:
    """Whether a λ chose the edges, though each has a standard error."""
    return "threshold" in network.store and "null_standard_error" in network.values


def firm_edges(network: Network, types: Sequence[int]) -> Iterator[tuple[int, np.ndarray]]:
    """A type and some of its edges at a time, without those that a λ let through as noise."""
    return ((k, firm) for k, _, firm in _by_type(network, types) if len(firm))


def weigh_evidence(network: Network, count: int) -> list[EdgeEvidence]:
    """For every type, in one pass, with its `count` strongest edges."""
    found = [EdgeEvidence(np.empty(0, network.dtype)) for _ in network.cell_types]
    has_errors = is_unjudged(network)
    for k, edges, firm in _by_type(network, range(len(found))):
        own = found[k]
        own.firm += len(firm)
        if has_errors:
            own.vague += int((edges["null_standard_error"] > VAGUE_ERROR).sum())
        if len(firm) > count:
            strength = _least_size(network, firm)
            firm = firm[strength >= np.partition(strength, -count)[-count]]
        best = np.concatenate([own.strongest, firm])
        keys = best["gene_b"], best["gene_a"], -_least_size(network, best)
        own.strongest = best[np.lexsort(keys)[:count]]
    return found


def error_name(network: Network) -> str | None:
    """The value that best says how precise an edge is."""
    return next((n for n in ("standard_error", "null_standard_error") if n in network.values), None)


def _least_size(network: Network, edges: np.ndarray) -> np.ndarray:
    """Two standard errors nearer to 0. The largest values are mostly the noisiest."""
    size, error = np.abs(edges[network.values[0]]), error_name(network)
    return size if error is None else size - 2 * edges[error]


def _by_type(
    network: Network, types: Sequence[int]
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """A type, its edges in one tile, and the firm ones among them."""
    thresholds = network.store.read("threshold") if is_unjudged(network) else None
    for index in network.tiles_with(list(types)) if len(types) else ():
        tile = network.tile_edges(index)
        parts = np.split(
            tile, np.searchsorted(tile["cell_type"], range(1, len(network.cell_types)))
        )
        for k in types:
            edges = firm = parts[k]
            if thresholds is not None:
                # SCAD took at most λ from the estimate.
                most = np.minimum(np.abs(edges["correlation"]) + thresholds[k], 1)
                firm = edges[most >= LEAST_STANDARD_ERRORS * edges["null_standard_error"]]
            yield k, edges, firm

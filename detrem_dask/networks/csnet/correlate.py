"""CSNet's thresholded correlations, tile by tile."""

import logging
from collections.abc import Sequence
from functools import partial

import numpy as np

from detrem_dask.data import network
from detrem_dask.engine.blocks import Tiling
from detrem_dask.engine.job import Job
from detrem_dask.engine.stage_plans import plan_tiles, regression_cost
from detrem_dask.engine.storage.store import Store, Variable
from detrem_dask.labels import Genes
from detrem_dask.networks.calibrated.gene_math import bounded, gene_batches
from detrem_dask.networks.csnet.csnet_math import Strip
from detrem_dask.networks.csnet.gene_moments import Fit, PairSettings, tile_strips
from detrem_dask.numerics import scad
from detrem_dask.numerics.donors import repeat_factors
from detrem_dask.preparation.normalise import Expression

logger = logging.getLogger(__name__)

_LABEL = "Correlations"
VALUES = {
    "correlation": "Thresholded correlation; 0 where there is no edge",
    "null_standard_error": "Of an edge's dense estimate, were its true value 0",
}


def chosen_genes(expression: Expression) -> Genes:
    return expression.design.cohort.genes.take(expression.genes)


def moment_variables(fit: Fit, written: Sequence[int]) -> dict[str, Variable]:
    """What every network says of single genes, for the types that it stores."""
    by_gene = partial(Variable, ("cell_type", "gene"))
    variance = fit.read("variance")[written]
    return {
        "mean": by_gene("Mean in the type", values=fit.read("mean")[written]),
        "variance": by_gene("Variance in the type", values=variance),
        "estimable": by_gene("Whether that variance is positive", "bool", values=variance > 0),
    }


def threshold_variables(thresholds: np.ndarray, errors: np.ndarray | None) -> dict[str, Variable]:
    """Each stored type's λ, and its `errors` if there was a search."""
    variables = {"threshold": Variable(("cell_type",), "SCAD's λ", values=thresholds)}
    if errors is not None:
        variables["candidate"] = Variable(("candidate",), "A λ to try", values=scad.CANDIDATES)
        variables["search_error"] = Variable(
            ("cell_type", "candidate"), "Frobenius error between halves", values=errors
        )
    return variables


def plan_correlations(
    job: Job,
    store: Store,
    design_shape: tuple[int, ...],
    genes: int,
    stored_types: int,
    settings: PairSettings,
    tile_size: int | None,
    threshold: float | None,
) -> Tiling:
    """Refuses a job that cannot fit, so it comes before the search."""
    (samples, types), shape = design_shape, (stored_types, len(VALUES), settings.precision)
    cost = regression_cost(samples, types, settings, bytes_per_pair=network.writing_bytes(*shape))
    disk = network.disk_bytes(genes, *shape, density=1 if threshold == 0 else 0.01)
    return plan_tiles(job, store, _LABEL, genes, cost, tile_size, disk)


def correlate(
    job: Job,
    store: Store,
    expression: Expression,
    fit: Fit,
    settings: PairSettings,
    tiling: Tiling,
    written: Sequence[int],
    thresholds: np.ndarray,
    errors: np.ndarray | None,
) -> None:
    """`thresholds` and the search's `errors` are for all types, and `written` picks from them."""
    design = expression.design
    variables = moment_variables(fit, written) | design.variables(written)
    variables |= threshold_variables(
        thresholds[written], None if errors is None else errors[written]
    )
    network.begin_network(
        *(store, chosen_genes(expression), [design.cell_types[k] for k in written]),
        *(tiling, VALUES, settings.precision),
        variables=variables,
        attributes={"samples": len(design.positions)},
    )
    donors = design.donor_numbers if design.donors else None
    unit = partial(_correlate_tile, fit, settings, written, donors)
    job.runner.run(store, network.STEP, unit, _LABEL)


def _correlate_tile(
    fit: Fit,
    settings: PairSettings,
    written: Sequence[int],
    donors: np.ndarray | None,
    store: Store,
    index: int,
) -> dict:
    result = network.Network(store)
    rows, columns = result.tiling.tile(index)
    if donors is not None:
        left, right = (_repeats(fit, genes, donors) for genes in (rows, columns))
    thresholds = store.read("threshold")
    found: list[list[np.ndarray]] = [[] for _ in written]
    places = np.flatnonzero(thresholds < 1).tolist()  # No correlation passes a threshold of 1.
    wanted = [written[place] for place in places]
    for (strip,) in tile_strips([fit], settings, rows, columns, wanted) if wanted else ():
        for place, k in zip(places, wanted, strict=True):
            edges = strip_edges(result, place, strip, k, thresholds[place], rows, columns)
            if donors is not None:
                a, b = edges["gene_a"] - rows.start, edges["gene_b"] - columns.start
                edges["null_standard_error"] *= np.sqrt(1 + left[a] * right[b])
            found[place].append(edges)
    parts = [part for own in found for part in own]
    del found
    return network.write_tile(store, index, parts)


def _repeats(fit: Fit, genes: slice, donors: np.ndarray) -> np.ndarray:
    """Each gene's `repeat_factors`, under CSNet's own means and variances."""
    _, proportions = fit.design()
    values = fit.expression.read("expression", genes)
    mean, variance = fit.read("mean", genes), np.maximum(fit.read("variance", genes), 0)
    for batch in gene_batches(values):
        spread = np.sqrt(variance[:, batch].T @ proportions.T**2)
        residuals = values[batch] - mean[:, batch].T @ proportions.T
        values[batch] = bounded(np.divide(residuals, spread, out=spread, where=spread > 0))
    return repeat_factors(values, donors)


def strip_edges(
    result: network.Network,
    place: int,
    strip: Strip,
    cell_type: int,
    threshold: float,
    rows: slice,
    columns: slice,
) -> np.ndarray:
    """A strip's thresholded entries for one type, as edges of the stored type `place`."""
    positions, *values = scad.threshold_entries(
        strip.correlation[cell_type], strip.null_variance[cell_type], threshold
    )
    i, j = np.divmod(positions, strip.correlation.shape[2])
    genes = i + rows.start + strip.first_row, j + columns.start + strip.first_column
    return network.make_edges(result.dtype, place, *genes, *values)


def describe_network(store: Store) -> None:
    result = network.Network(store)
    counts = result.tile_counts.sum(axis=0)
    has_threshold = "threshold" in store.plan["arrays"]
    for k, (name, estimable) in enumerate(
        zip(result.cell_types, store.read("estimable"), strict=True)
    ):
        logger.info(
            "%s: %s%s edges among %s estimable genes",
            name,
            f"λ = {store.read('threshold')[k]:.3f}, " if has_threshold else "",
            *(f"{counts[k]:,}", f"{estimable.sum():,}"),
        )
    if empty := [name for name, count in zip(result.cell_types, counts, strict=True) if not count]:
        logger.warning(
            "The network is empty for %s: no pair stands out from the noise in this cohort, which "
            "does not show that none is correlated.",
            ", ".join(empty),
        )

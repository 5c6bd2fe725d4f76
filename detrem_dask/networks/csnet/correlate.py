"""CSNet's thresholded correlations, tile by tile."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from detrem_dask.data.network import make_edges
from detrem_dask.engine import Tile, Tiles
from detrem_dask.engine.storage import Variable
from detrem_dask.networks.csnet.gene_moments import (
    Moments,
    PairSettings,
    regression_plan,
    tile_strips,
)
from detrem_dask.networks.tile_writer import disk_bytes, writing_bytes
from detrem_dask.numerics import scad
from detrem_dask.numerics.donors import repeat_factors
from detrem_dask.numerics.residuals import bounded, gene_batches
from detrem_dask.preparation.design import Shape

VALUES = {
    "correlation": "Thresholded correlation; 0 where there is no edge",
    "null_standard_error": "Of an edge's dense estimate, were its true value 0",
}


def moment_variables(fit: Moments, written: Sequence[int]) -> dict[str, Variable]:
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


def correlation_plan(
    shape: Shape, stored_types: int, settings: PairSettings, options: Any
) -> Tiles:
    stored = stored_types, len(VALUES), settings.precision
    return replace(
        regression_plan("Correlations", shape, settings, options.tile_size),
        pair_bytes=writing_bytes(*stored),
        disk=disk_bytes(shape.genes, *stored, _density(shape, settings, options.threshold)),
    )


def _density(shape: Shape, settings: PairSettings, threshold: float | None) -> float:
    """At least the share of pairs that are edges in brain tissue, with 201 samples."""
    if shape.types == 1 and threshold is None:  # With one type, the search keeps nearly all.
        return 1
    least = 0.05 if settings.regression == "wls" and settings.out_of_range != "clip" else 0.12
    return least if threshold is None else max(least, (1 - threshold) ** 2)


def correlate_tile(
    fit: Moments,
    settings: PairSettings,
    thresholds: Mapping[int, tuple[int, float]],
    donors: np.ndarray | None,
    dtype: np.dtype,
    tile: Tile,
) -> list[np.ndarray]:
    """`thresholds` has, for each place among the stored types, the fitted type and its λ."""
    _, rows, columns = tile
    if donors is not None:
        left, right = (_repeats(fit, genes, donors) for genes in (rows, columns))
    # No correlation passes a threshold of 1.
    found: dict[int, list[np.ndarray]] = {p: [] for p, (_, own) in thresholds.items() if own < 1}
    wanted = [thresholds[place][0] for place in found]
    for (strip,) in tile_strips([fit], settings, rows, columns, wanted) if wanted else ():
        for place, parts in found.items():
            k, threshold = thresholds[place]
            positions, *values = scad.threshold_entries(
                strip.correlation[k], strip.null_variance[k], threshold
            )
            i, j = np.divmod(positions, strip.correlation.shape[2])
            i, j = i + strip.first_row, j + strip.first_column
            parts.append(make_edges(dtype, place, i + rows.start, j + columns.start, *values))
            if donors is not None:
                parts[-1]["null_standard_error"] *= np.sqrt(1 + left[i] * right[j])
    return [part for parts in found.values() for part in parts]


def count_clipped(thresholds: np.ndarray, edges: np.ndarray) -> dict[str, Any]:
    """The edges of each type that are as strong as thresholding leaves an estimate of ±1."""
    one = np.ones((1, 1), edges["correlation"].dtype)
    limits = np.array([scad.threshold_entries(one, one, own)[1].sum() for own in thresholds])
    types = edges["cell_type"][np.abs(edges["correlation"]) >= limits[edges["cell_type"]]]
    return {"clipped": np.bincount(types, minlength=len(thresholds)).tolist()}


def _repeats(fit: Moments, genes: slice, donors: np.ndarray) -> np.ndarray:
    """Each gene's `repeat_factors`, under CSNet's own means and variances."""
    _, proportions = fit.design()
    values = fit.expression.read("expression", genes)
    mean, variance = fit.read("mean", genes), np.maximum(fit.read("variance", genes), 0)
    for batch in gene_batches(values):
        spread = np.sqrt(variance[:, batch].T @ proportions.T**2)
        residuals = values[batch] - mean[:, batch].T @ proportions.T
        values[batch] = bounded(np.divide(residuals, spread, out=spread, where=spread > 0))
    return repeat_factors(values, donors)

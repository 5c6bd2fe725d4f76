"""Each gene's mean and variance in each cell type, and the fits of gene pairs that rest on them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from detrem_dask.engine import Blocks, Job, Stage, Tiles, gene_blocks
from detrem_dask.engine.storage import Recipe, Store, Variable, of_values
from detrem_dask.networks.csnet.csnet_math import (
    OutOfRange,
    PairEstimator,
    Strip,
    product_count,
    strip_rows,
)
from detrem_dask.numerics.moments import Regression, fit_moments
from detrem_dask.preparation.design import Shape


@dataclass(frozen=True)
class PairSettings:
    regression: Regression
    out_of_range: OutOfRange
    precision: str


@dataclass(frozen=True)
class Moments:
    """One set of samples and proportions over a store of normalised expression. Cheap to send."""

    expression: Store
    moments: Store
    index: int

    @property
    def fingerprint(self) -> str:
        return of_values(self.moments.fingerprint, self.index)

    def design(self) -> tuple[np.ndarray, np.ndarray]:
        """The fit's columns of the expression, and their proportions (sample, cell_type)."""
        proportions = self.moments.read("proportions", self.index)
        samples = np.flatnonzero(~np.isnan(proportions[:, 0]))
        return samples, proportions[samples]

    def read(self, name: str, genes: slice = slice(None)) -> np.ndarray:
        """`mean` or `variance`, as (cell_type, gene)."""
        return self.moments.read(name, (self.index, slice(None), genes))


def moment_plan(shape: Shape, fits: int) -> Blocks:
    return gene_blocks("Moments", shape.genes, 5 * 8 * shape.samples, 2 * 8 * fits * shape.types)


def fit_genes(
    job: Job, expression: Store, proportions: np.ndarray, regression: Regression
) -> list[Moments]:
    """One fit for each layer of `proportions` (fit, sample, cell_type); NaN leaves a sample out."""
    inputs = {"expression": expression.fingerprint, "proportions": of_values(proportions)}
    (fits, samples, types), genes = proportions.shape, expression.shape("expression")[0]
    plan = moment_plan(Shape(samples, genes, types, genes), fits)
    stage = Stage(job, Recipe("moments", {"regression": regression}, inputs), plan)
    by_fit = partial(Variable, chunks={"fit": 1}, compressed=False)
    variables = {
        "proportions": by_fit(("fit", "sample", "cell_type"), "Given", values=proportions),
        "mean": by_fit(("fit", "cell_type", "gene"), "Mean in the type"),
        "variance": by_fit(("fit", "cell_type", "gene"), "Variance in the type"),
    }
    layers = [Moments(expression, stage.store, index) for index in range(fits)]
    stage.begin(variables=variables)
    stage.map_blocks(partial(_fit_block, layers, regression))
    stage.seal()
    return layers


def _fit_block(layers: list[Moments], regression: Regression, genes: slice) -> dict[str, Any]:
    values, fitted = layers[0].expression.read("expression", genes), []
    for samples, proportions in (layer.design() for layer in layers):
        own = values if len(samples) == values.shape[1] else values.take(samples, axis=1)
        fitted.append(fit_moments(own, proportions, regression))
    return dict(zip(("mean", "variance"), np.stack(fitted, axis=1), strict=True))


def regression_plan(
    label: str, shape: Shape, settings: PairSettings, side: int | None, fits: int = 1
) -> Tiles:
    """Of `tile_strips` for `fits` that have the shape's samples between them."""
    item, samples, types = np.dtype(settings.precision).itemsize, shape.samples, shape.types
    products = product_count(types, settings.regression)
    rows = strip_rows(types, settings.regression, max(1, samples // fits))
    factors = 2 * (2 if settings.regression == "wls" else 1) * item * samples
    return Tiles(
        label,
        disk=0,
        genes=shape.genes,
        gene_bytes=2 * 8 * samples + factors + fits * (products + 3 * types) * rows * item,
        fixed_bytes=products * samples * (rows * item + 24),
        pair_operations=2 * products * samples,
        side=side,
    )


def tile_strips(
    fits: Sequence[Moments],
    settings: PairSettings,
    rows: slice,
    columns: slice,
    wanted: Sequence[int] | None = None,
) -> Iterator[tuple[Strip, ...]]:
    """The dense estimate of one tile, strip by strip, under each of `fits` side by side.

    Types that are not `wanted` may be left at 0.
    """
    designs = [fit.design() for fit in fits]
    estimators = [
        PairEstimator(
            proportions, settings.regression, settings.out_of_range, settings.precision, wanted
        )
        for _, proportions in designs
    ]
    sides: list[list] = [[] for _ in fits]
    for genes in [rows] if rows == columns else [rows, columns]:
        location = None
        for fit, (samples, _), estimator, blocks in zip(
            fits, designs, estimators, sides, strict=True
        ):
            if fit.expression.location != location:
                location, values = fit.expression.location, fit.expression.read("expression", genes)
            moments = fit.read("mean", genes), fit.read("variance", genes)
            blocks.append(estimator.prepare(values, samples, *moments))
    del values
    samples, types = max(proportions.shape for _, proportions in designs)
    height = strip_rows(types, settings.regression, samples)
    strips = (
        e.strips(side[0], side[-1], height) for e, side in zip(estimators, sides, strict=True)
    )
    return zip(*strips, strict=True)

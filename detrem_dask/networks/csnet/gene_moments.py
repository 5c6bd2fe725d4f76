"""Each gene's mean and variance in each cell type, and the fits of gene pairs that rest on them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from detrem_dask.engine.blocks import block_count, block_slice
from detrem_dask.engine.job import Job
from detrem_dask.engine.storage.fingerprints import Recipe, of_values
from detrem_dask.engine.storage.store import Store, Variable
from detrem_dask.networks.csnet.csnet_math import Estimator, OutOfRange, Strip, strip_rows
from detrem_dask.numerics.moments import Regression, fit_moments


@dataclass(frozen=True)
class PairSettings:
    regression: Regression
    out_of_range: OutOfRange
    precision: str


@dataclass(frozen=True)
class Fit:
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


def fit_genes(
    job: Job, expression: Store, proportions: np.ndarray, regression: Regression, label: str
) -> list[Fit]:
    """One fit for each layer of `proportions` (fit, sample, cell_type); NaN leaves a sample out."""
    inputs = {"expression": expression.fingerprint, "proportions": of_values(proportions)}
    store = job.workspace.intermediate(Recipe("moments", {"regression": regression}, {**inputs}))
    fits, samples, types = proportions.shape
    genes, gene_bytes = expression.layout["genes"], 5 * 8 * samples
    block = job.block(store, "block", 1024, gene_bytes)
    blocks = block_count(genes, block)
    job.budget(
        *(store, label, f"{blocks:,} blocks of {block:,} genes"),
        memory=min(block, genes) * gene_bytes,
        disk=2 * 8 * fits * types * genes,
    )
    by_gene = partial(
        Variable, ("fit", "cell_type", "gene"), chunks={"fit": 1, "gene": block}, compressed=False
    )
    store.begin(
        labels={"fit": fits, "sample": samples, "cell_type": types, "gene": genes},
        variables={
            "proportions": Variable(
                ("fit", "sample", "cell_type"), "Given", chunks={"fit": 1}, values=proportions
            ),
            "mean": by_gene("Mean in the type"),
            "variance": by_gene("Variance in the type"),
        },
        steps={"block": blocks},
        layout={"block": block, "genes": genes, "fits": fits},
    )
    job.runner.run(store, "block", partial(_fit_block, expression), label)
    store.seal()
    return [Fit(expression, store, index) for index in range(fits)]


def _fit_block(expression: Store, store: Store, index: int) -> None:
    genes = block_slice(index, store.layout["genes"], store.layout["block"])
    values = expression.read("expression", genes)
    for fit in range(store.layout["fits"]):
        samples, proportions = Fit(expression, store, fit).design()
        own = values if len(samples) == values.shape[1] else values.take(samples, axis=1)
        moments = fit_moments(own, proportions, store.plan["settings"]["regression"])
        for name, moment in zip(("mean", "variance"), moments, strict=True):
            store.write(name, (fit, slice(None), genes), moment)


def tile_strips(
    fits: Sequence[Fit],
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
        Estimator(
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

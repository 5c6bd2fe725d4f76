"""What the calibrated estimator fits before pairs: gene models, prototypes and edge rates."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from detrem_dask.engine import Blocks, Job, Stage, gene_blocks
from detrem_dask.engine.storage import Recipe, Store, Variable, of_values
from detrem_dask.networks.calibrated import evidence_math
from detrem_dask.networks.calibrated.gene_math import (
    GeneModels,
    Samples,
    fit_gene_models,
    standard_residuals,
)
from detrem_dask.networks.calibrated.packing import load_record, save_record
from detrem_dask.networks.calibrated.panel import Assessment, read_samples
from detrem_dask.networks.calibrated.propagation_math import fit_edge_rates
from detrem_dask.networks.calibrated.refit_math import refit_factors
from detrem_dask.networks.factors.module_stages import ModuleFit
from detrem_dask.numerics.donors import mean_inflation, repeat_factors
from detrem_dask.numerics.residuals import bounded, gene_batches
from detrem_dask.preparation.design import Shape
from detrem_dask.preparation.normalise import Expression

Genes = slice | np.ndarray
_ALL = slice(None)
_CHUNK = 256  # Genes
_RATE_PAIRS = 128  # The edge rates come from this many genes against as many others


@dataclass(frozen=True)
class ModelFit:
    """Gene models for some samples. Arrays have the types of `Assessment`. Cheap to send."""

    expression: Store
    store: Store

    @property
    def present(self) -> list[int]:
        return list(self.store.plan.layout["present"])

    def samples(self) -> Samples:
        return read_samples(self.store)

    def models(self, genes: Genes = _ALL) -> GeneModels:
        names = ("mean", "mean_variance", "variance", "uncertainty")
        return GeneModels(*(self.store.read(name, (_ALL, genes)) for name in names))

    def estimable(self, genes: Genes = _ALL) -> np.ndarray:
        return self.models(genes).estimable

    def all_types(self, values: np.ndarray, absent: float = 0) -> np.ndarray:
        """`values` (cell_type, …), in the design's order and with all of its types."""
        whole = np.full((self.store.plan.layout["types"], *values.shape[1:]), absent, values.dtype)
        whole[self.present] = values
        return whole

    def scale_variance(self, types: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """The variance of log √(s·s′), for positions among all types and genes."""
        if not len(types):
            return np.zeros(0)
        first, second = (
            self.all_types(self.store.read("uncertainty", (_ALL, slice(g.min(), g.max() + 1))))[
                types, g - g.min()
            ]
            for g in (a, b)
        )
        return (first + second) / 4

    def values(self, genes: Genes) -> np.ndarray:
        """Expression (gene, sample)."""
        values, columns = self.expression.read("expression", genes), self.store.read("column")
        values = values.astype(float, copy=False)
        return values if len(columns) == values.shape[1] else values.take(columns, axis=1)

    def residuals(self, genes: Genes) -> np.ndarray:
        """y (gene, sample)."""
        return self.store.read("residual", genes)


class PairEquations:
    """The normal equations of any pairs between two blocks of a fit's genes."""

    def __init__(self, fit: ModelFit, rows: Genes, columns: Genes) -> None:
        self._fit, self._freedom = fit, fit.store.plan.layout["freedom"]
        self._prototypes = load_record(fit.store, "prototypes", evidence_math.Prototypes)
        self._left_y, self._left = self._factors(rows)
        is_diagonal = isinstance(rows, slice) and rows == columns
        self._right_y, self._right = (
            (self._left_y, self._left) if is_diagonal else self._factors(columns)
        )
        self.worth = self._freedom * self._left_y.shape[1]  # In independent samples

    def __call__(self, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sides = self._left, self._right
        return evidence_math.pair_equations(*sides, a, b, self._prototypes, self._freedom)

    def plain_correlations(self, times: float) -> np.ndarray:
        """Those of the residuals (row, column), multiplied by `times`."""
        return (self._left_y * float(times / self._left_y.shape[1])) @ self._right_y.T

    def _factors(self, genes: Genes) -> tuple[np.ndarray, evidence_math.GeneFactors]:
        store, y = self._fit.store, self._fit.residuals(genes)
        prototype = store.read("prototype", genes).astype(np.intp)
        own, shared = store.read("share", (_ALL, genes)).T, self._prototypes.mean_share[prototype]
        scale = np.sqrt(np.divide(own, shared, out=np.zeros_like(shared), where=shared > 0))
        weighted = self._prototypes.inverse_root[prototype]
        weighted *= y
        inflation = store.read("inflation", genes).astype(y.dtype)
        return y, evidence_math.GeneFactors(weighted, prototype, scale, inflation)


def model_plan(shape: Shape) -> Blocks:
    samples, types = shape.samples, shape.types + 1
    kinds = min(evidence_math.PROTOTYPES, shape.genes)
    fixed = 16 * samples * types**2 + 8 * kinds * (samples * (types + 2) + kinds * types**2)
    disk = 4 * 8 * types + 4 * samples
    return gene_blocks("Gene models", shape.genes, 5 * 8 * samples, disk, fixed_bytes=fixed)


def fit_models(
    job: Job,
    expression: Expression,
    assessed: Assessment,
    modules: ModuleFit,
    precision: str,
    keep: np.ndarray | None = None,
) -> ModelFit:
    """Fit what `modules` leave of the design's samples, or those where `keep` is true."""
    design = expression.design
    everyone = np.arange(len(design.positions))
    columns = everyone if keep is None else everyone[keep]
    present, own = assessed.types, assessed.present
    assert own.error is not None, "`assess_samples` gives 0 without a refit"
    proportions, error = own.proportions[columns], own.error[columns]
    donors, weight = own.donor_numbers[columns], own.weight[columns]
    inputs = {
        "expression": modules.store.fingerprint,
        "design": of_values(columns, present, proportions, error, weight, donors),
    }
    stage = Stage(
        job, Recipe("models", {"precision": precision}, inputs), model_plan(expression.shape)
    )
    (samples, types), fit = proportions.shape, ModelFit(modules.expression, stage.store)
    by_gene = partial(Variable, compressed=False)
    stage.begin(
        {"component": types + 1},
        {
            "column": Variable(("sample",), "In the expression", "int64", values=columns),
            "donor": Variable(("sample",), "A number", "int64", values=donors),
            "proportions": Variable(("sample", "cell_type"), "As assessed", values=proportions),
            "error": Variable(
                ("sample", "cell_type", "other_type"), "Their covariance", values=error
            ),
            "weight": Variable(("sample",), "Below 1 for a noisy sample", values=weight),
            "mean": by_gene(("cell_type", "gene"), "Mean in the type"),
            "mean_variance": by_gene(("cell_type", "gene"), "Its squared standard error"),
            "variance": by_gene(("component", "gene"), "In each type, then in none"),
            "uncertainty": by_gene(("cell_type", "gene"), "Variance of log variance"),
            "residual": by_gene(("gene", "sample"), "Standardised", precision, {"gene": _CHUNK}),
            "share": by_gene(("cell_type", "gene"), "The type's mean share of the variance"),
            "inflation": by_gene(("gene",), "A pair's variance grows by 1 + d·d′"),
            "prototype": Variable(("gene",), "A position among the prototypes", is_whole=True),
            "edge_rate": Variable(("cell_type",), "Share of edges among some pairs"),
        },
        types=len(design.cell_types),
        present=present.tolist(),
        freedom=1 - types / samples - (expression.covariates + modules.freedom) / len(everyone),
    )
    stage.map_blocks(partial(_fit_block, fit))
    stage.run("prototypes", partial(_choose_prototypes, modules.expression))
    stage.run("rates", partial(_fit_edge_rates, modules.expression))
    stage.seal()
    return fit


def _fit_block(fit: ModelFit, genes: slice) -> dict[str, np.ndarray]:
    values, samples = fit.values(genes), fit.samples()
    models = fit_gene_models(values, samples)
    donors = fit.store.read("donor")
    residuals = np.empty(values.shape, fit.store.grid("residual").dtype)
    for batch in gene_batches(values):
        residuals[batch] = bounded(standard_residuals(values[batch], samples, models[batch]))
    repeats = repeat_factors(residuals, donors)
    return vars(models) | {
        "mean_variance": models.mean_variance * mean_inflation(repeats, donors),
        "residual": residuals,
        "share": samples.mean_shares(models.variance),
        "inflation": np.hypot(repeats, refit_factors(samples, models)),
    }


def _choose_prototypes(expression: Store, store: Store, _: int) -> None:
    samples = ModelFit(expression, store).samples()
    prototypes, nearest = evidence_math.choose_prototypes(store.read("variance"), samples)
    dtype = store.grid("residual").dtype
    save_record(store, "prototypes", evidence_math.tabulate(prototypes, samples, dtype))
    store.write("prototype", ..., nearest)


def _fit_edge_rates(expression: Store, store: Store, _: int) -> None:
    count = store.shape("prototype")[0]
    genes = np.linspace(0, count - 1, min(2 * _RATE_PAIRS, count)).round().astype(np.intp)
    rows, columns = genes[::2], genes[1::2]
    a, b = np.divmod(np.arange(len(rows) * len(columns)), len(columns))
    gram, target = PairEquations(ModelFit(expression, store), rows, columns)(a, b)
    store.write("edge_rate", ..., fit_edge_rates(gram.astype(float), target.astype(float)))

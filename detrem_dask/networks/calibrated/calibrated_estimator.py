"""The calibrated network: each pair's correlation in each type, judged by its own error."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from detrem_dask.engine import StagePlan
from detrem_dask.engine.storage import Store, Variable
from detrem_dask.networks.calibrated.discoveries import (
    call_edges,
    describe_power,
    survey_pairs,
    survey_plan,
)
from detrem_dask.networks.calibrated.gene_models import ModelFit, fit_models, model_plan
from detrem_dask.networks.calibrated.panel import assess_samples, panel_plans
from detrem_dask.networks.calibrated.propagation_math import estimate_each_type
from detrem_dask.networks.network_estimator import NetworkEstimator
from detrem_dask.preparation.design import Shape
from detrem_dask.preparation.normalise import Expression


@dataclass(frozen=True)
class Correlations:
    """A `discoveries.PairSource`."""

    fit: ModelFit
    precision: str
    most: ClassVar[float] = 1.0
    values: ClassVar[dict[str, str]] = {
        "correlation": "EdgePosterior mean of the correlation; 0 where there is no edge",
        "null_standard_error": "Of an edge's estimate, were its true value 0",
        "standard_error": "Of an edge's estimate, with the uncertainty of its genes' variances",
    }

    @property
    def fingerprint(self) -> str:
        return self.fit.store.fingerprint

    def estimable(self, genes: slice) -> np.ndarray:
        return self.fit.all_types(self.fit.estimable(genes))

    def estimates(
        self, rows: slice, columns: slice
    ) -> Iterator[tuple[slice, slice, np.ndarray, np.ndarray]]:
        rates = self.fit.store.read("edge_rate")
        for part in self.fit.equations(rows, columns, self.precision):
            estimate, variance = estimate_each_type(part.gram, part.target, rates)
            yield (
                part.rows,
                part.columns,
                self.fit.all_types(estimate),
                self.fit.all_types(variance, 1),
            )

    def errors(self, edges: np.ndarray) -> tuple[np.ndarray, ...]:
        scale_variance = self.fit.scale_variance(
            edges["cell_type"], edges["gene_a"], edges["gene_b"]
        )
        return edges["error"], np.sqrt(
            edges["error"] ** 2 + edges["estimate"] ** 2 * scale_variance
        )


class Calibrated(NetworkEstimator):
    def plans(self, shape: Shape) -> list[StagePlan]:
        pairs = survey_plan(shape, len(self.written), len(Correlations.values), self.options)
        return [*panel_plans(shape), model_plan(shape), pairs]

    def fit(self, store: Store, expression: Expression) -> None:
        job, options, written = self.job, self.options, self.written
        samples = assess_samples(job, expression, may_refit=not options.keep_proportions)
        fit = fit_models(job, expression, samples)
        source = Correlations(fit, options.precision)
        survey = survey_pairs(job, store, expression, source, written, options)
        models, estimable = fit.models(), fit.estimable()
        by_gene = partial(Variable, ("cell_type", "gene"))
        variables = {
            "mean": by_gene("Mean in the type", values=fit.all_types(models.mean.clip(0))[written]),
            "variance": by_gene(
                "Shrunken variance in the type",
                values=fit.all_types(models.variance[:-1] * estimable)[written],
            ),
            "estimable": by_gene(
                "Whether the type clearly expresses the gene, and it varies",
                "bool",
                values=fit.all_types(estimable)[written],
            ),
            **survey.detectable(options.fdr, "correlation"),
        }
        call_edges(
            job, store, survey, options.fdr, self.contents(expression, source.values, variables)
        )

    def describe(self, store: Store) -> None:
        super().describe(store)
        describe_power(store, "correlation", Correlations.most)

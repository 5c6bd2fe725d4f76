"""The calibrated network: each type's modules, and a pass over the pairs for what they leave."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from detrem_dask.engine import Job, StagePlan
from detrem_dask.engine.storage import Store, Variable, of_values
from detrem_dask.networks.calibrated.discoveries import (
    call_edges,
    describe_power,
    survey_pairs,
    survey_plan,
)
from detrem_dask.networks.calibrated.gene_models import (
    ModelFit,
    PairEquations,
    fit_models,
    model_plan,
)
from detrem_dask.networks.calibrated.panel import assess_samples, panel_plans
from detrem_dask.networks.calibrated.propagation_math import estimate_each_type
from detrem_dask.networks.factors.joining_math import ModulePairs
from detrem_dask.networks.factors.module_results import (
    ModuleLoadings,
    describe_modules,
    fit_module_loadings,
    loading_plan,
    module_arrays,
)
from detrem_dask.networks.factors.module_stages import fit_modules, module_plans
from detrem_dask.networks.factors.type_profiles import load_profile
from detrem_dask.networks.network_estimator import NetworkEstimator
from detrem_dask.preparation.design import Design, Shape
from detrem_dask.preparation.normalise import Expression


class CorrelationSolver:
    """A `discoveries.TileSolver`."""

    def __init__(self, fit: ModelFit, rows: slice, columns: slice) -> None:
        self._fit, self._equations = fit, PairEquations(fit, rows, columns)
        self._rates = fit.store.read("edge_rate")

    def plain_z_scores(self) -> np.ndarray:
        return self._equations.plain_correlations(self._equations.worth**0.5)

    def solve(self, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        estimate, variance = estimate_each_type(*self._equations(a, b), self._rates)
        return self._fit.all_types(estimate), self._fit.all_types(variance, 1)


@dataclass(frozen=True)
class Correlations:
    """A `discoveries.PairSource`."""

    fit: ModelFit
    loadings: ModuleLoadings
    most: ClassVar[float] = 1.0
    values: ClassVar[dict[str, str]] = {
        "correlation": "Posterior mean of the correlation; 0 where there is no edge",
        "null_standard_error": "Of an edge's estimate, were its true value 0",
        "standard_error": "Of an edge's estimate, with the uncertainty of its genes' variances",
    }

    @property
    def fingerprint(self) -> str:
        return self.fit.store.fingerprint

    def estimable(self, genes: slice) -> np.ndarray:
        return self.fit.all_types(self.fit.estimable(genes))

    def solver(self, rows: slice, columns: slice) -> CorrelationSolver:
        return CorrelationSolver(self.fit, rows, columns)

    def module_pairs(self, rows: slice, columns: slice) -> Mapping[int, ModulePairs]:
        return self.loadings.pairs(rows, columns)

    def errors(self, edges: np.ndarray) -> tuple[np.ndarray, ...]:
        scale_variance = self.fit.scale_variance(
            edges["cell_type"], edges["gene_a"], edges["gene_b"]
        )
        return edges["error"], np.sqrt(
            edges["error"] ** 2 + edges["estimate"] ** 2 * scale_variance
        )


class Calibrated(NetworkEstimator):
    def __init__(self, job: Job, design: Design, options: Any) -> None:
        super().__init__(job, design, options)
        self.profile = load_profile(job, design, options)
        self.inputs["profile"] = of_values(self.profile) if self.profile.any() else None

    def plans(self, shape: Shape) -> list[StagePlan]:
        pairs = survey_plan(shape, len(self.written), len(Correlations.values), self.options)
        modules = [*module_plans(shape), loading_plan(shape)]
        return [*panel_plans(shape), *modules, model_plan(shape), pairs]

    def fit(self, store: Store, expression: Expression) -> None:
        job, options, written = self.job, self.options, self.written
        assessed = assess_samples(job, expression, may_refit=not options.keep_proportions)
        modules = fit_modules(job, expression, assessed, self.profile)
        loadings = fit_module_loadings(job, expression, modules, assessed)
        fit = fit_models(job, expression, assessed, modules, options.precision)
        source = Correlations(fit, loadings)
        survey = survey_pairs(job, store, expression, source, written, options)
        labels, variables = module_arrays(loadings, expression, written)
        variables |= self._by_gene(source, expression)
        variables |= survey.detectable(
            options.fdr,
            "correlation",
            lambda quantile: fit.all_types(loadings.detectable(quantile), np.inf)[written],
        )
        donors = assessed.samples.donor_numbers
        variables["donor"] = Variable(("sample",), "Named, or alike", "int64", values=donors)
        done = {"refitted": assessed.samples.was_refitted, "donors": len(set(donors.tolist()))}
        contents = replace(
            self.contents(expression, source.values, variables, **done), labels=labels
        )
        call_edges(job, store, survey, options.fdr, contents)

    def _by_gene(self, source: Correlations, expression: Expression) -> dict[str, Variable]:
        fit, loadings = source.fit, source.loadings
        models, rest = fit.models(), loadings.store.read("rest").T
        estimable = models.estimable | loadings.members()
        arrays = {
            "mean": ("Mean in the type", models.mean.clip(0)),
            "variance": (
                "Shrunken variance in the type",
                models.variance[:-1] / rest**2 * estimable,
            ),
            "estimable": ("Whether the type clearly expresses the gene, and it varies", estimable),
            "expression_share": (
                "The type's share of the gene's RNA, at the mean proportions",
                loadings.fit.store.read("share").T,
            ),
        }
        by_gene = partial(Variable, ("cell_type", "gene"))
        variables = {
            name: by_gene(text, str(values.dtype), values=fit.all_types(values)[self.written])
            for name, (text, values) in arrays.items()
        }
        if (profile := self.profile[expression.genes].T).any():
            tissue = self.design.proportions.mean(axis=0) @ profile
            levels = profile[self.written] / np.where(tissue > 0, tissue, np.nan)
            text = "The reference's level in the type, over that in the mean tissue"
            variables["reference_level"] = by_gene(text, values=levels)
        return variables

    def describe(self, store: Store) -> None:
        describe_modules(store)
        super().describe(store)
        describe_power(store, "correlation", Correlations.most)

"""The modules' loadings for the pass over pairs, and the arrays that a network keeps of them."""

import logging
from dataclasses import dataclass, fields
from functools import partial

import numpy as np

from detrem_dask.data.network import TISSUE_WIDE
from detrem_dask.engine import Blocks, Job, Stage
from detrem_dask.engine.storage import Arrays, Labels, Recipe, Store, Variable
from detrem_dask.networks.calibrated.panel import Assessment
from detrem_dask.networks.factors.factor_math import TISSUE
from detrem_dask.networks.factors.joining_math import LEAST_EDGE, ModulePairs, TypeLoadings
from detrem_dask.networks.factors.learning_math import most_modules
from detrem_dask.networks.factors.loading_math import (
    CORE_LOADING,
    Loadings,
    fit_loadings,
    list_modules,
)
from detrem_dask.networks.factors.module_stages import ModuleFit
from detrem_dask.preparation.design import Shape
from detrem_dask.preparation.normalise import Expression

logger = logging.getLogger(__name__)

_SURE = 0.8  # A stored loading is 0 unless the gene is a member with this chance
# A member needs a z-score of about 3.3, and each of a pair's genes must get it 9 times in 10.
_FOUND_Z = 3.3 + 1.25
_POWER_Z = 1 + 0.84  # An edge must pass `LEAST_EDGE` by a standard error, 4 times in 5
_GENES_IN_A_CHUNK = 1024


@dataclass(frozen=True)
class ModuleLoadings:
    """Cheap to send."""

    fit: ModuleFit
    store: Store
    types: tuple[int, ...]  # The positions of those present, among all of the design's

    def read(self, genes: slice = slice(None)) -> Loadings:
        return Loadings(*(self.store.read(each.name, genes) for each in fields(Loadings)))

    def members(self) -> np.ndarray:
        """Whether each gene is likely in one of each type's modules (cell_type, gene)."""
        home = list_modules(self.fit.modules()).home
        return (np.arange(len(self.types))[:, None] == home) @ (self.store.read("chance").T > 0.5)

    def detectable(self, quantile: float) -> np.ndarray:
        """For each type, the least correlation within a module that is found 4 times in 5.

        It is for a `quantile` of the pairs' errors, and infinite for a type with no module.
        """
        effects, least = self.fit.effects(), np.full(len(self.types), np.inf)
        catalogue, is_used = list_modules(self.fit.modules()), effects.share.any(axis=1)
        for k in set(catalogue.home.tolist()) - {TISSUE}:
            genes = is_used & ~effects.is_silent[:, k]
            errors = effects.error[np.ix_(genes, catalogue.source[catalogue.home == k])]
            errors = errors.min(axis=1) / effects.own_noise[genes, k]
            if genes.any():
                loading = _FOUND_Z * np.quantile(errors, quantile**0.5)
                least[k] = max(loading**2, LEAST_EDGE + _POWER_Z * self.fit.modules().worth ** -0.5)
        return least

    def pairs(self, rows: slice, columns: slice) -> dict[int, ModulePairs]:
        """For each type that is present. Empty if the cohort has no module."""
        modules = self.fit.modules()
        catalogue = list_modules(modules)
        left, right = self.read(rows), self.read(columns)
        return {
            position: ModulePairs(
                TypeLoadings(left, catalogue, k), TypeLoadings(right, catalogue, k), modules.worth
            )
            for k, position in enumerate(self.types if len(catalogue.home) else ())
        }


def loading_plan(shape: Shape) -> Blocks:
    modules = most_modules(shape.samples, shape.cohort_genes)
    memory = shape.genes * (56 * modules + 64 * shape.types + 800)
    return Blocks("Loadings", shape.genes * (8 * modules + 16 * shape.types), fixed_bytes=memory)


def fit_module_loadings(
    job: Job, expression: Expression, fit: ModuleFit, assessed: Assessment
) -> ModuleLoadings:
    recipe = Recipe("loadings", {}, {"effects": fit.store.fingerprint})
    stage = Stage(job, recipe, loading_plan(expression.shape))
    by_gene = partial(
        Variable,
        dtype="float32",
        chunks={"gene": _GENES_IN_A_CHUNK},
        is_whole=True,
        compressed=False,
    )
    count, types = len(list_modules(fit.modules()).home), len(assessed.types)
    stage.begin(
        {"gene": len(expression.genes), "module": count, "cell_type": types},
        {
            name: by_gene(
                ("gene", "module" if name in ("chance", "loading") else "cell_type"), name
            )
            for name in (each.name for each in fields(Loadings))
        },
    )
    stage.run("loadings", partial(_fit_loadings, fit, assessed.present.proportions.mean(axis=0)))
    return ModuleLoadings(fit, stage.seal(), tuple(assessed.types.tolist()))


def _fit_loadings(fit: ModuleFit, abundance: np.ndarray, store: Store, _: int) -> None:
    for name, values in vars(fit_loadings(fit.effects(), fit.modules(), abundance)).items():
        store.write(name, ..., values)


def module_arrays(
    source: ModuleLoadings, expression: Expression, written: list[int]
) -> tuple[dict[str, Labels], dict[str, Variable]]:
    """The labels and arrays for the modules of the `written` types, and the tissue-wide ones.

    They go by type, then by size. A module is left out unless it has two genes to list.
    """
    design, modules, loadings = expression.design, source.fit.modules(), source.read()
    catalogue = list_modules(modules)
    home = np.append(source.types, TISSUE)[catalogue.home]
    loading = np.where(loadings.chance > _SURE, loadings.loading, 0).T
    sizes = np.count_nonzero(np.abs(loading) >= CORE_LOADING, axis=1)
    ranks = {k: rank for rank, k in enumerate([*written, TISSUE])}
    kept = [m for m in np.argsort(-sizes, kind="stable") if sizes[m] > 1 and home[m] in ranks]
    order = np.array(sorted(kept, key=lambda m: ranks[home[m]]), np.intp)
    sources, loading = catalogue.source[order], loading[order]
    # Most of a module's genes rise with its score, and a response keeps its origin's sign.
    leaning = (loadings.loading[:, sources] ** 3).sum(axis=0)
    sign = np.where(leaning < 0, -1, 1).astype(np.float32)[:, None]
    score = _free_of_composition(modules.score[sources] * sign, design.proportions)
    effect = source.fit.store.read("estimate").T[sources] * sign * (loading != 0)
    numbers = np.arange(1, len(order) + 1)
    number_of = dict(zip(order.tolist(), numbers.tolist(), strict=True))
    origin = [number_of.get(s, 0) * (s != m) for m, s in zip(order, sources, strict=True)]
    names = [TISSUE_WIDE if k == TISSUE else design.cell_types[k] for k in home[order]]
    by_module, by_gene = partial(Variable, ("module",)), partial(Variable, ("module", "gene"))
    return {"module": numbers, "other_module": numbers}, {
        "module_cell_type": by_module(f"A cell type, or {TISSUE_WIDE}", "str", values=names),
        "module_confidence": by_module("The chance of that", values=catalogue.confidence[order]),
        "module_origin": by_module(
            "The tissue-wide module to which it is a response, or 0", "int64", values=origin
        ),
        "module_loading": by_gene(
            "Correlation with the score, in the type; 0 if not a member",
            "float32",
            values=loading * sign,
        ),
        "module_effect": by_gene(
            "Of one unit of the score on a member's log bulk expression", "float32", values=effect
        ),
        "module_score": Variable(
            ("sample", "module"), "Activity, free of composition, with SD 1", values=score.T
        ),
        "module_correlation": Variable(
            ("module", "other_module"), "Of the scores", values=score @ score.T / score.shape[1]
        ),
    }


def _free_of_composition(score: np.ndarray, proportions: np.ndarray) -> np.ndarray:
    design = np.column_stack([proportions, np.ones(len(proportions))])
    left = score - score @ np.linalg.pinv(design, 1e-10).T @ design.T
    return left / np.maximum(left.std(axis=1, keepdims=True), 1e-12)


def describe_modules(store: Arrays) -> None:
    homes, counts = np.unique(np.array(store.labels("module_cell_type"), str), return_counts=True)
    found = ", ".join(f"{count} {home}" for home, count in zip(homes, counts, strict=True))
    logger.info(f"Modules: {found or 'none'}.")

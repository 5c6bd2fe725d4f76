"""The stages that learn a cohort's modules, and fit every gene of the network to them."""

from dataclasses import dataclass, fields
from functools import partial

import numpy as np

from detrem_dask.engine import Blocks, Job, Stage, StagePlan, gene_blocks
from detrem_dask.engine.storage import Recipe, Store, Variable, of_values
from detrem_dask.networks.calibrated.gene_math import Samples, can_be_modelled
from detrem_dask.networks.calibrated.packing import load_record, save_record
from detrem_dask.networks.calibrated.panel import Assessment, panel_size
from detrem_dask.networks.factors.effect_math import (
    GeneEffects,
    follow_modules,
    gene_effects,
    without_effects,
)
from detrem_dask.networks.factors.factor_math import TISSUE
from detrem_dask.networks.factors.learning_math import LearnedModules, learn_modules, most_modules
from detrem_dask.networks.factors.screening import choose_genes, learning_size, screening_plans
from detrem_dask.numerics.residuals import gene_batches
from detrem_dask.preparation.design import Shape
from detrem_dask.preparation.normalise import Expression

_GENES_IN_A_CHUNK = 256


@dataclass(frozen=True)
class ModuleFit:
    """Learned modules, and each gene's effects. Types are those present. Cheap to send."""

    learned: Store
    store: Store  # With `expression`, less the modules
    expression: Store  # That store, or the original one if there is no module

    def modules(self) -> LearnedModules:
        return load_record(self.learned, "modules", LearnedModules)

    def effects(self, genes: slice = slice(None)) -> GeneEffects:
        return GeneEffects(*(self.store.read(each.name, genes) for each in fields(GeneEffects)))

    @property
    def freedom(self) -> float:
        """The degrees of freedom that the modules took from a typical gene."""
        taken = self.store.read("freedom")
        return float(taken.sum() / max(np.count_nonzero(taken), 1))


def module_plans(shape: Shape) -> list[StagePlan]:
    return [*screening_plans(shape), _learning_plan(shape), _effect_plan(shape)]


def _learning_plan(shape: Shape) -> Blocks:
    genes = min(learning_size(shape) + panel_size(shape), shape.cohort_genes)
    modules = most_modules(shape.samples, genes)
    memory = genes * (56 * shape.samples + 64 * modules + 2048) + 400 * shape.types * shape.samples
    return Blocks("Modules", 8 * modules * (shape.samples + 256), fixed_bytes=memory)


def _effect_plan(shape: Shape) -> Blocks:
    modules = most_modules(shape.samples, shape.cohort_genes)
    by_gene = 12 * modules + 9 * shape.types
    fixed = 16 * modules * shape.samples + 2**23
    memory, disk = 20 * shape.samples + by_gene, 4 * shape.samples + by_gene
    return gene_blocks("Module effects", shape.genes, memory, disk, fixed_bytes=fixed)


def fit_modules(
    job: Job,
    expression: Expression,
    assessed: Assessment,
    profile: np.ndarray,
    groups: np.ndarray | None = None,
) -> ModuleFit:
    """`profile` is that of `load_profile`.

    With `groups`, only the tissue-wide modules are taken out, and no group's means change.
    """
    samples, panel, profile = assessed.present, assessed.panel, profile[:, assessed.types]
    inputs = {"expression": expression.store.fingerprint, "samples": assessed.fingerprint}
    chosen = choose_genes(job, expression.store, samples, expression.shape, inputs)
    # The panel's markers show the hidden factors and the types, however few genes were asked for.
    extra = np.flatnonzero(~np.isin(panel.genes, expression.genes[chosen]))
    inside = np.concatenate([expression.genes[chosen], panel.genes[extra]])
    inputs = inputs | {"genes": of_values(inside), "profile": of_values(profile)}
    stage = Stage(job, Recipe("modules", {}, inputs), _learning_plan(expression.shape))
    parts = (expression.store, chosen), (panel.store, extra)
    stage.run("modules", partial(_learn, parts, samples, profile[inside]))
    learned = stage.seal()

    recipe = Recipe("effects", {}, {"modules": learned.fingerprint, "groups": of_values(groups)})
    stage = Stage(job, recipe, _effect_plan(expression.shape))
    count = len(load_record(learned, "modules", LearnedModules).shape)
    store = stage.begin(
        {"module": count, "cell_type": profile.shape[1], "sample": len(samples.weight)},
        _effect_variables(profile[expression.genes], np.isin(expression.genes, inside), count > 0),
    )
    stage.map_blocks(partial(_follow_block, expression.store, learned, store, samples, groups))
    stage.seal()
    return ModuleFit(learned, store, store if count else expression.store)


def _effect_variables(
    profile: np.ndarray, is_inside: np.ndarray, has_modules: bool
) -> dict[str, Variable]:
    by_gene = partial(Variable, dtype="float32", compressed=False)
    by_module, by_type = (partial(by_gene, ("gene", other)) for other in ("module", "cell_type"))
    variables = {
        "profile": by_type("The reference's", values=profile, chunks={"gene": 1024}),
        "is_inside": Variable(("gene",), "Whether modules came from it", "bool", values=is_inside),
        "estimate": by_module("Effect on log expression"),
        "error": by_module("Its standard error"),
        "explained": by_module("Variance, over that of the noise"),
        "share": by_type("Of the gene's expression"),
        "is_silent": by_type("Whether the type barely has it", dtype="bool"),
        "own_noise": by_type("Effect of one SD of the type's noise"),
        "freedom": by_gene(("gene",), "Degrees of freedom taken"),
    }
    if has_modules:
        chunks = {"gene": _GENES_IN_A_CHUNK}
        variables["expression"] = by_gene(("gene", "sample"), "Less the modules", chunks=chunks)
    return variables


def _learn(
    parts: tuple[tuple[Store, np.ndarray], ...],
    samples: Samples,
    profile: np.ndarray,
    store: Store,
    _: int,
) -> None:
    held = [np.vstack([source.read("expression", genes) for source, genes in parts])]
    is_used = can_be_modelled(held[0])
    # Handed over, so that learning can free it
    save_record(store, "modules", learn_modules(held.pop()[is_used], samples, profile[is_used]))


def _follow_block(
    expression: Store,
    learned: Store,
    store: Store,
    samples: Samples,
    groups: np.ndarray | None,
    genes: slice,
) -> dict[str, np.ndarray]:
    modules = load_record(learned, "modules", LearnedModules)
    values, profile = expression.read("expression", genes), store.read("profile", genes)
    is_used, is_inside = can_be_modelled(values), store.read("is_inside", genes)
    results = {
        each.name: np.zeros((len(values), *store.shape(each.name)[1:]), np.float32)
        for each in fields(GeneEffects)
    }
    for batch in gene_batches(values):
        if not len(rows := batch.start + np.flatnonzero(is_used[batch])):
            continue
        fit = follow_modules(values[rows], samples, modules, is_inside[rows])
        for name, part in vars(gene_effects(fit, modules, profile[rows])).items():
            results[name][rows] = part
        removed = fit.fitted(slice(None) if groups is None else modules.home == TISSUE)
        for group in () if groups is None else (groups, ~groups):
            removed[:, group] -= removed[:, group].mean(axis=1, keepdims=True)
        values[rows] = without_effects(values[rows], removed)
    return results | ({"expression": values} if "expression" in store else {})

"""`compare`."""

import logging
from dataclasses import replace

import numpy as np

from detrem_dask.data.network import StoredNetwork
from detrem_dask.engine import StagePlan, open_job
from detrem_dask.engine.storage import Recipe, Store, of_values
from detrem_dask.io.tsv import tsv
from detrem_dask.networks.calibrated.calibrated_estimator import Calibrated
from detrem_dask.networks.calibrated.calibrated_options import CalibratedOptions
from detrem_dask.networks.calibrated.discoveries import (
    call_edges,
    describe_power,
    survey_pairs,
    survey_plan,
)
from detrem_dask.networks.calibrated.gene_models import fit_models, model_plan
from detrem_dask.networks.calibrated.panel import assess_samples, panel_plans
from detrem_dask.networks.compare import contrast
from detrem_dask.networks.compare.compare_options import CompareCommand, ContrastOptions
from detrem_dask.networks.compare.permutations import find_gene_set, permutation_plan, set_variables
from detrem_dask.networks.factors.module_results import fit_module_loadings, loading_plan
from detrem_dask.networks.factors.module_stages import fit_modules, module_plans
from detrem_dask.networks.network_options import TileOptions
from detrem_dask.preparation.cohort_options import GeneOptions
from detrem_dask.preparation.design import Shape, load_design
from detrem_dask.preparation.gene_tests import gene_test_plans, gene_tests
from detrem_dask.preparation.normalise import Expression, normalise, select_expression

logger = logging.getLogger(__name__)

NAME = "comparison.zarr"
_TYPE_COLUMNS = (
    "proportion_difference",
    "proportion_standard_error",
    "proportion_log2_ratio",
    "proportion_p_value",
    "detectable_difference",
    "set_statistic",
    "set_p_value",
)
_GENE_COLUMNS = ("mean_difference", "mean_standard_error", "mean_log2_ratio", "mean_q_value")


def compare(options: CompareCommand) -> Store | None:
    with open_job(options) as job:
        design, groups, in_second = contrast.choose_groups(load_design(job, options), options)
        gene_set = find_gene_set(design, options)
        selection = replace(select_expression(design, options, in_second), kept=gene_set)
        estimator = _Comparison(job, design, options.model_copy(update={"contrast": groups}))
        declared = ContrastOptions, CalibratedOptions, GeneOptions, TileOptions
        inputs = selection.inputs | estimator.inputs | {"gene_set": of_values(gene_set)}
        recipe = Recipe.of("comparison", options, *declared, **inputs)
        plans = selection.plans() + estimator.plans(selection.shape)
        plans += gene_test_plans(selection.shape, terms=1)
        if gene_set is not None:
            plans.append(permutation_plan(selection.shape, len(gene_set), options.permutations))
        job.produce(
            recipe.with_settings(**options.sheet_settings, contrast=groups),
            NAME,
            plans,
            lambda store: estimator.fit(store, normalise(job, selection)),
            {"type_differences.tsv": _by_type, "mean_differences.tsv": _by_gene},
            estimator.describe,
        )
    return job.result(NAME)


class _Comparison(Calibrated):
    def plans(self, shape: Shape) -> list[StagePlan]:
        values = len(contrast.Differences.values)
        pairs = survey_plan(shape, len(self.written), values, self.options, fits=2)
        modules = [*module_plans(shape), loading_plan(shape)]
        return [*panel_plans(shape), *modules, *[model_plan(shape)] * 2, pairs]

    def fit(self, store: Store, expression: Expression) -> None:
        job, options, written, selection = (
            self.job,
            self.options,
            self.written,
            expression.selection,
        )
        in_second, gene_set = selection.groups, selection.kept
        assert in_second is not None
        assessed = assess_samples(job, expression, may_refit=not options.keep_proportions)
        modules = fit_modules(job, expression, assessed, self.profile, in_second)
        first, second = (
            fit_models(job, expression, assessed, modules, options.precision, side)
            for side in (~in_second, in_second)
        )
        loadings = fit_module_loadings(job, expression, modules, assessed)
        source = contrast.Differences(first, second, loadings)
        variables = {}
        if gene_set is not None:
            variables = set_variables(
                job, expression, source, gene_set, in_second, written, options
            )
        survey = survey_pairs(job, store, expression, source, written, options, fits=2)
        trait = contrast.as_trait(selection, options.contrast, assessed.samples.donor_numbers)
        factors, profile = expression.size_factors, self.profile.T
        tests = gene_tests(job, self.design, factors, trait, expression.genes, profile)
        variables |= contrast.proportion_variables(self.design, trait, written)
        variables |= contrast.mean_variables(trait, source, tests, written)
        variables |= survey.detectable(options.fdr, "difference")
        contents = replace(
            self.contents(
                expression, source.values, variables, refitted=assessed.samples.was_refitted
            ),
            labels={"group": options.contrast},
        )
        call_edges(job, store, survey, options.fdr, contents)

    def describe(self, store: Store) -> None:
        network = StoredNetwork(store)
        genes = (store.read("mean_q_value") <= self.options.fdr).sum(axis=1)
        for k, name in enumerate(network.cell_types):
            change, p_value = (store.read(f"proportion_{n}", k) for n in ("difference", "p_value"))
            logger.info(
                f"{name}: {network.edge_counts[k]:,} pairs and {genes[k]:,} means differ; "
                f"proportion {change:+.3f} (p = {p_value:.2g}){_set_outcome(store, k)}"
            )
        describe_power(store, "difference", contrast.Differences.most)


def _by_type(store: Store) -> bytes:
    network = StoredNetwork(store)
    keys = {"cell_type": network.cell_types, "edges": network.edge_counts.tolist()}
    return _table(store, keys, "proportion", _TYPE_COLUMNS)


def _by_gene(store: Store) -> bytes:
    types, genes = store.labels("cell_type"), store.labels("gene")
    keys = {"cell_type": [name for name in types for _ in genes], "gene": genes * len(types)}
    return _table(store, keys, "mean", _GENE_COLUMNS)


def _table(store: Store, table: dict[str, list], by_group: str, columns: tuple[str, ...]) -> bytes:
    for group, values in zip(store.labels("group"), store.read(by_group), strict=True):
        table[f"{by_group}_in_{group}"] = values.ravel().tolist()
    table |= {name: store.read(name).ravel().tolist() for name in columns if name in store}
    return tsv(list(table), zip(*table.values(), strict=True))


def _set_outcome(store: Store, cell_type: int) -> str:
    if "set_p_value" not in store:
        return ""
    if np.isnan(p_value := store.read("set_p_value", cell_type)):
        return "; gene set not tested, as fewer than two of its genes are estimable"
    return f"; gene set p = {p_value:.2g}"

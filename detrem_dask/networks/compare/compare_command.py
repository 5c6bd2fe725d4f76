"""`compare`."""

import logging
from dataclasses import replace

import numpy as np

from detrem_dask.data.cell_types import type_positions
from detrem_dask.data.network import Network
from detrem_dask.engine.job import Job, open_job
from detrem_dask.engine.storage.fingerprints import Recipe, of_values
from detrem_dask.engine.storage.store import Store
from detrem_dask.io.tsv import tsv
from detrem_dask.networks.calibrated.discoveries import call_edges, describe_power, survey_pairs
from detrem_dask.networks.calibrated.gene_models import fit_models
from detrem_dask.networks.calibrated.panel import assess_samples
from detrem_dask.networks.compare import contrast
from detrem_dask.networks.compare.compare_options import CompareCommand, ContrastOptions
from detrem_dask.networks.compare.permutations import find_gene_set, set_variables
from detrem_dask.networks.network_options import CalibratedOptions, GeneOptions, TileOptions
from detrem_dask.preparation.design import load_design
from detrem_dask.preparation.normalise import Request, normalise, request_expression

logger = logging.getLogger(__name__)

NAME = "comparison.zarr"
_BY_TYPE, _BY_GENE = "type_differences.tsv", "mean_differences.tsv"
_TYPE_COLUMNS = (
    *("proportion_difference", "proportion_standard_error", "proportion_p_value"),
    *("detectable_difference", "set_statistic", "set_p_value"),
)
_GENE_COLUMNS = ("mean_difference", "mean_standard_error", "mean_q_value")


def compare(options: CompareCommand) -> Store | None:
    with open_job(options) as job:
        design, groups, in_second = contrast.choose_groups(load_design(job, options), options)
        request = request_expression(job, design, options, in_second)
        written = type_positions(options.write_types, design.cell_types, "--write-types")
        gene_set = find_gene_set(job, request, options)
        request = replace(request, kept=gene_set)
        recipe = Recipe.of(
            "comparison",
            options,
            *(ContrastOptions, CalibratedOptions, GeneOptions, TileOptions),
            **request.inputs,
            gene_set=of_values(gene_set),
        )
        settings = recipe.settings | options.sheet_settings | {"contrast": groups}
        store = job.workspace.result(replace(recipe, settings=settings), NAME, (_BY_TYPE, _BY_GENE))
        if not job.is_done(store):
            _fit(job, store, request, groups, in_second, written, gene_set, options)
        if not job.dry_run:
            _describe(job.publish(store, _tables(store)), options.fdr)
    return job.result(NAME)


def _fit(
    job: Job,
    store: Store,
    request: Request,
    groups: list[str],
    in_second: np.ndarray,
    written: list[int],
    gene_set: np.ndarray | None,
    options: CompareCommand,
) -> None:
    expression = normalise(job, request)
    samples = assess_samples(job, expression, may_refit=not options.keep_proportions)
    first, second = (fit_models(job, expression, samples, side) for side in (~in_second, in_second))
    source = contrast.Differences(first, second, options.precision)
    variables = {}
    if gene_set is not None:
        variables = set_variables(job, expression, source, gene_set, in_second, written, options)
    survey = survey_pairs(job, store, expression, source, written, options, fits=2)
    if not job.dry_run:
        variables |= contrast.proportion_variables(request, in_second, written)
        variables |= contrast.mean_variables(request, in_second, source, written)
        variables |= request.design.variables(written)
        variables |= survey.detectable(options.fdr, "difference")
        call_edges(job, store, expression, survey, options.fdr, variables, {"group": groups})


def _tables(store: Store) -> dict[str, bytes]:
    result, groups = Network(store), store.labels("group")
    by_type = {"cell_type": result.cell_types, "edges": result.tile_counts.sum(axis=0).tolist()}
    by_gene = {
        "cell_type": [name for name in result.cell_types for _ in result.genes.ids],
        "gene": result.genes.ids * len(result.cell_types),
    }
    parts = (by_type, "proportion", _TYPE_COLUMNS), (by_gene, "mean", _GENE_COLUMNS)
    for table, by_group, columns in parts:
        for group, values in zip(groups, store.read(by_group), strict=True):
            table[f"{by_group}_in_{group}"] = values.ravel().tolist()
        for name in columns:
            if name in store.plan["arrays"]:
                table[name] = store.read(name).ravel().tolist()
    tables = {_BY_TYPE: by_type, _BY_GENE: by_gene}
    return {name: tsv(list(t), zip(*t.values(), strict=True)) for name, t in tables.items()}


def _describe(store: Store, fdr: float) -> None:
    result = Network(store)
    edges, genes = result.tile_counts.sum(axis=0), (store.read("mean_q_value") <= fdr).sum(axis=1)
    for k, name in enumerate(result.cell_types):
        logger.info(
            "%s: %s pairs and %s means differ; proportion %+.3f (p = %.2g)%s",
            *(name, f"{edges[k]:,}", f"{genes[k]:,}"),
            *(store.read("proportion_difference", k), store.read("proportion_p_value", k)),
            _set_outcome(store, k),
        )
    describe_power(store, "difference", contrast.Differences.most)


def _set_outcome(store: Store, cell_type: int) -> str:
    if "set_p_value" not in store.plan["arrays"]:
        return ""
    if np.isnan(p_value := store.read("set_p_value", cell_type)):
        return "; gene set not tested, as fewer than two of its genes are estimable"
    return f"; gene set p = {p_value:.2g}"

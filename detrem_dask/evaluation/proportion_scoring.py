"""Estimated proportions, matched by name with a truth, stains or marker genes, and scored."""

import logging
from typing import Any

import numpy as np
import pandas as pd

from detrem_dask.data.cell_types import merged_names, type_positions
from detrem_dask.data.ingest import load_cohort, turn_if_transposed
from detrem_dask.data.proportions import as_frame, load_proportions
from detrem_dask.engine import Job
from detrem_dask.engine.storage import fetched
from detrem_dask.errors import InputError, some
from detrem_dask.evaluation.evaluate_options import EvaluateCommand
from detrem_dask.evaluation.proportion_scores import score_against_proxies, score_proportions
from detrem_dask.io.matching import find_genes, match_samples
from detrem_dask.io.sheets import read_sample_sheet

logger = logging.getLogger(__name__)

_GIVEN = "given"


def proportion_table(job: Job, options: EvaluateCommand) -> pd.DataFrame:
    """Like meets like. A table that does not say what it is a share of meets both fractions."""
    estimates = _fractions(options.estimate, options)
    known = list(next(iter(estimates.values())).index)
    if options.truth is not None:
        truths, score = _fractions(options.truth, options, known), _against_truth
    else:
        proxies = _markers(job, options) if options.marker_genes else _stains(options, known)
        truths, score = {_GIVEN: proxies}, _against_proxies
    if _GIVEN in estimates:
        estimates = dict.fromkeys(truths, estimates[_GIVEN])
    scores = {
        kind: score(*_matched(estimate, truths.get(kind, truths.get(_GIVEN)), options))
        for kind, estimate in estimates.items()
        if kind in truths or _GIVEN in truths
    }
    if not scores:
        raise InputError(
            "One input holds shares of cells and the other shares of RNA. Against a simulation, "
            "score rna_fractions.tsv."
        )
    if len(scores) == 1:
        return next(iter(scores.values()))
    return pd.concat(scores, names=["fractions"])


def _fractions(
    source: Any, options: EvaluateCommand, samples: list[str] | None = None
) -> dict[str, pd.DataFrame]:
    try:
        found = load_proportions(source, options, samples)
    except InputError as error:
        raise InputError(f"{error} (For a network's table, see --tables.)") from None
    return {share: as_frame(table) for share, table in found.items()}


def _stains(options: EvaluateCommand, samples: list[str]) -> pd.DataFrame:
    with fetched(options.stains) as local:
        return read_sample_sheet(local, options, samples=samples)


def _markers(job: Job, options: EvaluateCommand) -> pd.DataFrame:
    """Each type's marker as a share of the sample's total."""
    markers = {}
    for entry in options.marker_genes or ():
        name, _, gene = (part.strip() for part in entry.rpartition("="))
        if not name or not gene or name in markers:
            raise InputError(f"--marker-genes has {entry!r}. Write TYPE=GENE, once for a type.")
        markers[name] = gene
    cohort = load_cohort(job, options.bulk, options)
    cohort = turn_if_transposed(job, cohort, options.bulk, options, genes=list(markers.values()))
    totals = np.where(cohort.sample_totals > 0, cohort.sample_totals, np.nan)
    shares = {}
    for name, gene in markers.items():
        positions = find_genes([gene], cohort.genes, "the cohort", least=1)
        shares[name] = cohort.read(slice(None), np.sort(positions)).sum(axis=1) / totals
    return pd.DataFrame(shares, cohort.samples)


def _matched(
    estimate: pd.DataFrame, truth: pd.DataFrame, options: EvaluateCommand
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Both over the types and the fitted samples that they share."""
    new_names = merged_names(list(dict.fromkeys([*estimate, *truth])), options.merge_types)
    estimate = _summed(estimate, new_names)
    own, other = list(estimate), list(dict.fromkeys(new_names[name] for name in truth))
    shared = [name for name in own if name in other]
    if not shared:
        raise InputError(
            f"The estimate has the types {some(own, 64)}, and none is among {some(other, 64)}. "
            "--merge-types NEW=OLD renames a type."
        )
    if left_out := [name for name in own + other if name not in shared]:
        logger.warning(
            f"These cell types are on one side only, and are not scored: {some(left_out, 64)}. "
            "Use --merge-types if the two sides name them differently."
        )
    types = [shared[k] for k in type_positions(options.cell_types, shared, "--cell-types")]
    truth = _summed(truth[[name for name in truth if new_names[name] in types]], new_names)
    rows = match_samples(
        list(estimate.index), list(truth.index), "the estimate", "the truth", intersect=True
    )
    kept = (rows >= 0) & estimate.notna().all(axis=1).to_numpy()
    if not kept.any():
        raise InputError(
            f"No sample is in both inputs: one has {some(estimate.index)}, and the other "
            f"{some(truth.index)}."
        )
    return estimate[types][kept], truth[types].iloc[rows[kept]]


def _summed(table: pd.DataFrame, new_names: dict[str, str]) -> pd.DataFrame:
    sums: dict[str, pd.Series] = {}
    for name, values in table.items():
        if not pd.api.types.is_numeric_dtype(values) or np.isinf(values).any():
            raise InputError(f"The column {name!r} must hold finite numbers, or be empty.")
        sums[new_names[name]] = sums.get(new_names[name], 0) + values.astype(float)
    return pd.DataFrame(sums)


def _against_truth(estimate: pd.DataFrame, truth: pd.DataFrame) -> pd.DataFrame:
    """Each side is rescaled to sum to 1 over the types scored."""
    if estimate.shape[1] < 2:
        raise InputError(
            f"Only {some(estimate)} can be scored, and shares need two types. Give one type's "
            "measures as --stains."
        )
    measured = truth.sum(axis=1, skipna=False).to_numpy() > 0
    if not measured.any():
        raise InputError(f"No sample of the truth has values for all of {some(truth, 64)}.")
    own, true = (table.to_numpy()[measured] for table in (estimate, truth))
    own, true = (
        values / np.where(values.any(axis=1), values.sum(axis=1), 1)[:, None]
        for values in (own, true)
    )
    return score_proportions(own, true, list(estimate))


def _against_proxies(estimate: pd.DataFrame, truth: pd.DataFrame) -> pd.DataFrame:
    if empty := [name for name in truth if truth[name].isna().all()]:
        raise InputError(f"No sample of the estimate has a measure of {some(empty)}.")
    return score_against_proxies(estimate.to_numpy(), truth.to_numpy(), list(estimate))

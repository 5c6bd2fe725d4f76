"""What a reference says of which types express each of a cohort's genes."""

import logging
from typing import Any

import numpy as np

from detrem_dask.data.genes import read_genes
from detrem_dask.data.reference import load_reference
from detrem_dask.data.results import find_results
from detrem_dask.engine import Job
from detrem_dask.errors import InputError, some
from detrem_dask.io.matching import match_genes
from detrem_dask.io.reading_options import ReferenceOptions, TableOptions
from detrem_dask.labels import Genes
from detrem_dask.preparation.design import Design

logger = logging.getLogger(__name__)


def load_profile(job: Job, design: Design, options: Any) -> np.ndarray:
    """Each gene's share of each type's RNA, as (gene of the cohort, cell_type).

    It comes from `options.reference`, or else with `options.proportions`. A gene that neither has
    is a row of zeros.
    """
    genes = design.cohort.genes
    profile = np.zeros((len(genes), len(design.cell_types)))
    if options.reference is not None:
        labels, types, values = _of_reference(job, design, options)
        match = match_genes(genes, labels, "the cohort", "the reference")
        own, other, count = match.left, match.right, len(match.labels)
    elif (found := _of_deconvolution(options.proportions)) is not None:
        ids, types, values = found
        places = {gene: place for place, gene in enumerate(ids)}
        own = np.array([places.get(gene, -1) for gene in genes.ids])
        other, count = np.arange(len(ids)), len(ids)
    else:
        return profile
    if set(design.cell_types) <= set(types):
        shared = np.zeros((count, len(types)))
        np.add.at(shared, other[other >= 0], values.T[other >= 0])
        profile[own >= 0] = shared[own[own >= 0]][:, [types.index(t) for t in design.cell_types]]
    return np.nan_to_num(profile)


def _of_reference(job: Job, design: Design, options: Any) -> tuple[Genes, list[str], np.ndarray]:
    reading = ReferenceOptions.parse(options.settings(TableOptions))
    try:
        store = load_reference(job, options.reference, reading)
    except InputError as error:
        raise InputError(
            f"{error} To say how the reference is read, summarise it with `detrem-dask reference`, "
            "and give that store."
        ) from None
    types, totals = store.labels("cell_type"), store.read("type_total")
    if absent := [name for name in design.cell_types if name not in types]:
        raise InputError(
            f"The proportions have {some(absent)}, but --reference has only {some(types, 64)}. "
            "Name the types alike, or give the folder that `deconvolve` wrote as --proportions."
        )
    return read_genes(store), types, totals / np.maximum(totals.sum(axis=1, keepdims=True), 1e-30)


def _of_deconvolution(source: Any) -> tuple[list[str], list[str], np.ndarray] | None:
    results = find_results(source)
    if (store := results.get("deconvolution") if results else None) is None:
        return None
    types = store.labels("cell_type")
    if "reference_profile" in store:
        return store.labels("reference_gene"), types, store.read("reference_profile")
    if "signature" in store and "rna_per_cell" in store:
        values = store.read("signature") / store.read("rna_per_cell")[:, None]
        return store.labels("gene"), types, values
    return None

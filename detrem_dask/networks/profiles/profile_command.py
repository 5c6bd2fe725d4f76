"""`profile-network`."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from detrem_dask.bmind import posteriors
from detrem_dask.data.cell_types import CellTypes, choose_types, type_positions
from detrem_dask.data.genes import read_genes
from detrem_dask.data.network import NAME
from detrem_dask.data.pseudobulk import library_sizes, pseudobulk
from detrem_dask.data.reference import load_reference
from detrem_dask.deconvolution.deconvolve_options import TypeOptions
from detrem_dask.engine.job import Job, open_job
from detrem_dask.engine.storage import files
from detrem_dask.engine.storage.fingerprints import Recipe, of_values
from detrem_dask.engine.storage.store import Store, is_ours, open_result
from detrem_dask.engine.storage.workspace import WORK
from detrem_dask.errors import InputError, some
from detrem_dask.io.matching import find_genes
from detrem_dask.networks.csnet.correlate import describe_network
from detrem_dask.networks.profiles.profile_correlations import TypeProfiles, correlate_profiles
from detrem_dask.networks.profiles.profile_options import (
    ProfileNetworkCommand,
    ProfileNetworkOptions,
)
from detrem_dask.numerics.splits import random_halves

logger = logging.getLogger(__name__)

_LEAST_PROFILES = 3  # Two always correlate at ±1.


def profile_network(options: ProfileNetworkCommand) -> Store | None:
    with open_job(options) as job:
        reference = None
        if _is_expression(options.profiles):
            source = open_result(options.profiles, "expression")
            types = _estimated_profiles(source, options)
        else:
            source = load_reference(job, options.profiles, options)
            reference = choose_types(source, options)
            types = _subject_profiles(reference, options.min_cells)
        types = _with_enough_profiles(types, options)
        all_genes = read_genes(source)
        positions = _gene_positions(job, source, options)
        recipe = Recipe.of(
            *("network", options, ProfileNetworkOptions, TypeOptions),
            profiles=source.fingerprint,
            genes=of_values(positions),
        )
        method = "bmind" if reference is None else "single-cell"
        recipe = replace(recipe, settings={"method": method, **recipe.settings})
        store = job.workspace.result(recipe, NAME)
        if not job.is_done(store):
            genes = all_genes.take(positions)
            if reference is not None:
                groups = np.full(len(all_genes), -1)
                groups[positions] = np.arange(len(genes))
                positions = np.arange(len(genes))
                source = pseudobulk(job, reference, groups, len(genes))
            correlate_profiles(job, store, source, types, positions, genes, options)
        if not job.dry_run:
            describe_network(job.publish(store))
    return job.result(NAME)


def _is_expression(source: Any) -> bool:
    """Whether it is the store of `expression`, or a command's output folder."""
    if not isinstance(source, str):
        return False
    location = files.resolve(source)
    if is_ours(location):
        return Store(location).plan.get("kind") == "expression"
    return bool({posteriors.NAME, WORK} & set(files.names(location)))


def _estimated_profiles(source: Store, options: ProfileNetworkCommand) -> list[TypeProfiles]:
    if options.merge_types or options.min_cells > 1:
        raise InputError("--merge-types and --min-cells apply only to a reference.")
    names = source.labels("cell_type")
    donors = source.labels("donor" if "donor" in source.plan["arrays"] else "sample")
    return [
        TypeProfiles(names[k], k, np.arange(len(donors)), donors)
        for k in type_positions(options.cell_types, names, "--cell-types")
    ]


def _subject_profiles(types: CellTypes, min_cells: int) -> list[TypeProfiles]:
    subjects = np.array(types.reference.labels("subject"), object)
    has_type = library_sizes(types, min_cells).T > 0
    return [
        TypeProfiles(name, k, np.flatnonzero(has_type[k]), subjects[has_type[k]].tolist())
        for k, name in enumerate(types.names)
    ]


def _with_enough_profiles(
    types: list[TypeProfiles], options: ProfileNetworkCommand
) -> list[TypeProfiles]:
    """A type with too few is left out, unless the user named it."""

    def has_enough(own: TypeProfiles) -> bool:
        if options.threshold is not None or not own.donors:
            return len(own.donors) >= _LEAST_PROFILES
        in_first = random_halves(own.donors, options.splits, options.seed)
        return min(half.sum(axis=1).min() for half in (in_first, ~in_first)) >= _LEAST_PROFILES

    kept = [own for own in types if has_enough(own)]
    if lacking := [own.name for own in types if not has_enough(own)]:
        message = (
            f"Too few subjects have {some(lacking, 64)}: a type needs {_LEAST_PROFILES} with a "
            f"fixed --threshold, and {_LEAST_PROFILES} in each half for the search."
        )
        if options.cell_types or not kept:
            raise InputError(message)
        logger.warning("%s They are left out.", message)
    return kept


def _gene_positions(job: Job, source: Store, options: ProfileNetworkCommand) -> np.ndarray:
    if options.genes is None:
        return np.arange(source.shape("gene")[0])
    from detrem_dask.io.sheets import read_gene_list

    wanted = read_gene_list(job.local(options.genes), options)
    return np.asarray(find_genes(wanted, read_genes(source), "the profiles"), np.int64)

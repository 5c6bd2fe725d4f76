"""`profile-network`."""

import logging

import numpy as np

from detrem_dask.data.cell_types import CellTypes, choose_types, type_positions
from detrem_dask.data.gene_lists import listed_genes
from detrem_dask.data.genes import read_genes
from detrem_dask.data.input_options import TypeOptions
from detrem_dask.data.pseudobulk import library_sizes, pseudobulk, pseudobulk_plan
from detrem_dask.data.reference import load_reference
from detrem_dask.data.results import find_results
from detrem_dask.engine import open_job
from detrem_dask.engine.storage import Arrays, Recipe, Store, of_values
from detrem_dask.errors import InputError, some
from detrem_dask.networks.network_estimator import describe_network
from detrem_dask.networks.profiles.profile_correlations import (
    TypeProfiles,
    correlate_profiles,
    profile_plans,
)
from detrem_dask.networks.profiles.profile_options import (
    ProfileNetworkCommand,
    ProfileNetworkOptions,
)
from detrem_dask.networks.tile_writer import NAME
from detrem_dask.numerics.splits import random_halves

logger = logging.getLogger(__name__)

_LEAST_PROFILES = 3  # Two always correlate at ±1.


def profile_network(options: ProfileNetworkCommand) -> Store | None:
    with open_job(options) as job:
        results, reference = find_results(options.profiles), None
        if results and not results.get("reference"):
            source = results.store("expression")
            types = _estimated_profiles(source, options)
        else:
            source = load_reference(job, options.profiles, options)
            reference = choose_types(source, options)
            types = _subject_profiles(reference, options.min_cells)
        types, all_genes = _with_enough_profiles(types, options), read_genes(source)
        positions = listed_genes(options.genes, options, all_genes, "the profiles")
        genes, places = all_genes.take(positions), np.arange(len(positions))
        inputs = {"profiles": source.content_fingerprint, "genes": of_values(positions)}
        recipe = Recipe.of("network", options, ProfileNetworkOptions, TypeOptions, **inputs)

        def fill(store: Store) -> None:
            if reference is None:
                return correlate_profiles(job, store, source, types, positions, genes, options)
            groups = np.full(len(all_genes), -1)
            groups[positions] = places
            subjects = pseudobulk(job, reference, groups, len(genes))
            return correlate_profiles(job, store, subjects, types, places, genes, options)

        plans = [pseudobulk_plan(reference, len(genes))] if reference else []
        job.produce(
            recipe.with_settings(method="single-cell" if reference else "bmind"),
            NAME,
            [*plans, *profile_plans(types, len(genes), options)],
            fill,
            describe=describe_network,
        )
    return job.result(NAME)


def _estimated_profiles(source: Arrays, options: ProfileNetworkCommand) -> list[TypeProfiles]:
    if options.merge_types or options.min_cells > 1:
        raise InputError("--merge-types and --min-cells apply only to a reference.")
    names = source.labels("cell_type")
    donors = source.labels("donor" if "donor" in source else "sample")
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

"""Thresholded Pearson correlations between each type's profiles.

A type is a cohort of its own with one cell type, for which CSNet's ordinary regression is
Pearson's correlation. So its moments, search and tiles are those of `network`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from detrem_dask.engine import Job, Stage, StagePlan, Tile, gene_blocks
from detrem_dask.engine.storage import Arrays, Recipe, Store, Variable, of_values
from detrem_dask.labels import Genes
from detrem_dask.networks.csnet import correlate
from detrem_dask.networks.csnet.gene_moments import Moments, PairSettings, fit_genes, moment_plan
from detrem_dask.networks.csnet.search import search_errors, search_plan
from detrem_dask.networks.profiles.profile_options import ProfileNetworkOptions
from detrem_dask.networks.tile_writer import Contents, write_network
from detrem_dask.numerics import scad
from detrem_dask.numerics.splits import random_halves
from detrem_dask.preparation.design import Shape


@dataclass(frozen=True)
class TypeProfiles:
    """One type's part of a store of `expression(cell_type, gene, sample)`."""

    name: str
    position: int
    samples: np.ndarray
    donors: list[str]  # Of those samples


def profile_plans(
    types: Sequence[TypeProfiles], genes: int, options: ProfileNetworkOptions
) -> list[StagePlan]:
    """The first two run for each type, with the search if there is one."""
    shape, settings = (
        Shape(max(len(own.samples) for own in types), genes, 1, genes),
        _settings(options),
    )
    search = search_plan(shape, settings, options.tile_size, options.splits)
    return [
        gene_blocks("Profiles", genes, 3 * 8 * shape.samples, 8 * shape.samples),
        moment_plan(shape, 1 + 2 * options.splits),
        *[search] * (options.threshold is None),
        correlate.correlation_plan(shape, len(types), settings, options),
    ]


def _settings(options: ProfileNetworkOptions) -> PairSettings:
    return PairSettings("ols", "clip", options.precision)


def correlate_profiles(
    job: Job,
    store: Store,
    source: Arrays,
    types: Sequence[TypeProfiles],
    positions: np.ndarray,
    genes: Genes,
    options: ProfileNetworkOptions,
) -> None:
    """`genes` are the ones at `positions` in `source`."""
    copying, *_, last = profile_plans(types, len(genes), options)
    stage, settings = Stage(job, store, last), _settings(options)
    counts, fits, errors = [len(own.samples) for own in types], [], []
    for own in types:
        profiles = _extract(job, copying, source, own, positions)
        whole, *halves = fit_genes(job, profiles, _layers(own, options), "ols")
        fits.append(whole)
        if halves:
            errors.append(search_errors(job, halves, settings, options.tile_size)[0])
    searched = np.array(errors) if errors else None
    chosen = options.threshold if searched is None else scad.best_thresholds(searched)
    thresholds = np.full(len(types), chosen)
    variables = _stacked([correlate.moment_variables(fit, [0]) for fit in fits]) | {
        "profiles": Variable(("cell_type",), "Profiles correlated", "int64", values=counts),
        **correlate.threshold_variables(thresholds, searched),
    }
    samples = len(np.unique(np.concatenate([own.samples for own in types])))
    names = [own.name for own in types]
    contents = Contents(genes, names, samples, correlate.VALUES, options.precision, variables)
    write_network(stage, contents, partial(_correlate_tile, fits, settings, thresholds))


def _layers(own: TypeProfiles, options: ProfileNetworkOptions) -> np.ndarray:
    """Proportions for all of the profiles, and then for the halves of a search."""
    members = [np.ones(len(own.samples), bool)]
    if options.threshold is None:
        for first in random_halves(own.donors, options.splits, options.seed):
            members += [first, ~first]
    return np.where(members, 1, np.nan)[:, :, None]


def _stacked(by_type: list[dict[str, Variable]]) -> dict[str, Variable]:
    return {
        name: replace(first, values=np.concatenate([own[name].values for own in by_type]))
        for name, first in by_type[0].items()
    }


def _extract(
    job: Job, plan: StagePlan, source: Arrays, own: TypeProfiles, genes: np.ndarray
) -> Store:
    """The chosen genes of one type, as the `expression(gene, sample)` that a fit reads."""
    inputs = {
        "source": source.content_fingerprint,
        "chosen": of_values(own.position, own.samples, genes),
    }
    stage = Stage(job, Recipe("profiles", {}, inputs), plan)
    copied = Variable(("gene", "sample"), "Copied", chunks={"gene": 256}, compressed=False)
    stage.begin({"sample": len(own.samples)}, {"expression": copied})
    stage.map_blocks(partial(_copy_block, source, own, genes), here=not isinstance(source, Store))
    return stage.seal()


def _copy_block(source: Arrays, own: TypeProfiles, genes: np.ndarray, block: slice) -> dict:
    return {"expression": source.read("expression", (own.position, genes[block], own.samples))}


def _correlate_tile(
    fits: list[Moments], settings: PairSettings, thresholds: np.ndarray, dtype: np.dtype, tile: Tile
) -> list[np.ndarray]:
    return [
        part
        for k, fit in enumerate(fits)
        for part in correlate.correlate_tile(
            fit, settings, {k: (0, thresholds[k])}, None, dtype, tile
        )
    ]

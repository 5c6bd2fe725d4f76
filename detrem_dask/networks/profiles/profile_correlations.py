"""Thresholded Pearson correlations between each type's profiles.

A type is a cohort of its own with one cell type, for which CSNet's ordinary regression is
Pearson's correlation. So its moments, search and tiles are those of `network`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from detrem_dask.data import network
from detrem_dask.engine.blocks import block_count, block_slice
from detrem_dask.engine.job import Job
from detrem_dask.engine.storage.fingerprints import Recipe, of_values
from detrem_dask.engine.storage.store import Store, Variable
from detrem_dask.labels import Genes
from detrem_dask.networks.csnet.correlate import (
    VALUES,
    moment_variables,
    plan_correlations,
    strip_edges,
    threshold_variables,
)
from detrem_dask.networks.csnet.gene_moments import Fit, PairSettings, fit_genes, tile_strips
from detrem_dask.networks.csnet.search import search_errors
from detrem_dask.networks.profiles.profile_options import ProfileNetworkOptions
from detrem_dask.numerics import scad
from detrem_dask.numerics.splits import random_halves

_LABEL = "Correlations"


@dataclass(frozen=True)
class TypeProfiles:
    """One type's part of a store of `expression(cell_type, gene, sample)`."""

    name: str
    position: int
    samples: np.ndarray
    donors: list[str]  # Of those samples


def correlate_profiles(
    job: Job,
    store: Store,
    source: Store,
    types: Sequence[TypeProfiles],
    positions: np.ndarray,
    genes: Genes,
    options: ProfileNetworkOptions,
) -> None:
    """`genes` are the ones at `positions` in `source`."""
    settings = PairSettings("ols", "clip", options.precision)
    counts = [len(own.samples) for own in types]
    sizes = (max(counts), 1), len(genes), len(types)
    tiling = plan_correlations(job, store, *sizes, settings, options.tile_size, options.threshold)
    fits, errors = [], []
    for own in types:
        profiles, layers = _extract(job, source, own, positions), _layers(own, options)
        whole, *halves = fit_genes(job, profiles, layers, "ols", f"Moments of {own.name}")
        fits.append(whole)
        if halves:
            errors.append(search_errors(job, halves, settings, options.tile_size)[0])
    if job.dry_run:
        return
    searched = np.array(errors) if errors else None
    thresholds = options.threshold if searched is None else scad.best_thresholds(searched)
    variables = _stacked([moment_variables(fit, [0]) for fit in fits]) | {
        "profiles": Variable(("cell_type",), "Profiles correlated", "int64", values=counts),
        **threshold_variables(np.full(len(types), thresholds), searched),
    }
    network.begin_network(
        *(store, genes, [own.name for own in types], tiling, VALUES, options.precision),
        variables=variables,
        attributes={"samples": len(np.unique(np.concatenate([own.samples for own in types])))},
    )
    job.runner.run(store, network.STEP, partial(_correlate_tile, fits, settings), _LABEL)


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


def _extract(job: Job, source: Store, own: TypeProfiles, genes: np.ndarray) -> Store:
    """The chosen genes of one type, as the `expression(gene, sample)` that a fit reads."""
    chosen = of_values(own.position, own.samples, genes)
    recipe = Recipe("profiles", inputs={"source": source.fingerprint, "chosen": chosen})
    store, label = job.workspace.intermediate(recipe), f"Profiles of {own.name}"
    gene_bytes = 3 * 8 * source.shape("expression")[2]
    block = job.block(store, "block", 1024, gene_bytes)
    blocks = block_count(len(genes), block)
    job.budget(
        *(store, label, f"{blocks:,} blocks of {block:,} genes"),
        memory=min(block, len(genes)) * gene_bytes,
        disk=8 * len(genes) * len(own.samples),
    )
    chunks = {"gene": min(block, 256)}
    store.begin(
        labels={"gene": len(genes), "sample": len(own.samples)},
        variables={
            "gene_position": Variable(("gene",), "In the source", "int64", values=genes),
            "sample_position": Variable(("sample",), "In the source", "int64", values=own.samples),
            "expression": Variable(("gene", "sample"), "Copied", chunks=chunks, compressed=False),
        },
        steps={"block": blocks},
        layout={"block": block, "genes": len(genes)},
    )
    job.runner.run(store, "block", partial(_copy_block, source, own.position), label)
    store.seal()
    return store


def _copy_block(source: Store, cell_type: int, store: Store, index: int) -> None:
    genes = block_slice(index, store.layout["genes"], store.layout["block"])
    places = cell_type, store.read("gene_position", genes), store.read("sample_position")
    store.write("expression", genes, source.read("expression", places))


def _correlate_tile(fits: Sequence[Fit], settings: PairSettings, store: Store, index: int) -> dict:
    result = network.Network(store)
    rows, columns = result.tiling.tile(index)
    parts = []
    for k, (fit, threshold) in enumerate(zip(fits, store.read("threshold"), strict=True)):
        for (strip,) in tile_strips([fit], settings, rows, columns) if threshold < 1 else ():
            parts.append(strip_edges(result, k, strip, 0, threshold, rows, columns))
    return network.write_tile(store, index, parts)

"""The λ search: each tile's errors for every candidate, summed up a tree."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial

import numpy as np

from detrem_dask.engine.blocks import Tiling
from detrem_dask.engine.job import Job
from detrem_dask.engine.stage import summing_steps, tree_sum
from detrem_dask.engine.stage_plans import plan_tiles, regression_cost
from detrem_dask.engine.storage.fingerprints import Recipe, of_values
from detrem_dask.engine.storage.store import Store
from detrem_dask.networks.csnet.gene_moments import Fit, PairSettings, tile_strips
from detrem_dask.numerics import scad

_LABEL = "λ search"


def search_errors(
    job: Job, halves: Sequence[Fit], settings: PairSettings, tile_size: int | None
) -> np.ndarray:
    """Errors (cell_type, candidate). `halves` has two fits for each split.

    A dry run only plans, and its errors are NaN.
    """
    recipe = Recipe(
        "search",
        asdict(settings) | {"tile_size": tile_size},
        {"halves": of_values([half.fingerprint for half in halves])},
    )
    store = job.workspace.intermediate(recipe)
    splits, genes = len(halves) // 2, halves[0].expression.layout["genes"]
    designs = [half.design()[1] for half in halves[:2]]
    types = designs[0].shape[1]
    cost = regression_cost(sum(map(len, designs)), types, settings, fits=2)
    disk = splits * len(Tiling(genes, tile_size or 512)) * (1600 * types + 8192)
    tiling = plan_tiles(job, store, f"{_LABEL}, {splits} split(s)", genes, cost, tile_size, disk)
    if job.dry_run:
        return np.full((types, len(scad.CANDIDATES)), np.nan)
    store.begin(
        labels={},
        variables={},
        steps=summing_steps("tile", len(tiling), splits),
        layout={"tile": tiling.size},
    )
    job.runner.run(store, "tile", partial(_search_tile, halves, settings, tiling, types), _LABEL)
    errors = scad.search_errors(tree_sum(job, store, "tile", splits))
    store.seal()
    return errors


def _search_tile(
    halves: Sequence[Fit],
    settings: PairSettings,
    tiling: Tiling,
    types: int,
    store: Store,
    index: int,
) -> None:
    split, tile = divmod(index, len(tiling))
    sums = scad.empty_sums(types)
    for a, b in tile_strips(halves[2 * split : 2 * split + 2], settings, *tiling.tile(tile)):
        scad.add_to_sums(a.correlation, b.correlation, sums)
    store.save("tile", index, scad.squared_errors(sums))

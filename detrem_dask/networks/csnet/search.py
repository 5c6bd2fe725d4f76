"""The λ search: each tile's errors for every candidate, summed up a tree."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial

import numpy as np

from detrem_dask.engine import Job, Stage, Tile, Tiles, Tiling
from detrem_dask.engine.storage import Recipe, of_values
from detrem_dask.networks.csnet.gene_moments import (
    Moments,
    PairSettings,
    regression_plan,
    tile_strips,
)
from detrem_dask.numerics import scad
from detrem_dask.preparation.design import Shape


def search_plan(shape: Shape, settings: PairSettings, side: int | None, splits: int) -> Tiles:
    disk = splits * len(Tiling(shape.genes, side or 512)) * (1600 * shape.types + 8192)
    return replace(regression_plan("λ search", shape, settings, side, fits=2), disk=disk)


def search_errors(
    job: Job, halves: Sequence[Moments], settings: PairSettings, side: int | None
) -> np.ndarray:
    """Errors (cell_type, candidate). `halves` has two fits for each split."""
    inputs = {"halves": of_values([half.fingerprint for half in halves])}
    recipe = Recipe("search", asdict(settings) | {"tile_size": side}, inputs)
    splits, (_, types, genes) = len(halves) // 2, halves[0].moments.shape("mean")
    shape = Shape(sum(len(half.design()[0]) for half in halves[:2]), genes, types, genes)
    stage = Stage(job, recipe, search_plan(shape, settings, side, splits))
    sums = [
        stage.sum_tiles(
            partial(_search_tile, halves[2 * n : 2 * n + 2], settings, types), f"tile{n or ''}"
        )
        for n in range(splits)
    ]
    stage.seal()
    return scad.search_errors(np.stack(sums))


def _search_tile(
    halves: Sequence[Moments], settings: PairSettings, types: int, tile: Tile
) -> np.ndarray:
    sums = scad.empty_sums(types)
    for a, b in tile_strips(halves, settings, tile.rows, tile.columns):
        scad.add_to_sums(a.correlation, b.correlation, sums)
    return scad.squared_errors(sums)

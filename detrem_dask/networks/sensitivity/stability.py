"""How the edges of a baseline network fare in other networks on the same tiles."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from detrem_dask.data.network import KEYS, STEP, StoredNetwork
from detrem_dask.engine import Stage, Tile, Tiles
from detrem_dask.engine.storage import Labels, Store, Variable
from detrem_dask.io.tsv import tsv
from detrem_dask.networks.csnet.gene_moments import PairSettings, regression_plan
from detrem_dask.networks.network_options import TileOptions
from detrem_dask.networks.tile_writer import (
    Contents,
    disk_bytes,
    tissue_density,
    write_network,
    writing_bytes,
)
from detrem_dask.preparation.design import Shape

NAME = "sensitivity.zarr"
_MEASURES = {
    "edges": "Edges under the changed proportions",
    "kept": "Share of the baseline's edges that are still edges, with their sign",
    "added": "Share of the other pairs that became edges",
    "distance": "Frobenius norm of the difference from the baseline",
}


def stability_plan(shape: Shape, scenarios: int, options: TileOptions) -> Tiles:
    """Tiles that the networks can use too."""
    precision, stored = options.precision, (shape.types, 1 + scenarios, options.precision)
    settings = PairSettings("wls", "clip", precision)
    return replace(
        regression_plan("Stability", shape, settings, options.tile_size, fits=2),
        # Comparing holds two tiles' edges, with their keys and matches.
        pair_bytes=max(writing_bytes(*stored), writing_bytes(shape.types, 6, precision)),
        disk=disk_bytes(shape.genes, *stored, tissue_density(shape.genes)),
    )


def tally(stage: Stage, baseline: Store, other: Store | None) -> None:
    """For each tile, save which of the baseline's edges `other` keeps, and record its counts."""
    stage.map_tiles(partial(_tally_tile, baseline, other))
    stage.seal()


def _tally_tile(baseline: Store, other: Store | None, store: Store, tile: Tile) -> dict:
    before = baseline.load(STEP, tile.number)
    after = other.load(STEP, tile.number) if other else before[:0]
    types, genes, _ = baseline.shape("correlation")
    old_keys, new_keys = (
        (edges["cell_type"].astype(np.int64) * genes + edges["gene_a"]) * genes + edges["gene_b"]
        for edges in (before, after)
    )
    places = np.searchsorted(new_keys, old_keys)  # A tile's edges are in this order.
    is_shared = np.append(new_keys, -1)[places] == old_keys
    now = np.where(is_shared, np.append(after["correlation"], 0)[places], 0)
    is_kept = now * before["correlation"] > 0
    added = np.delete(after, places[is_shared])

    def by_type(edges: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(edges["cell_type"], weights, types)

    squares = by_type(before, (now - before["correlation"]) ** 2)
    squares = squares + by_type(added, added["correlation"].astype(float) ** 2)
    store.save("tile", tile.number, np.packbits(is_kept))
    sums = by_type(after), by_type(before, is_kept), by_type(added), squares
    return {"sums": np.array(sums).tolist()}


def write_stability(stage: Stage, baseline: Store, tallies: Mapping[str, Sequence[Store]]) -> None:
    """`tallies` has each scenario's replicates."""
    base = StoredNetwork(baseline)
    values = {"correlation": "With the proportions as given; 0 where there is no edge"} | {
        f"stability_{name}": "Share of the replicates that keep the edge, with its sign"
        for name in tallies
    }
    sums = np.array(
        [
            [sum(np.array(tile["sums"]) for tile in each.results("tile")) for each in replicates]
            for replicates in tallies.values()
        ]
    )
    edges, kept, added, squares = np.moveaxis(sums, 2, 0)
    before, genes = base.edge_counts, base.tiling.genes
    with np.errstate(invalid="ignore"):  # A share of nothing is NaN.
        shares = kept / before, added / (genes * (genes - 1) // 2 - before)
    measures = zip(_MEASURES.items(), (edges, *shares, np.sqrt(2 * squares)), strict=True)
    variables = {
        name: Variable(("scenario", "replicate", "cell_type"), text, values=measure)
        for (name, text), measure in measures
    }
    variables["baseline_edges"] = Variable(("cell_type",), "Edges", "int64", values=before)
    variables["estimable"] = Variable(
        ("cell_type", "gene"), "In the baseline", "bool", values=baseline.read("estimable")
    )
    samples = baseline.plan.attributes["samples"]
    labels: dict[str, Labels] = {"scenario": list(tallies), "replicate": np.arange(sums.shape[1])}
    contents = Contents(
        base.genes, base.cell_types, samples, values, base.precision, variables, labels
    )
    write_network(stage, contents, partial(_stable_edges, baseline, tallies))


def _stable_edges(
    baseline: Store, tallies: Mapping[str, Sequence[Store]], dtype: np.dtype, tile: Tile
) -> list[np.ndarray]:
    before = baseline.load(STEP, tile.number)
    edges = np.empty(len(before), dtype)
    for name in (*dict(KEYS), "correlation"):
        edges[name] = before[name]
    for name, replicates in tallies.items():
        count = np.zeros(len(edges), np.uint16)
        for each in replicates:
            count += np.unpackbits(each.load("tile", tile.number), count=len(edges))
        edges[f"stability_{name}"] = count / len(replicates)
    return [edges]


def summary_table(store: Store) -> bytes:
    """One row for each scenario, replicate and type."""
    scenarios, types = store.labels("scenario"), store.labels("cell_type")
    before, measures = store.read("baseline_edges"), np.stack(list(map(store.read, _MEASURES)), -1)
    rows = []
    for s, r, k in np.ndindex(measures.shape[:3]):
        edges, *others = measures[s, r, k].tolist()
        rows.append([scenarios[s], r, types[k], int(before[k]), int(edges), *others])
    return tsv(["scenario", "replicate", "cell_type", "baseline_edges", *_MEASURES], rows)

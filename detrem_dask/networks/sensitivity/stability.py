"""How the edges of a baseline network fare in other networks on the same tiles."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from detrem_dask.data import network
from detrem_dask.data.network import Network
from detrem_dask.engine.blocks import Tiling
from detrem_dask.engine.job import Job
from detrem_dask.engine.stage_plans import plan_tiles, regression_cost
from detrem_dask.engine.storage.store import Store, Variable
from detrem_dask.io.tsv import tsv
from detrem_dask.networks.csnet.gene_moments import PairSettings

NAME = "sensitivity.zarr"
TABLE = "sensitivity.tsv"
_LABEL = "Stability"
_MEASURES = {
    "edges": "Edges under the changed proportions",
    "kept": "Share of the baseline's edges that are still edges, with their sign",
    "added": "Share of the other pairs that became edges",
    "distance": "Frobenius norm of the difference from the baseline",
}


def plan_stability(
    job: Job,
    store: Store,
    shape: tuple[int, int, int],
    scenarios: int,
    precision: str,
    tile_size: int | None,
) -> Tiling:
    """Tiles that the networks can use too. `shape` is their samples, types and genes."""
    samples, types, genes = shape
    stored = types, 1 + scenarios, precision
    # Comparing holds two tiles' edges, with their keys and matches.
    per_pair = max(network.writing_bytes(*stored), network.writing_bytes(types, 6, precision))
    settings = PairSettings("wls", "clip", precision)
    cost = regression_cost(samples, types, settings, fits=2, bytes_per_pair=per_pair)
    disk = network.disk_bytes(genes, *stored, density=0.01)
    return plan_tiles(job, store, _LABEL, genes, cost, tile_size, disk)


def tally(job: Job, store: Store, baseline: Store, other: Store) -> None:
    """For each tile, save which of the baseline's edges `other` keeps, and record its counts."""
    store.begin(labels={}, variables={}, steps={"tile": len(Network(baseline).tiling)})
    job.runner.run(store, "tile", partial(_tally_tile, baseline, other), "Comparing")
    store.seal()


def _tally_tile(baseline: Store, other: Store, store: Store, index: int) -> dict:
    before, after = (Network(each).tile_edges(index) for each in (baseline, other))
    types, genes = baseline.layout["types"], baseline.layout["genes"]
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
    store.save("tile", index, np.packbits(is_kept))
    sums = by_type(after), by_type(before, is_kept), by_type(added), squares
    return {"sums": np.array(sums).tolist()}


def write_stability(
    job: Job, store: Store, baseline: Store, tallies: Mapping[str, Sequence[Store]]
) -> None:
    """`tallies` has each scenario's replicates."""
    base = Network(baseline)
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
    before, genes = base.tile_counts.sum(axis=0), base.tiling.genes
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
    network.begin_network(
        *(store, base.genes, base.cell_types, base.tiling, values, baseline.layout["precision"]),
        labels={"scenario": list(tallies), "replicate": np.arange(sums.shape[1])},
        variables=variables,
        attributes={"samples": baseline.facts["samples"]},
    )
    job.runner.run(store, network.STEP, partial(_write_tile, baseline, tallies), _LABEL)


def _write_tile(
    baseline: Store, tallies: Mapping[str, Sequence[Store]], store: Store, index: int
) -> dict:
    before = Network(baseline).tile_edges(index)
    edges = np.empty(len(before), Network(store).dtype)
    for name in (*dict(network.KEYS), "correlation"):
        edges[name] = before[name]
    for name, replicates in tallies.items():
        count = np.zeros(len(edges), np.uint16)
        for each in replicates:
            count += np.unpackbits(each.load("tile", index), count=len(edges))
        edges[f"stability_{name}"] = count / len(replicates)
    parts = [edges]
    del before, edges
    return network.write_tile(store, index, parts)


def summary_table(store: Store) -> bytes:
    """One row for each scenario, replicate and type."""
    scenarios, types = store.labels("scenario"), store.labels("cell_type")
    before, measures = store.read("baseline_edges"), np.stack(list(map(store.read, _MEASURES)), -1)
    rows = []
    for s, r, k in np.ndindex(measures.shape[:3]):
        edges, *others = measures[s, r, k].tolist()
        rows.append([scenarios[s], r, types[k], int(before[k]), int(edges), *others])
    return tsv(["scenario", "replicate", "cell_type", "baseline_edges", *_MEASURES], rows)

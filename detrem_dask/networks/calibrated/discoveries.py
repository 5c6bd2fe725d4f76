"""Edges at a false discovery rate, from any estimates of pairs that come with standard errors.

One pass over the tiles counts all pairs in a histogram and keeps those that might be edges. The
prior fitted to the histogram then picks among the kept ones, with no further matrix product.
Pairs that a module claims are kept too, and are counted in a histogram of their own.
"""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from detrem_dask.data.network import edge_dtype, make_edges
from detrem_dask.engine import Job, Stage, Tile, Tiles
from detrem_dask.engine.blocks import block_count
from detrem_dask.engine.storage import Recipe, Store, Variable
from detrem_dask.networks.calibrated import bayes_math as bayes
from detrem_dask.networks.calibrated import evidence_math
from detrem_dask.networks.factors.joining_math import ModulePairs, count_claims
from detrem_dask.networks.network_options import TileOptions
from detrem_dask.networks.tile_writer import (
    Contents,
    disk_bytes,
    tissue_density,
    write_network,
    writing_bytes,
)
from detrem_dask.preparation.design import Shape
from detrem_dask.preparation.normalise import Expression

logger = logging.getLogger(__name__)

_TILES_IN_A_SUM = 16  # Tiles keep their counts compressed, and are added in such runs
_COUNTS = (bayes.SHAPE[0] + 1, bayes.SHAPE[1])  # The last row counts the claimed pairs
_BEST_MEASURED = 0.01  # The share of pairs that `detectable` speaks of


class PairSource(Protocol):
    """Estimates of pairs. Cheap to send."""

    @property
    def fingerprint(self) -> str: ...

    @property
    def most(self) -> float:
        """The largest true value."""

    @property
    def values(self) -> Mapping[str, str]:
        """Names and descriptions of the estimate, then of those of `errors`."""

    def estimable(self, genes: slice) -> np.ndarray:
        """(cell_type, gene)"""

    def estimates(
        self, rows: slice, columns: slice
    ) -> Iterator[tuple[slice, slice, np.ndarray, np.ndarray]]:
        """Some of a tile's rows and columns, and their values and variances (cell_type, pair)."""

    def module_pairs(self, rows: slice, columns: slice) -> Mapping[int, ModulePairs]:
        """For each type whose modules have a say in a tile."""

    def errors(self, edges: np.ndarray) -> tuple[np.ndarray, ...]:
        """The standard errors to store for `edges`, which have an `estimate` and an `error`."""


@dataclass(frozen=True)
class Survey:
    """A finished pass over the pairs of the types in `written`."""

    source: PairSource
    store: Store
    plan: Tiles
    written: Sequence[int]

    def posteriors(self) -> list[bayes.EdgePosterior]:
        return [bayes.EdgePosterior(*tables) for tables in self.store.load("prior", 0)]

    def detectable(self, fdr: float, what: str) -> dict[str, Variable]:
        by_type = list(zip(self.store.read("total")[:, :-1], self.posteriors(), strict=True))
        shares = {
            f"detectable_{what}": (_BEST_MEASURED, "the best-measured 1% of pairs"),
            f"typical_detectable_{what}": (0.5, "the median pair"),
        }
        return {
            name: Variable(
                ("cell_type",),
                f"Least {what} that is found 4 times in 5, for {pairs}",
                values=[bayes.detectable(*own, fdr, share) for own in by_type],
            )
            for name, (share, pairs) in shares.items()
        }


def survey_plan(shape: Shape, stored_types: int, values: int, options: Any, fits: int = 1) -> Tiles:
    item, samples, types = np.dtype(options.precision).itemsize, shape.samples, shape.types
    kinds = min(evidence_math.PROTOTYPES, evidence_math.STRIP_ROWS)
    chunk = evidence_math.PROTOTYPES**2 + 8 * evidence_math.CHUNK_PAIRS
    stored = stored_types, values + 1, options.precision
    return Tiles(
        "Pairs",
        disk_bytes(shape.genes, *stored, tissue_density(shape.genes)),
        genes=shape.genes,
        # The loadings of the prototypes and of a strip are counted by gene, as small tiles need.
        gene_bytes=samples * (16 + (4 * types + 2) * item) + 2 * fits * types * kinds * item,
        pair_bytes=writing_bytes(*stored),
        fixed_bytes=types * (fits * (types + 1) / 2 * item * chunk + 12 * math.prod(bayes.SHAPE)),
        pair_operations=2 * types * samples,
        side=options.tile_size,
    )


def survey_pairs(
    job: Job,
    planned: Store,
    expression: Expression,
    source: PairSource,
    written: Sequence[int],
    options: TileOptions,
    fits: int = 1,
) -> Survey:
    """`planned` is the result, whose tiles these must match."""
    plan = survey_plan(expression.shape, len(written), len(source.values), options, fits)
    if planned.has_begun:
        plan = replace(plan, side=planned.plan.layout["tile"])
    settings = {"types": list(written), **options.settings(TileOptions)}
    stage = Stage(job, Recipe("survey", settings, {"fit": source.fingerprint}), plan)
    dims = ("cell_type", "error", "z")
    labels = {
        "tile": len(stage.tiling),
        **dict(zip(dims, (len(written), *_COUNTS), strict=True)),
    }
    counts = Variable(("tile", *dims), "Pairs", "uint32", chunks={"tile": 1})
    stage.begin(labels, {"counts": counts, "total": Variable(dims, "Pairs in all tiles")})
    stage.map_tiles(partial(_survey_tile, source))
    stage.run("count", _add_counts, block_count(len(stage.tiling), _TILES_IN_A_SUM))
    stage.run("prior", partial(_fit_priors, stage.total("count"), source.most), here=True)
    return Survey(source, stage.seal(), replace(plan, side=stage.size, disk=0), written)


def _survey_tile(source: PairSource, store: Store, tile: Tile) -> None:
    (index, rows, columns), written = tile, store.plan.settings["types"]
    dtype = edge_dtype(("estimate", "error"), store.plan.settings["precision"])
    left, right = source.estimable(rows)[written], source.estimable(columns)[written]
    counts = np.zeros((len(written), *_COUNTS), np.uint32)
    modules, found = source.module_pairs(rows, columns), []
    for own_rows, own_columns, estimate, variance in source.estimates(rows, columns):
        gene_a = np.arange(own_rows.start, own_rows.stop) + rows.start
        gene_b = np.arange(own_columns.start, own_columns.stop) + columns.start
        is_upper = (gene_a[:, None] < gene_b).ravel()
        is_counted = left[:, own_rows, None] & right[:, None, own_columns]
        shape, is_counted = is_counted.shape, is_counted.reshape(len(written), -1) & is_upper
        if written != list(range(len(estimate))):
            estimate, variance = estimate[written], variance[written]
        error, claimed = np.sqrt(variance), []
        for k, pairs in enumerate(map(modules.get, written)):
            if pairs is not None:
                error[k] *= np.sqrt(pairs.inflation(own_rows, own_columns)).ravel()
                places, null_chance = pairs.claims(own_rows, own_columns, estimate[k], error[k])
                places, null_chance = places[is_upper[places]], null_chance[is_upper[places]]
                counts[k, -1] += count_claims(null_chance, _COUNTS[1]).astype(np.uint32)
                is_counted[k, places] = False
                claimed.append(places + k * len(is_upper))
        kept = bayes.count_pairs(estimate, error, is_counted, source.most, counts)
        kept = np.sort(np.concatenate([kept, *claimed]), kind="stable")
        types, i, j = np.unravel_index(kept, shape)
        values = estimate.ravel()[kept], error.ravel()[kept]
        found.append(make_edges(dtype, types, gene_a[i], gene_b[j], *values))
    candidates = np.concatenate(found, dtype=dtype)
    del found
    store.save("tile", index, candidates[np.argsort(candidates["cell_type"], kind="stable")])
    store.write("counts", index, counts)


def _add_counts(store: Store, index: int) -> None:
    own = range(store.shape("counts")[0])[index * _TILES_IN_A_SUM : (index + 1) * _TILES_IN_A_SUM]
    total = np.zeros(store.shape("total"), np.int64)
    for tile in own:
        total += store.read("counts", tile)
    store.save("count", index, total)


def _fit_priors(total: np.ndarray, most: float, store: Store, index: int) -> None:
    posteriors = [bayes.fit_posterior(counts[:-1], most) for counts in total]
    store.save("prior", index, np.array([[own.log_q, own.mean] for own in posteriors]))
    store.write("total", ..., total)


def call_edges(job: Job, store: Store, survey: Survey, fdr: float, contents: Contents) -> None:
    """Fill a result with the pairs whose q-value is at most `fdr`."""
    values = {**contents.values, "q_value": "The least false discovery rate that calls it"}
    stage = Stage(job, store, survey.plan)
    write_network(stage, replace(contents, values=values), partial(_call_tile, survey, fdr))


def _call_tile(survey: Survey, fdr: float, dtype: np.dtype, tile: Tile) -> list[np.ndarray]:
    candidates = survey.store.load("tile", tile.number)
    bounds = np.searchsorted(candidates["cell_type"], np.arange(len(survey.written) + 1))
    called, modules = [], survey.source.module_pairs(tile.rows, tile.columns)
    claim_counts = survey.store.read("total", (slice(None), _COUNTS[0] - 1))
    for k, posterior in enumerate(survey.posteriors()):
        own = candidates[bounds[k] : bounds[k + 1]]
        q_value, mean = posterior.look_up(own["estimate"], own["error"])
        q_value[mean * own["estimate"] <= 0] = 1
        if pairs := modules.get(survey.written[k]):
            a, b = own["gene_a"] - tile.rows.start, own["gene_b"] - tile.columns.start
            residual = own["estimate"], own["error"], q_value, mean
            mean, own["error"], q_value = pairs.join(a, b, residual, claim_counts[k])
        is_edge = q_value <= fdr
        edges = own[is_edge]
        edges["estimate"], edges["cell_type"] = mean[is_edge], survey.written[k]
        values = edges["estimate"], *survey.source.errors(edges), q_value[is_edge]
        called.append(make_edges(dtype, k, edges["gene_a"], edges["gene_b"], *values))
    return called


def describe_power(store: Store, what: str, most: float) -> None:
    limits = (store.read(f"{prefix}detectable_{what}") for prefix in ("", "typical_"))
    for name, best, typical in zip(store.labels("cell_type"), *limits, strict=True):
        if best > most:
            logger.info(f"In {name}, there are too few samples to detect a {what} reliably.")
            continue
        usual = f", and {typical:.2f} for a typical one" if typical <= most else " only"
        logger.info(
            f"In {name}, the smallest detectable {what} is {best:.2f} for the best-measured pairs"
            f"{usual}."
        )

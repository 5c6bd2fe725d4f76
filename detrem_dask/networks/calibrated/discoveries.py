"""Edges at a false discovery rate, from any estimates of pairs that come with standard errors.

One pass over the tiles counts all pairs in a histogram and keeps those that might be edges. The
prior fitted to the histogram then picks among the kept ones, with no further matrix product.
Pairs that a module claims are kept too, and are counted in a histogram of their own.
"""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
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
from detrem_dask.networks.calibrated.dismissal_math import dismissal, select_pairs, solved_share
from detrem_dask.networks.calibrated.propagation_math import MOST_ERROR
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


class TileSolver(Protocol):
    """Of the pairs between a tile's rows and its columns."""

    def plain_z_scores(self) -> np.ndarray:
        """(row, column), with no regard to types."""

    def solve(self, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values and variances (cell_type, pair) of some rows `a` with columns `b`."""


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

    def solver(self, rows: slice, columns: slice) -> TileSolver: ...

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

    def detectable(
        self, fdr: float, what: str, in_modules: Callable[[float], np.ndarray] | None = None
    ) -> dict[str, Variable]:
        """`in_modules` gives the same for a module's pairs, at a quantile of the errors."""
        by_type = list(zip(self.store.read("total")[:, :-1], self.posteriors(), strict=True))
        shares = {
            f"detectable_{what}": (_BEST_MEASURED, "the best-measured 1% of pairs"),
            f"typical_detectable_{what}": (0.5, "the median pair"),
        }
        return {
            name: Variable(
                ("cell_type",),
                f"Least {what} that is found 4 times in 5, for {pairs}",
                values=np.minimum(
                    [bayes.detectable(*own, fdr, share) for own in by_type],
                    in_modules(share) if in_modules else np.inf,
                ),
            )
            for name, (share, pairs) in shares.items()
        }


def survey_plan(shape: Shape, stored_types: int, values: int, options: Any, fits: int = 1) -> Tiles:
    item, samples, types = np.dtype(options.precision).itemsize, shape.samples, shape.types
    kinds, entries = min(evidence_math.PROTOTYPES, shape.genes), types * (types + 1) / 2
    shared = 3 * kinds * (kinds * entries + samples) + 8 * entries * evidence_math.CHUNK_PAIRS
    stored = stored_types, values + 1, options.precision
    return Tiles(
        "Pairs",
        disk_bytes(shape.genes, *stored, tissue_density(shape.genes)),
        genes=shape.genes,
        gene_bytes=fits * 6 * samples * item + 4096,
        pair_bytes=writing_bytes(*stored),
        fixed_bytes=fits * item * shared + 16 * types * math.prod(bayes.SHAPE),
        pair_operations=fits * 2 * samples * (1 + 8 * types * solved_share(shape.genes)),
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
    stage.map_tiles(partial(_survey_tile, source, dismissal(len(expression.genes))))
    stage.run("count", _add_counts, block_count(len(stage.tiling), _TILES_IN_A_SUM))
    stage.run("prior", partial(_fit_priors, stage.total("count"), source.most), here=True)
    return Survey(source, stage.seal(), replace(plan, side=stage.size, disk=0), written)


def _survey_tile(source: PairSource, rule: tuple[float, int], store: Store, tile: Tile) -> None:
    (index, rows, columns), written = tile, store.plan.settings["types"]
    dtype = edge_dtype(("estimate", "error"), store.plan.settings["precision"])
    solver, modules = source.solver(rows, columns), source.module_pairs(rows, columns)
    width = columns.stop - columns.start
    kept, sampled = select_pairs(solver.plain_z_scores(), rows.start, columns.start, *rule)
    a, b = np.divmod(np.concatenate([kept, sampled]), width)
    estimates, variances = np.empty((2, len(written), len(a)), dtype["estimate"])
    for start in range(0, len(a), evidence_math.CHUNK_PAIRS):
        run = slice(start, start + evidence_math.CHUNK_PAIRS)
        estimates[:, run], variances[:, run] = (v[written] for v in solver.solve(a[run], b[run]))
    left, right = source.estimable(rows), source.estimable(columns)
    place_of = np.full((rows.stop - rows.start) * width, -1, np.int32)
    place_of[kept] = np.arange(len(kept))
    counts, found = np.zeros((len(written), *_COUNTS), np.uint32), []
    for n, k in enumerate(written):
        pairs, is_counted = modules.get(k), left[k, a] & right[k, b]
        error = np.sqrt(variances[n] * (pairs.inflation(a, b) if pairs else 1))
        # The last entry stands for any dismissed pair, of whose residuals nothing is known.
        estimate, error = (
            np.append(own, own.dtype.type(value))
            for own, value in ((estimates[n], 0), (error, MOST_ERROR))
        )
        places = kept[:0]
        if pairs:
            places = pairs.sharing(rows == columns)
            at = place_of[places]
            chance = pairs.null_chance(*np.divmod(places, width), estimate[at], error[at])
            places, at = places[chance < 0.5], at[chance < 0.5]
            counts[n, -1] = count_claims(chance[chance < 0.5], _COUNTS[1])
            is_counted[at[at >= 0]] = False
        lone = _count(estimate, error, is_counted, len(kept), rule[1], source.most, counts[n])
        places = np.sort(np.concatenate([places, kept[lone]]), kind="stable")
        (i, j), at = np.divmod(places, width), place_of[places]
        found.append(
            make_edges(dtype, n, i + rows.start, j + columns.start, estimate[at], error[at])
        )
    store.save("tile", index, np.concatenate(found, dtype=dtype))
    store.write("counts", index, counts)


def _count(
    estimate: np.ndarray,
    error: np.ndarray,
    is_counted: np.ndarray,
    kept: int,
    weight: int,
    most: float,
    counts: np.ndarray,
) -> np.ndarray:
    """Add one type's pairs to `counts`, and return the candidates among the first `kept`.

    Each later one stands for `weight` dismissed pairs, which are no edges whatever their values.
    """
    own, rest = slice(kept), slice(kept, len(is_counted))
    limit = bayes.LEAST_Z * 0.99 * error[rest]
    capped = np.clip(estimate[rest], -limit, limit)
    bayes.count_pairs(capped[None], error[None, rest], is_counted[None, rest], most, counts[None])
    counts[:-1] *= np.uint32(weight)
    parts = estimate[None, own], error[None, own], is_counted[None, own]
    return bayes.count_pairs(*parts, most, counts[None])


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
        q_value, mean = np.ones(len(own)), np.zeros(len(own))
        at = np.flatnonzero(np.abs(own["estimate"]) >= bayes.LEAST_Z * own["error"])
        q_value[at], mean[at] = posterior.look_up(own["estimate"][at], own["error"][at])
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

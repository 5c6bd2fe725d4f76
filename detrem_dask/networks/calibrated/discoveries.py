"""Edges at a false discovery rate, from any estimates of pairs that come with standard errors.

One pass over the tiles counts all pairs in a histogram and keeps those that might be edges. The
prior fitted to the histogram then picks among the kept ones, with no further matrix product.
"""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np

from detrem_dask.data import network
from detrem_dask.engine.blocks import Tiling, block_count
from detrem_dask.engine.job import Job
from detrem_dask.engine.stage import summing_steps, tree_sum
from detrem_dask.engine.stage_plans import TileCost, plan_tiles
from detrem_dask.engine.storage.fingerprints import Recipe
from detrem_dask.engine.storage.store import Store, Variable
from detrem_dask.networks.calibrated import bayes_math as bayes
from detrem_dask.networks.calibrated import evidence_math
from detrem_dask.networks.csnet.correlate import chosen_genes
from detrem_dask.networks.network_options import TileOptions
from detrem_dask.preparation.normalise import Expression

logger = logging.getLogger(__name__)

_TILES_IN_A_SUM = 16
_BEST_MEASURED = 0.01  # The share of pairs that `detectable` speaks of


class Source(Protocol):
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

    def errors(self, edges: np.ndarray) -> tuple[np.ndarray, ...]:
        """The standard errors to store for `edges`, which have an `estimate` and an `error`."""


@dataclass(frozen=True)
class Survey:
    """A finished pass over the pairs of the types in `written`."""

    source: Source
    store: Store
    tiling: Tiling
    written: Sequence[int]

    def posteriors(self) -> list[bayes.Posterior]:
        return [bayes.Posterior(*tables) for tables in self.store.load("prior", 0)]

    def detectable(self, fdr: float, what: str) -> dict[str, Variable]:
        by_type = list(zip(self.store.read("total"), self.posteriors(), strict=True))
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


def survey_pairs(
    job: Job,
    planned: Store,
    expression: Expression,
    source: Source,
    written: Sequence[int],
    options: TileOptions,
    fits: int = 1,
) -> Survey:
    """`planned` is the result, whose tiles these must match. A dry run only plans."""
    precision, tile_size = options.precision, options.tile_size
    settings = {"types": list(written), "precision": precision, "tile_size": tile_size}
    store = job.workspace.intermediate(Recipe("survey", settings, {"fit": source.fingerprint}))
    genes, shape = len(expression.genes), (len(written), len(source.values) + 1, precision)
    samples, types = expression.design.proportions.shape
    cost = _cost(samples, types, fits, precision, network.writing_bytes(*shape))
    disk = network.disk_bytes(genes, *shape, density=0.02)
    asked = planned.layout.get("tile", tile_size)
    tiling = plan_tiles(job, store, "Pairs", genes, cost, asked, disk)
    survey = Survey(source, store, tiling, written)
    if job.dry_run:
        return survey
    dims = ("cell_type", "error", "z")
    store.begin(
        labels={"tile": len(tiling), **dict(zip(dims, (len(written), *bayes.SHAPE), strict=True))},
        variables={
            "counts": Variable(("tile", *dims), "Pairs", "uint32", chunks={"tile": 1}),
            "total": Variable(dims, "Pairs in all tiles"),
        },
        steps={
            "tile": len(tiling),
            **summing_steps("count", block_count(len(tiling), _TILES_IN_A_SUM)),
            "prior": 1,
        },
        layout={"tile": tiling.size},
    )
    job.runner.run(store, "tile", partial(_survey_tile, source, tiling), "Pairs")
    job.runner.run(store, "count", partial(_add_counts, len(tiling)), "Summing")
    (total,) = tree_sum(job, store, "count")
    job.runner.run(store, "prior", partial(_fit_priors, total, source.most), "Priors", here=True)
    store.seal()
    return survey


def _cost(samples: int, types: int, fits: int, precision: str, writing: float) -> TileCost:
    item, entries = np.dtype(precision).itemsize, types * (types + 1) // 2
    kinds = min(evidence_math.PROTOTYPES, evidence_math.STRIP_ROWS)
    return TileCost(
        # The loadings of the prototypes and of a strip are counted by gene, as small tiles need.
        bytes_per_gene=samples * (16 + (4 * types + 2) * item) + 2 * fits * types * kinds * item,
        bytes_per_pair=writing,
        fixed_bytes=fits
        * entries
        * item
        * (evidence_math.PROTOTYPES**2 + 8 * evidence_math.CHUNK_PAIRS)
        + 12 * types * math.prod(bayes.SHAPE),
        operations_per_pair=2 * types * samples,
    )


def _survey_tile(source: Source, tiling: Tiling, store: Store, index: int) -> None:
    rows, columns = tiling.tile(index)
    written = list(store.plan["settings"]["types"])
    dtype = network.edge_dtype(("estimate", "error"), store.plan["settings"]["precision"])
    left, right = source.estimable(rows)[written], source.estimable(columns)[written]
    counts = np.zeros((len(written), *bayes.SHAPE), np.uint32)
    found = []
    for own_rows, own_columns, estimate, variance in source.estimates(rows, columns):
        gene_a = np.arange(own_rows.start, own_rows.stop) + rows.start
        gene_b = np.arange(own_columns.start, own_columns.stop) + columns.start
        is_counted = left[:, own_rows, None] & right[:, None, own_columns]
        if rows == columns:
            is_counted &= gene_a[:, None] < gene_b
        if written != list(range(len(estimate))):
            estimate, variance = estimate[written], variance[written]
        error = np.sqrt(variance)
        kept = bayes.count_pairs(
            estimate, error, is_counted.reshape(error.shape), source.most, counts
        )
        k, i, j = np.unravel_index(kept, is_counted.shape)
        values = estimate.ravel()[kept], error.ravel()[kept]
        found.append(network.make_edges(dtype, k, gene_a[i], gene_b[j], *values))
    candidates = np.concatenate(found, dtype=dtype)
    del found
    store.save("tile", index, candidates[np.argsort(candidates["cell_type"], kind="stable")])
    store.write("counts", index, counts)


def _add_counts(tiles: int, store: Store, index: int) -> None:
    own = range(index * _TILES_IN_A_SUM, min((index + 1) * _TILES_IN_A_SUM, tiles))
    total = np.zeros(store.shape("total"), np.int64)
    for tile in own:
        total += store.read("counts", tile)
    store.save("count", index, total)


def _fit_priors(total: np.ndarray, most: float, store: Store, index: int) -> None:
    posteriors = [bayes.fit_posterior(counts, most) for counts in total]
    store.save("prior", index, np.array([[own.log_q, own.mean] for own in posteriors]))
    store.write("total", ..., total)


def call_edges(
    job: Job,
    store: Store,
    expression: Expression,
    survey: Survey,
    fdr: float,
    variables: Mapping[str, Variable],
    labels: Mapping[str, Any] | None = None,
) -> None:
    """Fill a result with the pairs whose q-value is at most `fdr`."""
    design = expression.design
    values = {**survey.source.values, "q_value": "The least false discovery rate that calls it"}
    network.begin_network(
        *(store, chosen_genes(expression), [design.cell_types[k] for k in survey.written]),
        *(survey.tiling, values, survey.store.plan["settings"]["precision"]),
        labels=labels,
        variables=variables,
        attributes={"samples": len(design.positions)},
    )
    job.runner.run(store, network.STEP, partial(_call_tile, survey, fdr), "Edges")


def _call_tile(survey: Survey, fdr: float, store: Store, index: int) -> dict[str, Any]:
    candidates, dtype = survey.store.load("tile", index), network.Network(store).dtype
    bounds = np.searchsorted(candidates["cell_type"], np.arange(len(survey.written) + 1))
    called = []
    for k, posterior in enumerate(survey.posteriors()):
        own = candidates[bounds[k] : bounds[k + 1]]
        q_value, mean = posterior.look_up(own["estimate"], own["error"])
        is_edge = (q_value <= fdr) & (mean * own["estimate"] > 0)
        edges = own[is_edge]
        edges["estimate"], edges["cell_type"] = mean[is_edge], survey.written[k]
        values = edges["estimate"], *survey.source.errors(edges), q_value[is_edge]
        called.append(network.make_edges(dtype, k, edges["gene_a"], edges["gene_b"], *values))
    del candidates, own
    return network.write_tile(store, index, called)


def describe_power(store: Store, what: str, most: float) -> None:
    limits = (store.read(f"{prefix}detectable_{what}") for prefix in ("", "typical_"))
    for name, best, typical in zip(store.labels("cell_type"), *limits, strict=True):
        if best > most:
            logger.info("%s: too few samples to detect a %s of any size reliably", name, what)
            continue
        logger.info(
            "%s: smallest detectable %s %.2f for its best-measured pairs; %s",
            *(name, what, best),
            f"{typical:.2f} for a typical one" if typical <= most else "most are out of reach",
        )

"""Deconvolution under a platform bias: the model and its fit. See docs/methods/robust.md.

A sample's expression is y[g] ≈ b[g] · Σ_k q[k] θ[k,g], with an unknown factor b for each gene.
Dividing by the cohort's mean removes b: z[g] = y[g] / ȳ[g] ≈ Σ_k x[k] A[k,g], where x = q / q̄,
and A[k,g] ∝ q̄[k] θ[k,g] is the part of the gene's mean that comes from type k. So samples are
fitted free of the bias, and only the cohort's mean composition q̄ has to see through it.

Cells that the reference lacks express abundant genes, the anchors, as any cell does, but few of
the markers. So the share u of the anchors that the markers' fit leaves over is theirs.
"""

from dataclasses import dataclass

import numpy as np

from detrem_dask.deconvolution.marker_math import ranked_markers, two_highest
from detrem_dask.numerics.jit import kernel
from detrem_dask.numerics.nnls import solve_nonnegative

SAMPLE_FITS = 6
FREEDOM = 4  # Of every Student's t
_FLOOR = 0.05  # Of a gene's cohort mean. Relative errors mean little below it.
_STRAY = 0.2  # Of the average gene: the level at which any cell may express any gene
_TAPER = 3.0  # A type's last marker weighs e⁻³ of its first, so their number matters little.
_SHORTEST_TAPER = 100  # A shorter list of markers has only good ones, which weigh more alike.
_LARGEST_ANCHOR = 3.0  # Times the average one, so that a few wild genes do not set the scale
_MOST_UNEXPLAINED = 0.98  # In the weights, which would otherwise lose their floor


@dataclass(frozen=True)
class Tuning:
    """The constants that were chosen on data. scripts/validate_deconvolution.py varies them."""

    markers: int = 240  # For each type
    anchors: int = 2000
    prior: float = 3.0  # Each type's Dirichlet count on the mean cell fractions
    slope_weight: float = 1.0  # How much an anchor's slopes count, beside a marker's mean


@dataclass(frozen=True)
class Panel:
    """The genes that fits read: first the markers, then the anchors."""

    genes: np.ndarray  # Their positions among the genes in use
    abundance: np.ndarray  # θ (cell_type, gene)
    rank_weight: np.ndarray  # (marker,)
    foreign: np.ndarray  # The θ that a type which the reference lacks might have (marker,)

    @property
    def markers(self) -> slice:
        return slice(len(self.rank_weight))

    @property
    def anchors(self) -> slice:
        return slice(len(self.rank_weight), None)


@dataclass(frozen=True)
class Level:
    """What is learned of a cohort."""

    mean: np.ndarray  # ȳ, of the samples that the reference explains best (gene of the panel,)
    composition: np.ndarray  # q̄ (cell_type,), summing to 1
    covariance: np.ndarray  # Of log q̄, were the genes independent (cell_type, cell_type)
    spread: np.ndarray  # Variance of each marker's relative residual, over its rank's weight
    rounds: int = 0  # Of learning, so far
    allows_foreign: bool = True  # A level of 0.1.0 was fitted without u or reads, and once less.


@dataclass(frozen=True)
class Deviations:
    """Rows are samples. One that cannot be fitted has all-zero factors."""

    relative: np.ndarray  # z (sample, gene of the panel), whose anchors average 1
    factors: np.ndarray  # x (sample, cell_type)
    unexplained: np.ndarray  # u (sample,)
    read: np.ndarray  # The share that one read is; 0 for a deep sample (sample,)
    residuals: np.ndarray  # Relative to the fit (sample, marker)
    precision: np.ndarray  # Of x, were the genes independent (sample, cell_type, cell_type)


def weighted_markers(abundance: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Sorted positions of each type's `count` best genes, and weights that fall with their rank."""
    ranked = ranked_markers(abundance, count, _STRAY)
    genes, ranks = np.concatenate(ranked), np.concatenate([np.arange(len(r)) for r in ranked])
    order = np.argsort(genes)
    return genes[order], np.exp(-_TAPER * ranks[order] / max(count, _SHORTEST_TAPER))


def anchor_genes(abundance: np.ndarray, count: int) -> np.ndarray:
    """Sorted positions of the most abundant genes."""
    return np.sort(np.argsort(-abundance.mean(axis=0), kind="stable")[:count])


def make_panel(
    abundance: np.ndarray, markers: np.ndarray, rank_weight: np.ndarray, anchors: np.ndarray
) -> Panel:
    """There are no anchors, and no average gene, if `abundance` has only markers."""
    genes, stray = np.concatenate([markers, anchors]), _STRAY * abundance.mean()
    foreign = two_highest(abundance[:, markers])[1] + (stray if len(anchors) else 0)
    return Panel(genes, abundance[:, genes], rank_weight, foreign)


def as_shares(values: np.ndarray) -> np.ndarray:
    """Scale each row to sum to 1, unless it is all zero."""
    totals = values.sum(axis=-1, keepdims=True)
    return values / np.where(totals > 0, totals, 1)


def contributions(composition: np.ndarray, abundance: np.ndarray) -> np.ndarray:
    """A (cell_type, gene)."""
    return composition[:, None] * abundance / (composition @ abundance)


def fit_panel(shares: np.ndarray, panel: Panel, level: Level) -> Deviations:
    """Fit samples' shares (sample, gene of the panel) of all their reads.

    Without anchors, those reads are what the markers are measured against.
    """
    relative, parts = shares / level.mean, contributions(level.composition, panel.abundance)
    known = level.composition  # The share that x = 1 of each type explains
    if len(panel.genes) > len(level.spread):
        known = parts[:, panel.anchors].mean(axis=1)
        _scale_by_anchors(relative, len(level.spread))
    z, parts = (np.ascontiguousarray(values[:, panel.markers]) for values in (relative, parts))
    foreign = panel.foreign / (level.composition @ panel.abundance[:, panel.markers])
    by_marker = np.stack([level.spread, foreign, 1 / level.mean[panel.markers]])
    # A sample's zeros show how much one read is: about the level of that many lowest genes.
    zeros = np.minimum(np.count_nonzero(shares == 0, axis=1), len(level.mean) - 1)
    read = np.sort(level.mean)[zeros] * (zeros > 0) * level.allows_foreign

    first, second = np.tril_indices(types := len(parts))
    pairs, gram = (parts[first] * parts[second]).T, np.empty((len(z), types, types))
    typical = np.ones(len(z)) if level.allows_foreign else z.mean(axis=1) + 1e-12
    x, u = np.outer(typical, np.ones(types)), np.zeros(len(z))
    weights, weighted = np.empty((2, *z.shape))
    for _ in range(SAMPLE_FITS - (not level.allows_foreign)):
        np.matmul(x, parts, out=weighted)
        _reweigh(z, u, _FLOOR * (typical - u), read, by_marker, weights, weighted)
        gram[:, first, second] = gram[:, second, first] = weights @ pairs
        x = solve_nonnegative(gram, weighted @ parts.T)
        u = np.clip(1 - x @ known, 0, _MOST_UNEXPLAINED) * level.allows_foreign
    fitted = np.matmul(x, parts, out=weighted)
    residuals = np.subtract(z, fitted, out=weights)
    fitted += _FLOOR * (typical - u)[:, None]
    residuals /= fitted
    return Deviations(relative, x, np.maximum(1 - x @ known, 0), read, residuals, gram)


@kernel
def _scale_by_anchors(relative: np.ndarray, markers: int) -> None:
    for s in range(len(relative)):
        row, anchors, total = relative[s], relative[s, markers:], 0.0
        largest = _LARGEST_ANCHOR * anchors.mean()
        for g in range(len(anchors)):
            total += min(anchors[g], largest)
        if total > 0:
            row *= len(anchors) / total


@kernel
def _reweigh(
    z: np.ndarray,
    unexplained: np.ndarray,
    floors: np.ndarray,
    reads: np.ndarray,
    by_marker: np.ndarray,
    weights: np.ndarray,
    fitted: np.ndarray,
) -> None:
    """Fill in Student's weights w, and turn `fitted` into w·z.

    Foreign RNA can only add to a marker, so it widens the errors above the fit and not below.
    Counting adds Poisson's variance, and one read more so that zeros do not draw the fit.
    """
    spread, foreign, rarity = by_marker[0], by_marker[1], by_marker[2]
    for s in range(len(z)):
        u, floor = unexplained[s], floors[s]
        for g in range(z.shape[1]):
            residual, expected = z[s, g] - fitted[s, g], fitted[s, g] + floor
            added = u * foreign[g] if residual > 0 else 0.0
            read = reads[s] * rarity[g]
            variance = spread[g] * expected * expected + added * added + read * (expected + read)
            weight = (FREEDOM + 1) / (FREEDOM * variance + residual * residual)
            weights[s, g], fitted[s, g] = weight, weight * z[s, g]

"""The kernels against plain float64 oracles, on seeded random problems."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import nnls

import detrem_dask
from detrem_dask.engine.blocks import Tiling
from detrem_dask.numerics import scad
from detrem_dask.numerics.nnls import regress_nonnegative
from detrem_dask.numerics.splits import random_halves
from tests.support import mixture

seeds = st.integers(0, 2**32 - 1)


@given(seeds, st.integers(1, 12))
def test_nnls_matches_scipy(seed, types):
    generator = np.random.default_rng(seed)
    design = generator.gamma(1, size=(40, types)) * 10.0 ** generator.uniform(-3, 3, types)
    responses = generator.normal(1, 2, size=(5, 40))
    expected = np.array([nnls(design, response)[0] for response in responses])
    found = regress_nonnegative(design, responses)
    np.testing.assert_allclose(found @ design.T, expected @ design.T, atol=1e-9)
    assert (found >= 0).all()


def plain_scad(r, threshold):
    size = np.abs(r)
    pieces = [0 * size, size - threshold, (2.7 * size - 3.7 * threshold) / 1.7]
    return np.sign(r) * np.select([size <= m * threshold for m in (1, 2, 3.7)], pieces, size)


@given(seeds)
def test_binned_sums_give_every_candidates_error(seed):
    a, b = np.clip(np.random.default_rng(seed).normal(0, 0.5, (2, 2, 9, 31)), -1, 1)
    a[:, 0, :20] = scad.CANDIDATES[:20] * 3.7  # On the knots
    sums = scad.empty_sums(2)
    scad.add_to_sums(a, b, sums)
    expected = [
        [((plain_scad(x, t) - y) ** 2).sum(axis=(1, 2)) for t in scad.CANDIDATES]
        for x, y in ((a, b), (b, a))
    ]
    np.testing.assert_allclose(scad.squared_errors(sums), np.transpose(expected, (2, 0, 1)))


@given(st.integers(1, 60), st.integers(1, 70))
def test_tiles_cover_the_upper_triangle_once(genes, size):
    tiling, covered = Tiling(genes, size), np.zeros((genes, genes), int)
    for index in range(len(tiling)):
        covered[tiling.tile(index)] += 1
    assert (covered[np.triu_indices(genes)] == 1).all()


@given(seeds, st.lists(st.integers(0, 12), min_size=2, max_size=60))
def test_halves_keep_groups_together(seed, groups):
    groups = np.array(groups)
    for in_first in random_halves(groups.astype(str), 3, seed):
        assert not set(groups[in_first]) & set(groups[~in_first])
        assert abs(2 * in_first.sum() - len(groups)) <= np.bincount(groups).max()


def plain_csnet(bulk, proportions, regression):
    """Dense correlations, their null standard errors, and whether any weight is floored."""
    x, p = bulk.to_numpy().T, proportions.to_numpy()
    h, genes = p**2, x.shape[1]
    z = x - p @ np.array([nnls(p, gene)[0] for gene in x.T]).T
    if regression == "wls":
        s = np.array([nnls(h, gene**2)[0] for gene in z.T]).T
    else:
        s = np.maximum(np.linalg.pinv(h) @ z**2, 0)
    v = h @ s
    floored = np.maximum(v, 1e-4 * v.mean(axis=0))
    r, error = np.zeros((2, p.shape[1], genes, genes))
    for i, j in zip(*np.triu_indices(genes, 1), strict=True):
        w = 1 / (floored[:, i] * floored[:, j]) if regression == "wls" else np.ones(len(x))
        inverse = np.linalg.inv(h.T @ (w[:, None] * h))
        c = inverse @ (h.T * w)
        variance = np.diag(inverse) if regression == "wls" else c**2 @ (v[:, i] * v[:, j])
        scale = np.sqrt(np.where(s[:, i] * s[:, j] > 0, s[:, i] * s[:, j], np.inf))
        r[:, i, j], error[:, i, j] = c @ (z[:, i] * z[:, j]) / scale, np.sqrt(variance) / scale
    return r, error, (floored > v).any()


@pytest.mark.parametrize("regression", ["wls", "ols"])
@pytest.mark.parametrize("rule", ["significant", "zero", "clip"])
def test_dense_estimates_and_errors_with_floored_weights(regression, rule):
    bulk, proportions = mixture(300, 14, r=0.98)
    # A marker of a type that some samples lack has no fitted variance in them.
    proportions.iloc[:20, 2] = 0
    proportions = proportions.div(proportions.sum(axis=1), axis=0)
    share = proportions.t2.to_numpy()
    bulk.iloc[8:] = 900 * share * (1 + share * np.random.default_rng(1).normal(0, 0.3, (6, 300)))
    r, error, is_floored = plain_csnet(bulk, proportions, regression)
    assert is_floored and (np.abs(r) > 1).any()
    is_clipped = np.abs(r) > {"significant": 5 * error, "zero": np.inf, "clip": 0}[rule]
    expected = np.where(np.abs(r) <= 1, r, np.sign(r) * is_clipped)

    options = {"regression": regression, "out_of_range": rule, "precision": "float64"}
    found = detrem_dask.network(bulk, proportions, method="csnet", threshold=0, **options)
    np.testing.assert_allclose(np.triu(found.correlation, 1), expected, atol=1e-7)
    is_edge = expected != 0
    np.testing.assert_allclose(found.null_standard_error.values[is_edge], error[is_edge], rtol=1e-6)
    has_error = found.null_standard_error.notnull()
    np.testing.assert_array_equal(has_error, is_edge | is_edge.transpose(0, 2, 1))


def test_the_bulk_method_is_thresholded_pearson_correlation():
    bulk, _ = mixture()
    found = detrem_dask.network(bulk, method="bulk", precision="float64", tile_size=8)
    assert list(found.cell_type) == ["bulk"]
    expected = plain_scad(np.corrcoef(bulk), found.threshold.item())
    np.fill_diagonal(expected, 1)
    assert 0 < found.threshold.item() < 1
    np.testing.assert_allclose(found.correlation[0], expected, atol=1e-9)

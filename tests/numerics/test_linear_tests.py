"""Tests of terms, against dense textbook formulas and under hard null hypotheses."""

import numpy as np
import pytest
from scipy import stats

from detrem_dask.numerics.linear_tests import LinearModel, q_values


def test_against_the_dense_formulas():
    generator = np.random.default_rng(0)
    donors = np.repeat(np.arange(20), generator.integers(1, 4, 20))
    n = len(donors)
    x = np.column_stack([donors < 6, generator.normal(size=(n, 2)), np.ones(n)])
    y = (
        generator.normal(size=(n, 30)) * (1 + 2 * x[:, :1])
        + generator.normal(size=(20, 30))[donors]
    )
    solver, z = np.linalg.pinv(x), np.equal.outer(donors, np.arange(20)) * 1.0
    left = np.eye(n) - x @ solver
    values, vectors = np.linalg.eigh(left * (z @ z.T))
    g = left @ (z * (vectors / np.sqrt(values) @ vectors.T @ solver[0])[:, None])
    sandwich, sizes = np.linalg.norm(g.T @ y, axis=0), np.linalg.eigvalsh(g.T @ g)
    m = z.T @ left @ z
    squares = [((left @ y) ** 2).sum(axis=0), ((z.T @ left @ y) ** 2).sum(axis=0)]
    parts = np.linalg.solve([[n - 4, m.trace()], [m.trace(), (m**2).sum()]], squares)
    ordinary = np.sqrt([solver[0] @ solver[0], ((solver[0] @ z) ** 2).sum()] @ parts)
    effect = solver[0] @ y
    expected = 2 * np.maximum(
        stats.t.sf(abs(effect) / sandwich, sizes.sum() ** 2 / (sizes**2).sum()),
        stats.t.sf(abs(effect) / ordinary, m.trace() ** 2 / (m**2).sum()),
    )
    found = LinearModel(x[:, :2], x[:, 2:], donors).test(y)
    np.testing.assert_allclose(found.effect[0], effect)
    np.testing.assert_allclose(found.standard_error[0], np.maximum(sandwich, ordinary))
    np.testing.assert_allclose(found.p_value[0], expected)


@pytest.mark.parametrize("kind", ["skewed", "small group varies more", "repeated donors"])
def test_small_groups_keep_the_error_rate(kind):
    generator = np.random.default_rng(1)
    donors = np.arange(300) // (3 if kind == "repeated donors" else 1)
    is_case = (np.arange(300) < 12)[:, None] * 1.0
    y = generator.normal(size=(300, 20_000))[donors]
    y = np.exp(0.5 * y) if kind == "skewed" else y * (1 + 2 * is_case * ("varies" in kind))
    p_values = LinearModel(is_case, np.ones((300, 1)), donors).test(y).p_value
    assert (p_values < 0.05).mean() < 0.055
    assert (p_values < 0.001).mean() < 0.0016


def test_what_cannot_be_tested_is_nan():
    x, y = np.arange(20.0)[:, None], np.random.default_rng(0).normal(size=(20, 1))
    ones = np.ones((20, 1))
    assert np.isnan(LinearModel(x, np.hstack([ones, 2 * x]), np.arange(20)).test(y).p_value).all()
    assert np.isnan(LinearModel(x, ones, np.arange(20)).test(ones).p_value).all()


def test_q_values_are_scipys():
    p = np.random.default_rng(0).beta(0.3, 1, (4, 50))
    p[1] = np.nan
    expected = stats.false_discovery_control(p[[0, 2, 3]], axis=None)
    np.testing.assert_allclose(q_values(p)[[0, 2, 3]].ravel(), expected)
    assert np.isnan(q_values(p)[1]).all()

"""The factor model's parts, against direct float64 calculations."""

import numpy as np
import pytest
from scipy.optimize import minimize

from detrem_dask.networks.calibrated.dismissal_math import select_pairs
from detrem_dask.networks.calibrated.gene_math import Samples
from detrem_dask.networks.factors.factor_math import TISSUE, start_fit
from detrem_dask.networks.factors.member_math import find_members
from detrem_dask.networks.factors.response_math import fit_response
from detrem_dask.networks.factors.seed_math import neighbours, unit_rows
from detrem_dask.networks.factors.share_math import fit_shares


@pytest.fixture
def generator():
    return np.random.default_rng(0)


def test_sweeps_keep_the_residuals_in_step_and_reach_the_scores_regression(generator):
    proportions, scores = generator.dirichlet([4, 2], 150), generator.normal(size=(2, 150))
    levels = generator.lognormal(size=(2, 60, 1)) * generator.lognormal(0, 0.1, (2, 60, 150))
    levels[1, :20] *= np.exp(0.3 * scores[0])
    expression = np.einsum("sk,kgs->gs", proportions, levels)
    expression *= np.exp(np.outer(generator.normal(0, 0.1, 60), scores[1]))
    fit = start_fit(expression, Samples(proportions, np.ones(150)))
    fit.add(scores, np.zeros_like(scores), np.array([1, TISSUE]))
    fit.sweep(30)
    weights = fit.weights.astype(float)
    design = np.stack([weights[1] * proportions[:, 1] / proportions[:, 1].mean(), weights[0]], -1)
    y = fit.residuals.relative * weights[0]
    fitted = np.einsum("gsm,gm,ms->gs", design, fit.effect, fit.score)
    np.testing.assert_allclose(fit.left, y - fitted, atol=1e-3)
    loaded = design * fit.effect[:, None]
    unsure = 1 + np.einsum("gsm,gm->sm", design**2, fit.effect_variance)
    gram = np.einsum("gsm,gsn->smn", loaded, loaded) + unsure[:, None] * np.eye(2)
    direct = np.linalg.solve(gram, np.einsum("gsm,gs->sm", loaded, y)[..., None])[..., 0]
    np.testing.assert_allclose(fit.score, direct.T, atol=0.05)


def test_shares_are_the_posterior_mode():
    mean, profile = np.array([1.5, -0.2, 0.6]), np.array([0.5, 0.1, 0.05])
    information, abundance = np.diag([90.0, 8, 2]) + 3, np.array([0.6, 0.3, 0.1])

    def cost(logs):
        gap = logs - np.log(profile / profile.max() + 0.01)
        return (np.exp(logs) - mean) @ information @ (np.exp(logs) - mean) + 3 * gap.var()

    parts = np.exp(minimize(cost, np.zeros(3)).x) * abundance
    found = fit_shares(mean[None], information[None], profile[None], abundance)
    np.testing.assert_allclose(found[0], parts / parts.sum(), atol=2e-3)


def test_chances_of_membership_are_calibrated(generator):
    share, error = generator.uniform(0.3, 1, 20_000), generator.uniform(0.05, 0.4, 20_000)
    true = generator.uniform(0.6, 1.5, 20_000) * (generator.random(20_000) < 0.1 * share)
    estimate = generator.normal(true, error)
    chance, mean = find_members(estimate, error, share, 0.5, 200)
    is_doubtful = (chance > 0.2) & (chance < 0.9)
    assert chance[is_doubtful].mean() == pytest.approx((true[is_doubtful] > 0).mean(), abs=0.08)
    assert np.linalg.norm(mean - true) < 0.5 * np.linalg.norm(estimate - true)


@pytest.mark.parametrize(("excess", "expected"), [(0, [False] * 3), (4, [False, False, True])])
def test_only_a_type_whose_genes_move_more_has_a_response(generator, excess, expected):
    shares = generator.dirichlet([1, 0.3, 0.1], 3000)
    effects = 0.1 * generator.standard_t(4, 3000) * np.hypot(1, excess * shares[:, 2])
    assert fit_response(effects, np.full(3000, 1e-4), shares)[1].tolist() == expected


def test_neighbours_are_the_largest_correlations(generator):
    units = unit_rows(generator.standard_normal((700, 30), np.float32))
    sizes, places = neighbours(units, 5)
    whole = np.abs(units.astype(float) @ units.T)
    np.testing.assert_allclose(sizes, -np.sort(-whole)[:, :5], atol=1e-5)
    np.testing.assert_allclose(np.take_along_axis(whole, places, 1), sizes, atol=1e-5)


@pytest.mark.parametrize(("row", "column"), [(0, 0), (40, 40), (20, 63)])
def test_pairs_are_kept_or_sampled_by_their_places_in_the_network(generator, row, column):
    z = generator.standard_normal((20, 17), np.float32)
    a, b = np.arange(20)[:, None] + row, np.arange(17) + column
    kept, sampled = select_pairs(z, row, column, 1.0, 5)
    is_large = np.abs(z) >= 1
    np.testing.assert_array_equal(kept, np.flatnonzero((a < b) & is_large))
    np.testing.assert_array_equal(sampled, np.flatnonzero((a < b) & ~is_large & ((a + b) % 5 == 0)))

"""The calibrated estimator's parts, against direct float64 calculations."""

import numpy as np
import pytest
from scipy.stats import norm

from detrem_dask.networks.calibrated import bayes_math as bayes
from detrem_dask.networks.calibrated import evidence_math, propagation_math
from detrem_dask.networks.calibrated.gene_math import Samples, fit_gene_models
from detrem_dask.networks.calibrated.refit_math import best_trackers, tracking
from detrem_dask.networks.compare.difference_math import (
    permuted_groups,
    squared_z_scores,
)
from detrem_dask.numerics.donors import repeat_factors


@pytest.fixture
def generator():
    return np.random.default_rng(0)


def square(gram):
    """(entry, pair) as (pair, K, K)."""
    types = int(np.sqrt(2 * len(gram)))
    full = np.zeros((gram.shape[1], types, types))
    row, column = np.tril_indices(types)
    full[:, row, column] = full[:, column, row] = gram.T
    return full


def equations(generator, truth, samples=300):
    """A and b for correlations `truth` (cell_type, pair), with unit noise."""
    w = generator.dirichlet(np.ones(len(truth)), (truth.shape[1], samples))
    y = np.einsum("psk,kp->ps", w, truth) + generator.normal(size=w.shape[:2])
    row, column = np.tril_indices(len(truth))
    gram = (w.transpose(0, 2, 1) @ w)[:, row, column].T
    return np.ascontiguousarray(gram), np.ascontiguousarray(np.einsum("psk,ps->kp", w, y))


def test_pair_equations_are_the_weighted_regression(generator):
    samples = Samples(generator.dirichlet([4, 2, 1], 80), np.ones(80))
    variance, y = generator.uniform(0.2, 2, (4, 9)), generator.normal(size=(9, 80))
    prototypes = evidence_math.tabulate(variance, samples, y.dtype)
    left, right = (
        evidence_math.GeneFactors(
            y[own] * prototypes.inverse_root[own], own, np.ones((len(own), 3)), np.zeros(len(own))
        )
        for own in (np.arange(4), np.arange(4, 9))
    )
    a, b = np.divmod(np.arange(20), 5)
    gram, target = evidence_math.pair_equations(left, right, a, b, prototypes, freedom=1.0)
    parts = variance[:3, :, None] * samples.proportions.T[:, None] ** 2
    w = np.sqrt(parts / (parts.sum(axis=0) + variance[3, :, None]))
    design = np.einsum("kas,kbs->absk", w[:, :4], w[:, 4:]).reshape(20, 80, 3)
    products = (y[:4, None] * y[4:]).reshape(20, 80)
    np.testing.assert_allclose(square(gram), design.transpose(0, 2, 1) @ design)
    np.testing.assert_allclose(target, np.einsum("psk,ps->kp", design, products))


def test_a_type_is_solved_under_the_other_types_priors_only(generator):
    gram, target = equations(generator, np.zeros((3, 5)))
    before = gram.copy()
    precision, shift = generator.uniform(1, 50, (3, 5)), generator.normal(size=(3, 5))
    estimate, variance = propagation_math.leave_own_prior_out(gram, target, precision, shift)
    np.testing.assert_array_equal(gram, before)
    for k, others in enumerate(1 - np.eye(3)):
        inverse = np.linalg.inv(square(gram) + precision.T[:, None] * np.diag(others))
        expected = np.einsum("pl,lp->p", inverse[:, k], target + shift * others[:, None])
        np.testing.assert_allclose(estimate[k], expected, rtol=1e-8)
        np.testing.assert_allclose(variance[k], inverse[:, k, k], rtol=1e-8)


def test_the_bayes_factor_is_a_ratio_of_normal_densities():
    estimate, variance = np.linspace(-0.3, 0.3, 13), np.full(13, 0.01)
    wide, narrow = (
        norm.pdf(estimate, scale=np.sqrt(variance + prior))
        for prior in (propagation_math.EDGE_VARIANCE, propagation_math.NO_EDGE_VARIANCE)
    )
    np.testing.assert_allclose(
        propagation_math.bayes_factor(estimate, variance), wide / narrow, 1e-3
    )


def test_propagation_beats_plain_regression_and_keeps_errors_honest(generator):
    truth = generator.normal(0, 0.5, (3, 3000)) * (generator.random((3, 3000)) < 0.05)
    gram, target = equations(generator, truth)
    rates = propagation_math.fit_edge_rates(gram, target)
    assert ((rates > 0.025) & (rates < 0.1)).all()
    estimate, variance = propagation_math.estimate_each_type(gram, target, rates)
    assert ((estimate - truth) / np.sqrt(variance)).std() == pytest.approx(1, abs=0.05)
    assert variance.mean() < 0.85 * np.linalg.inv(square(gram))[:, 0, 0].mean()


def called_pairs(estimate, error, fdr):
    counts = np.zeros((1, *bayes.SHAPE), np.uint32)
    kept = bayes.count_pairs(estimate[None], error[None], np.ones((1, len(error)), bool), 1, counts)
    posterior = bayes.fit_posterior(counts[0], 1.0)
    q_value, mean = posterior.look_up(estimate[kept], error[kept])
    return kept[q_value <= fdr], mean[q_value <= fdr], counts[0], posterior


@pytest.mark.parametrize("fdr", [0.01, 0.05])
def test_q_values_give_the_false_share(generator, fdr):
    error = generator.uniform(0.05, 0.3, 200_000)
    truth = generator.uniform(0.3, 0.8, len(error)) * (generator.random(len(error)) < 0.05)
    estimate = generator.normal(truth, error)
    edges, mean, *_ = called_pairs(estimate, error, fdr)
    assert 0.6 * fdr < (truth[edges] == 0).mean() < 1.3 * fdr
    assert np.linalg.norm(mean - truth[edges]) < 0.8 * np.linalg.norm((estimate - truth)[edges])


def test_the_detectable_value_is_found_four_times_in_five(generator):
    error = np.full(100_000, 0.1)
    truth = 0.5 * (generator.random(len(error)) < 0.02)
    *_, counts, posterior = called_pairs(generator.normal(truth, error), error, 0.05)
    least = bayes.detectable(counts, posterior, 0.05, 0.5)
    q_value, _ = posterior.look_up(generator.normal(least, error), error)
    assert (q_value <= 0.05).mean() == pytest.approx(0.8, abs=0.05)


def test_impossible_and_useless_estimates_are_passed_over():
    estimate, error = np.array([[0.9, 2.5, 0.1, 0.0]]), np.array([[0.1, 0.3, 0.1, 3.0]])
    counts = np.zeros((1, *bayes.SHAPE), np.uint32)
    assert bayes.count_pairs(estimate, error, np.ones((1, 4), bool), 1, counts).tolist() == [0]
    assert counts.sum() == 2


def test_gene_models_recover_means_and_variances(generator):
    proportions = generator.dirichlet([3, 2], 3000)
    mean = np.array([[100.0, 100], [40, 0]])
    levels = mean * (1 + generator.normal(size=(3000, 2, 2)) * np.array([[0.1], [0.3]]))
    expression = np.einsum("sk,skg->gs", proportions, levels)
    expression[:, 0] *= 10
    models = fit_gene_models(expression, Samples(proportions, np.ones(3000)))
    np.testing.assert_allclose(models.mean, mean, atol=1)
    np.testing.assert_allclose(models.variance[:2, 0], [100, 144], rtol=0.15)
    assert models.estimable.tolist() == [[True, True], [True, False]]


def test_the_panel_takes_each_type_s_markers(generator):
    proportions = generator.dirichlet([5, 5, 1], 200)
    expression = generator.normal(10, 0.05, (50, 200))
    expression[[7, 21, 33]] += proportions.T
    expression[0] = 3
    correlation = tracking(expression, proportions)
    np.testing.assert_allclose(
        correlation[2, 1:], np.corrcoef(proportions[:, 2], expression[1:])[0, 1:]
    )
    assert not correlation[:, 0].any()
    assert sorted(best_trackers(correlation, 3)) == [7, 21, 33]


def test_repeat_factors_predict_the_variance_of_a_product(generator):
    donors = np.repeat(np.arange(150), 4)
    y = (generator.normal(size=(300, 150))[:, donors] + generator.normal(size=(300, 600))) / 2**0.5
    factors = repeat_factors(y, donors)
    observed = (y[:150] @ y[150:].T).var() / 600
    assert 1 + factors.mean() ** 2 == pytest.approx(observed, rel=0.05)
    assert not repeat_factors(y, np.arange(600)).any()


def test_permutations_keep_donors_whole_and_pairs_paired():
    donors = np.array([0, 0, 1, 1, 2, 3, 4, 4])
    in_second = np.array([0, 0, 1, 1, 0, 1, 0, 1], bool)
    labels = permuted_groups(in_second, donors, 200, seed=0)
    assert (labels[0] == in_second).all()
    assert (labels[:, [0, 2]] == labels[:, [1, 3]]).all()
    assert (labels[:, 6] != labels[:, 7]).all()
    assert (labels[:, [0, 2, 4, 5]].sum(axis=1) == 2).all()
    assert len(np.unique(labels, axis=0)) == 12


def test_a_difference_s_z_score_for_one_type(generator):
    residual, labels = generator.normal(size=(4, 500)), (np.arange(500) % 2.0)[:, None]
    found = squared_z_scores(residual, np.ones((1, 4, 500)), labels)
    difference = residual[:, 1::2].mean(axis=1) - residual[:, ::2].mean(axis=1)
    np.testing.assert_allclose(found[0, :, 0], difference**2 / (2 / 250))

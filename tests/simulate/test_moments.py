"""Simulated counts have the prescribed means, variances and correlations."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from detrem_dask.simulate.chains import chain_cohort
from detrem_dask.simulate.mixtures import default_ranges, mixtures
from detrem_dask.simulate.nuclei import nuclei
from detrem_dask.simulate.realistic import realistic_cohort
from detrem_dask.simulate.type_means import gamma_bias, numbered, synthetic_profiles

SAMPLES = 20_000
PROFILES = synthetic_profiles(60, 3, seed=1)


def pure(cohort, cell_type):
    proportions = np.zeros_like(cohort.proportions)
    proportions[:, cell_type] = 1
    return replace(cohort, proportions=proportions).expression()


def assert_mean(values, expected):
    """Within five standard errors, column by column."""
    errors = values.std(axis=0) / np.sqrt(len(values))
    assert (np.abs(values.mean(axis=0) - expected) <= 5 * errors + 1e-12).all()


def assert_moments(values, mean, variance, correlation):
    assert_mean(values, mean)
    scaled = (values - mean) / np.sqrt(variance)
    for gene in range(len(correlation)):
        assert_mean(scaled * scaled[:, [gene]], correlation[gene])


@pytest.mark.parametrize("cell_type", [0, 1])
@pytest.mark.parametrize("structure", ["ma1", "ar1"])
def test_the_papers_design(structure, cell_type):
    cohort = chain_cohort(structure, SAMPLES, 30, seed=cell_type)
    variance = np.exp([8] * 20 + [8 - cell_type] * 10)
    scale = np.sqrt(variance / 200 + 1 / 4) - 1 / 2
    distance = np.abs(np.subtract.outer(range(10), range(10)))
    shared = np.where(distance == 1, 0.5, 0) if structure == "ma1" else 0.9**distance
    correlation, chain = np.zeros((30, 30)), slice(10 * cell_type, 10 * cell_type + 10)
    correlation[chain, chain] = shared / (1 + 1 / scale[0])
    np.fill_diagonal(correlation, 1)
    assert round(correlation[chain, chain][0, 1], 2) == {"ma1": 0.39, "ar1": 0.70}[structure]
    np.testing.assert_allclose(cohort.truth().correlation()[cell_type], correlation)
    assert_moments(pure(cohort, cell_type), 200 * scale, variance, correlation)


def test_the_papers_types_mix_by_beta_proportions():
    cohort = chain_cohort("ma1", SAMPLES, 9, seed=2)
    assert stats.kstest(cohort.proportions[:, 0], stats.beta(2, 1).cdf).pvalue > 1e-3
    residual = cohort.expression() - cohort.proportions @ cohort.mean
    assert_mean(residual**2 / (cohort.proportions**2 @ cohort.variance), 1)


@pytest.mark.parametrize("heavy_tails", [False, True])
def test_the_realistic_design(heavy_tails):
    cohort = realistic_cohort(PROFILES, 2 * SAMPLES, 3, groups=2, heavy_tails=heavy_tails)
    counts, mean = pure(cohort, 0), 30e6 * PROFILES.shares[0]
    for group in range(2):
        truth = cohort.truth(group)
        variance = (truth.variation[0] * mean) ** 2
        kept = np.sqrt(variance / (variance + mean))  # Counting noise adds the mean.
        correlation = truth.correlation()[0] * np.outer(kept, kept)
        np.fill_diagonal(correlation, 1)
        assert_moments(counts[cohort.group == group], mean, variance + mean, correlation)
    logs = np.log(counts[:, mean > 1e5])
    np.testing.assert_allclose(logs.std(axis=0), cohort.spread[0, mean > 1e5], rtol=0.04)
    assert (np.median(stats.kurtosis(logs)) > 2) == heavy_tails


def test_realistic_modules_and_proportions():
    profiles = synthetic_profiles(4000, 5, seed=0)
    cohort = realistic_cohort(profiles, SAMPLES, 0)
    abundance = np.array([0.48, 0.21, 0.18, 0.08, 0.05])
    assert_mean(cohort.proportions, abundance)
    assert_mean((cohort.proportions - abundance) ** 2, abundance * (1 - abundance) / 21)
    part = profiles.shares / profiles.shares.sum(axis=0)
    for module, loading, own in zip(cohort.module, cohort.loading[0], part, strict=True):
        assert np.bincount(module + 1).tolist() == [3000] + [200] * 5
        assert own[module >= 0].mean() > 1.5 * own[module < 0].mean()
        assert 0.55 <= np.abs(loading[module >= 0]).min() < np.abs(loading).max() <= 0.9
        assert 0.2 < (loading[module >= 0] < 0).mean() < 0.3
    assert not np.triu(realistic_cohort(PROFILES, 9, 0, modules=0).truth().correlation(), 1).any()


def test_cases_lack_one_module_and_some_of_the_first_type():
    cohort = realistic_cohort(PROFILES, SAMPLES, 4, groups=2)
    control, case = (cohort.truth(group).correlation() for group in range(2))
    lost = np.outer(cohort.module[0] == 0, cohort.module[0] == 0) & ~np.eye(60, dtype=bool)
    assert control[0][lost].all() and not case[0][lost].any()
    np.testing.assert_allclose(case[:, ~lost], control[:, ~lost])
    first = cohort.proportions[:, 0]
    assert first[1::2].mean() / first[::2].mean() == pytest.approx(0.7, abs=0.01)


def test_batches_and_depth_multiply_the_mixture():
    cohort = realistic_cohort(PROFILES, SAMPLES, 5, batches=3, depth_spread=0.2, pure_samples=6)
    expected = cohort.proportions @ cohort.mean * cohort.batch_factor[cohort.batch]
    assert_mean(cohort.expression() / expected / cohort.depth[:, None], 1)
    assert np.log(cohort.batch_factor).std() == pytest.approx(0.3, abs=0.05)
    assert np.log(cohort.depth).std() == pytest.approx(0.2, abs=0.01)
    assert (cohort.proportions == 1).sum(axis=0).tolist() == [2, 2, 2]


def test_outlier_samples_are_the_noisiest():
    cohort = realistic_cohort(PROFILES, 200, 6, outlier_samples=4)
    noise = np.log(cohort.expression() / (cohort.proportions @ cohort.mean)).std(axis=1)
    assert set(np.argsort(noise)[-4:]) == set(np.flatnonzero(cohort.is_outlier))


def test_mixtures_are_multinomial():
    bias = gamma_bias("gamma3", 60, seed=0)
    cohort = mixtures(PROFILES.biased(bias), 5000, 0, {"type_2": (0.1, 0.3), "type_3": (0, 0.5)})
    counts, shares = cohort.expression(), PROFILES.shares * bias
    reads = counts.sum(axis=1, keepdims=True)
    assert stats.kstest(reads[:, 0], stats.uniform(8e6, 4e6).cdf).pvalue > 1e-3
    assert stats.kstest(cohort.proportions[:, 1], stats.uniform(0.1, 0.2).cdf).pvalue > 1e-3
    np.testing.assert_allclose(cohort.proportions.sum(axis=1), 1)
    chance = cohort.proportions @ (shares / shares.sum(axis=1, keepdims=True))
    scaled = (counts - reads * chance) / np.sqrt(reads * chance * (1 - chance))
    assert_mean(scaled, 0)
    assert_mean(scaled**2, 1)


@pytest.mark.parametrize(
    ("name", "shape", "rate"), [("gamma1", 0.25, 0.025), ("gamma2", 0.75, 0.25), ("gamma3", 1, 0.5)]
)
def test_gamma_biases(name, shape, rate):
    drawn = np.expm1(np.log(2) * gamma_bias(name, SAMPLES, seed=1))
    assert stats.kstest(drawn, stats.gamma(shape, scale=1 / rate).cdf).pvalue > 1e-3


@given(st.integers(1, 64))
def test_default_ranges_leave_room_for_the_first_type(types):
    ranges = default_ranges(numbered("type", types))
    assert len(ranges) == types - 1
    assert sum(high for _, high in ranges.values()) < 1


def test_nuclei_follow_their_subjects_profiles():
    cells = nuclei(PROFILES, cells=4000, subjects=200, reads=3000, seed=0)
    counts = np.vstack([cells.counts(block).toarray() for block in range(cells.blocks)])
    np.testing.assert_array_equal(counts.sum(axis=1), cells.reads)
    totals = np.zeros((200, 3, 60))
    np.add.at(totals, (cells.subject, cells.cell_type), counts)
    ratios = totals[:, 0] / totals[:, 0].sum(axis=1, keepdims=True) / PROFILES.shares[0]
    common = ratios[:, PROFILES.shares[0] > 0.005]
    np.testing.assert_allclose(common.mean(axis=0), 1, atol=0.1)
    assert np.median(np.log(common).std(axis=0)) == pytest.approx(0.25, abs=0.04)


@pytest.mark.parametrize(
    "make",
    [
        lambda seed: chain_cohort("ar1", 100, 12, seed),
        lambda seed: mixtures(PROFILES, 100, seed),
        lambda seed: realistic_cohort(PROFILES, 100, seed, heavy_tails=True, outlier_samples=9),
    ],
)
@given(cuts=st.sets(st.integers(1, 99), max_size=4))
def test_any_chunking_gives_the_same_data(make, cuts):
    ends = [0, *sorted(cuts), 100]
    parts = [make(7).expression(slice(a, b)) for a, b in itertools.pairwise(ends)]
    np.testing.assert_array_equal(np.vstack(parts), make(7).expression())
    assert (np.vstack(parts) != make(8).expression()).mean() > 0.9

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from detrem_dask.bmind import bmind_math
from tests.support import NETWORK, cli, opened, table


def errors_against_r(name, mean, sd, cell_types, genes, samples):
    """The RMS error of the means, and the relative one of the standard deviations."""
    expected = pd.read_csv(NETWORK / "expected" / name, sep="\t")
    places = tuple(
        [list(labels).index(label) for label in expected[key]]
        for key, labels in (("cell_type", cell_types), ("gene", genes), ("sample", samples))
    )
    errors = mean[places] - expected["mean"], sd[places] / expected["sd"] - 1
    return [np.sqrt(np.mean(error**2)) for error in errors]


def test_the_command_matches_r_with_default_priors(tmp_path):
    inputs = "--bulk", NETWORK / "bulk.tsv", "--proportions", NETWORK / "proportions.tsv"
    assert cli("expression", *inputs, "--normalize", "none", "--out", tmp_path) == 0
    result = opened(tmp_path / "expression.zarr")
    names = "expression", "standard_deviation", "cell_type", "gene", "sample"
    mean_error, sd_error = errors_against_r("bmind.tsv.gz", *(result[n].values for n in names))
    assert mean_error < 0.03
    assert sd_error < 0.10
    assert result.converged.all()


def test_matches_r_with_a_prior_so_tight_that_the_noise_matters():
    """The fixture is MIND's sampler with this prior, for 5,300 draws."""
    bulk = table(NETWORK / "bulk.tsv").loc[["G0000", "G0011"]]
    proportions = table(NETWORK / "proportions.tsv").loc[bulk.columns]
    x = bmind_math.log_scale(bulk.to_numpy())
    covariance = np.array([[0.05, 0.01, 0], [0.01, 0.08, -0.02], [0, -0.02, 0.03]])
    prior = bmind_math.Prior(x.mean(axis=1)[:, None] + [0.5, 0, -1], np.stack([covariance] * 2))
    fit = bmind_math.fit_bmind(x, proportions.to_numpy(), prior)
    mean_error, sd_error = errors_against_r(
        "bmind_informative.tsv.gz", fit.mean, fit.sd, proportions.columns, bulk.index, bulk.columns
    )
    assert mean_error < 0.03
    assert sd_error < 0.10


@given(st.integers(0, 1000), st.integers(1, 6), st.integers(8, 150), st.floats(-3, 10))
def test_any_counts_converge_and_no_gene_affects_another(seed, types, samples, level):
    generator = np.random.default_rng(seed)
    proportions = generator.dirichlet(np.full(types, 0.5), samples)
    rates = np.exp(
        generator.normal(level, 2, (5, 1, types)) + generator.normal(size=(5, samples, types))
    )
    x = bmind_math.log_scale(generator.poisson((rates * proportions).sum(axis=2)))
    fit, alone = bmind_math.fit_bmind(x, proportions), bmind_math.fit_bmind(x[2:3], proportions)
    assert fit.converged.all()
    assert (fit.mean >= 0).all()
    assert (fit.sd > 0).all(axis=(0, 2)).tolist() == (np.ptp(x, axis=1) > 0).tolist()
    np.testing.assert_allclose(fit.mean[:, 2:3], alone.mean, atol=1e-3)


def test_reference_priors_use_the_subjects_that_have_both_types():
    generator = np.random.default_rng(0)
    profiles = np.exp(generator.normal(3, 1, (30, 3, 4)))
    weights = generator.uniform(1, 2, (30, 3)) * (generator.random((30, 3)) > 0.2)
    profiles[:, 1, 3] = 0
    prior = bmind_math.reference_prior(profiles, weights)
    for gene in range(3):
        logs = pd.DataFrame(np.log2(profiles[:, :, gene] + 1)).where(weights > 0)
        np.testing.assert_allclose(prior.covariance[gene], logs.cov())
        pooled = np.average(profiles[:, :, gene], axis=0, weights=weights)
        np.testing.assert_allclose(prior.mean[gene], np.log2(pooled + 1))
    assert np.isnan(prior.mean[3]).all()


@pytest.mark.parametrize("subjects", [1, 3])
def test_no_more_subjects_than_types_give_no_prior(subjects):
    profiles = np.random.default_rng(0).uniform(1, 100, (subjects, 3, 20))
    assert np.isnan(bmind_math.reference_prior(profiles).mean).all()

"""--method svr on planted mixtures."""

import numpy as np
import pytest

import detrem_dask
from detrem_dask.deconvolution.signature_math import Profiles
from detrem_dask.deconvolution.svr import svr_math
from detrem_dask.deconvolution.svr.nu_svr_math import fit_nu_svr
from tests.deconvolution.planted import rmse, study


@pytest.fixture(scope="module")
def planted():
    return study(samples=8, bias_spread=0, subject_spread=0.05)


@pytest.mark.parametrize("kind", ["pseudobulk", "signature"])
def test_planted_mixtures_are_recovered(planted, kind):
    found = detrem_dask.deconvolve(planted.bulk, getattr(planted, kind), method="svr")
    assert rmse(found.cell_fraction, planted.cells) < 0.015
    assert rmse(found.rna_fraction, planted.rna) < 0.015


def test_outlier_genes_mislead_least_squares_and_not_svr(planted):
    is_wild = np.random.default_rng(0).random(planted.bulk.shape) < 0.05
    bulk = planted.bulk * np.where(is_wild, 20, 1)
    errors = {
        method: rmse(
            detrem_dask.deconvolve(bulk, planted.pseudobulk, method=method).rna_fraction,
            planted.rna,
        )
        for method in ("svr", "nnls")
    }
    assert errors["svr"] < 0.02 < 0.1 < errors["nnls"]


def test_the_signature_has_the_lowest_condition_number(planted):
    abundance = (planted.signature / planted.signature.sum()).to_numpy().T
    chosen = svr_math.choose_genes(Profiles(abundance, 0 * abundance, np.ones(4), np.ones(4, int)))
    rest = (abundance.sum(axis=0) - abundance) / 3
    ranked = np.argsort(-(abundance + 1e-6) / (rest + 1e-6), axis=1)
    sets = [np.unique(ranked[:, :count]) for count in range(50, 201)]
    best = min(sets, key=lambda genes: np.linalg.cond(abundance[:, genes]))
    np.testing.assert_array_equal(chosen, best)


def test_an_empty_sample_is_not_fitted(planted):
    bulk = planted.bulk.iloc[:, :1].assign(empty=0)
    found = detrem_dask.deconvolve(bulk, planted.signature, method="svr")
    assert found.status.values.tolist() == ["converged", "not fitted"]


@pytest.mark.parametrize("nu", svr_math.NUS)
def test_the_solver_agrees_with_libsvm(nu):
    svm = pytest.importorskip("sklearn.svm")
    generator = np.random.default_rng(0)
    design = generator.lognormal(0, 1, (5, 100))
    response = generator.dirichlet(np.ones(5)) @ design * generator.lognormal(0, 0.4, 100)
    expected = svm.NuSVR(nu=nu, kernel="linear", tol=1e-6).fit(design.T, response).coef_[0]
    np.testing.assert_allclose(fit_nu_svr(design, response, nu), expected, atol=1e-4)

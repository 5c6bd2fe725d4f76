"""--method robust against planted truth, and its reuse of a learned bias."""

import numpy as np
import pandas as pd
import pytest

import detrem_dask
from detrem_dask import InputError
from detrem_dask.data.cohort import CHUNKS
from tests.deconvolution.planted import rmse, study
from tests.support import DECONVOLUTION, cli, opened, saved, table


def fit(bulk, reference, **options):
    return detrem_dask.deconvolve(bulk, reference, method="robust", **options)


@pytest.fixture(scope="module")
def planted():
    return study()


@pytest.fixture(scope="module")
def result(planted):
    return fit(planted.bulk, planted.pseudobulk)


def test_it_halves_detrems_error_under_bias(planted, result):
    usual = detrem_dask.deconvolve(planted.bulk, planted.pseudobulk, method="detrem")
    for name, truth in (("cell_fraction", planted.cells), ("rna_fraction", planted.rna)):
        assert rmse(result[name], truth) < min(0.025, rmse(usual[name], truth) / 2)


def test_it_learns_the_planted_bias(planted, result):
    error = np.log(result.gene_bias.to_pandas() / planted.bias)
    assert error.std() < 0.15 * np.log(planted.bias).std()


def test_a_signature_serves_as_the_reference(planted):
    assert rmse(fit(planted.bulk, planted.signature).cell_fraction, planted.cells) < 0.025


def test_single_cells_serve_as_the_reference():
    bulk, cells = DECONVOLUTION / "bulk.tsv", DECONVOLUTION / "reference.h5ad"
    truth = table(DECONVOLUTION / "truth.tsv")
    usual = detrem_dask.deconvolve(bulk, cells, method="detrem")
    assert rmse(fit(bulk, cells).cell_fraction, truth) < rmse(usual.cell_fraction, truth)


def test_exact_mixtures_are_recovered_with_their_zeros(planted):
    truth = planted.cells.copy()
    truth.iloc[:4] = np.eye(4)
    found = fit(planted.signature @ truth.T, planted.signature)
    np.testing.assert_allclose(found.cell_fraction, truth, atol=1e-3)


def test_one_sample_is_fitted_alone(planted):
    found = fit(planted.bulk.iloc[:, :1], planted.pseudobulk)
    assert rmse(found.cell_fraction, planted.cells[:1]) < 0.05
    assert (found.cell_fraction_upper - found.cell_fraction_lower > 0.02).all()


def test_copies_of_one_sample_get_its_own_fit(planted):
    alone = fit(planted.bulk.iloc[:, :1], planted.signature)
    copies = pd.DataFrame(dict.fromkeys("xyz", planted.bulk.iloc[:, 0]))
    found = fit(copies, planted.signature)
    np.testing.assert_allclose(found.cell_fraction, alone.cell_fraction[[0, 0, 0]], atol=0.01)


def test_wild_genes_do_not_sway_a_sample(planted, result):
    bulk = planted.bulk.copy()
    bulk.iloc[:400:20, 0] *= 50  # Markers of the first type
    found = fit(bulk, planted.pseudobulk)
    np.testing.assert_allclose(found.cell_fraction[0], result.cell_fraction[0], atol=0.03)


def test_chunks_depth_and_empty_samples_do_not_matter(planted, result, monkeypatch):
    monkeypatch.setitem(CHUNKS, "sample", 16)
    bulk = (planted.bulk * np.geomspace(1, 100, 40)).assign(empty=0)
    found = fit(bulk, planted.pseudobulk)
    for name in ("cell_fraction", "rna_fraction_lower", "cell_fraction_upper"):
        np.testing.assert_allclose(found[name][:-1], result[name], atol=1e-7)
        assert found[name][-1].isnull().all()
    assert found.status[-1] == "not fitted"


def test_a_reused_bias_gives_a_sample_its_fit_in_the_cohort(planted, result):
    found = fit(planted.bulk.iloc[:, [7]], planted.pseudobulk, bias=result)
    for name in ("cell_fraction", "rna_fraction", "rna_fraction_lower", "cell_fraction_upper"):
        np.testing.assert_allclose(found[name][0], result[name][7], atol=1e-10)


def test_new_samples_reuse_a_folder_even_without_some_genes(planted, tmp_path):
    common = ["deconvolve", "--method", "robust", "--reference"]
    common.append(saved(planted.signature, tmp_path / "signature.tsv"))
    old = saved(planted.bulk.iloc[:, :30], tmp_path / "old.tsv")
    new = saved(planted.bulk.iloc[50:, 30:], tmp_path / "new.tsv")
    assert cli(*common, "--bulk", old, "--out", tmp_path / "old") == 0
    assert cli(*common, "--bulk", new, "--bias", tmp_path / "old", "--out", tmp_path / "new") == 0
    found = opened(tmp_path / "new" / "deconvolution.zarr")
    assert rmse(found.cell_fraction, planted.cells[30:]) < 0.025
    assert rmse(found.rna_fraction, planted.rna[30:]) < 0.025
    checks = table(tmp_path / "new" / "sample_checks.tsv")
    for name in ("status", "fit_score", "outlier", "r_squared"):
        np.testing.assert_array_equal(checks[name], found[name])
    upper = found.rna_fraction_upper.sel(cell_type="c")
    np.testing.assert_array_equal(checks["rna_fraction_upper:c"], upper)


def test_a_bias_that_does_not_apply_is_refused(planted, result):
    with pytest.raises(InputError, match="another reference"):
        fit(planted.bulk, planted.signature, bias=result)
    with pytest.raises(InputError, match="markers of `bias`"):
        fit(planted.bulk[350:], planted.pseudobulk, bias=result)
    with pytest.raises(InputError, match="not made with method='robust'"):
        fit(
            planted.bulk,
            planted.signature,
            bias=detrem_dask.deconvolve(planted.bulk, planted.signature, method="detrem"),
        )


@pytest.mark.parametrize("types", [["a"], ["a", "d"]])
def test_few_types_and_few_genes(planted, types):
    truth = planted.cells[types].div(planted.cells[types].sum(axis=1), axis=0)
    signature = 100 * planted.signature[types][:24]
    found = fit(signature @ truth.T, signature)
    assert rmse(found.cell_fraction, truth) < 0.01
    assert np.isfinite(found.cell_fraction_upper).all()


def test_intervals_hold_the_truth_of_new_subjects():
    holds, widths = [], []
    for seed in range(8):
        planted = study(samples=20, subject_spread=0.3, seed=seed)
        found = fit(planted.bulk, planted.pseudobulk)
        for name, truth in (("cell_fraction", planted.cells), ("rna_fraction", planted.rna)):
            lower, upper = found[f"{name}_lower"].values, found[f"{name}_upper"].values
            assert ((lower >= 0) & (lower <= found[name]) & (found[name] <= upper)).all()
            holds.append((lower <= truth.values) & (truth.values <= upper))
            widths.append(upper - lower)
    assert 0.85 <= np.mean(holds) <= 0.97
    assert np.mean(widths) < 0.1


def test_intervals_widen_with_the_bias():
    fits = (fit(p.bulk[["s000"]], p.signature) for p in (study(1, 0.2), study(1, 1.5)))
    slight, strong = ((f.rna_fraction_upper - f.rna_fraction_lower).mean() for f in fits)
    assert strong > 1.5 * slight

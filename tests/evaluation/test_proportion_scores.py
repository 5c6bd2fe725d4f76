import numpy as np
import pandas as pd
import pytest
from scipy import stats

import detrem_dask
from detrem_dask.errors import InputError
from detrem_dask.evaluation.proportion_scores import score_proportions
from tests.support import DECONVOLUTION, cli, saved, table

GENERATOR = np.random.default_rng(0)
SAMPLES = [f"s{i}" for i in range(30)]
TRUTH = pd.DataFrame(GENERATOR.dirichlet([4, 3, 2], 30), SAMPLES, ["a", "b", "c"])
ESTIMATE = (TRUTH + GENERATOR.normal(-0.1, 0.1, TRUTH.shape)).clip(lower=0)
ESTIMATE = ESTIMATE.div(ESTIMATE.sum(axis=1), axis=0)


def oracle(x, y):
    """Lin's own definition of the CCC: squared error, over what it would be by chance."""
    error = np.mean((x - y) ** 2)
    ccc = 1 - error / np.mean(np.subtract.outer(x, y) ** 2)
    return [ccc, stats.pearsonr(x, y).statistic, np.sqrt(error), np.mean(x == 0)]


def test_scores_by_type_and_overall():
    scores = score_proportions(ESTIMATE.values, TRUTH.values, list(TRUTH))
    by_type = [oracle(ESTIMATE[name].values, TRUTH[name].values) for name in TRUTH]
    pooled = oracle(ESTIMATE.values.ravel(), TRUTH.values.ravel())
    np.testing.assert_allclose(scores.iloc[:, :4], [*by_type, np.mean(by_type, axis=0), pooled])
    assert scores.loc["c", "zero_share"] > 0


def test_a_type_that_is_never_found_counts_against_the_mean():
    scores = score_proportions(ESTIMATE.values * [1, 1, 0], TRUTH.values, list(TRUTH))
    assert scores.loc["c", "ccc"] == 0 and np.isnan(scores.loc["c", "pearson"])
    assert scores.loc["(mean)", "ccc"] == pytest.approx(scores["ccc"].iloc[:2].sum() / 3)


def test_tables_meet_by_name_in_any_order_and_unit(tmp_path):
    estimate = ESTIMATE.assign(a=ESTIMATE["a"] / 4, a2=ESTIMATE["a"] * 0.75, other=1) / 2
    truth = 100 * TRUTH.iloc[:4:-1, ::-1]
    paths = saved(estimate, tmp_path / "tool.tsv"), "--truth", saved(truth, tmp_path / "flow.tsv")
    assert cli("evaluate", *paths, "--merge-types", "a=a|a2", "--out", tmp_path) == 0
    expected = score_proportions(ESTIMATE.values[5:], TRUTH.values[5:], list(TRUTH))
    np.testing.assert_allclose(table(tmp_path / "proportion_scores.tsv"), expected)


def test_stains_are_scaled_and_zeros_counted_apart(tmp_path):
    stains = pd.DataFrame({"ab": 50 + 9 * (TRUTH["a"] + TRUTH["b"]), "c": 7 * TRUTH["c"]})
    stains.iloc[0, 1] = np.nan
    path = saved(stains.assign(notes="fine"), tmp_path / "stains.tsv")
    scores = detrem_dask.evaluate(ESTIMATE, stains=path, merge_types="ab=a|b")
    own, stain = ESTIMATE["c"].iloc[1:], stains["c"].iloc[1:]
    line = stats.linregress(((stain - stain.min()) / np.ptp(stain))[own > 0], own[own > 0])
    expected = [line.rvalue, line.slope, own.corr(stain), (own == 0).mean(), 29]
    np.testing.assert_allclose(scores.loc["c"], expected)
    assert scores.loc["ab", "pearson"] == pytest.approx((1 - ESTIMATE["c"]).corr(stains["ab"]))


def test_marker_genes_are_taken_free_of_depth():
    depth = GENERATOR.uniform(1e3, 1e5, 30)
    bulk = TRUTH.mul(depth, axis=0).set_axis(["A", "B", "C"], axis=1).T
    scores = detrem_dask.evaluate(ESTIMATE, marker_genes="a=A,c=C", bulk=bulk)
    np.testing.assert_allclose(scores["pearson"].iloc[:2], ESTIMATE.corrwith(TRUTH)[["a", "c"]])


def test_our_two_kinds_of_fraction_are_never_confused(tmp_path):
    reference = DECONVOLUTION / "reference.h5ad"
    detrem_dask.simulate_bulk(tmp_path / "truth", reference=reference, sample_count=8)
    detrem_dask.deconvolve(tmp_path / "truth/cohort.zarr", reference, out=tmp_path)
    known = tmp_path / "truth/true_rna_fractions.tsv"
    rna = detrem_dask.evaluate(table(tmp_path / "rna_fractions.tsv"), truth=table(known))
    for truth in (tmp_path / "truth", known):
        np.testing.assert_allclose(detrem_dask.evaluate(tmp_path, truth=truth), rna)
        with pytest.raises(InputError, match="shares of RNA"):
            detrem_dask.evaluate(tmp_path / "cell_fractions.tsv", truth=truth)
    both = detrem_dask.evaluate(tmp_path, truth=table(known))
    np.testing.assert_allclose(both.loc["rna"], rna)
    assert not np.allclose(both.loc["cell"], rna)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Give one of"),
        ({"truth": "absent.tsv"}, "does not exist"),
        ({"truth": TRUTH.add_prefix("x")}, "`merge_types`"),
        ({"truth": TRUTH.add_prefix("x", axis=0)}, "sample"),
        ({"truth": TRUTH, "cell_types": "a"}, "`stains`"),
        ({"truth": TRUTH, "roc": True}, "roc=True applies only"),
        ({"stains": TRUTH.assign(a="strong")}, "finite numbers"),
        ({"marker_genes": "a=A"}, "`bulk`"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(InputError, match=message):
        detrem_dask.evaluate(ESTIMATE, **options)


def test_detrems_known_error_on_blood(real_data):
    blood = real_data / "blood"
    fit = detrem_dask.deconvolve(
        blood / "hoek_bulk.tsv.gz", blood / "reference_kang.h5ad", method="detrem"
    )
    scores = detrem_dask.evaluate(fit, truth=blood / "hoek_truth.csv", merge_types="T=CD4T|CD8T")
    assert scores.loc[("cell", "(pooled)"), "rmse"] == pytest.approx(0.084, abs=5e-4)

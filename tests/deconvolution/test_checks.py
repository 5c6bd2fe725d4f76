"""Marker selection, and the checks that need no truth."""

import numpy as np
import pytest

import detrem_dask
from detrem_dask import InputError
from detrem_dask.deconvolution import check_math
from detrem_dask.deconvolution.marker_math import mean_ratio_markers
from tests.deconvolution.planted import rmse, study

METHODS = ["detrem", "music", "nnls", "scdc", "svr", "robust"]


@pytest.fixture(scope="module")
def planted():
    return study(samples=10, bias_spread=0.3)


def test_markers_are_ranked_by_the_ratio_to_the_next_type():
    abundance = np.array(
        [
            [90, 50, 40, 1, 9, 0.01, 0],
            [80, 5, 0, 30, 10, 0, 0],
            [0, 5, 20, 2, 11, 0, 0],
        ]
    )
    assert mean_ratio_markers(abundance, 1).tolist() == [1, 3, 4]
    # A stray count has an infinite ratio, and still ranks below a real difference.
    assert mean_ratio_markers(abundance, 3).tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("method", METHODS)
def test_every_method_takes_top_markers_and_flags_a_foreign_sample(planted, method, caplog):
    foreign = np.random.default_rng(0).permutation(planted.bulk["s000"])
    bulk = planted.bulk.assign(foreign=foreign)
    found = detrem_dask.deconvolve(bulk, planted.pseudobulk, method=method, top_markers=30)
    used = found.gene[found.marker_spread.notnull()] if method == "robust" else found.gene
    assert len(used) == 120
    assert max(used.values) < "g0400"
    assert rmse(found.rna_fraction, planted.rna) < 0.1
    assert found.outlier.values.tolist() == [False] * 10 + [True]
    assert found.fit_score[:10].min() > 0.8
    assert "flagged as outliers ('foreign')" in caplog.text


def test_the_fit_score_and_the_share_of_zeros_follow_their_definitions(planted):
    cells = planted.cells.copy()
    cells.iloc[:6, 3] = 0
    bulk = (planted.signature @ cells.T).mul(planted.bias, axis=0).assign(empty=0)
    found = detrem_dask.deconvolve(bulk, planted.signature, method="nnls")
    zeros = (found.cell_fraction[:10] == 0).mean("sample")
    assert zeros[3] > 0
    np.testing.assert_allclose(found.zero_share, zeros)
    markers = found.gene.values[mean_ratio_markers((found.signature / found.cell_size).values, 50)]
    for sample in ("s000", "s009"):
        mixture = planted.signature @ found.cell_fraction.sel(sample=sample).to_pandas()
        logs = [np.log(v[markers] / v[markers].mean() + 0.01) for v in (bulk[sample], mixture)]
        assert found.fit_score.sel(sample=sample) == pytest.approx(np.corrcoef(*logs)[0, 1])


@pytest.mark.parametrize(
    ("scores", "flagged"),
    [
        ([0.9, 0.91, 0.9, 0.89, 0.9, 0.8], []),
        ([0.9, 0.91, 0.9, 0.89, 0.9, 0.6], [5]),
        ([0.9, 0.6], []),
        ([0.1, np.nan, 0.5], [0, 1]),
    ],
)
def test_outliers(scores, flagged):
    assert np.flatnonzero(check_math.outliers(np.array(scores))).tolist() == flagged


@pytest.mark.parametrize("method", ["detrem", "scdc", "robust"])
def test_held_out_scores_leave_the_fit_alone(planted, method):
    reference = planted.pseudobulk[:12].copy()
    found = detrem_dask.deconvolve(planted.bulk, reference, method=method, held_out=True)
    plain = detrem_dask.deconvolve(planted.bulk, reference, method=method)
    np.testing.assert_array_equal(found.cell_fraction, plain.cell_fraction)
    assert ((found.held_out_rmse > 0) & (found.held_out_rmse < 0.05)).all()
    assert (found.held_out_pearson > 0.95).all()


def test_held_out_subjects_are_not_in_the_reference(planted):
    """With two types' labels swapped in one of two subjects, those types must come out wrong."""
    reference = planted.pseudobulk[:8].copy()
    reference.obs["cell_type"] = list("abcdbacd")
    found = detrem_dask.deconvolve(planted.bulk, reference, method="nnls", held_out=True)
    errors = found.held_out_rmse.to_pandas()
    assert errors[["a", "b"]].min() > 0.2
    assert errors[["c", "d"]].max() < errors[["a", "b"]].min() / 3


def test_a_signature_has_no_subjects_to_hold_out(planted):
    with pytest.raises(InputError, match="held_out=True needs"):
        detrem_dask.deconvolve(planted.bulk, planted.signature, held_out=True)

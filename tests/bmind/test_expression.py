import numpy as np
import pandas as pd
import pytest

import detrem_dask
from detrem_dask.bmind import bmind_math
from detrem_dask.errors import InputError
from tests.bmind.cells import reference_cells, summed
from tests.support import cli, mixture, opened, saved


def test_reference_priors_follow_names_and_other_genes_get_the_default():
    bulk, proportions = mixture()
    proportions = proportions[["t2", "t0"]].div(proportions[["t2", "t0"]].sum(axis=1), axis=0)
    cells = reference_cells()[:, 25::-1].copy()
    result = detrem_dask.expression(bulk, proportions, reference=cells, normalize="cpm")
    counts = np.stack([summed(cells).loc[k, bulk.index[:26]] for k in proportions], axis=1)
    library = counts.sum(axis=2)
    prior = bmind_math.reference_prior(1e6 * counts / library[:, :, None], library)
    x, shares = np.log2(1e6 * bulk / bulk.sum() + 1).to_numpy(), proportions.to_numpy()
    fits = bmind_math.fit_bmind(x[:26], shares, prior), bmind_math.fit_bmind(x[26:], shares)
    assert result.reference_prior.values.tolist() == [True] * 26 + [False] * 4
    np.testing.assert_allclose(result.expression, np.hstack([f.mean for f in fits]), atol=1e-3)


def test_depth_is_removed_and_the_unit_is_counts_per_million():
    bulk, proportions = mixture(samples=30, genes=2000)
    genes = list(bulk.index[100:120])
    depth = np.random.default_rng(0).uniform(5, 50, 30)
    result = detrem_dask.expression(bulk * depth, proportions, genes=genes)
    mixed = np.einsum("kgs,sk->gs", result.expression, proportions)
    assert np.abs(mixed - np.log2(1e6 * bulk / bulk.sum() + 1).loc[genes]).mean(axis=None) < 0.05


def test_constant_genes_are_flagged_and_absent_types_left_out():
    bulk, proportions = mixture()
    bulk.iloc[0], bulk.iloc[1] = 0.0, 7.0
    result = detrem_dask.expression(bulk, proportions.assign(absent=0.0))
    assert result.cell_type.values.tolist() == ["t0", "t1", "t2"]
    assert result.estimable.values.tolist() == [False, False] + [True] * 28
    assert (result.expression[:, 1] == 3).all()
    assert (result.standard_deviation[:, :2] == 0).all()


def test_a_lost_block_is_the_only_one_fitted_again(tmp_path):
    bulk, proportions = mixture(samples=20, genes=1100)
    command = "expression", "--bulk", saved(bulk, tmp_path / "b.tsv"), "--out", tmp_path / "out"
    command += "--proportions", saved(proportions, tmp_path / "p.tsv")
    assert cli(*command, "--dry-run") == 0
    assert not (tmp_path / "out").exists()
    assert cli(*command, "--workers", 1) == 0
    store = tmp_path / "out" / "expression.zarr"
    before, other = opened(store), store / "expression/c/0/0/0"
    written = other.stat().st_mtime_ns
    (store / "expression/c/0/1/0").unlink()
    assert cli(*command) == 0
    assert opened(store).identical(before)
    assert other.stat().st_mtime_ns == written


@pytest.mark.parametrize(
    ("reference", "options", "message"),
    [
        (reference_cells(), {"normalize": "auto"}, "counts per million"),
        (reference_cells(subjects=3), {}, "more subjects than types"),
        (reference_cells(), {"merge_types": ["both=t1|t2"]}, "unknown type 't1'"),
        (pd.DataFrame(summed(reference_cells()).groupby("cell_type").sum().T), {}, "signature"),
        (None, {"merge_types": ["both=t1|t2"]}, "`reference`"),
    ],
)
def test_priors_that_cannot_work_are_refused(reference, options, message):
    with pytest.raises(InputError, match=message):
        detrem_dask.expression(*mixture(), reference=reference, **{"normalize": "cpm", **options})

"""Calibration by samples with measured fractions."""

import numpy as np
import pytest

import detrem_dask
from detrem_dask import InputError
from tests.deconvolution.planted import rmse, study
from tests.support import cli, opened, saved


@pytest.fixture(scope="module")
def planted():
    return study(samples=16)


@pytest.fixture(scope="module")
def signature(planted):
    """Without cell sizes, so that its cell fractions are far off."""
    return 1e6 * planted.signature / planted.signature.sum()


@pytest.fixture(scope="module")
def calibrated(planted, signature):
    return detrem_dask.deconvolve(planted.bulk, signature, known_fractions=planted.cells[:3])


def test_three_samples_mend_the_others_cells_and_spare_their_rna(planted, signature, calibrated):
    plain, others = detrem_dask.deconvolve(planted.bulk, signature), planted.cells[3:]
    assert rmse(calibrated.cell_fraction, others) < rmse(plain.cell_fraction, others) / 2
    assert rmse(calibrated.rna_fraction, planted.rna) < 0.04
    assert not calibrated.attrs["cell_fractions_are_rna_fractions"]
    np.testing.assert_allclose(calibrated.fit_score, plain.fit_score)
    assert (calibrated.cell_fraction_lower <= calibrated.cell_fraction).all()


def test_later_samples_reuse_the_calibration(planted, signature, calibrated):
    found = detrem_dask.deconvolve(planted.bulk.iloc[:, [9]], signature, bias=calibrated)
    for name in ("cell_fraction", "rna_fraction"):
        np.testing.assert_allclose(found[name][0], calibrated[name][9], atol=1e-10)


def test_a_table_may_have_percentages_sums_and_strangers(planted, signature, tmp_path, capsys):
    cells = planted.cells[:4]
    known = 100 * cells[["a", "b"]].assign(**{"C+d": cells["c"] + cells["d"], "debris": 0.1})
    known.iloc[3, 0] = np.nan
    inputs = {"bulk": planted.bulk, "reference": signature, "known-fractions": known}
    flags = [x for n, v in inputs.items() for x in (f"--{n}", saved(v, tmp_path / f"{n}.tsv"))]
    assert cli("deconvolve", *flags, "--out", tmp_path) == 0
    log, found = capsys.readouterr().err, opened(tmp_path / "deconvolution.zarr")
    assert "has 'debris', which the reference lacks" in log and "left out: 's003'" in log
    assert found.attrs["known_samples"] == 3
    assert rmse(found.cell_fraction, planted.cells[["a", "b"]]) < 0.06


def test_a_table_that_cannot_calibrate_is_refused(planted, signature):
    for known, message in (
        (planted.cells[:3].set_axis(["x", "y", "z"]), "for 0 of the cohort's samples"),
        (planted.cells[:3].set_axis(["a", "x", "y", "z"], axis=1), "two or more of the types"),
    ):
        with pytest.raises(InputError, match=message):
            detrem_dask.deconvolve(planted.bulk, signature, known_fractions=known)

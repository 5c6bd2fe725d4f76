"""Several references in one run."""

import numpy as np
import pytest

import detrem_dask
from detrem_dask import InputError
from detrem_dask.deconvolution import ensemble_math
from tests.deconvolution.planted import rmse, shares, study
from tests.support import cli, opened, saved
from tests.survival.study import records


@pytest.fixture(scope="module")
def planted():
    return study(samples=12, bias_spread=0.5)


@pytest.fixture(scope="module")
def poor(planted):
    noise = np.random.default_rng(0).lognormal(0, 1.5, planted.signature.shape)
    return (planted.signature * noise)[100:]


def test_ratios_among_different_types_give_the_whole_composition():
    truth = np.random.default_rng(0).dirichlet(np.full(4, 5), 6)
    fractions = np.full((2, 6, 4), np.nan)
    fractions[0, :, :3], fractions[1, :, 1:] = shares(truth[:, :3]), shares(truth[:, 1:])
    found, _ = ensemble_math.joined(fractions, np.array([0.97, 0.03]))
    np.testing.assert_allclose(found, truth, atol=1e-8)


@pytest.mark.parametrize("method", ["robust", "music"])
def test_the_better_reference_outweighs_the_other(planted, poor, method):
    alone = [
        detrem_dask.deconvolve(planted.bulk, reference, method=method)
        for reference in (poor, planted.signature)
    ]
    both = detrem_dask.deconvolve(planted.bulk, [poor, planted.signature], method=method)
    assert both.reference_weight[1] > 0.9
    errors = [rmse(fit.cell_fraction, planted.cells) for fit in (*alone, both)]
    assert errors[2] < errors[1] + (errors[0] - errors[1]) / 10
    np.testing.assert_allclose(both.reference_rna_fraction, [fit.rna_fraction for fit in alone])
    np.testing.assert_allclose(both.signature, alone[1].signature, rtol=0.3)


def test_genes_types_and_sizes_are_reconciled(planted, tmp_path):
    """One reference lacks a type and some genes; the other lacks sizes, and spells in capitals."""
    first = planted.signature[["a", "b", "c"]][:1000]
    second = (1e6 * planted.signature / planted.signature.sum()).rename(columns={"a": "A"})
    third = planted.signature[["a", "d"]]
    references = [saved(r, tmp_path / f"{n}.tsv") for n, r in enumerate((first, second, third))]
    bulk = saved(planted.bulk.assign(empty=0), tmp_path / "bulk.tsv")
    flags = [x for reference in references for x in ("--reference", reference)]
    command = ["deconvolve", "--bulk", bulk, *flags, "--out", tmp_path / "out"]
    assert cli(*command) == 0
    found = opened(tmp_path / "out" / "deconvolution.zarr")
    assert found.cell_type.values.tolist() == list("abcd")
    assert rmse(found.cell_fraction, planted.cells) < 0.03
    assert rmse(found.rna_fraction, planted.rna) < 0.03
    assert (found.cell_fraction_lower[:-1] < found.cell_fraction[:-1]).all()
    assert found.status[-1] == "not fitted" and found.rna_fraction[-1].isnull().all()
    before = records(tmp_path / "out")
    assert cli(*command) == 0 and records(tmp_path / "out") == before
    assert cli("report", tmp_path / "out") == 0
    assert "Median fit score" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")


def test_each_reference_may_lack_a_type_of_the_other(planted):
    parts = [planted.signature.drop(columns=name) for name in "dc"]
    found = detrem_dask.deconvolve(planted.bulk, parts)
    assert rmse(found.cell_fraction, planted.cells) < 0.04
    profile = found.reference_profile.to_pandas().T
    assert np.log(profile).corrwith(np.log(planted.signature)).min() > 0.9


def test_two_names_for_the_same_cells_are_refused_until_merged(planted):
    references = [planted.signature, planted.signature.rename(columns={"d": "delta"})]
    with pytest.raises(InputError, match="counted twice"):
        detrem_dask.deconvolve(planted.bulk, references)
    found = detrem_dask.deconvolve(planted.bulk, references, merge_types="d=d|delta")
    assert rmse(found.cell_fraction, planted.cells) < 0.025
    with pytest.raises(InputError, match="no cell type in common"):
        detrem_dask.deconvolve(planted.bulk, [planted.signature, planted.signature.add_prefix("x")])

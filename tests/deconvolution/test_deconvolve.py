"""What `deconvolve` does with its options and with awkward cohorts."""

import anndata
import numpy as np
import pandas as pd
import pytest

import detrem_dask
from detrem_dask import InputError
from detrem_dask.data.cohort import CHUNKS
from tests.support import DECONVOLUTION, cli, mixture, opened, saved, table

REFERENCE = DECONVOLUTION / "reference.h5ad"
DETREM = ("--method", "detrem")


@pytest.fixture
def bulk():
    return table(DECONVOLUTION / "bulk.tsv")


def test_chunk_sizes_do_not_matter(bulk, monkeypatch):
    expected = detrem_dask.deconvolve(bulk, REFERENCE).cell_fraction
    monkeypatch.setitem(CHUNKS, "sample", 3)
    monkeypatch.setitem(CHUNKS, "gene", 101)
    found = detrem_dask.deconvolve(bulk, REFERENCE).cell_fraction
    np.testing.assert_allclose(found, expected, atol=1e-12)


def test_stores_equal_files_and_tables_keep_every_digit(tmp_path):
    cohort, reference = tmp_path / "cohort.zarr", tmp_path / "reference.zarr"
    assert cli("ingest", DECONVOLUTION / "bulk.tsv", "--out", cohort) == 0
    assert cli("reference", REFERENCE, "--out", reference) == 0
    assert (
        cli("deconvolve", "--bulk", cohort, "--reference", reference, *DETREM, "--out", tmp_path)
        == 0
    )
    expression = opened(cohort).expression.to_pandas().T
    np.testing.assert_array_equal(expression, table(DECONVOLUTION / "bulk.tsv"))
    expected = detrem_dask.deconvolve(DECONVOLUTION / "bulk.tsv", REFERENCE, method="detrem")
    np.testing.assert_array_equal(table(tmp_path / "rna_fractions.tsv"), expected.rna_fraction)
    rna = expected.cell_fraction * expected.signature.sum("gene")
    np.testing.assert_allclose(expected.rna_fraction, rna / rna.sum("cell_type"))


def test_a_stored_penalty_gives_one_sample_its_fit_in_the_cohort(bulk):
    cohort = detrem_dask.deconvolve(bulk, REFERENCE, method="detrem")
    alone = detrem_dask.deconvolve(bulk.iloc[:, [4]], REFERENCE, method="detrem")
    reusing = detrem_dask.deconvolve(bulk.iloc[:, [4]], REFERENCE, penalty=cohort)
    np.testing.assert_allclose(reusing.cell_fraction[0], cohort.cell_fraction[4], atol=1e-12)
    assert np.abs(alone.cell_fraction[0] - cohort.cell_fraction[4]).max() > 1e-4


def test_an_empty_sample_is_flagged_and_then_left_out(bulk, tmp_path, capsys):
    expected = detrem_dask.deconvolve(bulk, REFERENCE).cell_fraction
    common = ["--bulk", saved(bulk.assign(empty=0), tmp_path / "bulk.tsv"), "--out", tmp_path]
    assert cli("deconvolve", *common, "--reference", REFERENCE) == 0
    found = opened(tmp_path / "deconvolution.zarr")
    assert found.status.values.tolist() == ["converged"] * 16 + ["not fitted"]
    assert found.cell_fraction[-1].isnull().all()
    np.testing.assert_allclose(found.cell_fraction[:-1], expected, atol=1e-12)
    options = ["--method", "csnet", "--normalize", "cpm", "--threshold", 0.5, "--top-genes", 9]
    assert cli("network", *common, "--proportions", tmp_path / "rna_fractions.tsv", *options) == 0
    assert "Leaving out 1 samples" in capsys.readouterr().err


def test_a_type_in_one_subject_borrows_its_variance(bulk, caplog):
    cells = anndata.read_h5ad(REFERENCE)
    keep = (cells.obs.cell_type != "microglia") | (cells.obs.subject == "donor3")
    found = detrem_dask.deconvolve(bulk, cells[keep].copy(), method="detrem")
    assert "'microglia' from one subject only" in caplog.text
    dispersion = found.signature_variance / found.signature.where(found.signature > 0) ** 2
    own = dispersion.sel(cell_type="microglia")
    expected = dispersion.drop_sel(cell_type="microglia").median("cell_type").fillna(0)
    np.testing.assert_allclose(own[own.notnull()], expected[own.notnull()])


@pytest.mark.parametrize("method", ["detrem", "robust"])
def test_a_single_subject_works(bulk, method):
    cells = anndata.read_h5ad(REFERENCE)
    found = detrem_dask.deconvolve(bulk, cells[cells.obs.subject == "donor3"].copy(), method=method)
    np.testing.assert_allclose(found.cell_fraction.sum("cell_type"), 1)
    assert method == "robust" or (found.signature_variance == 0).all()


def test_similar_types_are_named_and_can_be_merged(bulk, caplog):
    cells = anndata.read_h5ad(REFERENCE)
    twins = cells[cells.obs.cell_type == "neuron"].copy()
    twins.obs["cell_type"] = "twin"
    both = anndata.concat([cells, twins], index_unique="-")
    detrem_dask.deconvolve(bulk, both)
    assert "'neuron' and 'twin' are nearly identical" in caplog.text
    merged = detrem_dask.deconvolve(bulk, both, method="music", merge_types="neuron=neuron|twin")
    expected = detrem_dask.deconvolve(bulk, cells, method="music").cell_fraction
    found = merged.cell_fraction.sel(cell_type=expected.cell_type)
    np.testing.assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize("is_rescaled", [False, True])
def test_a_signature_recovers_exact_mixtures(is_rescaled):
    generator = np.random.default_rng(0)
    signature = pd.DataFrame(generator.gamma(0.5, 400, (300, 3)) * [1, 2, 4], columns=list("abc"))
    signature.index = [f"g{i}" for i in range(300)]
    if is_rescaled:
        signature *= 1e6 / signature.sum()
    truth = pd.DataFrame(generator.dirichlet([2, 2, 2], 5), list("vwxyz"), list("abc"))
    found = detrem_dask.deconvolve(signature @ truth.T, signature, method="detrem")
    np.testing.assert_allclose(found.cell_fraction, truth, atol=1e-9)
    assert found.attrs["cell_fractions_are_rna_fractions"] == is_rescaled


def test_a_transposed_cohort_is_recognised_by_its_labels(bulk, tmp_path):
    found = detrem_dask.deconvolve(saved(bulk.T, tmp_path / "turned.tsv"), REFERENCE)
    expected = detrem_dask.deconvolve(bulk, REFERENCE)
    np.testing.assert_allclose(found.cell_fraction, expected.cell_fraction, atol=1e-12)


def test_an_unknown_type_gets_the_nearest_name(bulk):
    with pytest.raises(InputError, match="Did you mean 'neuron'"):
        detrem_dask.deconvolve(bulk, REFERENCE, cell_types=["neurons", "astrocyte"])


def test_robust_is_the_default_unless_an_option_belongs_to_the_published_methods(bulk):
    for options, method in (({}, "robust"), ({"variant": "c"}, "detrem")):
        found = detrem_dask.deconvolve(bulk, REFERENCE, **options)
        named = detrem_dask.deconvolve(bulk, REFERENCE, method=method, **options)
        np.testing.assert_array_equal(found.cell_fraction, named.cell_fraction)


def test_counted_cells_feed_a_network_given_their_sizes():
    expression, rna = mixture(60, 12, r=0.5)
    sizes = pd.Series(np.arange(1.0, rna.shape[1] + 1), rna.columns, name="size")
    cells = (rna / sizes).div((rna / sizes).sum(axis=1), axis=0)
    options = {"method": "csnet", "normalize": "none", "threshold": 0}
    found = detrem_dask.network(expression, cells, cell_sizes=sizes, **options)
    np.testing.assert_allclose(found.given_proportion, rna)

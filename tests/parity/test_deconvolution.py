"""Deconvolution against the outputs of the authors' R packages."""

import numpy as np
import pytest

import detrem_dask
from tests.support import DECONVOLUTION as DATA
from tests.support import cli, table

METHODS = {
    "detrem": {"method": "detrem"},
    "music": {"method": "music"},
    "nnls": {"method": "nnls"},
    "music_c": {"method": "music", "variant": "c"},
    "music_n": {"method": "music", "variant": "n"},
    "music_cn": {"method": "music", "variant": "cn"},
    "detrem_markers": {"method": "detrem", "markers": DATA / "markers.txt"},
    "detrem_cell_sizes": {"method": "detrem", "cell_sizes": DATA / "cell_sizes.tsv"},
    "detrem_three_types": {"method": "detrem", "cell_types": "neuron,oligodendrocyte,astrocyte"},
}


def assert_matches(found, path, **tolerance):
    expected = table(path)
    np.testing.assert_allclose(found.loc[expected.index, expected.columns], expected, **tolerance)


@pytest.mark.parametrize("name", METHODS)
def test_proportions(name):
    result = detrem_dask.deconvolve(DATA / "bulk.tsv", DATA / "reference.h5ad", **METHODS[name])
    found = result.cell_fraction.to_pandas()
    assert_matches(found, DATA / "expected" / f"{name}.tsv", atol=1e-6, rtol=0)


def test_a_table_of_cells_through_the_command_line(tmp_path):
    reference = ["--reference", DATA / "reference_counts.tsv.gz"]
    cells = ["--cells", DATA / "reference_cells.tsv", "--method", "detrem"]
    assert (
        cli("deconvolve", "--bulk", DATA / "bulk.tsv", *reference, *cells, "--out", tmp_path) == 0
    )
    found = table(tmp_path / "cell_fractions.tsv")
    assert_matches(found, DATA / "expected" / "detrem.tsv", atol=1e-6, rtol=0)


def test_intermediate_values():
    result = detrem_dask.deconvolve(DATA / "bulk.tsv", DATA / "reference.h5ad", gene_weights=True)
    expected = DATA / "expected"
    size = result.cell_size
    assert_matches(size.to_dataframe("size"), expected / "reference_cell_size.tsv", rtol=1e-9)
    assert_matches(result.r_squared.to_dataframe(), expected / "detrem_r_squared.tsv", atol=1e-6)
    assert_matches(result.nominal_variance.to_pandas(), expected / "detrem_variance.tsv", rtol=1e-6)
    for name, found in {
        "reference_theta": result.signature / size,
        "reference_sigma": result.signature_variance / size**2,
        "detrem_gene_weights": result.gene_weight,
    }.items():
        found, known = found.to_pandas().T, table(expected / f"{name}.tsv")
        np.testing.assert_allclose(found[known.columns], known.reindex(found.index), rtol=1e-6)


@pytest.mark.parametrize(
    ("bulk", "name"),
    [("cohort", "detrem"), ("cohort", "music")]
    + [("purified", name) for name in ("detrem", "music", "music_c", "nnls")],
)
def test_real_brain(real_data, bulk, name):
    brain = real_data / "brain"
    result = detrem_dask.deconvolve(
        brain / f"{bulk}.tsv.gz", brain / "reference.h5ad", **METHODS[name]
    )
    found = result.cell_fraction.to_pandas()
    assert_matches(found, brain / "expected" / bulk / f"{name}.tsv", atol=1e-6, rtol=0)

"""SCDC against the outputs of the authors' R package."""

import numpy as np

import detrem_dask
from tests.deconvolution.planted import study
from tests.parity.test_deconvolution import assert_matches
from tests.support import DECONVOLUTION as DATA


def test_parity():
    found = detrem_dask.deconvolve(DATA / "bulk.tsv", DATA / "reference.h5ad", method="scdc")
    assert_matches(found.cell_fraction.to_pandas(), DATA / "expected/scdc.tsv", atol=1e-6, rtol=0)


def test_parity_on_purified_brain(real_data):
    brain = real_data / "brain"
    found = detrem_dask.deconvolve(
        brain / "purified.tsv.gz", brain / "reference.h5ad", method="scdc"
    ).cell_fraction.to_pandas()
    assert_matches(found, brain / "expected/purified/scdc.tsv", atol=1e-6, rtol=0)


def test_without_single_cells_the_profiles_are_musics_and_an_absent_type_shrinks():
    planted = study(samples=2)
    reference = planted.pseudobulk[1:].copy()  # The first of six subjects lacks the first type.
    scdc, music = (
        detrem_dask.deconvolve(planted.bulk, reference, method=method)
        for method in ("scdc", "music")
    )
    np.testing.assert_allclose(scdc.signature / scdc.cell_size, music.signature / music.cell_size)
    ratio = (scdc.cell_size / music.cell_size).sel(cell_type=list("abcd"))
    np.testing.assert_allclose(ratio, [5 / 6, 1, 1, 1])

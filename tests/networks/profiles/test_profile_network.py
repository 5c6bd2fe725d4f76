import numpy as np
import pandas as pd
import pytest

import detrem_dask
from detrem_dask.errors import InputError
from detrem_dask.numerics.splits import random_halves
from tests.bmind.cells import reference_cells, summed
from tests.support import cli, mixture, opened


def scad(r, threshold):
    size = np.abs(r)
    pieces = [0, size - threshold, (2.7 * size - 3.7 * threshold) / 1.7]
    limits = [size <= multiple * threshold for multiple in (1, 2, 3.7)]
    return np.where(np.eye(len(r)), 1, np.sign(r) * np.select(limits, pieces, size))


def shares(cells):
    counts = summed(cells)
    return counts.div(counts.sum(axis=1), axis=0)


def test_single_cell_networks_match_a_plain_search_over_each_types_own_subjects():
    cells = reference_cells()
    cells = cells[(cells.obs.cell_type != "t2") | (cells.obs.subject > "d08")].copy()
    result = detrem_dask.profile_network(cells, tile_size=7, precision="float64", seed=3)
    assert result.profiles.values.tolist() == [24, 24, 15]
    for name in ("t0", "t1", "t2"):
        own, found = shares(cells).loc[name], result.sel(cell_type=name)
        first = random_halves(own.index, 1, 3)[0]
        a, b = own[first].corr().to_numpy(), own[~first].corr().to_numpy()
        errors = [
            np.linalg.norm(scad(a, t) - b) + np.linalg.norm(scad(b, t) - a)
            for t in np.arange(100) / 99
        ]
        np.testing.assert_allclose(found.search_error, errors, atol=1e-8)
        expected = scad(own.corr().to_numpy(), np.argmin(errors) / 99)
        np.testing.assert_allclose(found.correlation, expected, atol=1e-10)
    assert (result.correlation.sel(cell_type="t1")[:6, :6] > 0.5).all()


def test_chosen_genes_are_shares_of_all_genes_and_silent_ones_are_flagged():
    cells = reference_cells()
    cells.X[(cells.obs.cell_type == "t0").to_numpy(), 4] = 0
    genes = ["g00020", "g00004", "g00001", "g00009"]
    result = detrem_dask.profile_network(cells, genes=genes, threshold=0, cell_types="t2,t0")
    result = result.sel(gene=genes, gene_a=genes, gene_b=genes)
    assert result.estimable.values.tolist() == [[True] * 4, [True, False, True, True]]
    for name in ("t2", "t0"):
        expected = scad(shares(cells).loc[name, genes].corr().fillna(0).to_numpy(), 0)
        np.testing.assert_allclose(result.correlation.sel(cell_type=name), expected, atol=1e-5)


def test_a_type_with_few_subjects_is_left_out_unless_it_is_named(caplog):
    cells = reference_cells()
    is_thinned = (cells.obs.cell_type == "t1") & (cells.obs.subject > "d03")
    cells = cells[~(is_thinned & (np.arange(len(cells)) % 3 > 0))].copy()
    result = detrem_dask.profile_network(cells, min_cells=2)
    assert result.cell_type.values.tolist() == ["t0", "t2"]
    assert "Too few subjects have 't1'" in caplog.text
    with pytest.raises(InputError, match="Too few subjects have 't1'"):
        detrem_dask.profile_network(cells, min_cells=2, cell_types="t0,t1")
    fixed = detrem_dask.profile_network(cells, min_cells=2, threshold=0.5)
    assert fixed.profiles.values.tolist() == [24, 4, 24]


def test_the_network_of_bmind_is_the_correlation_of_its_estimates(tmp_path):
    estimates = detrem_dask.expression(*mixture(), out=tmp_path).expression.values
    assert cli("profile-network", tmp_path, "--threshold", 0, "--out", tmp_path, "--dry-run") == 0
    assert not (tmp_path / "network.zarr").exists()
    assert cli("profile-network", tmp_path, "--threshold", 0, "--out", tmp_path) == 0
    expected = [np.corrcoef(own) for own in estimates]
    np.testing.assert_allclose(opened(tmp_path / "network.zarr").correlation, expected, atol=1e-5)
    assert len(detrem_dask.edges(tmp_path)) == 3 * 30 * 29 // 2
    assert cli("status", tmp_path) == 0


def test_the_search_keeps_a_donors_samples_together():
    bulk, proportions = mixture()
    sheet = pd.DataFrame({"donor": [f"d{i // 4}" for i in range(120)]}, proportions.index)
    estimates = detrem_dask.expression(bulk, proportions, samples=sheet, donor_key="donor")
    first, values = random_halves(sheet.donor, 1, 0)[0], estimates.expression.values[0]
    expected = 2 * np.linalg.norm(np.corrcoef(values[:, first]) - np.corrcoef(values[:, ~first]))
    found = detrem_dask.profile_network(estimates).search_error[0, 0]
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_a_folder_without_estimates_is_refused(tmp_path, capsys):
    detrem_dask.network(*mixture(), out=tmp_path / "in", method="csnet", threshold=0.5)
    assert cli("profile-network", tmp_path / "in", "--out", tmp_path / "out") == 2
    assert "no finished expression" in capsys.readouterr().err


def test_real_cells_give_pearsons_correlation(real_data):
    import anndata

    path = real_data / "brain" / "nuclei_pseudobulk.h5ad"
    own = shares(anndata.read_h5ad(path))
    genes = list(own.min().nlargest(40).index)
    result = detrem_dask.profile_network(path, genes=genes, threshold=0)
    for name in result.cell_type.values:
        found = result.correlation.sel(cell_type=name, gene_a=genes, gene_b=genes)
        np.testing.assert_allclose(found, own.loc[name, genes].corr(), atol=1e-5)

"""A result is its values: every query answers from the Dataset that it was given."""

import gc
import pickle
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import detrem_dask
from detrem_dask import InputError, RunError
from detrem_dask.api import calls
from tests.support import DECONVOLUTION, mixture

GENES = [f"g{j:05}" for j in (5, 1, 20, 3)]
BULK, REFERENCE = DECONVOLUTION / "bulk.tsv", DECONVOLUTION / "reference.h5ad"


def rewritten(result, path):
    result.to_zarr(path.with_suffix(".zarr"), consolidated=False)
    return path.with_suffix(".zarr")


def as_netcdf(result, path):
    result.to_netcdf(path.with_suffix(".nc"))
    return path.with_suffix(".nc")


FORMS = {
    "as returned": lambda result, _: result,
    "copied": lambda result, _: result.copy(deep=True),
    "loaded": lambda result, _: result.compute(),
    "pickled": lambda result, _: pickle.loads(pickle.dumps(result)),
    "transposed": lambda result, _: result.transpose(),
    "without attributes": lambda result, _: result.compute().drop_attrs(),
    "plain xarray": lambda result, _: xr.open_zarr(result.encoding["store"], consolidated=False),
    "saved as Zarr": rewritten,
    "reopened": lambda result, path: xr.open_zarr(rewritten(result, path), consolidated=False),
    "saved as netCDF": as_netcdf,
}


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("network")


@pytest.fixture(scope="module")
def network(out):
    return detrem_dask.network(*mixture(300, r=0.9), threshold=0.2, tile_size=16, out=out)


@pytest.fixture(scope="module")
def fit(tmp_path_factory):
    return detrem_dask.deconvolve(
        BULK, REFERENCE, method="detrem", out=tmp_path_factory.mktemp("f")
    )


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_network_gives_its_stores_answers(network, out, form, tmp_path):
    given = FORMS[form](network, tmp_path / "saved")
    for query in (detrem_dask.edges, detrem_dask.modules):
        found, expected = query(given), query(out)
        assert len(expected) > 5
        if form == "saved as netCDF":  # It has lost its tile size, and with it their order.
            found, expected = (
                t.sort_values(list(t)[:3], ignore_index=True) for t in (found, expected)
            )
        pd.testing.assert_frame_equal(found, expected)
    assert detrem_dask.matrix(given, GENES).equals(detrem_dask.matrix(out, GENES))
    assert (detrem_dask.sparse_matrix(given, "t0") != detrem_dask.sparse_matrix(out, "t0")).nnz == 0
    assert detrem_dask.evaluate(given, truth=out)["tpr"].dropna().eq(1).all()
    detrem_dask.status(given)


@pytest.mark.parametrize("form", ["loaded", "transposed", "reopened", "saved as netCDF"])
def test_every_form_of_proportions_is_reused_drawn_and_reported(fit, form, tmp_path):
    given = FORMS[form](fit, tmp_path / "saved")
    again = detrem_dask.deconvolve(BULK, REFERENCE, penalty=given)
    assert again.cell_fraction.values == pytest.approx(fit.cell_fraction.values)
    options = {"normalize": "cpm", "top_genes": 5, "threshold": 0}
    network = detrem_dask.network(BULK, given, **options)
    assert (network.given_proportion.values == fit.rna_fraction.values).all()
    page = detrem_dask.write_report(given, out=tmp_path / "page.html")
    assert "DeTREM" in Path(page).read_text(encoding="utf-8")


def test_subsets_give_their_own_edges(network, out):
    everything = detrem_dask.edges(out)

    def pairs(table):
        return {(k, *sorted((a, b)), r) for k, a, b, r in table.iloc[:, :4].to_numpy()}

    among = everything.gene_a.isin(GENES) & everything.gene_b.isin(GENES)
    touching = (everything.gene_a == GENES[0]) | (everything.gene_b == GENES[0])
    for subset, is_kept in (
        (network.sel(cell_type=["t0"]), everything.cell_type == "t0"),
        (network.sel(cell_type="t1"), everything.cell_type == "t1"),
        (network.sel(gene_a=GENES, gene_b=GENES), among),
        (network.sel(gene_a=GENES, gene_b=GENES, gene=GENES[:2]), among),
        (network.sel(gene_a=GENES[0]), touching),
        (network.correlation, slice(None)),
    ):
        assert pairs(detrem_dask.edges(subset)) == pairs(everything[is_kept]) != set()


def test_edits_count_whether_lazy_or_in_place(network):
    strong = network.assign(correlation=network.correlation.where(abs(network.correlation) > 0.6))
    assert 0 < len(found := detrem_dask.edges(strong)) < len(detrem_dask.edges(network))
    assert found.correlation.abs().min() > 0.6
    for edited in (network.copy(deep=True), network.compute()):
        edited.correlation[0, 25, 26] = 0.99
        with pytest.raises(InputError, match="'g00025' and 'g00026' two different values"):
            detrem_dask.edges(edited)
        edited.correlation[0, 26, 25] = 0.99
        found = detrem_dask.edges(edited, genes=["g00025", "g00026"], cell_types="t0")
        assert found.correlation.tolist() == pytest.approx([0.99])
    renamed = network.assign_coords(cell_type=["a", "b", "c"])
    assert set(detrem_dask.edges(renamed).cell_type) <= {"a", "b", "c"}


@pytest.fixture(scope="module")
def learned():
    return detrem_dask.network(*mixture(300, genes=60, module=14, r=0.9)).compute()


def test_modules_follow_their_type_through_renaming_and_concatenation(learned):
    expected = detrem_dask.modules(learned)
    assert set(expected.cell_type) == {"t0"}
    turned = xr.concat([learned.isel(cell_type=[k]) for k in (2, 0)], "cell_type", "all")
    for edited, name in (
        (turned, "t0"),
        (turned.assign_coords(cell_type=["glia", "neuron"]), "neuron"),
        (learned.assign_coords(cell_type=["t1", "t0", "t2"]), "t1"),
    ):
        pd.testing.assert_frame_equal(detrem_dask.modules(edited), expected.assign(cell_type=name))
    with pytest.raises(InputError, match="Rename module_cell_type"):
        detrem_dask.modules(learned.isel(sample=slice(9)).assign_coords(cell_type=list("abc")))


def test_a_mask_on_the_whole_dataset_makes_no_other_variable_an_edges_value(learned):
    part = learned[["correlation", "q_value", "estimable", "mean_proportion"]]
    found = detrem_dask.edges(part.where(part.correlation > 0.8))
    assert list(found)[3:] == ["correlation", "q_value"]
    assert len(found) == (detrem_dask.edges(learned).correlation > 0.8).sum() > 0


@pytest.mark.parametrize("selection", [{"module": 0}, {"gene_a": [], "gene_b": []}])
def test_a_selection_that_leaves_no_network_is_refused(learned, selection):
    with pytest.raises(InputError, match=r"module axis|no genes"):
        detrem_dask.modules(learned.isel(selection))


def test_an_overwritten_result_keeps_its_values_if_loaded_and_raises_if_lazy(tmp_path):
    lazy = detrem_dask.network(*mixture(), out=tmp_path, threshold=0.1)
    loaded, before = (
        detrem_dask.open_store(tmp_path / "network.zarr").load(),
        detrem_dask.edges(lazy),
    )
    detrem_dask.network(*mixture(), out=tmp_path, threshold=0.6, overwrite=True)
    pd.testing.assert_frame_equal(detrem_dask.edges(loaded), before)
    with pytest.raises(RunError, match="was replaced"):
        detrem_dask.edges(lazy)


def test_a_report_of_a_temporary_result_outlives_it_and_spares_another(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = detrem_dask.write_report(detrem_dask.network(*mixture(), threshold=0.3))
    gc.collect()
    assert Path(page) == tmp_path / "report.html" and Path(page).stat().st_size > 5000
    with pytest.raises(InputError, match="overwrite=True"):
        detrem_dask.write_report(detrem_dask.network(*mixture(), threshold=0.4))


def test_a_large_temporary_result_lasts_as_long_as_any_view_of_it(tmp_path, monkeypatch):
    monkeypatch.setattr(calls, "_LOADED_BYTES", 0)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    view = detrem_dask.network(*mixture(), threshold=0.3).sel(cell_type=["t0"])
    gc.collect()
    assert len(detrem_dask.edges(view)) and list(tmp_path.iterdir())
    del view
    gc.collect()
    assert not list(tmp_path.iterdir())


def test_settings_are_a_mapping_that_netcdf_can_hold(network, tmp_path):
    assert network.attrs["settings"]["threshold"] == dict(network.settings)["threshold"] == 0.2
    xr.testing.assert_identical(network, FORMS["plain xarray"](network, None))
    with xr.open_dataset(as_netcdf(network, tmp_path / "n")) as again:
        assert again.equals(network) and '"threshold": 0.2' in again.attrs["settings"]


@pytest.mark.parametrize("is_saved", [False, True])
def test_an_anndata_cohort_is_its_own_sample_sheet(is_saved, tmp_path):
    bulk, proportions = mixture()
    sheet = pd.DataFrame({"rin": np.random.default_rng(0).normal(size=120)}, bulk.columns)
    cohort = anndata.AnnData(bulk.T, obs=sheet)
    if is_saved:
        cohort.write_h5ad(cohort := tmp_path / "cohort.h5ad")
    found = detrem_dask.network(cohort, proportions, adjust="rin", threshold=0)
    expected = detrem_dask.network(bulk, proportions, samples=sheet, adjust="rin", threshold=0)
    assert found.equals(expected)
    assert not found.equals(detrem_dask.network(bulk, proportions, threshold=0))

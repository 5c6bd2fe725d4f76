"""Datasets shaped like our stores, AnnData as a sheet, and a cohort that is only surveyed."""

import numpy as np
import pandas as pd
import pytest

import detrem_dask
from detrem_dask.errors import InputError
from detrem_dask.io import shelf
from detrem_dask.io.bulk import open_bulk
from detrem_dask.io.reading_options import BulkOptions, ReferenceOptions, TableOptions
from detrem_dask.io.reference_counts import read_reference
from detrem_dask.io.sheets import read_sample_sheet
from tests.io.routes import make_study

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

STUDY = make_study()
SYMBOLS = [f"S{n}" for n in range(24)]


def held(dataset, form, folder):
    dataset = dataset.drop_encoding().drop_attrs()
    for name, variable in dataset.variables.items():
        if variable.dtype.kind in "OT":
            dataset[name] = (variable.dims, np.array(variable.values.tolist()))
    if form == "zarr":
        dataset.to_zarr(folder / "saved", consolidated=False)
    elif form == "netcdf":
        dataset.to_netcdf(folder / "saved")
    return {"memory": dataset, "lazy": dataset.chunk(2)}.get(form, folder / "saved")


@pytest.mark.parametrize("form", ["memory", "lazy", "zarr", "netcdf"])
def test_an_edited_cohort_is_read_as_it_stands(tmp_path, form):
    cohort = detrem_dask.ingest(STUDY.bulk.assign(symbol=SYMBOLS)).load().isel(sample=[3, 1])
    cohort["expression"] = 2 * cohort.expression
    with open_bulk((held(cohort, form, tmp_path),), BulkOptions(), tmp_path) as bulk:
        assert (bulk.samples, bulk.genes.aliases) == (["3-a", "1-a"], {"symbol": SYMBOLS})
        np.testing.assert_array_equal(bulk.read_genes(0, 24).T, 2 * STUDY.bulk[bulk.samples])
        np.testing.assert_array_equal(bulk.sample_totals, 2 * STUDY.bulk[bulk.samples].sum())


@pytest.mark.parametrize("form", ["memory", "lazy", "zarr", "netcdf"])
def test_part_of_a_reference_is_read_as_it_stands(tmp_path, form):
    cells = STUDY.annotated(var=pd.DataFrame({"symbol": SYMBOLS}, STUDY.counts.columns))
    whole, stored = read_reference(cells, ReferenceOptions()), detrem_dask.reference(cells).load()
    found = read_reference(held(stored.isel(subject=[2, 0]), form, tmp_path), ReferenceOptions())
    assert (found.kind, found.subjects, found.genes) == ("cells", ["d", "007"], whole.genes)
    for name in ("totals", "squares", "cells"):
        np.testing.assert_array_equal(getattr(found, name), getattr(whole, name)[[2, 0]])
    assert read_reference(stored.sel(subject="d"), ReferenceOptions()).subjects == ["d"]
    with pytest.raises(InputError, match="negative"):
        read_reference(stored.assign(total=-stored.total), ReferenceOptions())


def test_an_anndatas_obs_is_a_sample_sheet(tmp_path):
    data = STUDY.annotated()
    data.write_h5ad(tmp_path / "a.h5ad")
    data.write_zarr(tmp_path / "a.zarr")
    for source in (data, tmp_path / "a.h5ad", tmp_path / "a.zarr"):
        assert read_sample_sheet(source, TableOptions()).to_dict() == STUDY.cells.to_dict()


def test_without_scratch_a_cohort_is_summed_and_not_kept(monkeypatch):
    monkeypatch.setattr(shelf, "MEMORY_BYTES", 0)
    monkeypatch.setattr(shelf, "tempfile", None)
    table = pd.concat([STUDY.bulk, STUDY.bulk[:1].set_axis(["__no_feature"])])
    with open_bulk((table,), BulkOptions()) as bulk:
        assert bulk.is_integer
        np.testing.assert_array_equal(bulk.sample_totals, STUDY.bulk.sum())
        np.testing.assert_array_equal(bulk.gene_totals, STUDY.bulk.sum(axis=1))


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([5, 7], "float32"),
        ([2**24 - 1, 2], "float64"),
        ([2**24 + 1, 0], "float64"),
        ([50.1, 0], "float64"),
    ],
)
def test_counts_are_narrowed_only_when_that_is_exact(tmp_path, values, dtype):
    table = pd.DataFrame({"s": [*values, 1, 2]}, ["A", "A", "B", "C"])
    with open_bulk((table,), BulkOptions(), tmp_path) as bulk:
        assert (bulk.dtype, float(bulk.read_genes(0, 1)[0, 0])) == (dtype, sum(values))
    assert detrem_dask.ingest(table).expression.dtype == np.float64

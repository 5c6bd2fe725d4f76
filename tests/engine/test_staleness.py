"""Every input is known by its content, and every result by what it was made from."""

import functools
import http.server
import os
import shutil
import subprocess
import sys
import threading

import anndata
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
import zarr

import detrem_dask
from detrem_dask import DamagedStoreError, InputError
from detrem_dask.engine.storage import fetched, files, of_source
from tests.support import DECONVOLUTION, ROOT, cli, mixture, saved

QUICK = {"method": "csnet", "threshold": 0.1}
VALUES = np.random.default_rng(0).poisson(3, (6, 10)).astype(float)


def lazy_zarr(values, path):
    zarr.create_array(path / "x.zarr", data=values, chunks=(4, 3), overwrite=True)
    return da.from_zarr(str(path / "x.zarr"))


def opened_netcdf(values, path):
    xr.Dataset({"expression": (("sample", "gene"), values)}).to_netcdf(path / "new.nc")
    (path / "new.nc").replace(path / "x.nc")
    os.utime(path / "x.nc", (0, 0))
    return xr.open_dataset(path / "x.nc", cache=False)


def sparse_on_disk(values, path):
    group = zarr.open_group(path / "x.zarr", mode="w")
    anndata.io.write_elem(group, "X", scipy.sparse.csc_matrix(values))
    return group["X"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "hold",
    [
        lambda values, path: xr.DataArray(lazy_zarr(values, path)),
        lambda values, path: xr.Dataset({"expression": (("a", "b"), lazy_zarr(values, path))}),
        lambda values, path: anndata.AnnData(VALUES, layers={"counts": lazy_zarr(values, path)}),
        lambda values, path: anndata.AnnData(
            anndata.io.sparse_dataset(sparse_on_disk(values, path))
        ),
        lambda values, path: anndata.AnnData(
            anndata.experimental.read_elem_lazy(sparse_on_disk(values, path))
        ),
        opened_netcdf,
        lambda values, _: pd.DataFrame(values).assign(name=pd.Categorical(list("aabbcc"))),
        lambda values, _: {"a": pd.Series(values[-1])},
    ],
)
def test_an_object_is_known_by_its_values(hold, tmp_path):
    changed = VALUES.copy()
    changed[-1, -1] += 1
    first, again, other = (
        of_source(hold(values, tmp_path)) for values in (VALUES, VALUES, changed)
    )
    assert first == again != other


def test_layout_in_memory_and_chunks_are_no_content():
    layouts = [VALUES, np.asfortranarray(VALUES)]
    assert len({of_source(pd.DataFrame(values, copy=False)) for values in layouts}) == 1
    layouts += [da.from_array(VALUES, chunks) for chunks in ((2, 3), (6, 1))]
    assert len({of_source(xr.DataArray(values, name="x")) for values in layouts}) == 1
    frame = pd.DataFrame(VALUES)
    assert len({of_source(each) for each in (frame, frame.rename({0: 9}), frame.T)}) == 3


def test_links_to_folders_are_followed_once(tmp_path):
    for name in ("input", "elsewhere"):
        (tmp_path / name).mkdir()
    (tmp_path / "input" / "sample").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere" / "loop").symlink_to(tmp_path / "input")
    found = set()
    for text in "12":
        (tmp_path / "elsewhere" / "quant.sf").write_text(text)
        found.add(of_source(str(tmp_path / "input")))
    assert len(found) == 2


def test_a_file_on_the_web_is_known_by_its_content(tmp_path):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        for seed in (0, 1):
            bulk, proportions = mixture(seed=seed)
            saved(bulk, tmp_path / "b.tsv.gz"), saved(proportions, tmp_path / "p.tsv")
            options = QUICK | {"out": tmp_path / "out", "overwrite": True}
            found = detrem_dask.network(f"{url}/b.tsv.gz", f"{url}/p.tsv?raw=1", **options)
            assert found.equals(
                detrem_dask.network(tmp_path / "b.tsv.gz", tmp_path / "p.tsv", **QUICK)
            )
        with pytest.raises(InputError, match="does not exist"):
            detrem_dask.ingest(f"{url}/none.tsv")
        server.shutdown()


def test_a_file_that_grows_while_it_is_read_is_refused(tmp_path):
    (path := tmp_path / "b.tsv").write_text("1")
    with pytest.raises(InputError, match="changed while"), fetched(str(path)):
        path.write_text("12")


def test_a_cohort_store_edited_in_place_is_read_as_it_now_is(tmp_path):
    (bulk, proportions), store = mixture(), tmp_path / "c.zarr"
    options = QUICK | {"normalize": "cpm"}
    detrem_dask.ingest(bulk, out=store)
    detrem_dask.network(store, proportions, out=tmp_path / "out", **options)
    bulk.iloc[0] = bulk.iloc[0, ::-1].to_numpy()
    zarr.open_array(store / "expression", mode="r+")[:, 0] = bulk.iloc[0].to_numpy()
    with pytest.raises(InputError, match="differs in bulk"):
        detrem_dask.network(store, proportions, out=tmp_path / "out", **options)
    found, expected = (detrem_dask.network(b, proportions, **options) for b in (store, bulk))
    xr.testing.assert_allclose(found, expected, atol=1e-5)
    (store / "expression/c/0/0").unlink()
    with pytest.raises(DamagedStoreError):
        detrem_dask.network(store, proportions, **options)


def test_changed_code_reuses_nothing(tmp_path):
    command = ["ingest", DECONVOLUTION / "bulk.tsv", "--out", tmp_path / "c.zarr"]
    assert cli(*command) == 0
    copy = shutil.copytree(ROOT / "detrem_dask", tmp_path / "detrem_dask")

    def from_the_copy():
        program = [sys.executable, "-m", "detrem_dask", *command]
        return subprocess.run(program, cwd=tmp_path, capture_output=True, text=True)

    assert from_the_copy().returncode == 0
    with (copy / "io" / "bulk.py").open("a") as source:
        source.write("CHANGED = True\n")
    assert "differs in the version of detrem-dask" in from_the_copy().stderr


def test_an_export_never_mixes_two_networks(tmp_path, monkeypatch, capsys):
    options = QUICK | {"tile_size": 16, "out": tmp_path, "overwrite": True}
    detrem_dask.network(*mixture(), **options)
    read = files.read

    def replacing_midway(location):
        if location.endswith("/tile/1.npy"):
            monkeypatch.undo()
            detrem_dask.network(*mixture(seed=1), **options)
        return read(location)

    monkeypatch.setattr(files, "read", replacing_midway)
    assert cli("edges", tmp_path, "--out", tmp_path / "edges.tsv") == 1
    assert "was replaced" in capsys.readouterr().err and not list(tmp_path.glob("*edges*"))


def test_status_checks_the_tables_and_a_rerun_restores_them(tmp_path, capsys):
    inputs = ["--bulk", DECONVOLUTION / "bulk.tsv", "--reference", DECONVOLUTION / "reference.h5ad"]
    command = ["deconvolve", *inputs, "--method", "nnls", "--out", tmp_path]
    assert cli(*command) == 0
    (tmp_path / "cell_fractions.tsv").unlink()
    (tmp_path / "rna_fractions.tsv").write_text("")
    assert cli("status", tmp_path) == 1
    assert capsys.readouterr().out.count("missing or empty") == 2
    assert cli(*command) == 0 and cli("status", tmp_path) == 0

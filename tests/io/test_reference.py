"""The forms of a reference, against sums made from the dense matrix."""

import gzip
import logging
import subprocess
import sys

import anndata
import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp
import xarray as xr

from detrem_dask.errors import InputError
from detrem_dask.io.formats import matrix
from detrem_dask.io.reading_options import ReferenceOptions
from detrem_dask.io.reference_counts import read_reference

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

COUNTS = np.random.default_rng(0).poisson(0.8, (36, 20))
GENES = [f"g{n}" for n in range(20)]
OBS = pd.DataFrame(
    {"cell_type": ["L2/3 IT", "CD4+ T", "Müller"] * 12, "subject": np.repeat(["007", "1"], 18)},
    index=[f"AC{n}-1" for n in range(36)],
)


@pytest.fixture(autouse=True)
def _small_slabs(monkeypatch, caplog):
    monkeypatch.setattr(matrix, "SLAB_VALUES", 50)
    caplog.set_level(logging.INFO, "detrem_dask")


def cells(values=COUNTS, obs=OBS, genes=GENES, **more):
    return anndata.AnnData(values, obs.copy(), pd.DataFrame(index=genes), **more)


def read(source, **options):
    return read_reference(source, ReferenceOptions(**options))


def assert_sums(found, counts=COUNTS, obs=OBS):
    assert found.kind == "cells"
    assert found.subjects == list(obs["subject"].unique())
    assert found.cell_types == list(obs["cell_type"].unique())
    for s, subject in enumerate(found.subjects):
        for k, cell_type in enumerate(found.cell_types):
            own = counts[(obs["subject"] == subject) & (obs["cell_type"] == cell_type)]
            assert found.cells[s, k] == len(own)
            np.testing.assert_array_equal(found.totals[s, k], own.sum(axis=0))
            np.testing.assert_array_equal(found.squares[s, k], (own**2).sum(axis=0))


@pytest.mark.parametrize("holder", ["memory", "h5ad", "zarr", "backed"])
@pytest.mark.parametrize("layout", [sp.csr_matrix, sp.csc_matrix, np.asarray])
def test_anndata_in_every_layout(tmp_path, holder, layout):
    source, path = cells(layout(COUNTS.astype(np.float32))), tmp_path / "cells"
    if holder != "memory":
        (source.write_zarr if holder == "zarr" else source.write_h5ad)(path)
        source = anndata.read_h5ad(path, backed="r") if holder == "backed" else path
    assert_sums(read(source))


def test_dask_and_xarray():
    assert_sums(read(cells(da.from_array(COUNTS, chunks=7).map_blocks(sp.csr_matrix))))
    coords = {"cell": OBS.index, "gene": GENES} | {key: ("cell", OBS[key]) for key in OBS}
    assert_sums(read(xr.DataArray(COUNTS.T, coords, ("gene", "cell"))))


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("fault", [np.log1p, lambda counts: counts - 0.5])
def test_transformed_values_are_refused_pointing_at_the_counts(tmp_path, stored, fault):
    source = cells(layers={"counts": sp.csr_matrix(COUNTS)})
    source.raw = source
    source = source[:, :15].copy()
    source.X = fault(COUNTS[:, :15] / COUNTS.sum(axis=1, keepdims=True) * 1e4)
    if stored:
        source.write_h5ad(source := tmp_path / "cells.h5ad")
    with pytest.raises(InputError, match="--layer counts or --layer raw"):
        read(source)
    assert_sums(read(source, layer="raw"))
    assert_sums(read(source, layer="counts"), COUNTS[:, :15])
    with pytest.raises(InputError, match=r"no values in 'count'.*'X', 'counts', 'raw'"):
        read(source, layer="count")


@pytest.mark.parametrize("layout", [sp.csr_matrix, sp.csc_matrix])
def test_low_values_are_judged_in_the_one_pass(layout, monkeypatch):
    passes, slabs = [], matrix.Matrix.slabs
    monkeypatch.setattr(matrix.Matrix, "slabs", lambda self: passes.append(self) or slabs(self))
    with pytest.raises(InputError, match="log-scaled"):
        read(cells(layout(np.log1p(COUNTS / COUNTS.sum(axis=1, keepdims=True) * 1e4))))
    assert len(passes) == 1


def test_a_missing_value_is_named():
    values = COUNTS.astype(float)
    values[30, 7] = np.nan
    with pytest.raises(InputError, match="no value for gene 'g7' in 'AC30-1'"):
        read(cells(sp.csc_matrix(values)))


def test_nullable_and_numeric_columns(tmp_path):
    obs = OBS.assign(subject=pd.array([1, 2] * 17 + [None, 1], "Int64"))
    cells(obs=obs).write_h5ad(tmp_path / "cells.h5ad")
    found = read(tmp_path / "cells.h5ad")
    assert (found.subjects, found.cells.sum()) == (["1", "2"], 35)


@pytest.fixture
def cell_table(tmp_path):
    OBS.sample(frac=1, random_state=0).to_csv(tmp_path / "cells.csv")
    return tmp_path / "cells.csv"


def ten_x_folder(folder, version):
    folder.mkdir()
    with_antibody = np.column_stack([COUNTS, np.full(36, 9)]) if version == 3 else COUNTS
    scipy.io.mmwrite(folder / "matrix.mtx", sp.coo_matrix(with_antibody.T))
    (folder / "barcodes.tsv").write_text("\n".join(OBS.index))
    if version == 1:
        (folder / "genes.tsv").write_text("".join(f"{g}\t{g.upper()}x\n" for g in GENES))
        return folder
    lines = [f"{g}\t{g.upper()}x\tGene Expression\n" for g in GENES]
    (folder / "features.tsv").write_text("".join(lines) + "CD3\tCD3\tAntibody Capture\n")
    for path in list(folder.iterdir()):
        (folder / f"GSM1_{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    return folder


@pytest.mark.parametrize("version", [1, 3])
def test_a_10x_folder(tmp_path, cell_table, version):
    folder = ten_x_folder(tmp_path / "10x", version)
    found = read(folder, cells=cell_table)
    assert_sums(found)
    assert found.genes.aliases["symbol"][0] == "G0x"
    with pytest.raises(InputError, match="--cells"):
        read(folder)


def test_a_10x_matrix_cut_short_is_refused(tmp_path, cell_table):
    path = ten_x_folder(tmp_path / "10x", 1) / "matrix.mtx"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-3]))
    with pytest.raises(InputError, match="cut short"):
        read(path.parent, cells=cell_table)


@pytest.mark.parametrize("group", ["matrix/features/id", "GRCh38/genes"])
def test_a_10x_h5(tmp_path, cell_table, group):
    counts, root = sp.csc_matrix(COUNTS.T), group.partition("/")[0]
    names = {"features/name": GENES, "features/feature_type": ["Gene Expression"] * 20}
    texts = {"barcodes": OBS.index} | (names if root == "matrix" else {"gene_names": GENES})
    with h5py.File(tmp_path / "10x.h5", "w") as file:
        file[group] = np.array(GENES, "S")
        for name, values in texts.items():
            file[f"{root}/{name}"] = np.array(values, "S")
        for name in ("data", "indices", "indptr", "shape"):
            file[f"{root}/{name}"] = getattr(counts, name)
    assert_sums(read(tmp_path / "10x.h5", cells=cell_table))


@pytest.mark.parametrize("turned", [False, True])
def test_a_table_of_cells_whose_names_r_mangled(tmp_path, cell_table, turned):
    frame = pd.DataFrame(COUNTS.T, GENES, OBS.index.str.replace("-", "."))
    (frame.T if turned else frame).to_csv(tmp_path / "counts.csv.gz")
    assert_sums(read(tmp_path / "counts.csv.gz", cells=cell_table))


def test_a_cell_table_of_other_cells_is_refused():
    with pytest.raises(InputError, match=r"Only 0 cells are in both.*'AC0-1'.*'xAC0-1'"):
        read(cells(), cells=OBS.rename(index="x{}".format))


def test_pseudobulk_rows():
    expected = read(cells())
    obs = pd.DataFrame(
        [(s, k, 6) for s in expected.subjects for k in expected.cell_types],
        columns=["subject", "cell_type", "n_cells"],
    )
    for options, names in (({}, {}), ({"cell_count_key": "size"}, {"n_cells": "size"})):
        found = read(cells(expected.totals.reshape(6, 20), obs.rename(columns=names)), **options)
        assert (found.kind, found.squares) == ("pseudobulk", None)
        np.testing.assert_array_equal(found.totals, expected.totals)
        np.testing.assert_array_equal(found.cells, expected.cells)


def test_a_count_of_each_subjects_cells_does_not_make_pseudobulk():
    assert_sums(read(cells(obs=OBS.assign(n_cells=18))))


def test_a_signature(tmp_path):
    frame = pd.DataFrame(COUNTS[:3].T * 50.5, GENES, ["0", "1", "CD4+ T"])
    frame.to_csv(tmp_path / "signature.csv")
    for source in (tmp_path / "signature.csv", frame, xr.DataArray(frame, dims=("gene", "type"))):
        found = read(source)
        assert (found.kind, found.cell_types) == ("signature", list(frame))
        np.testing.assert_array_equal(found.totals[0], frame.T)
        assert found.cells.tolist() == [[1, 1, 1]]


def test_cells_without_their_table_are_not_a_signature():
    with pytest.raises(InputError, match="--cells"):
        read(pd.DataFrame(np.ones((100, 70))).rename(index="g{}".format, columns="c{}".format))


@pytest.mark.parametrize("layout", [sp.csr_matrix, sp.csc_matrix])
def test_a_repeated_gene_is_summed_in_each_cell_before_squaring(layout):
    source = cells(layout(COUNTS), genes=[*GENES[:18], "g2", "__no_feature"])
    merged = COUNTS[:, :18].copy()
    merged[:, 2] += COUNTS[:, 18]
    assert_sums(read(source), merged)


def test_cells_with_no_label_are_left_out_and_counted(tmp_path, caplog):
    obs = OBS.copy()
    obs.iloc[[3, 4], 0], obs.iloc[20, 1] = None, " "
    kept = ~np.isin(np.arange(36), [3, 4, 20])
    cells(sp.csr_matrix(COUNTS), obs).write_h5ad(tmp_path / "cells.h5ad")
    assert_sums(read(tmp_path / "cells.h5ad"), COUNTS[kept], OBS[kept])
    assert "3 cells have no type or no subject" in caplog.text
    assert_sums(read(cells(), cells=OBS[kept]), COUNTS[kept], OBS[kept])


def test_missing_types_one_cell_groups_and_a_single_subject():
    obs = OBS.copy()
    obs.iloc[35, 0] = "rare"
    assert_sums(read(cells(obs=obs)), obs=obs)
    alone = read(cells(obs=OBS[["cell_type"]]), subject_key="none")
    assert_sums(alone, obs=OBS.assign(subject="all"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cell_type_key": "celltype"}, r"no column 'celltype'.*--cell-type-key"),
        ({"subject_key": "donor"}, r"no column 'donor'.*--subject-key"),
        ({"subject_key": "barcode"}, "36 values for 36 cells"),
    ],
)
def test_a_wrong_column_is_refused_listing_the_candidates(options, message):
    with pytest.raises(InputError, match=message) as refusal:
        read(cells(obs=OBS.assign(barcode=OBS.index)), **options)
    assert "'cell_type' (3 values), 'subject' (2 values)" in str(refusal.value)


@pytest.mark.parametrize("index", [20, -1])
def test_an_index_beyond_the_genes_is_refused(tmp_path, index):
    cells(sp.csr_matrix(COUNTS)).write_h5ad(tmp_path / "cells.h5ad")
    with h5py.File(tmp_path / "cells.h5ad", "r+") as file:
        file["X/indices"][5] = index
    with pytest.raises(InputError, match="damaged"):
        read(tmp_path / "cells.h5ad")


@pytest.mark.parametrize("part", ["data", "indices"])
def test_a_zarr_store_with_a_lost_chunk_is_refused(tmp_path, part):
    cells(sp.csr_matrix(COUNTS)).write_zarr(tmp_path / "cells.zarr")
    next(path for path in (tmp_path / "cells.zarr/X" / part).rglob("0") if path.is_file()).unlink()
    with pytest.raises(InputError, match="chunks of its matrix are missing"):
        read(tmp_path / "cells.zarr")


def test_plain_files_are_read_without_slow_imports(tmp_path):
    cells(sp.csr_matrix(COUNTS)).write_h5ad(tmp_path / "cells.h5ad")
    pd.DataFrame(COUNTS.T, GENES, OBS.index).to_csv(tmp_path / "counts.csv")
    script = (
        "import sys; from detrem_dask.io import bulk, reference_counts as r; "
        "from detrem_dask.io.reading_options import *; "
        "r.read_reference('cells.h5ad', ReferenceOptions()); "
        "bulk.open_bulk(('counts.csv',), BulkOptions(), '.').__enter__(); "
        "sys.exit(bool({'pandas', 'anndata'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 0

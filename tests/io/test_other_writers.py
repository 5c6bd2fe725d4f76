"""Valid files from other writers read, the meant part is read, and what is lost is noticed."""

import datetime
import subprocess
import sys

import h5py
import hdf5plugin
import numpy as np
import openpyxl
import pytest
import scipy.sparse as sp
import zarr

from detrem_dask.errors import InputError
from detrem_dask.io.formats import tenx
from tests.io.saving import bulk_rows
from tests.io.test_reference import COUNTS, GENES, OBS, assert_sums, cells, read, ten_x_folder

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


@pytest.fixture
def h5ad(tmp_path):
    cells(sp.csr_matrix(COUNTS)).write_h5ad(tmp_path / "cells.h5ad")
    return tmp_path / "cells.h5ad"


def as_seurat_disk(file):
    del file["var"].attrs["column-order"], file["obs"].attrs["column-order"]
    for name in OBS:
        codes, levels = (file[f"obs/{name}/{part}"][:] for part in ("codes", "categories"))
        del file["obs"][name]
        file[f"obs/{name}"], file[f"obs/__categories/{name}"] = codes, levels


def with_fixed_length_attributes(file):
    def fix(_, node):
        for key, value in node.attrs.items():
            if isinstance(value, str):
                node.attrs[key] = np.array([value], "S")

    file.visititems(fix)


def with_a_categorical_index(file):
    del file["var/_index"]
    file["var/_index/codes"] = np.arange(20)[::-1]
    file["var/_index/categories"] = GENES[::-1]


@pytest.mark.parametrize(
    "edit", [as_seurat_disk, with_fixed_length_attributes, with_a_categorical_index]
)
def test_an_h5ad_of_another_writer(h5ad, edit):
    with h5py.File(h5ad, "r+") as file:
        edit(file)
    assert_sums(found := read(h5ad))
    assert found.genes.ids == GENES


def test_an_h5ad_with_zstd_that_is_open_elsewhere(h5ad):
    cells(sp.csr_matrix(COUNTS)).write_h5ad(h5ad, compression=hdf5plugin.FILTERS["zstd"])
    command = [sys.executable, "-m", "detrem_dask", "reference", h5ad, "--out", f"{h5ad}.zarr"]
    with h5py.File(h5ad, "r+"):
        assert_sums(read(h5ad))
        assert subprocess.run(command, capture_output=True).returncode == 0


def test_an_unknown_layout_is_not_called_damage(h5ad):
    with h5py.File(h5ad, "r+") as file:
        file["var"].attrs["_index"] = "elsewhere"
    with pytest.raises(InputError, match="cannot be read"):
        read(h5ad)


def test_raw_and_a_layer_named_raw_are_told_apart():
    source = cells(layers={"raw": COUNTS})
    source.raw = cells(2 * COUNTS)
    with pytest.raises(InputError, match="'layers/raw', 'raw/X'"):
        read(source, layer="raw")
    assert_sums(read(source, layer="layers/raw"))
    assert_sums(read(source, layer="raw/X"), 2 * COUNTS)


def test_advice_on_logs_names_only_counts():
    source = cells(np.log1p(COUNTS / COUNTS.sum(axis=1, keepdims=True) * 1e4))
    source.raw = source
    with pytest.raises(InputError, match="'raw', are no counts either"):
        read(source)
    source.layers["umi"] = COUNTS
    with pytest.raises(InputError, match=r"with --layer umi\."):
        read(source, layer="raw")


@pytest.mark.parametrize("part", ["X/indptr", "obs/cell_type/codes", "obs/subject/categories"])
def test_a_lost_chunk_of_pointers_or_labels_is_refused(tmp_path, part):
    cells(sp.csr_matrix(COUNTS)).write_zarr(tmp_path / "a.zarr")
    next(path for path in (tmp_path / "a.zarr" / part).rglob("0") if path.is_file()).unlink()
    with pytest.raises(InputError, match=r"damaged.*missing"):
        read(tmp_path / "a.zarr")


def test_chunks_of_zeros_that_were_never_written_are_no_loss(tmp_path):
    obs = OBS.assign(subject="one")
    cells(sp.csr_matrix(COUNTS), obs).write_zarr(tmp_path / "a.zarr")
    assert not zarr.open_array(tmp_path / "a.zarr/obs/subject/codes").nchunks_initialized
    assert_sums(read(tmp_path / "a.zarr"), obs=obs)


@pytest.mark.parametrize("layout", [sp.csr_matrix, sp.csc_matrix])
def test_repeated_entries_are_added_before_squaring(layout):
    once = layout(COUNTS.astype(float))
    twice = layout(
        (np.repeat(once.data / 2, 2), np.repeat(once.indices, 2), 2 * once.indptr), once.shape
    )
    assert_sums(read(cells(twice)))
    assert twice.nnz == 2 * once.nnz


@pytest.mark.parametrize("order", ["cell", "gene", "none"])
def test_matrix_market_in_any_order_and_spacing_with_repeats(tmp_path, monkeypatch, order):
    monkeypatch.setattr(tenx, "_CHUNK_BYTES", 700)
    folder = ten_x_folder(tmp_path / "10x", 1)
    entries = [(g + 1, c + 1) for c, g in np.argwhere(COUNTS) for _ in range(COUNTS[c, g])]
    if order != "cell":
        entries = (
            sorted(entries) if order == "gene" else np.random.default_rng(0).permutation(entries)
        )
    lines = "".join(f"{gene}\t{cell}  1\n" for gene, cell in entries)
    top = f"%%MatrixMarket matrix coordinate integer general\n20\t36\t{len(entries)}\n"
    (folder / "matrix.mtx").write_text(top + lines)
    assert_sums(read(folder, cells=OBS))


def workbook(path, rows, dated=()):
    book = openpyxl.Workbook()
    book.active.append(["gene", "old"])
    book.active.append(["A", 1])
    book.active.sheet_state = "hidden"
    sheet = book.active = book.create_sheet("counts")
    for row in rows:
        sheet.append(row)
    for cell in dated:
        sheet[cell].number_format = "d-mmm"
    book.save(path)
    return path


def test_a_workbook_gives_its_visible_sheet_and_the_numbers_behind_date_formats(tmp_path, caplog):
    rows = [["gene", "a", "b"], ["A", 0, 7], ["B", 60, 59], ["C", 45000, 52000], ["D", 2.5, 900]]
    path = workbook(tmp_path / "a.xlsx", rows, ["B2", "B3", "B4", "B5"])
    assert bulk_rows(tmp_path, path) == (["a", "b"], {gene: rest for gene, *rest in rows[1:]})
    assert "4 cells among numbers are shown as dates" in caplog.text


def test_a_value_that_a_spreadsheet_took_for_a_date_is_refused(tmp_path):
    rows = [["gene", "a", "b"], ["A", 3, 700], ["B", datetime.date(2024, 5, 1), 1.7], ["C", 4, 5]]
    with pytest.raises(InputError, match="'B' in column 'a' is '2024-05-01'"):
        bulk_rows(tmp_path, workbook(tmp_path / "a.xlsx", rows))


def test_text_among_a_workbooks_counts_may_have_grouped_thousands(tmp_path):
    path = workbook(tmp_path / "a.xlsx", [["gene", "a"], ["A", 700], ["B", "4.483"], ["C", 4]])
    with pytest.raises(InputError, match="--decimal"):
        bulk_rows(tmp_path, path)
    assert bulk_rows(tmp_path, path, decimal="comma")[1]["B"] == [4483]


def test_a_dense_store_may_lack_the_chunks_of_silent_genes_but_have_no_hole(tmp_path):
    counts = np.where(np.arange(COUNTS.shape[1]) < 2, 0, COUNTS)
    cells(counts).write_zarr(tmp_path / "a.zarr", chunks=(len(counts) // 2, 2))
    assert read(tmp_path / "a.zarr").totals.sum() == counts.sum()
    key = zarr.open_array(tmp_path / "a.zarr/X").metadata.encode_chunk_key((1, 1))
    (tmp_path / "a.zarr/X" / key).unlink()
    with pytest.raises(InputError, match="lacks chunks"):
        read(tmp_path / "a.zarr")

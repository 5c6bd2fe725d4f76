"""Objects that R wrote (tests/data/r/write_objects.R) read as the text that it exported."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import detrem_dask
from detrem_dask.errors import InputError
from detrem_dask.io import sheets
from detrem_dask.io.formats import matrix, r_files
from detrem_dask.io.reading_options import ReferenceOptions, TableOptions
from detrem_dask.io.reference_counts import read_reference
from tests.io.saving import bulk_rows
from tests.io.test_properties import outcomes

R = Path(__file__).parents[1] / "data" / "r"
CELLS = {"cells": R / "cells.csv"}


@pytest.fixture(params=["in memory", "left in the file"])
def _arrays(request, monkeypatch):
    if request.param != "in memory":
        monkeypatch.setattr(r_files, "KEPT_BYTES", 0)
        monkeypatch.setattr(r_files, "SMALL_BYTES", 100)
        monkeypatch.setattr(matrix, "SLAB_VALUES", 200)


def reference(name, **options):
    return read_reference(R / name, ReferenceOptions(**options))


@pytest.mark.usefixtures("_arrays")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("seurat_3.rds", {}),
        ("seurat_4.rds", {}),
        ("seurat_4.rds", {"cell_type_key": "ident"}),
        ("seurat_5.rds", {}),
        ("seurat_5_merged.rds", {}),
        ("seurat_two_assays.rds", {"layer": "rna"}),
        ("single_cell_experiment.rds", {}),
        ("cells_expression_set.rds", {}),
        ("study.RData", {"layer": "seurat/RNA"}),
        ("cells.RData", {"cells": R / "cells.RData"}),
        *((f"{form}.rds", CELLS) for form in ("dgC", "dgT", "dgR", "dgC_transposed", "dense")),
    ],
)
def test_a_reference_gives_the_sums_of_its_text(name, options):
    found, expected = reference(name, **options), reference("counts.csv", **CELLS)
    assert found.cells.sum() == 35
    assert (found.subjects, found.cell_types) == (expected.subjects, expected.cell_types)
    assert found.genes.ids == expected.genes.ids
    for part in ("totals", "squares", "cells"):
        np.testing.assert_array_equal(getattr(found, part), getattr(expected, part))


@pytest.mark.parametrize("name", ["seurat_4", "single_cell_experiment", "cells_expression_set"])
def test_an_objects_other_gene_names_are_kept(name):
    assert reference(f"{name}.rds").genes.aliases["ensembl"][1] == "ENSG00000000002"


@pytest.mark.usefixtures("_arrays")
@pytest.mark.parametrize(
    "name",
    [
        *("bulk_matrix", "bulk_frame", "bulk_genes_last", "tximport"),
        *("summarized_experiment", "ranged_experiment", "expression_set", "dge_list"),
    ],
)
def test_a_cohort_reads_as_its_text(tmp_path, name):
    assert bulk_rows(tmp_path, R / f"{name}.rds") == bulk_rows(tmp_path, R / "bulk.csv")


@pytest.mark.parametrize("name", ["summarized_experiment.rds", "expression_set.rds", "study.RData"])
def test_a_sample_sheet_reads_as_its_text(name):
    found = sheets.read_sample_sheet(R / name, TableOptions(sheet="sheet"))
    pd.testing.assert_frame_equal(found, sheets.read_sample_sheet(R / "sheet.csv", TableOptions()))


def test_vectors_are_gene_lists_and_cell_sizes():
    assert sheets.read_gene_list(R / "genes.rds", TableOptions()) == ["G3", "G4", "G5"]
    assert sheets.read_cell_sizes(R / "sizes.rds", TableOptions()) == {"neuron": 2.5, "glia": 1}


def test_one_workspace_gives_the_proportions_of_the_text():
    path = R / "study.RData"
    found = detrem_dask.deconvolve(path, path, bulk_layer="bulk", layer="RNA")
    expected = detrem_dask.deconvolve(R / "bulk.csv", R / "counts.csv", **CELLS)
    pd.testing.assert_frame_equal(found.rna_fraction.to_pandas(), expected.rna_fraction.to_pandas())


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("seurat_two_assays.rds", {}, "'RNA/counts', 'ADT/counts'. Choose one with --layer"),
        ("study.RData", {}, "'bulk', 'seurat/RNA/counts'"),
        ("seurat_5.rds", {"layer": "SCT"}, "no values in 'SCT'.*'RNA/counts', 'RNA/data'"),
        ("seurat_5.rds", {"layer": "data"}, "log-scaled.*--layer RNA/counts"),
        ("dgC.rds", {}, "--cells"),
        ("call.rds", {}, "holds no matrix.*writeMM"),
    ],
)
def test_counts_that_are_not_plain_to_find_are_asked_for(name, options, message):
    with pytest.raises(InputError, match=message):
        reference(name, **options)


def test_an_object_too_large_for_memory_is_refused_with_the_recipe():
    with pytest.raises(InputError, match=r"dense\.rds needs over .* of memory.*writeMM"):
        read_reference(R / "dense.rds", ReferenceOptions(**CELLS), memory=5000)


def test_a_damaged_file_is_never_misread(tmp_path):
    (path := tmp_path / "cells").write_bytes(whole := (R / "seurat_5.rds").read_bytes())

    def read(path):
        return read_reference(path, ReferenceOptions()).totals.tolist()

    expected = read(path)
    assert all(found in (None, expected) for found in outcomes(path, read, 40))
    path.write_bytes(gzip.decompress(whole)[:-2000])
    with pytest.raises(InputError, match="cut short"):
        read(path)

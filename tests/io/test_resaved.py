"""Small files of every kind, saved again in many ways, read as the clean file does."""

import itertools
import random

import pytest

from detrem_dask.io import sheets
from detrem_dask.io.cells import open_cell_table
from detrem_dask.io.formats.matrix import decode
from detrem_dask.io.proportion_tables import read_proportions
from detrem_dask.io.reading_options import ReferenceOptions, TableOptions
from detrem_dask.workflow.config import read_config
from tests.io.saving import CHOICES, bulk_rows, random_style, save, single_changes

OPTIONS = TableOptions()
SAMPLES = ["007", "1", "NA", "Müller", "a b"]


def read_bulk(path):
    samples, genes = bulk_rows(path.parent, path)
    return [samples, *([gene, *values] for gene, values in genes.items())]


def read_fractions(path):
    read = read_proportions(path, OPTIONS)
    rows = zip(read.samples, read.values.tolist(), strict=True)
    return [read.cell_types, *([sample, *values] for sample, values in rows)]


def read_cells(path):
    table = open_cell_table(ReferenceOptions(cells=path))
    cells = next(iter(table.texts.values()))
    columns = dict(list(table.columns_for(cells, "the matrix").items())[-2:])
    return [
        list(columns),
        *map(list, zip(cells, *(decode(c()) for c in columns.values()), strict=True)),
    ]


def read_sheet(path):
    frame = sheets.read_sample_sheet(path, OPTIONS)
    return [list(frame), *map(list, frame.itertuples())]


def pairs(read, heading):
    return lambda path: [[heading], *map(list, read(path, OPTIONS).items())]


KINDS = {
    "counts": (
        read_bulk,
        [
            ["gene", *SAMPLES],
            ["NA", 0, 12, 1500, 7, 3],
            ["1", 250, 0, 1234, 9, 44],
            ["HLA-A", 31, 8, 0, 120000, 5],
            ["ß2M", 2, 4, 6, 8, 100],
        ],
    ),
    "tpm": (
        read_bulk,
        [
            ["gene_id", "s1", "s2"],
            ["A", 1.234, 250.5],
            ["B", 0, 1e-05],
            ["C", 1200.25, 17],
        ],
    ),
    "one sample": (read_bulk, [["gene", "s1"], ["A", 12.5], ["B", 0], ["C", 1200.25]]),
    "proportions": (
        read_fractions,
        [
            ["sample", "L2/3 IT", "CD4+ T", "Müller"],
            *([name, 0.25, 0.125 * k, 0.75 - 0.125 * k] for k, name in enumerate(SAMPLES)),
        ],
    ),
    "cells": (
        read_cells,
        [
            ["cell", "cell_type", "subject"],
            ["AAAC-1", "L2/3 IT", "007"],
            ["AAAG-1", "CD4+ T", "1"],
            ["AACT-1", "Müller", "NA"],
            ["AAGT-1", "T, naive", "007"],
        ],
    ),
    "sample sheet": (
        read_sheet,
        [
            ["sample", "diagnosis", "age", "pH"],
            *([name, "Bipolar, type 1", 40 + k, 6.5 + k / 4] for k, name in enumerate(SAMPLES)),
        ],
    ),
    "cell sizes": (
        pairs(sheets.read_cell_sizes, "size"),
        [["cell_type", "size"], ["neuron", 2500.5], ["L2/3 IT", 1000], ["Müller", 0.75]],
    ),
    "split": (
        pairs(sheets.read_split, "half"),
        [["sample", "half"], *([name, "12"[k % 2]] for k, name in enumerate(SAMPLES))],
    ),
}


def styles(count, seed=0):
    generator = random.Random(seed)
    return single_changes() + [random_style(generator) for _ in range(count)]


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_saved_again_reads_as_the_clean_one(kind, tmp_path):
    read, rows = KINDS[kind]
    for style in styles(200):
        assert read(save(tmp_path, rows, style)) == [rows[0][1:], *rows[1:]], style


CONFIG = [
    "# Müller’s study – 2 °C",
    'bulk = "Müller/bulk data.tsv"',
    'reference = "cells.h5ad"',
    "[deconvolve]",
    'cell_types = ["L2/3 IT", "CD4+ T", "Müller"]',
]
EDITS = [
    lambda lines: lines,
    lambda lines: [*lines, ""],
    lambda lines: [f"\t{line}  " for line in lines[1:]],
    lambda lines: [part for line in lines for part in ("", line.replace('"', "'") + " # why")],
]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_config_saved_again_reads_as_the_clean_one(tmp_path, encoding):
    for newline, edit in itertools.product(CHOICES["newline"], EDITS):
        (tmp_path / "study.toml").write_bytes(newline.join(edit(CONFIG)).encode(encoding))
        options, _ = read_config(str(tmp_path / "study.toml"), {})
        assert options.bulk == (str(tmp_path / "Müller" / "bulk data.tsv"),)
        assert options.cell_types == ("L2/3 IT", "CD4+ T", "Müller")

"""Any table in a supported form reads back equal, and damaged bytes give a clear error."""

import gzip
import random
from dataclasses import replace

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

from detrem_dask.errors import InputError
from detrem_dask.io.reading_options import ReferenceOptions
from detrem_dask.io.reference_counts import read_reference
from detrem_dask.io.tables import words
from tests.io.saving import CHOICES, Style, bulk_rows, save
from tests.io.test_resaved import KINDS

MEANINGFUL = (words.SUMMARY_ROW, words.ANY_LABEL, words.POSITION, words.DESCRIPTION, words.DATE)
LABELS = st.sampled_from(
    ["007", "1", "NA", "L2/3 IT", "CD4+ T", "Müller", "1e5", "1.10", "1,5"]
) | (
    st.text("abXY019 .,;-+/_|\"'()éß€", min_size=1, max_size=8).filter(
        lambda text: (
            text == text.strip()
            and not text.startswith("'")
            and not any(pattern.fullmatch(text) for pattern in MEANINGFUL)
        )
    )
)
VALUES = st.integers(0, 10**15) | st.floats(0, 1e30)
STYLES = st.builds(Style, **{name: st.sampled_from(c) for name, c in CHOICES.items()})


@st.composite
def tables(draw):
    samples = draw(st.lists(LABELS, min_size=1, max_size=5, unique=True))
    genes = draw(st.lists(LABELS, min_size=1, max_size=8, unique=True))
    row = st.lists(VALUES, min_size=len(samples), max_size=len(samples))
    return samples, {gene: draw(row) for gene in genes}


@settings(max_examples=300)
@given(tables(), STYLES, st.booleans())
def test_any_table_reads_back_equal(tmp_path_factory, table, style, turned):
    folder, (samples, genes) = tmp_path_factory.getbasetemp(), table
    if style.form == "xlsx":  # openpyxl writes 16 digits
        genes = {gene: [float(f"{v:.15g}") for v in values] for gene, values in genes.items()}
    rows = [["gene", *samples], *([gene, *values] for gene, values in genes.items())]
    if turned:
        rows = [["sample", *genes], *list(zip(*rows, strict=True))[1:]]
    # Between arbitrary labels and arbitrary titles, only a header's first cell can tell.
    style = style if style.corner == "kept" else replace(style, title="none")
    if style.corner == "short" and style.quotes == "needed" and len(rows[0]) == 2:
        style = replace(style, quotes="text")  # Such a header has no delimiter to show which is.
    options = {"decimal": {".": "point", ",": "comma"}[style.decimal], "assume_linear": True}
    options["samples_in"] = "rows" if turned else "columns"
    assert bulk_rows(folder, save(folder, rows, style), **options) == (samples, genes)


def damaged(data, generator):
    place = generator.randrange(len(data))
    noise = generator.randbytes(generator.choice([1, 1, 8]))
    edits = [b"", noise + data[place + len(noise) :], noise + data[place:], data[place + 5 :]]
    return data[:place] + generator.choice(edits)


def outcomes(path, read, count):
    """What damaged copies read as, with None for a refusal. Any other error fails the test."""
    whole, generator = path.read_bytes(), random.Random(0)
    for _ in range(count):
        path.write_bytes(damaged(whole, generator))
        try:
            yield read(path)
        except InputError as error:
            assert path.name in str(error)
            assert len(str(error).replace(str(path), "")) < 600
            yield None


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("style", [Style(), Style(";", ",", "text", "utf-16", "\r\n")])
def test_damaged_text_is_read_or_clearly_refused(tmp_path, kind, style):
    read, rows = KINDS[kind]
    assert None in list(outcomes(save(tmp_path, rows, style), read, 100))


@pytest.mark.parametrize("form", ["gzip", "xlsx"])
def test_a_damaged_file_with_a_checksum_is_never_misread(tmp_path, form):
    read, rows = KINDS["counts"]
    path = save(tmp_path, rows, Style(form=form))
    if form == "gzip":
        path.write_bytes(gzip.compress(gzip.decompress(path.read_bytes()), mtime=0))
    whole = read(path)
    assert all(found in (None, whole) for found in outcomes(path, read, 300))


def test_damaged_parquet_is_read_or_clearly_refused(tmp_path):
    read, (header, *rows) = KINDS["counts"]
    pd.DataFrame(rows, columns=header).to_parquet(tmp_path / "bulk.parquet")
    assert None in list(outcomes(tmp_path / "bulk.parquet", read, 150))


def test_a_cut_h5ad_is_clearly_refused(tmp_path):
    obs = pd.DataFrame({"cell_type": ["a", "b"] * 2, "subject": "s"}, index=list("wxyz"))
    anndata.AnnData(sp.csr_matrix(np.eye(4)), obs).write_h5ad(path := tmp_path / "cells.h5ad")
    whole = path.read_bytes()
    for size in range(0, len(whole), 997):
        path.write_bytes(whole[:size])
        with pytest.raises(InputError, match=r"cells\.h5ad"):
            read_reference(path, ReferenceOptions())

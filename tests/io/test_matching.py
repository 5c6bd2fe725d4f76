"""Genes and samples are matched by name."""

import logging

import anndata
import numpy as np
import pandas as pd
import pytest

from detrem_dask.errors import InputError
from detrem_dask.io.bulk import open_bulk
from detrem_dask.io.matching import find_genes, match_genes, match_samples
from detrem_dask.io.reading_options import BulkOptions, ReferenceOptions
from detrem_dask.io.reference_counts import read_reference
from detrem_dask.labels import Genes
from tests.io.saving import write

IDS = [f"ENSG0000000000{n}" for n in range(3)]
SYMBOLS = ["GFAP", "HLA-A", "AC011.1"]
JOINED = [f"{gene}.7|{symbol}" for gene, symbol in zip(IDS, SYMBOLS, strict=True)]


@pytest.fixture(autouse=True)
def _log(caplog):
    caplog.set_level(logging.INFO, "detrem_dask")


def pairs(left, right):
    match = match_genes(left, right, "the bulk", "the reference")
    return match.left.tolist(), match.right.tolist()


@pytest.mark.parametrize(
    ("left", "right", "logged"),
    [
        (Genes([f"{gene}.12" for gene in IDS]), Genes(IDS), "versions"),
        (Genes([f"{gene}.1" for gene in IDS]), Genes([f"{gene}.2" for gene in IDS]), "versions"),
        (Genes(["Gfap", "HLA.A", "ac011.1"]), Genes(SYMBOLS), "letter case"),
        (Genes(JOINED), Genes(IDS), "first part"),
        (Genes(SYMBOLS), Genes(JOINED), "last part"),
        (Genes(IDS), Genes(SYMBOLS, {"gene_ids": IDS}), "column 'gene_ids'"),
        (Genes(IDS, {"name": SYMBOLS}), Genes(SYMBOLS), "column 'name'"),
    ],
)
def test_other_spellings_are_matched_and_logged(left, right, logged, caplog):
    turned = Genes(right.ids[::-1], {key: names[::-1] for key, names in right.aliases.items()})
    assert pairs(left, turned) == ([0, 1, 2], [2, 1, 0])
    assert logged in caplog.text


def test_names_come_from_annotation_columns_and_from_var(tmp_path):
    rows = "".join(f"{gene}|{700 + n}|coding|50\n" for n, gene in enumerate(IDS))
    table = write(tmp_path / "bulk.tsv", "gene|ENTREZID|biotype|s1\n" + rows)
    obs = pd.DataFrame({"cell_type": "a", "subject": "b"}, index=["c1", "c2"])
    var = pd.DataFrame({"entrez": [702, 700, 701], "n_cells": [700, 701, 702]}, index=SYMBOLS)
    anndata.AnnData(np.ones((2, 3)), obs, var).write_h5ad(tmp_path / "cells.h5ad")
    reference = read_reference(tmp_path / "cells.h5ad", ReferenceOptions())
    with open_bulk((table,), BulkOptions(), tmp_path) as bulk:
        assert pairs(bulk.genes, reference.genes) == ([0, 1, 2], [2, 0, 1])


def test_an_exact_name_wins_and_a_symbol_keeps_its_suffix():
    left, right = Genes(["Abc", "ABC", "X", "AC011.1"]), Genes(["ABC", "X", "AC011.2"])
    assert pairs(left, right) == ([-1, 0, 1, -1], [0, 1, -1])


def test_a_few_loose_matches_among_many_exact_ones_are_left_out(caplog):
    common = [f"G{n}" for n in range(2000)]
    assert pairs(Genes([*common, "C1orf2"]), Genes([*common, "C1ORF2"]))[0][-2:] == [1999, -1]
    assert "'C1orf2'" in caplog.text


def test_ids_that_share_a_symbol_are_one_gene():
    left = Genes(IDS, {"symbol": ["A", "B", "A"]})
    assert pairs(left, Genes(["B", "A"])) == ([0, 1, 0], [1, 0])


def test_a_date_matches_nothing():
    genes = Genes(["A", "1-Mar", "B"])
    assert pairs(genes, genes) == ([0, -1, 1], [0, -1, 1])


def test_few_shared_genes_are_refused_with_counts_and_examples():
    left, right = (Genes([f"{side}{n}" for n in range(97)] + SYMBOLS) for side in "ab")
    with pytest.raises(InputError, match=r"Only 3 genes.*100 genes.*'a0'.*100.*'b0'.*--gene-map"):
        pairs(left, right)


def test_symbols_do_not_match_ids_through_their_unnamed_genes():
    ids = [f"ENSG{n:011}" for n in range(100)]
    with pytest.raises(InputError, match="Only 35 genes"):
        pairs(Genes(ids), Genes([f"SYMBOL{n}" for n in range(65)] + ids[65:]))


def test_requested_genes_are_found_by_any_name_and_absent_ones_are_named(caplog):
    among = Genes([f"{gene}.3" for gene in IDS], {"symbol": SYMBOLS})
    assert find_genes([IDS[2], "gfap", "NOPE", "GFAP"], among, "it").tolist() == [2, 0]
    assert "'NOPE'" in caplog.text
    with pytest.raises(InputError, match=r"Only 1 of the 2 .* 'NOPE'"):
        find_genes(["GFAP", "NOPE"], among, "it")


def samples(wanted, among, intersect=False, **more):
    return match_samples(wanted, among, "one", "two", intersect=intersect, **more).tolist()


def test_samples_match_by_name_and_through_rs_mangling():
    assert samples(["b", "a"], ["a", "b"]) == [1, 0]
    assert samples(["1", "a-b", "NA", "X2"], ["2", "NA.", "a.b", "X1"]) == [3, 2, 1, 0]
    assert samples(["out/a.bam", "bAligned.sortedByCoord.out.bam"], ["b", "a"]) == [1, 0]


@pytest.mark.parametrize(("wanted", "among"), [(["a-b", "a b"], ["a.b"]), (["a-b"], ["a b"])])
def test_an_ambiguous_spelling_matches_nothing(wanted, among):
    assert samples([*wanted, "c"], ["c", *among], intersect=True) == [-1] * len(wanted) + [0]


def test_samples_missing_on_one_side_are_refused_unless_intersected():
    with pytest.raises(InputError, match=r"not in two: 'a'.*not in one: 'c'.*--intersect-samples"):
        samples(["a", "b"], ["b", "c"])
    assert samples(["a", "b"], ["b", "c"], intersect=True) == [-1, 0]
    assert samples(["c"], ["b", "c"], allow_extra=True) == [1]
    with pytest.raises(InputError, match="No sample"):
        samples(["a"], ["b"], intersect=True)

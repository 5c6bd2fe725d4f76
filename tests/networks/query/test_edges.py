"""Edge queries and exports against the dense matrices."""

from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import detrem_dask
from tests.support import cli, mixture, opened, saved

KEYS = ["cell_type", "gene_a", "gene_b"]
ODD = ["=SUM(A1)", "../x", "L2/3 IT", 'a"b', "<script>&", "007", "NA", "Müller", "-1", "@x"]


@pytest.fixture(scope="module")
def network():
    return detrem_dask.network(*mixture(), method="csnet", threshold=0.3, tile_size=7)


@pytest.fixture(scope="module")
def everything(network):
    frame = network[["correlation", "null_standard_error"]].to_dataframe().reset_index()
    return frame[(frame.gene_a < frame.gene_b) & (frame.correlation != 0)]


def assert_same_edges(found, expected):
    assert len(expected)
    found, expected = (frame.sort_values(KEYS, ignore_index=True) for frame in (found, expected))
    pd.testing.assert_frame_equal(found, expected[found.columns], check_dtype=False)


GENES = ["g00001", "g00003", "g00015", "g00029"]
QUERIES = [
    ({}, lambda e: e),
    ({"cell_types": "t1"}, lambda e: e[e.cell_type == "t1"]),
    ({"genes": GENES}, lambda e: e[e.gene_a.isin(GENES) & e.gene_b.isin(GENES)]),
    ({"neighbours": "g00015"}, lambda e: e[(e.gene_a == "g00015") | (e.gene_b == "g00015")]),
    ({"min_correlation": 0.5}, lambda e: e[e.correlation.abs() >= 0.5]),
    ({"top": 9}, lambda e: e.loc[e.correlation.abs().nlargest(9).index]),
    (
        {"specific": True, "cell_types": "t0"},
        lambda e: e.drop_duplicates(KEYS[1:], keep=False).query("cell_type == 't0'"),
    ),
]


@pytest.mark.parametrize(("query", "choose"), QUERIES)
def test_queries(network, everything, query, choose):
    assert_same_edges(detrem_dask.edges(network, **query), choose(everything))


def test_tied_top_edges_go_by_precision_at_any_tile_size():
    options = {"threshold": 0, "out_of_range": "clip"}
    first, second = (detrem_dask.network(*mixture(), **options, tile_size=n) for n in (7, 30))
    tied = detrem_dask.edges(first).query("abs(correlation) == 1")
    assert len(tied) > 5
    expected = tied.nsmallest(5, "null_standard_error")[KEYS].to_numpy().tolist()
    for network in (first, second):
        assert detrem_dask.edges(network, top=5)[KEYS].to_numpy().tolist() == expected


def test_python_exports_a_query(network, everything, tmp_path):
    detrem_dask.export_edges(network, tmp_path / "e.parquet", cell_types="t1")
    expected = everything[everything.cell_type == "t1"]
    assert_same_edges(pd.read_parquet(tmp_path / "e.parquet"), expected)


def test_a_gene_set_s_matrices_keep_the_order_given(network):
    genes = GENES[::-1]
    expected = network.correlation.sel(gene_a=genes, gene_b=genes)
    np.testing.assert_array_equal(detrem_dask.matrix(network, genes).correlation, expected)


def test_sparse_matrix(network):
    found = detrem_dask.sparse_matrix(network, "t1").toarray() + np.eye(30)
    np.testing.assert_array_equal(found, network.correlation.sel(cell_type="t1"))


def test_labels_stay_text_in_every_output(tmp_path):
    bulk, proportions = mixture(genes=10)
    bulk.index, proportions.columns = ODD, ODD[:3]
    out = tmp_path / "deep" / "out"
    inputs = [saved(bulk, tmp_path / "b.tsv"), "--proportions", saved(proportions, tmp_path / "p")]
    assert (
        cli("network", "--bulk", *inputs, "--method", "csnet", "--threshold", 0, "--out", out) == 0
    )
    assert list(opened(out / "network.zarr").gene_a.values) == ODD
    assert not [path for path in tmp_path.rglob("*") if path.name in ("x", "L2", "=SUM(A1)")]
    expected = detrem_dask.edges(out)
    for name in ("e.tsv", "e.tsv.gz", "e.parquet", "e.graphml"):
        assert cli("edges", out, "--out", tmp_path / name) == 0

    assert_same_edges(pd.read_parquet(tmp_path / "e.parquet"), expected)
    for name in ("e.tsv", "e.tsv.gz"):
        text = pd.read_csv(tmp_path / name, sep="\t", dtype=str, keep_default_na=False)
        assert not text[KEYS].stack().str.match("[=+@-]").any()
        assert (text[KEYS].map(lambda label: label.removeprefix("'")) == expected[KEYS]).all().all()
        np.testing.assert_array_equal(text.correlation.astype("float32"), expected.correlation)
    graph = ElementTree.parse(tmp_path / "e.graphml")
    assert [node.get("id") for node in graph.iterfind(".//{*}node")] == ODD
    found = [[e[0].text, e.get("source"), e.get("target")] for e in graph.iterfind(".//{*}edge")]
    assert found == expected[KEYS].to_numpy().tolist()


def test_an_existing_file_is_kept(tmp_path):
    detrem_dask.network(*mixture(), method="csnet", threshold=1, out=tmp_path)
    (tmp_path / "e.tsv").write_text("mine")
    assert cli("edges", tmp_path, "--out", tmp_path / "e.tsv") == 2
    assert (tmp_path / "e.tsv").read_text() == "mine"
    assert cli("edges", tmp_path, "--out", tmp_path / "e.tsv", "--overwrite") == 0
    assert (tmp_path / "e.tsv").read_text().split() == [*KEYS, "correlation", "null_standard_error"]

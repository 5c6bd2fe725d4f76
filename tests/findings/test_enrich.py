"""`enrich`, against planted sets and random ones."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from scipy.stats import fisher_exact

from detrem_dask import InputError, enrich, tables
from detrem_dask.findings.random_set_math import EdgeBits
from tests.findings.planted_study import members, planted


def named(positions):
    return [f"g{j}" for j in positions]


@pytest.fixture(scope="module")
def network():
    return planted().network


def test_a_set_is_found_in_its_module_and_type(network, tmp_path):
    own = named([*members(1)[:10], *range(200, 220)])
    lines = ["\t".join(["=pathway", "", *map(str.upper, own), "absent", ""]), "tiny\tx\tg1", ""]
    (tmp_path / "sets.gmt").write_text("\r\n".join(lines))
    estimable = ("cell_type", "gene"), np.tile(np.arange(400) < 210, (3, 1))
    enrich(network.assign(estimable=estimable), tmp_path / "sets.gmt", out=tmp_path)
    overlaps, sets = (
        pd.read_csv(tmp_path / f"{name}.tsv", sep="\t").set_index("cell_type")
        for name in ("module_enrichment", "set_coexpression")
    )
    assert overlaps.loc["t1", ["gene_set", "overlap"]].tolist() == ["'=pathway", 10]
    expected = fisher_exact([[10, 5], [10, 185]], alternative="greater").pvalue
    assert overlaps.loc["t1", "p_value"] == pytest.approx(expected)
    assert sets["statistic"].tolist() == pytest.approx([0, 45 / 435, 0])
    assert (sets["q_value"] < 0.01).tolist() == [False, True, False]


def test_one_list_is_one_set(network):
    result = tables(enrich(network, named(members(0))))["set_coexpression"]
    assert result[["genes", "statistic"]].values.tolist() == [[15, 1], [15, 0], [15, 0]]


def test_random_sets_are_matched():
    """Edges lie in one stratum. Sets that favour it have many, and are no finding for that."""
    generator = np.random.default_rng(0)
    strata = (np.arange(2000) % 10 == 0) * 1
    module = np.where(strata, generator.integers(8, size=2000), -1 - np.arange(2000))
    linked = np.triu(module[:, None] == module, 1)
    chances = np.where(strata, 0.1, 0.01) * generator.uniform(0.7, 3, (2000, 1))
    sets = generator.random((2000, 2000)) < chances
    bits = EdgeBits(strata)
    bits.add(*np.nonzero(linked))
    edges, expected, p_values = bits.test(csr_array(sets * 1.0), seed=0)
    np.testing.assert_array_equal(edges, (sets.astype("f4") @ linked * sets).sum(axis=1))
    assert edges.mean() == pytest.approx(expected.mean(), rel=0.02)
    assert 0.035 < (p_values < 0.05).mean() < 0.065


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a\tx\t7157\t1956\n", "No gene set has two"),
        ("a,x,g1,g2\n", "Line 1"),
        ("a\tx\tg1\tg2\na\tx\tg3\tg4\n", "two different sets named 'a'"),
    ],
)
def test_refusals(network, tmp_path, text, message):
    (tmp_path / "sets.gmt").write_text(text)
    with pytest.raises(InputError, match=message):
        enrich(network, tmp_path / "sets.gmt")

"""`replicate`, in a second simulated cohort."""

import numpy as np
import pandas as pd

from detrem_dask import replicate, tables
from tests.findings.planted_study import members, planted


def test_modules_replicate_and_are_scored(tmp_path):
    first, second = planted(0), planted(1, samples=120)
    bulk = second.bulk.drop(second.bulk.index[members(2)[1:]]).iloc[::-1]
    replicate(first.network, bulk, second.proportions, out=tmp_path)
    table = pd.read_csv(tmp_path / "module_preservation.tsv", sep="\t").set_index("cell_type")
    assert list(table)[:4] == ["module", "z", "p_value", "q_value"]
    assert table.loc["t2", "genes_found"] == 1
    assert np.isnan(table.loc["t2", "z"])
    assert (table.drop("t2")["q_value"] < 0.001).all()
    scores = pd.read_csv(tmp_path / "module_scores.tsv", sep="\t", index_col=0)
    assert list(scores.index) == list(bulk)
    assert min(np.corrcoef(scores.iloc[:, k], second.scores[:, k])[0, 1] for k in (0, 1)) > 0.85


def test_shuffled_genes_do_not_replicate():
    first, second, z = planted(0), planted(1, samples=120), []
    for seed in range(5):
        bulk = second.bulk.set_axis(np.random.default_rng(seed).permutation(second.bulk.index))
        table = tables(replicate(first.network, bulk, second.proportions))["module_preservation"]
        assert not (table["q_value"] < 0.01).any()
        z += list(table["z"])
    assert abs(np.mean(z)) < 0.7

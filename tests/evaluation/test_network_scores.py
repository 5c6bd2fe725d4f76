import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import detrem_dask
from detrem_dask.engine.blocks import Tiling
from detrem_dask.errors import InputError
from detrem_dask.evaluation.network_scores import score_network
from detrem_dask.simulate.realistic import realistic_cohort
from detrem_dask.simulate.type_means import synthetic_profiles
from tests.support import cli, opened, saved, table

COHORT = realistic_cohort(synthetic_profiles(60, 3, 0), 300, 0, groups=2)


def oracle(estimate, truth):
    pairs = np.triu_indices(len(truth), 1)
    called, true = estimate[pairs] != 0, truth[pairs] != 0
    return {
        "frobenius": np.linalg.norm(estimate - truth),
        "relative_error": np.linalg.norm(estimate - truth)
        / np.linalg.norm(truth - np.eye(len(truth))),
        "operator": np.linalg.norm(estimate - truth, 2),
        "tpr": called[true].mean(),
        "fpr": called[~true].mean(),
        "false_share": (called & ~true).sum() / max(called.sum(), 1),
        "edges": called.sum(),
        "true_edges": true.sum(),
    }


def random_network(generator, genes, density):
    values = generator.uniform(-1, 1, (genes, genes)) * (generator.random((genes, genes)) < density)
    return np.triu(values, 1) + np.triu(values, 1).T + np.eye(genes)


@given(
    genes=st.sampled_from([20, 41, 300]),
    tiles=st.integers(1, 4),
    density=st.sampled_from([0, 0.05, 1]),
    memory=st.sampled_from([0, 1e5, np.inf]),
    seed=st.integers(0, 99),
)
def test_tiles_give_the_whole_matrixs_scores(genes, tiles, density, memory, seed):
    generator = np.random.default_rng(seed)
    estimate, truth = (random_network(generator, genes, d) for d in (density, 0.1))
    tiling = Tiling(genes, genes // tiles + 1)
    score = score_network(lambda *t: estimate[t], lambda *t: truth[t], tiling, memory)
    assert score.summary() == pytest.approx(oracle(estimate, truth), rel=1e-4)
    sizes, is_true = (m[np.triu_indices(genes, 1)] for m in (np.abs(estimate), truth != 0))
    passes = sizes > np.arange(100)[:, None] / 99
    np.testing.assert_allclose(score.tpr, passes[:, is_true].mean(axis=1))
    np.testing.assert_allclose(score.fpr, passes[:, ~is_true].mean(axis=1))


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    detrem_dask.simulate_network(
        folder, gene_count=60, type_count=3, sample_count=300, two_groups=True
    )
    fit(folder, folder / "fit")
    return folder


def fit(study, out, **options):
    inputs = study / "cohort.zarr", study / "true_rna_fractions.tsv"
    options = {"method": "csnet", "threshold": 0.3, "normalize": "none", "tile_size": 25, **options}
    return detrem_dask.network(*inputs, out=out, **options)


def expected(estimate, group=0, genes=slice(None), types=(0, 1, 2)):
    truth = COHORT.truth(group).correlation(genes, genes)[list(types)]
    rows = map(oracle, np.broadcast_to(np.asarray(estimate, float), truth.shape), truth)
    return pd.DataFrame(rows, [COHORT.cell_types[k] for k in types])


def assert_scores(found, wanted):
    pd.testing.assert_frame_equal(found, wanted, check_names=False, check_dtype=False, rtol=1e-5)


def test_a_result_is_scored_on_workers_and_written(study, tmp_path, capsys):
    command = ("evaluate", study / "fit", "--truth", study, "--out", tmp_path)
    assert cli(*command, "--dry-run") == 0
    assert not list(tmp_path.iterdir())
    assert cli(*command, "--workers", 2) == 0
    assert "frobenius" in capsys.readouterr().out
    correlation = opened(study / "fit/network.zarr")["correlation"]
    scores, roc = table(tmp_path / "network_scores.tsv"), table(tmp_path / "network_roc.tsv")
    assert_scores(scores, expected(correlation))
    assert_scores(roc[roc["threshold"] == 0][["tpr", "fpr"]], scores[["tpr", "fpr"]])
    assert cli(*command, "--group", "case") == 2
    assert cli(*command, "--group", "case", "--overwrite") == 0
    assert_scores(table(tmp_path / "network_scores.tsv"), expected(correlation, group=1))


def test_some_genes_and_types_are_matched_by_name(study, tmp_path):
    genes = np.arange(59, 0, -2)
    names = [COHORT.genes[g] for g in genes]
    part = fit(study, tmp_path, genes=names, write_types=["type_3", "type_1"])
    correlation = part["correlation"].sel(
        gene_a=names, gene_b=names, cell_type=["type_1", "type_3"]
    )
    wanted = expected(correlation, genes=genes, types=(0, 2))
    assert_scores(detrem_dask.evaluate(tmp_path, truth=study).sort_index(), wanted)
    chosen = detrem_dask.evaluate(
        study / "fit", truth=study, genes=names, cell_types="type_1,type_3"
    )
    assert_scores(chosen, wanted)


def test_one_bulk_network_meets_every_type(study, tmp_path):
    correlation = fit(study, tmp_path / "bulk", method="bulk")["correlation"].values
    assert_scores(detrem_dask.evaluate(tmp_path / "bulk", truth=study), expected(correlation))
    matrix = pd.DataFrame(correlation[0], COHORT.genes, COHORT.genes).iloc[::-1]
    path = saved(matrix, tmp_path / "matrix.tsv")
    assert_scores(detrem_dask.evaluate(path, truth=study, tables="matrix"), expected(correlation))


@pytest.mark.parametrize("name", ["edges.tsv.gz", "edges.parquet"])
def test_exported_edges_score_as_their_store(study, tmp_path, name):
    assert cli("edges", study / "fit", "--out", tmp_path / name) == 0
    scores = detrem_dask.evaluate(tmp_path / name, truth=study, tables="edges")
    assert_scores(scores, detrem_dask.evaluate(study / "fit", truth=study))
    against_itself = detrem_dask.evaluate(study / "fit", truth=tmp_path / name, tables="edges")
    assert (against_itself["tpr"] == 1).all() and (against_itself["frobenius"] < 1e-5).all()


def edge_list(*rows):
    return pd.DataFrame(rows, columns=["cell_type", "gene_a", "gene_b", "correlation"])


def test_a_pair_in_both_orders_counts_once_and_an_absent_type_is_empty(study):
    rows = [("type_2", f"gene_0{a}", f"gene_0{b}", 0.5) for a, b in ("12", "21", "33")]
    scores = detrem_dask.evaluate(edge_list(*rows), truth=study, tables="edges")
    assert scores["edges"].tolist() == [0, 1, 0]
    assert scores.loc["type_1", "relative_error"] == pytest.approx(1)
    assert not detrem_dask.evaluate(edge_list(), truth=study, tables="edges")["edges"].any()


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("type_1", "gene_01", "APOE", 0.5)], "'APOE'"),
        ([("neuron", "gene_01", "gene_02", 0.5)], "'neuron'"),
        ([("type_1", "gene_01", "gene_02", 3)], "outside"),
        ([("type_1", "gene_01", "gene_02", "high")], "not a number"),
        (
            [("type_1", "gene_01", "gene_02", 0.5), ("type_1", "gene_02", "gene_01", 0.1)],
            "two diff",
        ),
    ],
)
def test_bad_edges_are_named(study, rows, message):
    with pytest.raises(InputError, match=message):
        detrem_dask.evaluate(edge_list(*rows), truth=study, tables="edges")

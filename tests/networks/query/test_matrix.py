import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import detrem_dask
from detrem_dask.networks.query.semidefinite_math import nearest_correlation
from tests.support import cli, mixture, opened


def alternating_projections(matrix):
    """Higham's own algorithm, with Dykstra's correction."""
    y, correction = matrix.copy(), 0
    for _ in range(500):
        values, vectors = np.linalg.eigh(y - correction)
        x = (vectors * np.maximum(values, 0)) @ vectors.T
        correction, y = x - (y - correction), x.copy()
        np.fill_diagonal(y, 1)
    return y


@given(st.integers(0, 1000), st.integers(2, 15), st.floats(0.05, 1))
def test_the_nearest_matrix_agrees_with_alternating_projections(seed, size, density):
    generator = np.random.default_rng(seed)
    upper = generator.uniform(-1, 1, (size, size)) * (generator.random((size, size)) < density)
    matrix = np.triu(upper, 1) + np.triu(upper, 1).T + np.eye(size)
    nearest = nearest_correlation(matrix)
    np.testing.assert_allclose(nearest, alternating_projections(matrix), atol=1e-6)
    assert np.linalg.eigvalsh(nearest)[0] > -1e-12
    assert (nearest == nearest.T).all()
    assert (np.diag(nearest) == 1).all()


def test_a_valid_matrix_is_unchanged():
    matrix = 0.6 ** np.abs(np.subtract.outer(range(8), range(8)))
    assert (nearest_correlation(matrix) == matrix).all()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("network")
    bulk, proportions = mixture()
    bulk = bulk.rename({"g00003": "=1+1"})
    detrem_dask.network(bulk, proportions, out=out, method="csnet", threshold=0.1, tile_size=7)
    return out


def test_a_gene_sets_matrices_are_the_stores(folder):
    genes, types = ["g00029", "g00000", "g00015", "g00014", "g00002"], ["t2", "t0"]
    result = detrem_dask.matrix(folder, genes, cell_types=types)
    assert sorted(result.gene.values) == sorted(genes)
    labels = {"cell_type": types} | {name: result[name] for name in ("gene", "gene_a", "gene_b")}
    assert result.equals(opened(folder / "network.zarr")[["correlation", "estimable"]].sel(labels))


def test_the_table_holds_semidefinite_matrices_and_its_labels_stay_text(folder, tmp_path):
    stored = opened(folder / "network.zarr")
    assert np.linalg.eigvalsh(stored.correlation.values).min() < -0.1
    (tmp_path / "genes.txt").write_text("\n".join(stored.gene.values))
    command = "matrix", folder, "--genes", tmp_path / "genes.txt", "--out", tmp_path / "m.tsv"
    assert cli(*command, "--semidefinite") == 0
    written = pd.read_csv(tmp_path / "m.tsv", sep="\t", index_col=[0, 1, 2])
    assert written.columns[3] == written.index[3][1] == "'=1+1"
    expected = [alternating_projections(own.astype(float)) for own in stored.correlation.values]
    np.testing.assert_allclose(written.to_numpy().reshape(3, 30, 30), expected, atol=1e-6)
    assert cli(*command) == 2
    assert cli(*command, "--overwrite") == 0


def test_too_many_genes_are_refused(folder, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("detrem_dask.networks.query.matrix_command.MOST_GENES", 2)
    (tmp_path / "genes.txt").write_text("g00000\ng00001\ng00002\n")
    assert (
        cli("matrix", folder, "--genes", tmp_path / "genes.txt", "--out", tmp_path / "m.tsv") == 2
    )
    assert "the limit is 2" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["genes.txt"]

"""Modules and the order of genes, against planted truth."""

import itertools

import numpy as np
import pandas as pd
import pytest

import detrem_dask
from detrem_dask.networks.modules.module_table import EDGES_PER_GENE, is_doubtful
from detrem_dask.plotting.ordering_math import overlap_order, topological_overlap
from scripts.validate_modules import recovery
from tests.report.example_study import MODULE, TYPES, planted, write_network
from tests.support import cli, opened


def groups(table, cell_type="t0"):
    own = table[table.cell_type == cell_type]
    return [sorted(int(gene[1:]) for gene in genes) for _, genes in own.groupby("module").gene]


def with_noise(matrix, false_share, missed_share=0.0, seed=0):
    generator = np.random.default_rng(seed)
    draw = generator.random(matrix.shape)
    false = generator.choice([-0.4, 0.4], matrix.shape) * (draw < false_share)
    upper = np.triu(np.where(matrix == 0, false, matrix * (draw >= missed_share)), 1)
    return upper + upper.T + np.eye(len(matrix))


def test_the_realistic_simulation_s_modules_are_recovered(tmp_path):
    scores = recovery(tmp_path, samples=2000, genes=400, seed=0, estimated=False)
    assert scores.ari.iloc[0] >= 0.8


def test_small_modules_beside_a_large_one_survive_false_and_missed_edges(tmp_path):
    truth = [list(range(100)), list(range(100, 115)), list(range(115, 125))]
    matrix = with_noise(planted(400, truth), false_share=0.004, missed_share=0.2)
    table = detrem_dask.modules(write_network(tmp_path, [matrix, planted(400, [range(9)])]))
    assert groups(table) == truth
    assert groups(table, "t1") == [list(range(9))]


def test_a_thinly_linked_module_is_not_judged_against_its_own_fringe(tmp_path):
    matrix = np.eye(1500)
    matrix[:150, :150] = with_noise(planted(150, [range(150)]), 0, missed_share=0.7)
    matrix[:150, 150:180] = 0.6 * (np.add.outer(range(150), range(30)) % 11 < 2)
    (found,) = groups(detrem_dask.modules(write_network(tmp_path, [matrix], tile=1500)))
    assert len(set(found) & set(range(150))) > 140


@pytest.mark.parametrize("false_share", [0, 0.01, 0.08])
def test_noise_alone_has_no_modules(tmp_path, false_share):
    folder = write_network(tmp_path, [with_noise(np.eye(300), false_share)], tile=300)
    assert detrem_dask.modules(folder).empty


def test_a_sampled_network_gives_the_same_modules_at_any_tile_size(tmp_path):
    truth = [list(range(260)), list(range(260, 380)), list(range(380, 388))]
    matrix = planted(420, truth)
    assert np.count_nonzero(np.triu(matrix, 1)) > 1.5 * EDGES_PER_GENE * len(matrix)
    first, second = (
        detrem_dask.modules(write_network(tmp_path / str(tile), [matrix], tile))
        for tile in (150, 420)
    )
    assert groups(first) == truth
    pd.testing.assert_frame_equal(first, second)


def test_hubs_and_directions_follow_the_loadings(tmp_path):
    loading = np.linspace(0.5, 0.95, 12) * np.where(np.arange(12) % 4, 1, -1)
    matrix = np.eye(40)
    matrix[:12, :12] = np.outer(loading, loading)
    table = detrem_dask.modules(write_network(tmp_path, [matrix], tile=7))
    assert list(table.gene) == [f"g{j}" for j in range(11, -1, -1)]
    assert list(table.hub_rank) == list(range(1, 13))
    assert list(table.direction) == list(np.sign(loading)[::-1])
    assert set(table.edges) == {11}
    expected = np.abs(loading) * (np.abs(loading).sum() - np.abs(loading))
    np.testing.assert_allclose(table.connectivity, expected[::-1], atol=1e-5)


def test_options_choose_types_sizes_and_how_far_to_merge(tmp_path):
    matrix = planted(200, [range(40)], r=0.5)
    matrix[:20, :20] = matrix[20:40, 20:40] = 0.9
    matrix[50:54, 50:54] = 0.9
    folder = write_network(tmp_path, [matrix, matrix], tile=200)

    def sizes(**options):
        table = detrem_dask.modules(folder, cell_types="t1", **options)
        assert set(table.cell_type) == {"t1"}
        return list(map(len, groups(table, "t1")))

    assert sizes() == [40]
    assert sizes(merge=0.5) == [20, 20]
    assert sizes(min_size=3) == [40, 4]


def test_the_reference_says_whether_a_type_expresses_its_module(study):
    table = detrem_dask.modules(study.out)
    assert set(table.gene) == set(MODULE)
    assert set(table.cell_type) == {TYPES[0]}
    fit = opened(study.out / "deconvolution.zarr")
    abundance = fit.signature / fit.signature.sum("gene")
    given = opened(study.out / "network.zarr").given_proportion.mean("sample").values
    level = abundance / (given @ abundance.values)
    np.testing.assert_allclose(table.reference_level, level[0].to_pandas()[table.gene], atol=1e-3)
    assert not is_doubtful(table).any()
    assert is_doubtful(table.assign(reference_level=level[1].to_pandas()[table.gene].values)).all()


def test_the_command_writes_a_table_and_keeps_a_user_s_file(tmp_path):
    folder = write_network(tmp_path, [planted(30, [range(8)])])
    assert cli("modules", folder) == cli("modules", folder) == 0
    written = pd.read_csv(folder / "modules.tsv", sep="\t")
    pd.testing.assert_frame_equal(written, detrem_dask.modules(folder), check_dtype=False)
    (folder / "modules.tsv").write_text("mine")
    assert cli("modules", folder) == cli("modules", folder, "--cell-types", "absent") == 2
    assert (folder / "modules.tsv").read_text() == "mine"


def test_topological_overlap_follows_its_definition():
    correlation = np.corrcoef(np.random.default_rng(0).normal(size=(7, 5)))
    a = np.abs(correlation) ** 6 - np.eye(7)
    found = topological_overlap(correlation)
    for i, j in itertools.permutations(range(7), 2):
        shared = sum(a[i, u] * a[u, j] for u in range(7) if u not in (i, j))
        expected = (shared + a[i, j]) / (min(a[i].sum(), a[j].sum()) + 1 - a[i, j])
        assert found[i, j] == pytest.approx(expected)


def test_the_order_brings_each_module_together():
    module = np.random.default_rng(0).permutation(np.repeat(range(3), 6))
    correlation = planted(18, [np.flatnonzero(module == m) for m in range(3)], r=-0.8)
    assert np.count_nonzero(np.diff(module[overlap_order(correlation)])) == 2

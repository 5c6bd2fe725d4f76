"""What each figure draws, read back from its artists."""

from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex

import detrem_dask
from detrem_dask.plotting.style import GREY
from tests.report.example_study import (
    BIASED,
    GROUP_KEY,
    GROUPS,
    MODULE,
    TYPES,
    planted,
    write_network,
)
from tests.support import cli, mixture, opened, saved, table

GENES = [*MODULE[:6], "g3", "g50"]


def heat_maps(figure):
    """The gene order, and each panel's title and matrix."""
    panels = [axes for axes in figure.axes if axes.images]
    order = [label.get_text() for label in panels[0].get_yticklabels()]
    return order, [(p.get_title(), p.images[0].get_array().filled(np.nan)) for p in panels]


def test_composition_stacks_every_sample_s_fractions(study):
    fractions = table(study.out / "rna_fractions.tsv")
    (axes,) = detrem_dask.plot(study.out, fractions="rna").axes
    areas = []
    for layer in axes.collections:
        x, y = layer.get_paths()[0].vertices.T
        areas.append(abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2)
    np.testing.assert_allclose(areas, fractions.sum().sort_values(ascending=False))


def test_groups_are_matched_by_name(study):
    sheet = table(study.sheet)
    figure = detrem_dask.plot(
        study.out, samples=sheet[::-1], group=GROUP_KEY, cell_types=TYPES[1:2]
    )
    (axes,) = figure.axes
    x, y = axes.lines[0].get_data()
    fractions = table(study.out / "cell_fractions.tsv")[TYPES[1]]
    for place, label in enumerate(axes.get_xticklabels()):
        expected = fractions[sheet[GROUP_KEY] == label.get_text()]
        np.testing.assert_array_equal(y[x.round() == place], expected)
    assert place == 1


def test_the_truth_is_matched_by_name_and_rescaled(study):
    truth = 100 * study.proportions.iloc[::-1, ::-1]
    figure = detrem_dask.plot(study.out, truth=truth, fractions="rna")
    estimate = table(study.out / "rna_fractions.tsv")
    for axes, name in zip(figure.axes, TYPES, strict=True):
        x, y = axes.lines[0].get_data()
        np.testing.assert_allclose([x, y], [study.proportions[name], estimate[name]])
        assert f"RMSE {np.sqrt(np.mean((x - y) ** 2)):.3f}" in axes.texts[0].get_text()


def test_gene_bias_shows_the_planted_genes(study):
    spread, by_level = detrem_dask.plot(study.out, kind="bias").axes
    assert sum(bar.get_height() for bar in spread.patches) == len(study.bulk)
    bias = by_level.lines[0].get_ydata()
    assert np.median(bias) == pytest.approx(0)
    assert np.median(bias[-BIASED:]) - np.median(bias[:-BIASED]) == pytest.approx(3, abs=0.3)


def test_fit_scores_count_every_sample(study):
    bars = detrem_dask.plot(study.out, kind="fit").axes[0].patches
    assert sum(bar.get_height() for bar in bars) == len(study.proportions)


def test_search_curves_mark_the_chosen_threshold():
    network = detrem_dask.network(*mixture(), method="csnet")
    for k, axes in enumerate(detrem_dask.plot(network, kind="search").axes):
        curve, chosen = axes.lines
        np.testing.assert_array_equal(curve.get_ydata(), network.search_error[k])
        assert chosen.get_xdata()[0] == network.threshold[k]
    assert k == 2


def test_heat_maps_show_the_bulk_and_the_stored_network_in_one_order(study):
    genes = GENES[1:]  # The first name is too long to be shown whole.
    figure = detrem_dask.plot(study.out, genes=genes)
    order, panels = heat_maps(figure)
    assert sorted(order) == sorted(genes)
    assert [title for title, _ in panels] == ["Bulk", *TYPES]
    np.testing.assert_allclose(panels[0][1], np.corrcoef(study.bulk.loc[order]), atol=1e-6)
    stored = opened(study.out / "network.zarr").correlation.sel(gene_a=order, gene_b=order)
    np.testing.assert_array_equal(panels[1][1], stored[0])
    first, second = (
        {order[round(bar[:, 1].mean())] for bar in axes.collections[0].get_segments()}
        for axes in figure.axes[1:3]
    )
    assert first & set(MODULE) == set(genes) & set(MODULE)
    assert not second & set(MODULE)


def test_genes_that_are_not_estimable_are_grey(tmp_path):
    estimable = np.arange(6)[None] != 4
    folder = write_network(tmp_path, [planted(6, [range(3)])], estimable=estimable)
    figure = detrem_dask.plot(folder, genes=[f"g{j}" for j in range(6)])
    order, _ = heat_maps(figure)
    image = figure.axes[0].images[0]
    is_grey = np.apply_along_axis(to_hex, 2, image.to_rgba(image.get_array())) == GREY
    is_lost = np.array(order) == "g4"
    np.testing.assert_array_equal(is_grey, is_lost | is_lost[:, None])


def test_each_group_gets_its_own_network(study):
    figure = detrem_dask.plot(
        study.out, genes=GENES, proportions=study.proportions, cell_types=TYPES[:1], **study.groups
    )
    order, panels = heat_maps(figure)
    titles = [text.get_text() for text in figure.texts[:3]]
    assert titles == ["All samples\n400 samples", *(f"{g}\n200 samples" for g in sorted(GROUPS))]
    within = ~np.isin(order, GENES[6:])
    case, control = (panels[n][1][np.ix_(within, within)][np.triu_indices(6, 1)] for n in (3, 5))
    assert control.min() > 0.5
    assert np.abs(case).mean() < 0.1


def test_a_group_that_is_too_small_is_left_out_of_dense_heat_maps(study, caplog):
    sheet = pd.DataFrame({"site": ["few"] * 3 + ["many"] * 397}, study.bulk.columns)
    figure = detrem_dask.plot(study.out, genes=GENES, dense=True, samples=sheet, group="site")
    assert "Leaving out the group 'few'" in caplog.text
    _, panels = heat_maps(figure)
    assert len(panels) == 2 * 4
    assert np.count_nonzero(panels[1][1]) > 0.8 * len(GENES) ** 2


def test_refit_draws_genes_that_the_network_lacks(tmp_path):
    bulk, proportions = mixture()
    genes = list(bulk.index[:6])
    detrem_dask.network(bulk, proportions, genes=genes[:3], threshold=0.2, out=tmp_path)
    assert sorted(heat_maps(detrem_dask.plot(tmp_path, genes=genes))[0]) == genes[:3]
    figure = detrem_dask.plot(tmp_path, genes=genes, refit=True, proportions=proportions)
    order, panels = heat_maps(figure)
    whole = detrem_dask.network(bulk, proportions, threshold=0.2).correlation
    np.testing.assert_allclose(panels[1][1], whole[0].sel(gene_a=order, gene_b=order), atol=1e-4)


def test_files_have_their_format_and_labels_stay_text(study, tmp_path):
    starts = {"png": b"\x89PNG", "pdf": b"%PDF", "svg": b"<?xml"}
    for suffix, start in starts.items():
        for _ in range(2):  # The same figure is no conflict.
            assert cli("plot", study.out, "--out", tmp_path / f"f.{suffix}") == 0
        assert (tmp_path / f"f.{suffix}").read_bytes().startswith(start)
    assert set(TYPES) <= {text.text for text in ElementTree.parse(tmp_path / "f.svg").iter()}
    assert cli("plot", study.out, "--kind", "fit", "--out", tmp_path / "f.png") == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "heatmap"}, "needs `genes`"),
        ({"kind": "search"}, "no λ search"),
        ({"genes": ["absent", "g1"]}, "Absent: 'absent'"),
        ({"cell_types": "absent"}, "absent"),
        ({"group": "diagnosis"}, "`samples`"),
        ({"dense": True}, "only to kind='heatmap'"),
        ({"out": "figure.jpg"}, ".png, .pdf or .svg"),
    ],
)
def test_bad_requests_are_explained(study, options, message):
    with pytest.raises(detrem_dask.InputError, match=message):
        detrem_dask.plot(study.out, **options)


def test_a_column_of_numbers_is_not_a_group(study, tmp_path, capsys):
    sheet = saved(pd.DataFrame({"age": range(400)}, study.bulk.columns), tmp_path / "s.tsv")
    assert cli("plot", study.out, "--samples", sheet, "--group", "age") == 2
    assert "400 values" in capsys.readouterr().err

"""Findings from a config, and in figures, GraphML and the report."""

import html
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from detrem_dask import InputError, export_edges, modules, plot, run, write_report
from detrem_dask.plotting.gene_set_matrices import Matrices
from detrem_dask.plotting.heat_maps import heat_maps
from tests.findings.planted_study import members, planted
from tests.support import cli, saved

CONFIG = """
bulk = "bulk.tsv"
proportions = "proportions.tsv"
out = "results"
min_expression = 1
[enrich]
gene_sets = "sets.gmt"
[associate]
samples = "sheet.tsv"
trait = ["group", "age"]
[replicate]
bulk = "second.tsv"
proportions = "second_proportions.tsv"
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, first, second = (
        tmp_path_factory.mktemp("study"),
        planted(shift=1.5, genes=200),
        planted(1, genes=200),
    )
    inputs = {"bulk": first.bulk, "proportions": first.proportions, "sheet": first.sheet}
    for name, table in (
        inputs | {"second": second.bulk, "second_proportions": second.proportions}
    ).items():
        saved(table, folder / f"{name}.tsv")
    lines = ("\t".join([f"<set {m}>", "", *first.bulk.index[members(m)]]) for m in range(4))
    (folder / "sets.gmt").write_text("\n".join(lines))
    (folder / "study.toml").write_text(CONFIG)
    assert set(run(folder / "study.toml")) == {
        "network",
        "enrichment",
        "association",
        "replication",
    }
    return folder


@pytest.fixture(scope="module")
def shifted(folder):
    """The number of the module that follows the groups."""
    return (
        pd.read_csv(folder / "results/module_tests.tsv", sep="\t").nsmallest(1, "p_value").iloc[0]
    )


def texts(figure):
    return [text.get_text() for text in figure.findobj(lambda part: hasattr(part, "get_text"))]


def test_planted_modules_are_annotated_and_replicate(folder, shifted):
    assert (shifted["cell_type"], shifted["term"]) == ("t1", "case vs control")
    overlaps = pd.read_csv(folder / "results/module_enrichment.tsv", sep="\t").query(
        "q_value < 1e-6"
    )
    assert overlaps.set_index("gene_set")["cell_type"].to_dict() == {
        f"<set {m}>": home for m, home in enumerate(["t0", "t1", "t2", "tissue-wide"])
    }
    kept = pd.read_csv(folder / "results/module_preservation.tsv", sep="\t").set_index("module")
    assert (kept.loc[overlaps["module"], "q_value"] < 0.01).all()


def test_the_report_leads_with_them(folder):
    raw = (folder / "results/report.html").read_text(encoding="utf-8")
    page = html.unescape(raw).replace("\N{NO-BREAK SPACE}", " ")
    order = [
        "<h2>Modules",
        "<set 1> (15 genes",
        "↑ case vs control",
        "Tissue-wide modules",
        "batch (",
        "<h2>Traits",
        "<h2>Inputs",
    ]
    places = [page.index(part) for part in order]
    assert places == sorted(places)
    assert "<set" not in raw
    assert "without normalisation. 200 of the cohort’s 200 genes were used: those above 1" in page
    assert "Leiden" not in page


def test_a_sheet_alone_shows_what_modules_follow(folder, tmp_path):
    write_report(
        folder / "results/network.zarr", samples=folder / "sheet.tsv", out=tmp_path / "a.html"
    )
    page = (tmp_path / "a.html").read_text(encoding="utf-8")
    assert "batch (" in page[page.index("Tissue-wide modules") :]
    assert "<h2>Traits" not in page


def test_findings_of_another_network_are_left_out(folder, tmp_path):
    results = run(folder / "study.toml", report=False)
    other = results["network"].isel(module=[0])
    page = write_report(results | {"network": other}, out=tmp_path / "page.html")
    assert "association in this folder was made from another network" in (
        tmp_path / "page.html"
    ).read_text(encoding="utf-8"), page


def test_figures_show_the_tables_values(folder, shifted):
    results, number = folder / "results", str(shifted["module"])
    q = f"{shifted['q_value']:.0e}".replace("e-0", "e-")
    assert q in texts(plot(results, kind="associations"))
    assert any(
        text.endswith(f"q = {q}") for text in texts(plot(results, trait="group", module=number))
    )
    assert len(plot(results, trait="age").axes) == 3
    assert "<set 1>" in texts(plot(results, kind="enrichment"))
    assert {f"g{j}" for j in members(1)} <= set(texts(plot(results, module=f"t1 {number}")))
    assert cli("plot", results, "--kind", "preservation", "--out", folder / "kept.svg") == 0
    with pytest.raises(InputError, match="does not name one module"):
        plot(results, module="99")


def test_graphml_nodes_carry_module_rank_and_expression(folder):
    export_edges(folder / "results", folder / "t1.graphml", cell_types="t1")
    nodes = ElementTree.parse(folder / "t1.graphml").findall(".//{*}node")
    found = {node.get("id"): {data.get("key"): data.text for data in node} for node in nodes}
    hub = modules(folder / "results").query("cell_type == 't1'").iloc[0]
    own = found[hub["gene"]]
    assert (own["module"], own["hub_rank"]) == (str(hub["module"]), "1")
    true = planted(genes=200).means[1, int(hub["gene"][1:])]
    assert abs(np.log(float(own["expression"]) / true)) < 0.5


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"group"', '"grup"', "Did you mean 'group'"),
        ("sets.gmt", "absent.gmt", "does not exist"),
        ("trait =", "traits =", r"under \[associate\]. Did you mean 'trait'"),
        ("[enrich]\n", "", r"put 'gene_sets' under \[enrich\]"),
    ],
)
def test_a_wrong_config_stops_before_the_network(folder, tmp_path, old, new, message):
    (folder / "wrong.toml").write_text(CONFIG.replace(old, new))
    with pytest.raises(InputError, match=message):
        run(folder / "wrong.toml", out=tmp_path)
    assert not (tmp_path / "network.zarr").exists()


def test_the_heat_maps_key_fits_beside_few_genes():
    matrix = np.array([[1, np.nan], [np.nan, np.nan]])
    figure = heat_maps(
        {"": Matrices(None, {"a": matrix}, {"a": np.ones(2, bool)})}, ["A", "B"], "correlation"
    )
    figure.draw_without_rendering()
    assert len(figure.legends[0].texts) == 3
    assert figure.legends[0].get_window_extent().x1 < figure.bbox.x1

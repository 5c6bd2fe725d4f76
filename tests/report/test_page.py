"""The report: what it says, and how a browser takes it."""

import html
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import detrem_dask
from detrem_dask.data.results import open_results
from detrem_dask.report.power import assess_power
from detrem_dask.report.report_command import write_report_for
from tests.report.example_study import GROUP_KEY, GROUPS, MODULE, TYPES, planted, write_network
from tests.support import DECONVOLUTION, cli, mixture, opened, table

REFERENCE = DECONVOLUTION / "reference.h5ad"


@pytest.fixture(scope="module")
def page(study):
    options = {"truth": study.proportions, "genes": MODULE, **study.groups}
    return Path(detrem_dask.write_report(study.out, **options))


def text_of(markup):
    return html.unescape(re.sub(r"<[^>]*>", "", markup))


def section(page, title):
    parts = Path(page).read_text(encoding="utf-8").split("<h2>")
    (part,) = (part for part in parts if part.startswith(f"{title}</h2>"))
    return part


def rows(markup):
    lines = re.findall(r"<tr><td.*?</tr>", markup)
    return [list(map(text_of, re.findall(r"<td.*?</td>", line))) for line in lines]


def test_a_browser_finds_no_error_fetches_nothing_and_shows_labels_as_text(browser, page):
    tab, problems, requests = browser.new_context(offline=True).new_page(), [], []
    for event in ("console", "pageerror", "requestfailed", "dialog"):
        tab.on(event, lambda problem: problems.append(problem))
    tab.on("request", lambda request: requests.append(request.url))
    tab.goto(page.as_uri())
    for summary in tab.locator("details:not([open]) > summary").element_handles():
        summary.click()
    assert not problems
    assert [url for url in requests if not url.startswith("data:")] == [page.as_uri()]
    shown = tab.inner_text("body")
    for label in (*TYPES, *GROUPS, GROUP_KEY, *MODULE[:3], page.parent.name):
        assert label in shown
    assert not tab.locator("script, b, i, u, [onerror], img:not([src^='data:'])").count()
    widths = tab.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) == 6
    assert all(widths)
    assert tab.evaluate("[...document.links].every(link => document.querySelector(link.hash))")
    for width in (1200, 390):
        tab.set_viewport_size({"width": width, "height": 800})
        assert tab.evaluate("document.documentElement.scrollWidth") <= width


def test_the_summary_names_the_types_without_power(page):
    summary = text_of(section(page, "Summary"))
    assert "too little power for co-expression in rare." in summary
    verdicts = {row[0]: row[-1] for row in rows(section(page, "Networks and power"))}
    assert (verdicts[TYPES[0]], verdicts["rare"]) == ("enough", "too little")


def test_power_is_not_enough_where_few_genes_are_estimable(tmp_path):
    bulk, proportions = mixture(samples=600)
    for flat, verdict in ((0, "enough"), (20, "partial"), (28, "too little")):
        bulk.iloc[len(bulk) - flat :] = 0
        detrem_dask.network(bulk, proportions, method="calibrated", out=tmp_path, overwrite=True)
        network = open_results(str(tmp_path)).network()
        assert network.store.read("typical_detectable_correlation")[0] < 0.7
        assert assess_power(network, []).verdicts[0] == verdict


def test_the_tables_hold_the_results(study, page):
    cells = table(study.out / "cell_fractions.tsv").mean()
    found = rows(section(page, "Proportions"))[:3]
    assert [row[:2] for row in found] == [[name, f"{cells[name]:.1%}"] for name in TYPES]
    assert f"<h3>{html.escape(TYPES[0])}</h3>" in section(page, "Modules")
    assert [row[:2] for row in rows(section(page, "Modules"))] == [["1", "10"]]
    assert "To test them" not in section(page, "Proportions")  # The comparison has done so.
    edges = detrem_dask.edges(study.out, cell_types=TYPES[:1])
    surest = edges.loc[(edges.correlation.abs() - 2 * edges.standard_error).nlargest(10).index]
    expected = [[e.gene_a, e.gene_b, f"{e.correlation:.2f}"] for e in surest.itertuples()]
    assert [row[:3] for row in rows(section(page, "Top edges"))[:10]] == expected


def test_group_differences_show_the_module_that_cases_lack(study, page):
    markup = section(page, "Group differences")
    assert f"{GROUPS[1]} (200 samples) minus {GROUPS[0]}" in text_of(markup)
    pairs = rows(markup[markup.index("<details") :])[:10]
    assert len(pairs) == 10
    assert all({a, b} <= set(MODULE) and size.startswith("−") for a, b, size, *_ in pairs)
    count = np.count_nonzero(opened(study.out / "comparison.zarr").difference) // 2
    assert f"differs in {count} gene pairs" in text_of(section(page, "Summary"))


def test_the_methods_cite_what_was_used(page):
    paragraph, *references = re.findall("<p>(.*?)</p>", section(page, "Methods"))
    assert set(re.findall(r"\[\d+\]", paragraph)) == {entry.split()[0] for entry in references}
    assert "DeTREM [1]" in paragraph
    assert "DeTREM" in references[0]
    assert "SCDC" not in paragraph
    assert "fdr = 0.05" in section(page, "Settings")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"method": "robust", "held_out": True}, ["Held-out RMSE", "90% interval", "Gene bias"]),
        ({"method": "nnls"}, ["cells from", "non-negative least squares"]),
    ],
)
def test_a_deconvolution_alone_and_its_unfitted_sample(tmp_path, options, expected):
    bulk = table(DECONVOLUTION / "bulk.tsv").assign(empty=0)
    detrem_dask.deconvolve(bulk, REFERENCE, out=tmp_path, **options)
    text = text_of(Path(detrem_dask.write_report(tmp_path)).read_text(encoding="utf-8"))
    for words in (*expected, "doubtful or missing", "not fitted"):
        assert words in text
    assert not re.search(r"\bnan\b", text)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"method": "csnet"}, ["does not control false edges", "search for each type"]),
        ({"threshold": 1}, ["co-expression in t0, t1 and t2.", "No module was found"]),
        ({"method": "bulk"}, ["Pearson"]),
    ],
)
def test_a_network_alone(tmp_path, options, expected):
    detrem_dask.network(*mixture(), out=tmp_path, **options)
    shutil.rmtree(tmp_path / "detrem-work")
    assert cli("report", tmp_path / "network.zarr") == 0
    text = text_of((tmp_path / "report.html").read_text(encoding="utf-8"))
    for words in expected:
        assert words in text


def test_a_module_in_a_type_that_lacks_its_genes_is_doubted(study, tmp_path):
    network = detrem_dask.open_store(study.out / "network.zarr")
    silent = network.assign(reference_level=0 * network["mean"] + 0.1)
    page = detrem_dask.write_report(silent, out=tmp_path / "page.html")
    assert "doubtful for 1 module" in section(page, "Summary")


def test_only_a_report_is_replaced(tmp_path, caplog):
    folder = write_network(tmp_path, [np.eye(4)])
    assert cli("report", folder) == cli("report", folder) == 0
    (folder / "report.html").write_text("mine")
    assert cli("report", folder) == 2
    write_report_for(str(folder))
    assert "so it is kept" in caplog.text
    assert (folder / "report.html").read_text() == "mine"
    assert cli("report", folder, "--overwrite") == 0


def test_a_rerun_keeps_a_user_s_report_until_the_results_change(tmp_path):
    detrem_dask.network(*mixture(), threshold=1, out=tmp_path)
    page = Path(detrem_dask.write_report(tmp_path, genes=["g00001", "g00002"]))
    write_report_for(str(tmp_path))
    assert b"2 chosen genes" in page.read_bytes()
    detrem_dask.network(*mixture(), threshold=0.999, out=tmp_path, overwrite=True)
    write_report_for(str(tmp_path))
    assert b"threshold = 0.999" in page.read_bytes()


def test_bad_requests_write_nothing(tmp_path, capsys):
    assert cli("report", tmp_path) == 2
    assert "no finished result" in capsys.readouterr().err
    write_network(tmp_path, [planted(6, [range(5)])])
    assert cli("report", tmp_path, "--truth", DECONVOLUTION / "truth.tsv") == 2
    assert "needs a deconvolution" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["network.zarr"]

"""Each case of docs/reference/inputs.md, through the command line, a config and Python."""

import gzip
import logging
import re
import shutil
from types import SimpleNamespace

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp
import xarray as xr

import detrem_dask
from detrem_dask import limits
from detrem_dask.errors import InputError
from tests.io import routes
from tests.io.routes import TYPES, make_study
from tests.io.saving import Style, save, write
from tests.support import cli

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

STUDY = make_study()
BULK, COUNTS, CELLS, SHARES = STUDY.bulk, STUDY.counts, STUDY.cells, STUDY.proportions
GENES, SAMPLES = list(BULK.index), list(BULK)
SYMBOLS = [f"Sym{n}" for n in range(len(GENES))]
RESULTS = {"deconvolve": "rna_fraction", "network": "correlation"}


@pytest.fixture(params=["command line", "config", "python"])
def route(request):
    return request.param


@pytest.fixture
def run(route, tmp_path, caplog):
    caplog.set_level(logging.INFO, "detrem_dask")

    def run(command, options=None, **changes):
        return routes.run(route, command, STUDY.with_(**changes), tmp_path, options or {})

    return run


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return {
        command: routes.run("python", command, STUDY, tmp_path_factory.mktemp("clean"), {})[name]
        for command, name in RESULTS.items()
    }


def styled(frame, heading, **style):
    rows = [[heading, *frame], *map(list, frame.astype(object).itertuples())]
    return lambda path: save(path.parent, rows, Style(**style), path.name)


def changed(frame, row, column, value):
    frame = frame.astype(object)
    frame.iloc[row, column] = value
    return frame


def messy_bulk():
    frame = pd.concat([BULK, BULK[:1] - 5, BULK[:2].set_axis(["1-Mar"] * 2)])
    frame.iloc[0] = 5
    frame.loc["__no_feature"] = 10**6
    return frame.rename(index=lambda gene: gene.replace("G0", "g0") + ".12" * (gene in GENES))


def per_sample_files(path):
    top = "gene_id|length|expected_count|TPM\n"
    rows = {s: "".join(f"{g}|9|{n}|1\n" for g, n in BULK[s].items()) for s in SAMPLES}
    return [write(path / f"{s}.genes.results", top + rows[s]) for s in SAMPLES]


def ten_x(path):
    write(path / "barcodes.tsv", "\n".join(COUNTS.index))
    write(path / "genes.tsv", "\n".join(map("|".join, zip(GENES, SYMBOLS, strict=True))))
    scipy.io.mmwrite(path / "matrix.mtx", sp.coo_matrix(COUNTS.T))
    return path


def pseudobulk():
    groups = COUNTS.groupby([CELLS["subject"], CELLS["cell_type"]], sort=False)
    cells = groups.size().rename("n_cells").reset_index().rename(index=str)
    return STUDY.with_(counts=groups.sum(), cells=cells).annotated()


def logged_cells():
    logs = np.log1p(COUNTS.div(COUNTS.sum(axis=1), axis=0) * 1e4)
    return STUDY.with_(counts=logs).annotated(layers={"counts": COUNTS.to_numpy()})


def stored(make, source):
    return lambda path: (make(source, out=path), path)[1]


def cut_gzip(path):
    path.write_bytes(gzip.compress(BULK.to_csv().encode())[:-200])
    return path


GERMAN = {"delimiter": ";", "decimal": ",", "encoding": "cp1252", "newline": "\r\n"}
UNLABELLED = pd.DataFrame({"cell_type": [None], "subject": "d"}, ["extra"])
MANGLED = SHARES.rename(index=lambda name: "X" + name.replace("-", "."))

# The command, its options, what differs from the clean study, and what the log says
ORDINARY = {
    "summary rows, repeats, dates, versions and case": (
        *("deconvolve", {}, {"bulk": styled(messy_bulk(), "gene", form="xlsx", title="title")}),
        ["'__no_feature'", "summed the repeated", "dates: '1-Mar'", "versions", "Supplementary"],
    ),
    "one file a sample, and pseudobulk": (
        *("deconvolve", {}, {"bulk": per_sample_files, "reference": pseudobulk()}),
        ["pseudobulk"],
    ),
    "ID|symbol, and a 10x folder": (
        *("deconvolve", {"cells": styled(CELLS[::-1], "cell", corner="short", delimiter=" ")}),
        {"bulk": BULK.set_axis([f"{n}|{s}" for n, s in enumerate(SYMBOLS)]), "reference": ten_x},
        ["last part", "'symbol'"],
    ),
    "a gene map, and counts in a layer": (
        *("deconvolve", {"gene_map": pd.Series(GENES, SYMBOLS, name="gene"), "layer": "counts"}),
        {"bulk": BULK.set_axis(SYMBOLS), "reference": logged_cells()},
        ["--gene-map names 24 of 24"],
    ),
    "a transposed cohort, and a cell with no label": (
        *("deconvolve", {}),
        {
            "bulk": BULK.T,
            "counts": pd.concat([COUNTS, COUNTS[:1].set_axis(["extra"])]),
            "cells": pd.concat([CELLS, UNLABELLED]),
        },
        ["samples in rows", "1 cells have no type"],
    ),
    "our stores": (
        *("deconvolve", {}),
        {
            "bulk": stored(detrem_dask.ingest, BULK),
            "reference": stored(detrem_dask.reference, STUDY.annotated()),
        },
        ["Cells by subject and type"],
    ),
    "annotations, and percentages in another order with R's names": (
        *("network", {}),
        {
            "bulk": styled(BULK.assign(Length=900, symbol=SYMBOLS), "id", encoding="utf-16"),
            "proportions": styled(100 * MANGLED[::-1].T, "cell type", **GERMAN),
        },
        ["'Length', 'symbol' are annotations", "percentages", "another spelling", "decimal commas"],
    ),
    "CIBERSORT's results, and the intersection": (
        *("network", {"intersect_samples": True}),
        {"bulk": BULK.assign(extra=9), "proportions": SHARES.assign(**{"P-value": 0, "RMSE": 1})},
        ["'P-value', 'RMSE' are not cell types", "'extra'"],
    ),
    "an empty sample, a stated decimal mark, and an absent gene": (
        *("network", {"decimal": "point", "genes": pd.Series([*GENES, "NOPE"], name="gene")}),
        {
            "bulk": BULK.assign(empty=0).map("{:,}".format),
            "proportions": pd.concat([SHARES, SHARES[:1].set_axis(["empty"])]),
        },
        ["all zero or have no proportions: 'empty'", "'NOPE'"],
    ),
}


@pytest.mark.parametrize("case", ORDINARY)
def test_an_ordinary_input_gives_the_clean_result(run, clean, case, caplog):
    command, options, changes, logged = ORDINARY[case]
    found = run(command, options, **changes)[RESULTS[command]]
    np.testing.assert_allclose(found, clean[command], rtol=0, atol=1e-6)
    assert list(found.cell_type) == TYPES
    assert command == "network" or list(found.sample) == SAMPLES
    assert [text for text in logged if text not in caplog.text] == []


def test_python_objects_give_the_clean_result(clean):
    lazy = xr.DataArray(BULK, dims=("gene", "sample")).chunk(7)
    found = detrem_dask.deconvolve(lazy, COUNTS.T, cells=CELLS[::-1])
    xr.testing.assert_allclose(found.rna_fraction, clean["deconvolve"])
    found = detrem_dask.network(anndata.AnnData(BULK.T), SHARES, normalize="none", threshold=0)
    xr.testing.assert_allclose(found.correlation, clean["network"])


FIRST = f"'{GENES[2]}' in sample '1-a'"
TWINS = pd.DataFrame({"a": SHARES.iloc[:, 0] / 2, "b": SHARES.iloc[:, 0] / 2})
HALVES = pd.Series([1] * 17 + [2] * 3, SAMPLES, name="half")
WRONG_DECONVOLUTIONS = {
    "sample '0-a' more than once": {"bulk": BULK.rename(columns={"1-a": "0-a"})},
    r"Only 0 genes.*'Sym0'.*'ENSG00000000000'": {"bulk": BULK.set_axis(SYMBOLS)},
    "log-scaled.*--assume-linear": {"bulk": np.log2(BULK + 1)},
    "log-scaled.*--layer counts": {"reference": logged_cells()},
    f"negative value -1 for gene {FIRST}": {"bulk": changed(BULK, 2, 1, -1)},
    "negative value -1 .* 'AC2-1'": {"counts": changed(COUNTS, 2, 1, -1)},
    f"no value for gene {FIRST}": {"bulk": changed(BULK, 2, 1, None)},
    f"infinite value for gene {FIRST}": {"bulk": changed(BULK, 2, 1, np.inf)},
    f"line 4: the value for '{GENES[2]}' in column '1-a'": {"bulk": changed(BULK, 2, 1, "low")},
    "line 26 .* has 2 fields": {"bulk": lambda path: write(path, BULK.to_csv() + "last,1\n")},
    "bulk is damaged or cut short": {"bulk": cut_gzip},
    "--decimal point or --decimal comma": {"bulk": BULK.map("{:,}".format)},
    r"no column 'type'.*'cell_type' \(3 values\)": {"options": {"cell_type_key": "type"}},
    "36 values for 36 cells.*'cell_type'": {"cells": CELLS.assign(subject=CELLS.index)},
}
WRONG_NETWORKS = {
    "not in the proportions: '0-a'.*--intersect-samples": {"proportions": SHARES[1:]},
    "not in the sample sheet: '0-a'": {"options": {"samples": SHARES[1:]}},
    "-0.1 for 'CD4. T' in sample '2-a'": {"proportions": changed(SHARES, 2, 1, -0.1)},
    "'2-a' do not sum to about 1": {"proportions": changed(SHARES, 2, 1, 0.99)},
    "cannot separate 'a', 'b'": {"proportions": TWINS.join(SHARES.iloc[:, 1:])},
    "4 usable samples.*'Müller'": {"bulk": BULK.iloc[:, :4], "proportions": SHARES[:4]},
    "[Hh]alf.* 3 usable samples.*'Müller'": {"options": {"split": HALVES}},
    "Only 1 of the 2 .*'NOPE'": {"options": {"genes": pd.Series([GENES[0], "NOPE"], name="gene")}},
    "only 24 genes.*--genes.*--normalize": {"options": {"normalize": "auto"}},
    r"limit of [\d.,]+ .B a worker, and the limit is 100 MB": {
        "options": {"memory_limit": "100MB"}
    },
}


@pytest.mark.parametrize("message", WRONG_DECONVOLUTIONS | WRONG_NETWORKS)
def test_a_wrong_input_is_refused_with_its_cause(run, tmp_path, message):
    command = "network" if message in WRONG_NETWORKS else "deconvolve"
    # Python names keywords where the other routes name flags.
    either = re.sub(r"--([a-z-]+)( \w+)?", _in_either_spelling, message)
    with pytest.raises(InputError, match=either):
        run(command, **(WRONG_DECONVOLUTIONS | WRONG_NETWORKS)[message])
    assert not list(tmp_path.glob("out/*.zarr"))


def _in_either_spelling(flag):
    keyword, value = flag[1].replace("-", "_"), (flag[2] or "").strip()
    return f"({flag[0]}|{keyword}(=True|[`=][ ']?{value}'?))"


@pytest.mark.parametrize(("what", "count"), [("genes", 24), ("samples", 20), ("cell types", 3)])
def test_a_job_beyond_a_limit_is_refused_with_both_numbers(run, monkeypatch, what, count):
    monkeypatch.setitem(limits.LIMITS, what, 2)
    with pytest.raises(InputError, match=f"has {count} {what}, and the limit is 2"):
        run("network")


def test_a_job_beyond_the_free_disk_is_refused(run, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100))
    with pytest.raises(InputError, match=r"needs about .*B of disk, and .* has .*B free"):
        run("network")


@pytest.mark.parametrize("route", ["config", "python"])
def test_a_misspelt_key_gets_the_nearest(run):
    with pytest.raises(InputError, match="Did you mean 'subject_key'"):
        run("deconvolve", {"subjet_key": "donor"})


@pytest.mark.parametrize("route", ["command line", "python"])  # A config also needs a network.
def test_one_sample_deconvolves(run, clean):
    found = run("deconvolve", {"method": "music"}, bulk=BULK.iloc[:, :1]).rna_fraction
    np.testing.assert_allclose(found, clean["deconvolve"][:1], atol=0.1)


def test_an_empty_sample_an_uneven_reference_and_stated_linear_values(run, caplog):
    cells = changed(CELLS, np.s_[14::3], 0, TYPES[0])  # The last type is left in one subject,
    cells = changed(cells, np.s_[16:24:3], 0, None)  # and one group has a single cell.
    found = run(
        *("deconvolve", {"assume_linear": True}),
        bulk=np.log2(BULK.assign(empty=0) + 1),
        cells=cells,
    ).cell_fraction
    np.testing.assert_allclose(found.sum("cell_type", skipna=False), [1] * 20 + [np.nan])
    assert re.search(r"\n +1 +8 +1 +0\n", caplog.text)
    assert "missing proportions ('empty')" in caplog.text


def test_nearly_identical_types_are_named_and_merged(run, caplog):
    is_first = CELLS["cell_type"] == TYPES[0]
    twins = {
        "counts": pd.concat([COUNTS, COUNTS[is_first].rename(index="t{}".format)]),
        "cells": pd.concat([CELLS, CELLS[is_first].rename("t{}".format).assign(cell_type="twin")]),
    }
    run("deconvolve", {"dry_run": True}, **twins)
    assert re.search(r"'L2/3 IT' and 'twin' are nearly identical.*1\.000", caplog.text)
    merged = run("deconvolve", {"merge_types": "IT=L2/3 IT|twin"}, **twins)
    relabelled = STUDY.with_(counts=twins["counts"], cells=twins["cells"].replace("twin", TYPES[0]))
    expected = detrem_dask.deconvolve(BULK, relabelled.annotated())
    np.testing.assert_allclose(merged.rna_fraction, expected.rna_fraction, atol=1e-9)


def test_absent_types_and_constant_genes_spoil_nothing_else(run, clean):
    flat = pd.DataFrame([[0] * 20, [700] * 20], ["zero", "flat"], SAMPLES)
    found = run("network", bulk=pd.concat([BULK, flat]), proportions=SHARES.assign(absent=0))
    assert not found.estimable[3].any() and not found.estimable[:, 24:].any()
    np.testing.assert_allclose(found.correlation[:3, :24, :24], clean["network"], atol=1e-6)


def test_a_dry_run_tells_what_was_read_and_leaves_nothing(tmp_path, capsys):
    bulk = styled(messy_bulk().assign(empty=0), "gene")(tmp_path / "bulk")
    STUDY.annotated().write_h5ad(tmp_path / "cells.h5ad")
    inputs = ["--bulk", bulk, "--reference", tmp_path / "cells.h5ad"]
    assert cli("deconvolve", *inputs, "--out", tmp_path / "out", "--dry-run") == 0
    SHARES.to_csv(tmp_path / "shares.csv")
    inputs[2:] = ["--proportions", tmp_path / "shares.csv", "--normalize", "none"]
    assert (
        cli("network", *inputs, "--intersect-samples", "--out", tmp_path / "out", "--dry-run") == 0
    )
    printed = "".join(capsys.readouterr())
    expected = [
        r"21 samples × 26 genes, integer counts\n  Samples: '0-a'.*\n  Genes: 'ENSg",
        r"L2/3 IT +CD4\+ T +Müller\n +007 +4 +4 +4",
        "24 genes match without their versions",
        "share 24 genes",
        "20 samples, and the types 'L2/3 IT'",
        "20 of the cohort found in the proportions",
        "Warning: .* dates",
        "Warning: .*all zero.*: 'empty'",
    ]
    assert [pattern for pattern in expected if not re.search(pattern, printed)] == []
    assert not (tmp_path / "out").exists()

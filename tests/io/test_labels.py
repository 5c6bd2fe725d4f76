"""Users' labels stay text in everything that the commands write."""

import csv
import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from detrem_dask.labels import guard_formula, unguard_formula
from tests.io.routes import make_study
from tests.support import cli, mixture, opened

# `$…$` is mathematics to matplotlib, and `{{…}}` a template to Jinja.
ODD = ["=SUM(A1)", "../escaped", "L2/3 IT", "<marquee>", r"$\nocommand$", "{{7*7}}", '@"q"', "-1+1"]
TYPES = ODD[:5]


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """Every command's outputs, for a study with such genes, samples, types, donors and groups."""
    folder = tmp_path_factory.mktemp("labels")
    bulk, shares = mixture(samples=120, genes=24, types=len(TYPES), r=0.95)
    bulk.index, bulk.columns = [*ODD, *bulk.index[8:]], [*ODD, *bulk.columns[8:]]
    shares.index, shares.columns = bulk.columns, TYPES
    cells = pd.DataFrame({"cell_type": TYPES * 16, "subject": np.repeat(ODD, 10)}).rename(str)
    counts = np.random.default_rng(0).poisson(
        np.linalg.lstsq(shares, bulk.T)[0].clip(1), (16, 5, 24)
    )
    counts = pd.DataFrame(counts.reshape(80, 24), cells.index, bulk.index)
    make_study().with_(counts=counts, cells=cells).annotated().write_h5ad(folder / "cells.h5ad")
    bulk.to_csv(folder / "bulk.csv")
    shares.to_csv(folder / "shares.csv")
    pd.DataFrame({"group": ODD[:2] * 60}, bulk.columns).to_csv(folder / "sheet.csv")
    pd.Series(ODD, name="gene").to_csv(folder / "genes.csv", index=False)
    design, groups = "--bulk bulk.csv --proportions shares.csv", "--samples sheet.csv --group"
    commands = [
        "deconvolve --bulk bulk.csv --reference cells.h5ad --out a/out",
        f"network {design} --threshold 0.3 --out a/out",
        f"compare {design} {groups}-key group --gene-set genes.csv --out a/out/compare",
        f"expression {design} --out a/out/bmind",
        f"sensitivity {design} --threshold 0.3 --replicates 1 --out a/out/checks",
        "profile-network cells.h5ad --threshold 0 --out a/out/profiles",
        "evaluate a/out/rna_fractions.tsv --truth shares.csv --out a/out/scores",
        "edges a/out --out a/out/edges.tsv",
        "matrix a/out --genes genes.csv --out a/out/matrix.tsv",
        "modules a/out --min-size 3",
        "plot a/out --genes genes.csv --out a/out/heat.svg",
        f"report a/out {groups} group --truth shares.csv",
        "status a/out",
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert [command for command in commands if cli(*command.split())] == []
    return folder / "a" / "out"


def test_no_label_is_part_of_a_path(out):
    paths = [str(path.relative_to(out.parents[1])) for path in out.parents[1].rglob("*")]
    assert [path for path in paths if re.search("SUM|escaped|L2|marquee|nocommand", path)] == []


def test_stores_hold_labels_unchanged(out):
    stores = [path for path in out.rglob("*.zarr") if "detrem-work" not in path.parts]
    assert len(stores) >= 6
    for store in map(opened, stores):
        assert list(store.cell_type.values) == TYPES
        for name in {"gene", "gene_a", "sample"} & set(store.coords):
            assert set(ODD) <= set(store[name].values)


def test_no_table_has_a_formula(out):
    tables = list(out.rglob("*.tsv"))
    assert len(tables) >= 6
    found = set()
    for path in tables:
        with path.open(encoding="utf-8", newline="") as file:
            found.update(cell for row in csv.reader(file, delimiter="\t") for cell in row)
    formulas = filter(re.compile(r"[=+@]|-(?![\d.]+(e[+-]?\d+)?$)").match, found)
    assert list(formulas) == []
    assert set(ODD) <= set(map(unguard_formula, found))


def test_the_report_shows_labels_as_text(out):
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.append(tag)
    parser.handle_data = texts.append
    parser.feed((out / "report.html").read_text(encoding="utf-8"))
    assert "marquee" not in tags
    assert set(TYPES) <= set(map(str.strip, texts))


@given(st.text("'=+-@a "))
def test_a_guarded_label_reads_back(label):
    assert unguard_formula(guard_formula(label)) == label
    assert not guard_formula(label).startswith(tuple("=+-@"))

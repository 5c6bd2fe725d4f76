"""A column's role follows from its content, in every kind of table."""

import logging

import anndata
import numpy as np
import pandas as pd
import pytest

from detrem_dask.errors import InputError
from detrem_dask.io import sheets
from detrem_dask.io.matching import locate_samples, match_genes
from detrem_dask.io.proportion_tables import read_proportions
from detrem_dask.io.reading_options import ReferenceOptions, TableOptions
from detrem_dask.io.reference_counts import read_reference
from detrem_dask.labels import Genes
from tests.io.saving import bulk_rows, write

OPTIONS = TableOptions()
RANDOM = np.random.default_rng(0)
GENES, IDS = ["ACTB", *(f"QX{n}" for n in range(299))], [f"ENSG{n:011}" for n in range(300)]
SAMPLES = [f"tube{n}" for n in range(12)]
MEANS = RANDOM.lognormal(4, 2, (300, 1)) * (np.arange(300)[:, None] % 9 > 0)
COUNTS = pd.DataFrame(RANDOM.poisson(MEANS * RANDOM.gamma(9, 0.1, (300, 12))), GENES, SAMPLES)
CLEAN = (SAMPLES, COUNTS.T.to_dict("list"))
NOTES = pd.DataFrame(
    {
        "id": IDS,
        "where": np.arange(300) % 22 + 1,
        "kind": ["coding", "lncRNA"] * 150,
        "about": [f"protein of family {n}" for n in range(300)],
        "code": np.arange(300) * 3001 + 7,
        "label": GENES,
    }
)


@pytest.fixture
def saved(tmp_path, caplog):
    caplog.set_level(logging.INFO, "detrem_dask")

    def save(frame, name="table.csv", index=False):
        frame.to_csv(tmp_path / name, index=index)
        return tmp_path / name

    return save


@pytest.fixture
def read(saved, tmp_path):
    return lambda frame, **options: bulk_rows(tmp_path, saved(frame), **options)


@pytest.mark.parametrize("heading", ["id", "", "X", "Unnamed: 0", "index"])
@pytest.mark.parametrize("numbers", [np.arange(300), RANDOM.permutation(900)[:300]])
def test_row_numbers_never_name_genes_when_names_are_there(read, caplog, heading, numbers):
    table = COUNTS.reset_index(names="Name")
    table.insert(0, heading, numbers)
    assert read(table) == CLEAN
    assert "the column 'Name' names the rows" in caplog.text


def test_gtex_numbers_its_rows_and_a_gct_may_say_much_about_its_samples(tmp_path):
    body = "".join(f"{59 + 34 * n}|{IDS[n]}|{GENES[n]}|{n}|7\n" for n in range(5))
    expected = (["a", "b"], {IDS[n]: [n, 7] for n in range(5)})
    for top, about in (("#1.2\n5|2", ""), ("#1.3\n5|2|2|80", "note|na|na|x|y\n" * 80)):
        path = write(tmp_path / "a.gct", f"{top}\nid|Name|Description|a|b\n{about}{body}")
        assert bulk_rows(tmp_path, path) == expected


def test_entrez_ids_stay_the_genes_and_an_option_chooses_others(read):
    table = COUNTS.reset_index(names="label").assign(**{"": NOTES.code})[["", "label", *SAMPLES]]
    assert list(read(table)[1]) == list(map(str, NOTES.code))
    assert read(table, gene_key="LABEL") == CLEAN


def test_genes_may_come_last_or_after_notes(read):
    assert read(COUNTS.assign(label=GENES)) == CLEAN
    assert (
        read(pd.concat([NOTES[["kind", "label"]], COUNTS.set_index(NOTES.index)], axis=1)) == CLEAN
    )


def test_a_numbered_var_is_named_by_its_column(tmp_path):
    data = anndata.AnnData(COUNTS.T.to_numpy(), COUNTS.T[[]], NOTES[["kind", "label"]].rename(str))
    assert bulk_rows(tmp_path, data) == CLEAN


@pytest.mark.parametrize(
    "columns",
    [["id", "where", "label"], ["id", "kind", "about", "code", "label"], ["code", "id", "label"]],
)
def test_a_gene_map_goes_from_the_files_ids_to_names(read, saved, columns):
    for header in (columns, [f"c{n}" for n in range(len(columns))]):
        notes = saved(NOTES[columns].set_axis(header, axis=1), "notes.csv")
        for labels in (IDS, GENES):  # The other input may have the names already.
            assert read(COUNTS.set_axis(labels).reset_index(), gene_map=notes) == CLEAN


def test_a_gene_map_to_categories_is_refused_and_an_option_names_its_columns(read, saved):
    table = COUNTS.reset_index()
    with pytest.raises(InputError, match=r"notes\.csv.*'where'.*--gene-map-keys"):
        read(table, gene_map=saved(NOTES[["label", "where", "kind"]], "notes.csv"))
    lengths = NOTES[["label"]].assign(bp=np.arange(300) % 250 + 500)
    with pytest.raises(InputError, match="'bp'"):
        read(table, gene_map=saved(lengths, "notes.csv"))
    found = read(table, gene_map=saved(NOTES, "notes.csv"), gene_map_keys="label,id")
    assert list(found[1]) == IDS


@pytest.mark.parametrize(
    "labels",
    [
        *([f"{i}.1{joint}{g}" for i, g in zip(IDS, GENES, strict=True)] for joint in "_:; "),
        [f"{g}_{i}" for i, g in zip(IDS, GENES, strict=True)],
        [f"{g} ({n})" for n, g in enumerate(GENES)],
        [f"GRCh38_{g}" for g in GENES],
    ],
)
def test_compound_names_match_by_either_part(labels):
    assert match_genes(Genes(labels), Genes(GENES[::-1]), "a", "b").right.tolist()[:2] == [299, 298]


def test_genes_do_not_match_by_their_numbering():
    left, right = (Genes([f"{stem}_{n}" for n in range(50)]) for stem in ("gene", "peak"))
    with pytest.raises(InputError, match="Only 0 genes"):
        match_genes(left, right, "a", "b")


def test_symbols_of_another_species_are_remarked_on(caplog):
    match_genes(Genes(GENES), Genes([gene.lower() for gene in GENES]), "the bulk", "the reference")
    assert "mice" not in caplog.text
    match_genes(Genes([gene.title() for gene in GENES]), Genes(GENES), "the bulk", "the reference")
    assert "the bulk are written as for mice" in caplog.text


@pytest.mark.parametrize("labels", [SAMPLES, range(101, 113)])
@pytest.mark.parametrize("order", [["gene", "who", "value"], ["who", "gene", "value"]])
def test_a_long_table_is_refused_by_its_structure(read, saved, labels, order):
    long = COUNTS.set_axis(labels, axis=1).reset_index(names="gene").melt("gene", var_name="who")
    for table in (long[order], long[order].sort_values("gene")):
        with pytest.raises(InputError, match=r"long table.*'who'"):
            read(table)
        with pytest.raises(InputError, match=r"long table.*'who'"):
            read_reference(saved(table), ReferenceOptions())


def test_a_genes_transcripts_are_no_long_table(read):
    table = (
        pd.concat([COUNTS] * 3)
        .reset_index(names="gene")
        .assign(isoform=[*IDS, *GENES, *NOTES.about])
    )
    assert read(table)[1] == (3 * COUNTS).T.to_dict("list")


STATISTICS = {
    "padj": RANDOM.random(300),
    "significance": RANDOM.random(300) ** 4,
    "effect": RANDOM.normal(0, 2, 300),
    "bp": (RANDOM.lognormal(7, 0.5, 300) * (1 + MEANS[:, 0]) ** 0.2).round(),
    "from": RANDOM.integers(1, 10**8, 300),
    "is_coding": RANDOM.integers(0, 2, 300),
    "taxon": 9606,
    "detected": (COUNTS > 20).sum(axis=1),
    "all": COUNTS.sum(axis=1),
    "level": COUNTS.mean(axis=1).round(2),
    "spread": COUNTS.std(axis=1),
    "middle": COUNTS.median(axis=1),
    "controls": (COUNTS.iloc[:, :5] / [1.1, 0.9, 1, 1.3, 0.8]).mean(axis=1),
}


@pytest.mark.parametrize("names", [*([name] for name in STATISTICS), list(STATISTICS)])
def test_statistics_and_placeholders_are_left_out_and_named(read, caplog, names):
    assert read(COUNTS.assign(**{n: STATISTICS[n] for n in names}).reset_index()) == CLEAN
    assert all(repr(name) in caplog.text for name in names)


def test_odd_samples_stay_and_an_option_keeps_any_column(read):
    odd = {
        "failed": 0,
        "shallow": RANDOM.poisson(MEANS[:, 0] / 3000),
        "swapped": RANDOM.permutation(COUNTS.tube0),
        "rescaled": COUNTS.tube1 * 0.37,
        "tube99": RANDOM.poisson(100, 300),
        "padj": STATISTICS["padj"],
    }
    assert read(COUNTS.assign(**odd).reset_index(), keep_columns="padj")[0] == [*SAMPLES, *odd]
    series = {"pure": 0, "little": 0.25, "half": 0.5, "most": 0.75, "other": 1}
    mixed = {name: s * COUNTS.tube0 + (1 - s) * COUNTS.tube1 for name, s in series.items()}
    order = ["half", "pure", "little", "most", "other"]
    assert read(pd.DataFrame(mixed)[order].reset_index())[0] == order


@pytest.mark.parametrize("first", [range(1, 13), [f"SRR{n}" for n in range(12)]])
def test_a_small_tables_key_is_the_column_that_matches(saved, caplog, first):
    both = pd.DataFrame({"Run": first, "code": SAMPLES[::-1]})
    sheet = sheets.read_sample_sheet(saved(both.assign(age=range(12))), OPTIONS, samples=SAMPLES)
    assert list(sheet.index) == SAMPLES[::-1]
    assert "the samples are in the column 'code'" in caplog.text
    assert list(sheets.read_split(saved(both.assign(half=1)), OPTIONS, SAMPLES)) == SAMPLES[::-1]
    found = read_proportions(saved(both.assign(a=0.25, b=0.75)), OPTIONS, SAMPLES)
    assert (found.samples, found.cell_types) == (SAMPLES[::-1], ["a", "b"])
    sizes = sheets.read_cell_sizes(
        saved(both.assign(size=2)), OPTIONS, [s.upper() for s in SAMPLES]
    )
    assert sizes["TUBE3"] == 2
    cells = saved(both.assign(Cell_Type=["x", "y"] * 6, SUBJECT="s"), "cells.csv")
    found = read_reference(COUNTS, ReferenceOptions(cells=cells))
    np.testing.assert_array_equal(found.totals[0, 0], COUNTS.iloc[:, ::2].sum(axis=1))
    markers = saved(both.assign(code=GENES[:12]))
    assert sheets.read_gene_list(markers, OPTIONS, Genes(IDS, {"symbol": GENES})) == GENES[:12]


def test_numbered_samples_that_two_columns_match_need_the_option(saved):
    samples, order = list(map(str, range(1, 13))), RANDOM.permutation(12) + 1
    path = saved(pd.DataFrame({"tube": order, "x": 0.5}, samples), index=True)
    with pytest.raises(InputError, match=r"'tube'.*--sample-key"):
        sheets.read_sample_sheet(path, OPTIONS, samples=samples)
    sheet = sheets.read_sample_sheet(path, TableOptions(sample_key="tube"), samples=samples)
    assert list(sheet.index) == list(map(str, order))


def test_names_that_differ_in_case_match_when_unambiguous():
    assert locate_samples(["S-1", "s2", "3a"], ["X3A", "s-1", "S2"]).tolist() == [1, 2, 0]
    assert locate_samples(["ab", "AB", "c"], ["ab", "Ab", "C"]).tolist() == [0, -1, 2]


def test_na_is_a_gap_in_a_column_of_text(tmp_path):
    path = write(tmp_path / "sheet.tsv", "sample|drug\nNA|None\nb|NA\nc|x\n")
    assert sheets.read_sample_sheet(path, OPTIONS).drug.to_dict() == {
        "NA": "None",
        "b": None,
        "c": "x",
    }


def test_absolute_scores_and_other_columns_beside_proportions(saved):
    shares = pd.DataFrame(RANDOM.dirichlet([3, 3, 0.2], 12), SAMPLES, ["a", "b", "rare"])
    score = RANDOM.uniform(0.5, 80, 12)
    absolute = shares.mul(score, axis=0).assign(RMSE=0.6, **{"Absolute score (sig.score)": score})
    for table in (absolute, shares.assign(misfit=score / 3000), shares.assign(age=score.round())):
        found = read_proportions(saved(table, index=True), OPTIONS, SAMPLES)
        np.testing.assert_allclose(found.values, shares)


@pytest.mark.parametrize("form", ["repeated", "numbered by R", "in rows", "below the header"])
def test_a_table_of_cells_may_hold_their_types(saved, form):
    types = ["T", "B", "T.1", "B.1", "T.2", "B.2"]
    table = COUNTS.iloc[:, :6].set_axis(
        types if form == "numbered by R" else ["T", "B"] * 3, axis=1
    )
    if form == "in rows":
        table = COUNTS.iloc[:, :6].T.assign(cell_type=["T", "B"] * 3, subject="s")
    if form == "below the header":
        labels = pd.DataFrame([[7] * 6, ["T", "B"] * 3], ["subject", "cell_type"], SAMPLES[:6])
        table = pd.concat([labels, COUNTS.iloc[:, :6]])
    found = read_reference(saved(table, index=True), ReferenceOptions())
    assert (found.kind, found.cell_types, found.cells.tolist()) == ("cells", ["T", "B"], [[3, 3]])
    np.testing.assert_array_equal(found.squares[0, 1], (COUNTS.iloc[:, 1:6:2] ** 2).sum(axis=1))


def test_a_table_without_its_genes_or_with_units_is_refused(read):
    with pytest.raises(InputError, match="no column of genes: 'tube0'"):
        read(COUNTS)
    with pytest.raises(InputError, match="column 'tube3' is '0 reads'"):
        read(COUNTS.assign(tube3=COUNTS.tube3.map("{} reads".format)).reset_index())


def test_sizes_may_come_before_their_types(tmp_path):
    path = write(tmp_path / "sizes.tsv", "size|cell_type\n2.5|neuron\n1|glia\n")
    assert sheets.read_cell_sizes(path, OPTIONS, ["glia", "neuron"]) == {"neuron": 2.5, "glia": 1}


def test_a_slip_in_a_cells_label_makes_no_type():
    cells = pd.DataFrame({"cell_type": ["Müller", "Mu\u0308ller"] * 6, "subject": "s"}, SAMPLES)
    assert read_reference(COUNTS, ReferenceOptions(cells=cells)).cell_types == ["Müller"]
    cells.iloc[0, 0] = "müller"
    with pytest.raises(InputError, match="both 'müller' and 'Müller'"):
        read_reference(COUNTS, ReferenceOptions(cells=cells))


def test_a_statistic_of_each_sample_and_a_groups_mean_of_tpm_are_left_out(read):
    tpm = COUNTS / COUNTS.sum() * 1e6
    more = {f"{name} detection": np.roll(STATISTICS["padj"], n) for n, name in enumerate(SAMPLES)}
    assert (
        read(tpm.assign(mean_control=tpm.iloc[:, :4].mean(axis=1), **more).reset_index())[0]
        == SAMPLES
    )


def test_numbered_samples_in_rows_keep_their_numbers(read):
    table = COUNTS.T.set_axis(range(1, 13)).reset_index(names="sample").assign(note=SAMPLES)
    assert read(table)[0] == list(map(str, range(1, 13)))


def test_samples_named_like_annotations_and_a_copy_of_the_deepest_stay(read):
    table = COUNTS.iloc[:, :3].set_axis(["control", "Tx", "Target"], axis=1)
    table = table.assign(deep=30 * COUNTS.tube5, again=30 * COUNTS.tube5)
    assert read(table.reset_index())[0] == list(table)


@pytest.mark.parametrize("is_transposed", [False, True])
def test_numbers_about_the_samples_are_no_genes(read, is_transposed):
    notes, genes = ["age", "Age (years)", "RIN", "library size"], ["age-1", "rin", "AGER", "BMI1"]
    table = pd.concat([pd.DataFrame(61, notes + genes, SAMPLES), COUNTS])
    table = table.T.rename_axis("sample") if is_transposed else table
    assert list(read(table.reset_index())[1]) == genes + GENES


def test_genes_above_a_row_of_text_are_not_taken_for_labels(read):
    table = COUNTS.astype(object)
    table.iloc[3] = "lost"
    with pytest.raises(InputError, match=r"'QX2'.*'lost'"):
        read(table.reset_index())


@pytest.mark.parametrize(("heading", "each"), [("to", 4), ("gene", 50)])
def test_a_small_gene_map_may_give_many_ids_one_gene(read, saved, heading, each):
    names = pd.DataFrame({"id": GENES, heading: [f"unit{n // each}" for n in range(300)]})
    assert len(read(COUNTS.reset_index(), gene_map=saved(names, "map.csv"))[1]) == 300 // each


def test_a_column_named_gene_wins_over_one_with_more_genes(saved):
    pairs = pd.DataFrame({"gene": GENES[:2] * 10, "target": GENES[2:22]})
    assert set(sheets.read_gene_list(saved(pairs), OPTIONS, Genes(GENES))) == set(GENES[:2])


def test_the_order_of_runs_does_not_name_numbered_samples(saved):
    sheet = pd.DataFrame({"tube": [3, 1, 2, 4], "run": [2, 4, 1, 3]})
    found = sheets.read_sample_sheet(saved(sheet), OPTIONS, samples=list("1234"))
    assert list(found.index) == list("3124")


def test_a_signature_keeps_its_subtypes_and_a_type_with_little_rna(saved):
    signature = COUNTS.iloc[:, :5].set_axis(["CD4", "CD4.1", "CD8", "CD8.1", "B"], axis=1) * 0.37
    signature["red"] = np.random.default_rng(0).gamma(0.02, 0.01, 300)
    found = read_reference(saved(signature, index=True), ReferenceOptions())
    assert found.cell_types == list(signature)


def test_pandas_rows_of_headings_read_as_the_clean_table(saved, tmp_path):
    columns = pd.MultiIndex.from_arrays([SAMPLES, ["ill", "well"] * 6], names=["sample", "group"])
    table = COUNTS.set_axis(columns, axis=1).rename_axis("gene")
    assert bulk_rows(tmp_path, saved(table, index=True)) == CLEAN

"""The forms of a bulk cohort, and what each fault in one gets."""

import datetime
import gzip
import logging

import anndata
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import xarray as xr

from detrem_dask.errors import InputError
from detrem_dask.io import bulk_parts, shelf
from detrem_dask.io.bulk import open_bulk
from detrem_dask.io.formats import matrix
from detrem_dask.io.reading_options import BulkOptions
from detrem_dask.io.tables import table_forms, text_table
from tests.io.saving import Style, bulk_rows, save, write

CLEAN = (["s1", "s2"], {"A": [1, 200], "B": [30, 0], "C": [5, 6]})
FRAME = pd.DataFrame.from_dict(CLEAN[1], "index", columns=CLEAN[0])


@pytest.fixture
def read(tmp_path, caplog):
    caplog.set_level(logging.INFO, "detrem_dask")

    def read(*sources, **options):
        sources = [write(tmp_path / "bulk.tsv", s) if isinstance(s, str) else s for s in sources]
        return bulk_rows(tmp_path, *sources, **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "#1.2\n3|2\nName|Description|s1|s2\nA|1|1|200\nB|2|30|0\nC|3|5|6\n",
        "#1.3\n3|2|1|1\nid|gc|s1|s2\nage|na|50|60\nA|.4|1|200\nB|.5|30|0\nC|.3|5|6\n",
        '# Program:featureCounts "a"\nGeneid|Chr|Start|End|Strand|Length|s1|s2\n'
        "A|1|5|9|+|4|1|200\nB|1;1|5;7|6;9|-;-|3|30|0\nC|2|5|9|+|4|5|6\n",
        "gene|LENGTH|s1|effective_length|EntrezID|s2|kind\nA|9|1|8|1|200|x\nB|9|30|8|2|0|\n"
        "C|9|5|8|NA|6|y z\n",
        "gene|s1|s2|Total|Average\nA|1|200|201|100.5\nB|30|0|30|15\nC|5|6|11|5.5\n",
        "chr|start|end|gene_id|s1|s2\n1|1|2|A|1|200\n1|3|4|B|30|0\nX|5|6|C|5|6\n",
        '"","gene","s1","s2"\n"1","A",1,200\n"2","B",30,0\n"3","C",5,6\n',
        '"gene" "s1" "s2"\n"1" "A" 1 200\n"2" "B" 30 0\n"3" "C" 5 6\n',
        "gene    s1   s2\nA        1  200\nB       30    0\nC        5    6\n",
        "#gene|s1|s2\nA|1|200\nB|30|0\n# a remark\nC|5|6\n# the end\n",
        "Title\n,gene,s1,s2\n,A,1,200\n,B,30,0\n,C,5,6\n",
        "Title\n,s1,s2\n,A,1,200\n,B,30,0\n,C,5,6\n",
        "sep=;\ngene;s1;s2\nA;1;200\nB;30;0\nC;5;6\n",
        "gene,s1,s2\nA,1,200,\nB,30,0,\nC,5,6,\n",
        "s1,s2,\nA,1,200\nB,30,0\nC,5,6\n",
        ",Title,,\n,,,\n,gene,s1,s2\n,A,1,200\n,B,30,0\n,C,5,6\n",
        'gene,note,s1,s2\nA,"two\nlines, ""quoted""",1,200\nB,x,30,0\nC,y,5,6\n',
        "gene|note|s1|s2\nA|5\" end|1|200\nB|3'-UTR|30|0\nC|y|5|6\n",
        "gene|s1|s2\nA|1.0|2e2\nB|+30|0.\nC|5|6\nTotal|36|206\n",
        ",Unnamed: 0,s1,s2\n0,A,1,200\n1,B,30,0\n2,C,5,6\n",
        "sample|A|B|C|group\ns1|1|30|5|case\ns2|200|0|6|control\n",
    ],
)
def test_tables_as_tools_and_people_write_them(read, text):
    assert read(text) == CLEAN


def annotated(matrix_, **more):
    frames = {"obs": pd.DataFrame(index=CLEAN[0]), "var": pd.DataFrame(index=FRAME.index)}
    return anndata.AnnData(matrix_, **frames, **more)


@pytest.mark.parametrize(
    "source",
    [
        FRAME,
        FRAME.reset_index(names="gene"),
        FRAME.astype("Int64"),
        FRAME.astype(str),
        FRAME.T.rename_axis("sample"),
        xr.DataArray(FRAME, dims=("gene", "sample")),
        xr.DataArray(FRAME.T, dims=("sample", "gene")).chunk(1).to_dataset(name="expression"),
        annotated(FRAME.T.to_numpy()),
        annotated(sp.csc_matrix(FRAME.T.to_numpy())),
        annotated(da.from_array(FRAME.T.to_numpy(), chunks=1)),
    ],
)
def test_python_objects(read, source):
    assert read(source) == CLEAN


def test_a_bare_array_is_numbered_only_when_its_sides_are_stated(read):
    array = da.from_array(FRAME.to_numpy())
    with pytest.raises(InputError, match="no labels"):
        read(array)
    assert read(array, samples_in="columns")[1]["1"] == [30, 0]


def test_arrays_that_are_no_labelled_matrix_are_refused(read):
    with pytest.raises(InputError, match="no labels"):
        read(sp.coo_matrix(FRAME))
    with pytest.raises(InputError, match="3 dimensions"):
        read(xr.DataArray(np.ones((2, 2, 2))))


def test_parquet_and_h5ad(read, tmp_path):
    FRAME.to_parquet(tmp_path / "indexed.parquet")
    FRAME.reset_index(names="id").to_parquet(tmp_path / "plain.PQ", index=False)
    annotated(sp.csr_matrix(FRAME.T.to_numpy())).write_h5ad(tmp_path / "bulk.h5ad")
    for name in ("indexed.parquet", "plain.PQ", "bulk.h5ad"):
        assert read(tmp_path / name) == CLEAN


def test_a_workbook_gives_its_first_sheet_or_the_one_named(read, tmp_path, caplog):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        FRAME.to_excel(book, sheet_name="counts", startrow=2, startcol=1)
        (FRAME * 2).to_excel(book, sheet_name="doubled")
    assert read(path) == CLEAN
    assert "--sheet" in caplog.text
    assert read(path, sheet="doubled")[1]["A"] == [2, 400]
    with pytest.raises(InputError, match=r"no sheet 'tpm'.*'counts', 'doubled'"):
        read(path, sheet="tpm")


STAR = "".join(f"N_{n}|9|9|9\n" for n in ("unmapped", "multimapping", "noFeature", "ambiguous"))


@pytest.mark.parametrize(
    ("name", "top", "row"),
    [
        ("{}.genes.results", "gene_id|length|expected_count|TPM\n", "{}|9|{}|7\n"),
        ("{}/quant.genes.sf", "Name|Length|EffectiveLength|TPM|NumReads\n", "{}|9|8|7|{}\n"),
        ("{}/salmon/quant.sf", "Name|Length|EffectiveLength|TPM|NumReads\n", "{}|9|8|7|{}\n"),
        ("{}_ReadsPerGene.out.tab", STAR, "{}|{}|0|1\n"),
        ("{}/ReadsPerGene.out.tab", STAR, "{}|{}|0|1\n"),
        ("{}.tsv", "gene_id|unstranded|stranded_first|stranded_second\n", "{}|{}|0|1\n"),
        ("{}.tab", "Gene ID|Coverage|FPKM|TPM\n", "{}|8|7|{}\n"),
        ("{}.htseq.counts.txt", "__no_feature|9\n", "{}|{}\n"),
        ("{}/counts.tsv", "feature|abundance\n", "{}|{}\n"),
    ],
)
def test_one_file_a_sample_is_merged_by_gene_and_named(read, tmp_path, name, top, row):
    paths = [
        write(tmp_path / name.format(s), top + "".join(row.format(g, FRAME[s][g]) for g in order))
        for s, order in (("s1", "ABC"), ("s2", "CAB"))
    ]
    assert read(*paths) == CLEAN


def test_the_strand_chooses_among_stars_columns(read):
    assert read(STAR + "A|10|1|9\nB|7|0|7\n", strand="reverse")[1] == {"A": [9], "B": [7]}


def test_files_with_different_genes_or_the_same_sample_are_refused(read, tmp_path):
    a, b = write(tmp_path / "a.tsv", "A|1\nB|2\nC|3\n"), write(tmp_path / "b.tsv", "A|1\nB|2\n")
    with pytest.raises(InputError, match=r"b\.tsv and .*a\.tsv do not list the same genes.*'C'"):
        read(a, b)
    with pytest.raises(InputError, match="sample 'a' more than once"):
        read(a, a)


def test_transcripts_ask_for_a_map_and_are_summed_by_it(read, tmp_path):
    text = "Name|TPM|NumReads\n" + "".join(f"ENST0000000000{n}.2|1|{n}0\n" for n in (1, 2, 3))
    with pytest.raises(InputError, match=r"transcripts.*--gene-map"):
        read(text)
    rows = [("ENST00000000001", "A"), ("ENST00000000002", "B"), ("ENST00000000003", "A")]
    for lines in (rows, [("Gene stable ID", "Transcript stable ID"), *(r[::-1] for r in rows)]):
        names = write(tmp_path / "map.csv", "\n".join(map(",".join, lines)))
        assert read(text, gene_map=names)[1] == {"A": [40], "B": [20]}


def test_a_transposed_table_is_known_by_its_genes_or_by_the_option(read):
    assert read("|ACTB|GAPDH\na|1|2\nb|3|4\n") == (["a", "b"], {"ACTB": [1, 3], "GAPDH": [2, 4]})
    assert read("sample|a|b\nACTB|1|3\nGAPDH|2|4\n")[0] == ["a", "b"]
    assert read("|A|B|C\ns1|1|30|5\ns2|200|0|6\n", samples_in="rows") == CLEAN


@pytest.mark.parametrize("header", ["gene|1|2", "|1|2", "1|2", "Title\nID|1|2"])
def test_samples_may_be_named_by_numbers(read, header):
    assert read(f"{header}\n7|1|2\n8|3|4\n") == (["1", "2"], {"7": [1, 2], "8": [3, 4]})


def test_a_title_may_have_as_many_words_as_a_short_header(read):
    assert read("Made on 3 May\n1 2 a b\nA 1 2 3 4\nB 5 6 7 8\n")[0] == ["1", "2", "a", "b"]
    assert read("Made on 3 May 2024\n1 2 3 a b\nA 1 2 3 4 5\nB 5 6 7 8 9\n")[0][0] == "1"


def test_a_first_gene_that_reads_like_a_heading_is_a_gene(read):
    assert list(read("s1|s2\nID|1|2\nB|3|4\n")[1]) == ["ID", "B"]


def test_summary_rows_are_dropped_and_logged(read, caplog):
    names = ["__no_feature", "no_feature", "N_unmapped", "alignment_not_unique"]
    assert read("gene|s1\nA|1\n" + "".join(f"{name}|9\n" for name in names))[1] == {"A": [1]}
    assert all(name in caplog.text for name in names)


def test_a_repeated_gene_is_summed_and_logged(read, caplog):
    assert read("gene|s1|s2\nA|1|50\nB|30|0\nA|0|150\nC|5|6\n") == CLEAN
    assert "summed the repeated genes 'A'" in caplog.text


def test_dates_are_named_and_never_merged(read, tmp_path, caplog):
    genes = read("gene|s1\n1-Mar|1\nMARCH2|2\n1-Mar|3\nSept7|4\nSept7|5\n")[1]
    assert genes == {"1-Mar": [1], "MARCH2": [2], "1-Mar (2)": [3], "Sept7": [9]}
    assert "dates: '1-Mar'." in caplog.text
    day = datetime.date(2024, 3, 1)
    book = save(tmp_path, [["gene", "s1"], [day, 1], ["A", 2], [day, 3]], Style(form="xlsx"))
    assert list(read(book)[1].values()) == [[1], [2], [3]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gene|s1|s1\nA|1|2\n", "sample 's1' more than once"),
        ("sample|A|B\ns1|1|2\ns1|3|4\n", "sample 's1' more than once"),
        ("gene|s1|s2\nA|1|2\nB||3\n", "no value for gene 'B' in sample 's1'"),
        ("s1|s2\nA|1|\nB|2|3\nC|4|5\n", "no value for gene 'A' in sample 's2'"),
        ("gene|s1|s2\nA|1|NA\nB|2|NA\n", "no value for gene 'A' in sample 's2'"),
        ("gene|s1|s2\nA|1|\nB|2|\nC|3|\n", "no value for gene 'A' in sample 's2'"),
        ("gene|s1|s2\nA|1|low\nB|2|3\n", "line 2: the value for 'A' in column 's2' is 'low'"),
        ("what|s1\nA|low\nB|2\nC|3\n", "line 2: the value for 'A'"),
        ("gene|s1|s2\nA|1|2\nB|1_0|3\n", "'1_0', which is not a number"),
        ("gene|s1|s2\nA|1|2\nB|3|Inf\n", "infinite value for gene 'B' in sample 's2'"),
        ("gene|s1|s2\nA|1|2\nB|3|-1\n", "negative value -1 for gene 'B' in sample 's2'"),
        ("gene|s1|s2\nA|1|2\n\nB|3\nC|4|5\n", r"line 4 \('B'\) has 2 fields"),
        ("gene|s1|s2\nA|1|2\nB|3\n", r"line 3 \('B'\) has 2 fields"),
        ("s1|s2\nA|1\nB|3|4\nC|4|5\n", r"line 2 \('A'\) has 2 fields"),
        ("gene|s1|s2\nA|1|2\nB|3|4|5\nC|4|5\nD|1|1\n", r"line 3 \('B'\) has 4 fields"),
        ("gene,s1,s2,\nA,1,2,\nB,3,4,5\nC,4,5,\n", "Column 4 .* no name"),
        ("gene|s1\nA|1|2\nB|3|4\n", "Column 3 .* no name"),
        ('gene|s1|s2\nA|1|2\n"B|3|4\nC|4|5\n', "line 3"),
        ("A|1|20\nB|3|4\n", "no header"),
        ("#1.2\n3|1\nName|Description|s1\nA|a|1\nB|b|2\n", "2 genes, and its second line"),
        ("gene|s1|s2\nA|1.5|2\nB|3,5|4\n", "'3,5', which is not a number"),
        ("gene|sample|count\nA|s1|1\nA|s2|2\n", "a row for each gene and sample"),
        ("gene|s1|s2\n", "no rows"),
        ("gene|symbol\nA|a\n", "no columns of numbers"),
        ("\n\n", "is empty"),
    ],
)
def test_a_wrong_table_is_refused_with_the_place(read, text, message):
    with pytest.raises(InputError, match=message) as refusal:
        read(text)
    assert "bulk.tsv" in str(refusal.value)


def test_files_that_are_not_tables_are_refused(read, tmp_path):
    whole = gzip.compress(b"gene\ts1\n" + b"".join(b"g%d\t1\n" % n for n in range(50_000)))
    (tmp_path / "cut.tsv.gz").write_bytes(whole[:-9000])
    (tmp_path / "counts.rds").write_bytes(whole)
    refusals = {
        "cut.tsv.gz": "cut short",
        "counts.rds": "R object",
        "a.zip": "Unpack",
        "no": "exist",
    }
    for name, message in refusals.items():
        with pytest.raises(InputError, match=message):
            read(tmp_path / name)


@pytest.mark.parametrize("number", ["1,234", "1.234"])
def test_numbers_that_read_two_ways_need_the_option(read, number):
    text = f"gene;s1;s2\nA;{number};500\nB;70;0\n"
    with pytest.raises(InputError, match="--decimal"):
        read(text)
    readings = [read(text, decimal=mark)[1]["A"][0] for mark in ("point", "comma")]
    assert readings == ([1234, 1.234] if "," in number else [1.234, 1234])


@pytest.mark.parametrize(
    ("first", "telling", "expected"),
    [
        ("1,234", "1,234,567", [1234, 1234567]),
        ("1,234", "50.5", [1234, 50.5]),
        ("1,234", "50,5", [1.234, 50.5]),
        ("1.234", "1.234,5", [1234, 1234.5]),
        ("1\u00a0234", "0,125", [1234, 0.125]),
    ],
)
def test_a_later_number_settles_the_mark(read, monkeypatch, first, telling, expected):
    monkeypatch.setattr(text_table, "_LARGEST_CHUNK_BYTES", 64)
    filler = "".join(f"g{n}|{n}\n" for n in range(100))
    genes = read(f"gene|s1\nA|{first}\n{filler}B|{telling}\n")[1]
    assert genes["A"] + genes["B"] == expected


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_an_accent_far_down_a_file(read, tmp_path, monkeypatch, encoding):
    monkeypatch.setattr(text_table, "_LARGEST_CHUNK_BYTES", 64)
    text = "gene\ts1\r\n" + "".join(f"g{n}\t1\r\n" for n in range(9000)) + "é\t2\r\nMüller\t3\r\n"
    (tmp_path / "late.tsv").write_bytes(text.encode(encoding))
    assert list(read(tmp_path / "late.tsv")[1])[-3:] == ["g8999", "é", "Müller"]


@pytest.mark.parametrize("form", ["columns", "rows", "parquet", "csr", "csc"])
def test_a_spilled_cohort_reads_back_exactly(tmp_path, monkeypatch, form):
    monkeypatch.setattr(shelf, "MEMORY_BYTES", 1000)
    monkeypatch.setattr(text_table, "_LARGEST_CHUNK_BYTES", 2000)
    monkeypatch.setattr(table_forms, "_BLOCK_VALUES", 100)
    monkeypatch.setattr(matrix, "SLAB_VALUES", 300)
    monkeypatch.setattr(bulk_parts, "SLAB_VALUES", 200)
    generator = np.random.default_rng(0)
    values = generator.poisson(1, (200, 12)) * 100.0
    values[150:] *= generator.random((50, 12))
    labels = [f"g{n}" for n in generator.integers(0, 150, 200)]
    frame = pd.DataFrame(values, labels, [f"s{n}" for n in range(12)])
    source = tmp_path / "bulk"
    if form == "parquet":
        frame.to_parquet(source)
    elif form in ("csr", "csc"):
        source = anndata.AnnData(sp.csr_matrix(values.T).asformat(form))
        source.obs_names, source.var_names = frame.columns, frame.index
    else:
        (frame if form == "columns" else frame.T.rename_axis("sample")).to_csv(source)
    expected = frame.groupby(level=0, sort=False).sum()
    with open_bulk((source,), BulkOptions(), tmp_path) as bulk:
        assert next(tmp_path.glob("bulk-*")).stat().st_size > 0
        assert bulk.genes.ids == list(expected.index)
        blocks = [bulk.read_genes(start, start + 16) for start in range(0, len(expected), 16)]
        np.testing.assert_allclose(np.hstack(blocks).T, expected, rtol=1e-15)
        np.testing.assert_allclose(bulk.gene_totals, expected.sum(axis=1))
        np.testing.assert_allclose(bulk.sample_totals, expected.sum())
        assert not bulk.is_integer
    assert not list(tmp_path.glob("bulk-*"))


def test_a_sample_may_be_named_total(read):
    samples, _ = read("gene|s1|s2|Total\nA|1|200|90\nB|30|0|41\nC|5|6|3\n")
    assert samples == ["s1", "s2", "Total"]

"""Proportions, sample sheets, gene lists, cell sizes, splits and gene maps."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from detrem_dask.errors import InputError
from detrem_dask.io import sheets
from detrem_dask.io.gene_map import read_gene_map
from detrem_dask.io.proportion_tables import read_proportions
from detrem_dask.io.reading_options import TableOptions
from detrem_dask.io.tsv import matrix_tsv
from tests.io.saving import write

OPTIONS = TableOptions()
FRACTIONS = pd.DataFrame([[0.25, 0.75], [0.5, 0.5], [1, 0]], ["a", "b", "c"], ["N", "G"])


@pytest.fixture
def file(tmp_path):
    return lambda text: write(tmp_path / "table.tsv", text) if isinstance(text, str) else text


@pytest.mark.parametrize(
    "source",
    [
        "sample|N|G\na|.25|.75\nb|.5|.5\nc|1|-1e-17\n",
        "|a|b|c\nN|.25|.5|1\nG|.75|.5|0\n",
        "sample|a|b|c\nN|.25|.5|1\nG|.75|.5|0\n",
        "id|N|G\na|25|75\nb|50|50\nc|100|0\n",
        "id;N;G;Total\na;25,0%;75 %;100%\nb;50%;50%;100%\nc;100%;0%;100%\n",
        "Mixture|N|G|P-value|Correlation|RMSE\na|.25|.75|0|-.1|1\nb|.5|.5|9999|.8|1\nc|1|0|0|1|1\n",
        "N G P.value\na .25 .75 0\nb .5 .5 .2\nc 1 0 NA\n",
        ",sample,group,N,G\n0,a,x,.25,.75\n1,b,y,.5,.5\n2,c,x,1,0\n",
        ",id,N,G\n0,a,.25,.75\n1,b,.5,.5\n2,c,1,0\n",
        FRACTIONS,
        FRACTIONS.T,
        xr.DataArray(FRACTIONS.T, dims=("cell_type", "sample")),
    ],
)
@pytest.mark.parametrize("samples", [None, ["c", "b", "a"]])
def test_forms_of_proportions(file, source, samples):
    read = read_proportions(file(source), OPTIONS, samples)
    assert (read.samples, read.cell_types) == (["a", "b", "c"], ["N", "G"])
    np.testing.assert_array_equal(read.values, FRACTIONS)


def test_the_cohorts_samples_settle_a_table_that_sums_to_one_both_ways(file):
    path = file("|X1|X2\nN|.3|.7\nG|.7|.3\n")
    assert read_proportions(path, OPTIONS, ["1", "2"]).cell_types == ["N", "G"]


def test_our_own_table_reads_back_with_its_labels_and_its_unfitted_samples(tmp_path):
    samples, types = ["=SUM(A1)", "../x", "'@a"], ["-", "L2/3 IT"]
    values = np.array([[np.nan, np.nan], [1 / 3, 2 / 3], [0.51, 0.5]])
    (tmp_path / "ours.tsv").write_bytes(matrix_tsv("sample", samples, types, values))
    read = read_proportions(tmp_path / "ours.tsv", OPTIONS)
    assert (read.samples, read.cell_types) == (samples, types)
    np.testing.assert_array_equal(read.values, values)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("b|-.1|1.1", "-0.1 for 'N' in sample 'b'"),
        ("b|.4|.4", "'b' do not sum to about 1 .*0.8"),
        ("b|50|50", "'b' do not sum to about 1"),
        ("b|1|", "no value for 'G' in sample 'b'"),
        ("b|inf|0", "inf for 'N' in sample 'b'"),
        ("a|1|0", "sample 'a' more than once"),
    ],
)
def test_wrong_proportions_are_refused_naming_the_sample(file, row, message):
    with pytest.raises(InputError, match=message):
        read_proportions(file(f"sample|N|G\na|.25|.75\n{row}\nc|1|0\n"), OPTIONS)


def test_measured_proportions_need_not_sum_to_one(file):
    read = read_proportions(file("sample|N|G\na|20|60\nb|30|40\n"), OPTIONS, check_sums=False)
    assert read.values.tolist() == [[0.2, 0.6], [0.3, 0.4]]


def test_a_sample_sheet_keeps_codes_as_text_and_gaps_as_missing(file):
    text = "group,sample,age,plate,donor,note\nx,a,50,01,1,\nx,b,NA,1,2,\ny,c,7.5,02,2,late\n"
    sheet = sheets.read_sample_sheet(file(text), OPTIONS, text_columns=["donor"])
    assert list(sheet.index) == ["a", "b", "c"]
    np.testing.assert_array_equal(sheet["age"], [50, np.nan, 7.5])
    assert sheet.drop(columns="age").to_dict("list") == {
        "group": ["x", "x", "y"],
        "plate": ["01", "1", "02"],
        "donor": ["1", "2", "2"],
        "note": [None, None, "late"],
    }


def test_a_sheet_that_starts_with_donors_is_keyed_by_its_samples(file):
    sheet = sheets.read_sample_sheet(file("donor,sample\nd1,a\nd2,b\n"), OPTIONS)
    assert sheet["donor"].to_dict() == {"a": "d1", "b": "d2"}
    sheet = sheets.read_sample_sheet(file("donor,sample\n001,a\n002,b\n"), OPTIONS)
    assert sheet["donor"].to_dict() == {"a": "001", "b": "002"}


@pytest.mark.parametrize(
    "source",
    [
        "NA\nHLA-A\n7",
        "# my list\ngene\nNA\n\n HLA-A \n7\n",
        "NA, HLA-A, 7\n",
        "NA\nHLA-A|a remark\n7\n",
        '"x"\n"1" "NA"\n"2" "HLA-A"\n"3" "7"\n',
        '"","x"\n"1","NA"\n"2","HLA-A"\n"3","7"\n',
        "cell_type,gene\nN,NA\nG,HLA-A\nT,7\n",
        "p_val,cluster,gene\n0.1,N,NA\n0.2,G,HLA-A\n0.3,T,7\n",
        ("NA", "HLA-A", 7),
        pd.Index(["NA", "HLA-A", "7"]),
        pd.DataFrame({"gene": ["NA", "HLA-A", "7"]}),
    ],
)
def test_forms_of_gene_lists(file, source):
    assert sheets.read_gene_list(file(source), OPTIONS) == ["NA", "HLA-A", "7"]


@pytest.mark.parametrize(
    "source",
    [
        "B cell|2\nT cell|1.5\n",
        "B cell,T cell\n2,1.5\n",
        '"","cell_type","n","size"\n"1","B cell",9,2\n"2","T cell",9,1.5\n',
        {"B cell": 2, "T cell": 1.5},
        pd.Series({"B cell": 2, "T cell": 1.5}),
    ],
)
def test_forms_of_cell_sizes(file, source):
    assert sheets.read_cell_sizes(file(source), OPTIONS) == {"B cell": 2, "T cell": 1.5}


@pytest.mark.parametrize("source", ["a|1\nb|2\n", "sample|half\na|1\nb|2", {"a": 1, "b": 2.0}])
def test_forms_of_splits(file, source):
    assert sheets.read_split(file(source), OPTIONS) == {"a": "1", "b": "2"}


def test_a_gene_map_leaves_out_ids_with_no_name_or_with_two(file, caplog):
    text = "ensembl_gene_id|hgnc_symbol\nE1|A\nE2|\nE3|NA\nE4|B\nE4|C\nE1|A\n"
    assert read_gene_map(file(text), OPTIONS) == {"E1": "A"}
    assert "'E4'" in caplog.text


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (sheets.read_sample_sheet, "sample|age\na|1\na|2\n", "sample 'a' more than once"),
        (sheets.read_sample_sheet, "sample|age|age\na|1|2\n", "column 'age' more than once"),
        (sheets.read_sample_sheet, "sample|x|y\na|p|q\nb|p\nc|p|q\n", "line 3"),
        (sheets.read_cell_sizes, "type|size\nN|0\nG|2\n", "'N' the size 0"),
        (sheets.read_cell_sizes, "type|x|y\nN|1|2\nG|2|3\n", "needs two columns"),
        (sheets.read_split, "sample|half\na|1\nb|\nc|2\n", "no half for 'b'"),
        (read_gene_map, "A\nB\n", "needs two columns"),
        (sheets.read_gene_list, 'A\n"B\nC\n', "line 2: a quote is never closed"),
    ],
)
def test_a_wrong_small_table_is_refused(file, read, text, message):
    with pytest.raises(InputError, match=message):
        read(file(text), OPTIONS)

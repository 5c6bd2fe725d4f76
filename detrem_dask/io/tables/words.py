"""What the words in a header, and the look of a label, tell about a table."""

import re
from collections.abc import Collection, Iterable
from itertools import filterfalse


def _words(words: str) -> re.Pattern[str]:
    return re.compile(words, re.IGNORECASE)


def _heading(nouns: str) -> re.Pattern[str]:
    """A heading made of `nouns` and filler, such as 'Gene stable ID'. Use `fullmatch`."""
    filler = r"(?:(?:id|identifier|name|stable|external|official|input|version)s?[\W_]*)*"
    return _words(rf"[\W_]*{filler}(?:(?:{nouns})s?[\W_]*{filler})+")


_GENE = "gene|symbol|ensembl|ensg|entrez|hgnc|mgi|ncbi|feature|probe|transcript|tx|target|marker"
_SAMPLE = "sample|mixture|specimen|library|run"

# Headings of a column of labels
GENE = _heading(_GENE)
SAMPLE = _heading(_SAMPLE)
CELL = _heading(f"cell|barcode|nucleus|{_SAMPLE}")
DONOR = _heading("subject|donor|patient|individual")
# Labels of any kind, as R, readr and pandas head them when they save a table again
ROW_NAMES = _words(r"id|names?|x|v1|row\.?names?|\.\.\.1|unnamed: 0")
ROW_NUMBER = _words(
    r"id|x|v1|row\.?names?|\.\.\.1|unnamed: 0|column 1|index|#|no?\.?|row[\W_]*(number|no|id)?|rank"
)
CELL_TYPE = _heading(r"cell[\W_]*type|type|cluster")
ANY_LABEL = _heading(
    f"{_GENE}|{_SAMPLE}|cell|barcode|type|cluster|subject|donor|patient|id|name|index|row|ref"
)

# Columns that are not samples, though they may hold numbers
ENTREZ = _words(r".*entrez[\W_]*(gene)?[\W_]*(ids?)?|(ncbi[\W_]*)?gene[\W_]*id")
POSITION = _words(
    r"((gene|transcript|tx|exonic|eff|effective)[\W_]*)?"
    r"(length|width|start|end|stop|strand|chr|chrom|chromosome|seqnames?)"
    r"([\W_]*(name|pos|position|bp)\)?)?"
)
DESCRIPTION = _words(r"(gene[\W_]*)?(description|biotype|type|notes?|comments?)")
# What tests of differential expression report
STATISTIC = _words(
    r"base[\W_]*mean|log2?[\W_]*(fc|fold[\W_]*change)|fold[\W_]*change|lfc[\W_]*se|log[\W_]*cpm"
    r"|ave[\W_]*expr|(adj[\W_]*)?[pq][\W_]*val(ue)?([\W_]*adj)?|p[\W_]*adj|fdr|gc[\W_]*content"
)
# A sample may well be called 'Tx' or 'Target', so under such a heading the content decides.
ANNOTATION = _words(
    r"(?!(tx|target|probe|marker)$)"
    f"({'|'.join(k.pattern for k in (POSITION, ENTREZ, DESCRIPTION, STATISTIC, GENE))})"
)

# What counting tools write among the genes
SUMMARY_ROW = _words(
    r"(x?__)?(no_feature|ambiguous|too_low_aqual|not_aligned|alignment_not_unique)"
    r"|n_(unmapped|multimapping|nofeature|ambiguous)|unassigned_\w+|(grand )?totals?|sum"
)
# What people note of each sample among its genes. 'rin' and 'Pmi' are genes of the fly, and
# 'age-1' and 'sex-1' of the worm.
NO_GENE = _words(
    rf"{SUMMARY_ROW.pattern}|(age|sex|gender|batch|(?-i:RIN|PMI|BMI|pH))([ _.(]+[a-z][a-z _.()]*)?"
    r"|(lib(rary)?|total|mapped)[ _.]*(size|counts?|reads)"
)
# A column that a spreadsheet's user adds beside the samples
ROW_SUMMARY = _words(r"(grand|row)?[\W_]*(totals?|sums?|means?|average|avg)")
# How well CIBERSORT and CIBERSORTx fitted a sample
FIT_STATISTIC = _words(r"p[\W_]?value|(pearson[\W_])?correlation|rmse|absolute[\W_]score.*")
ABSOLUTE_SCORE = _words(r"absolute[\W_]score.*")

ENSEMBL_GENE = _words(r"ENS[A-Z]*G\d{6,}")
TRANSCRIPT = _words(r"ENS[A-Z]*T\d{6,}|[NX][MR]_\d{5,}")
# Ensembl IDs, and symbols that nearly any human or mouse table has
WELL_KNOWN_GENE = _words(
    r"ENS[A-Z]*[GT]\d{6,}.*|RP[LS]\d+A?|ZNF\d+|ZFP\d+|SLC\d+A\d+|TMEM\d+|MT-[A-Z]+\d?"
    r"|ACTB|GAPDH|B2M|MALAT1|TP53|A1BG|A2M"
)

_MONTH = "jan|feb|mar|mär|mrz|apr|may|mai|jun|jul|aug|sep|oct|okt|nov|dec|dez"
# The last part is the number that keeps repeats apart.
DATE = _words(
    rf"(\d\d?[-./ ]+({_MONTH})[a-z]*\.?([-./ ]+\d{{2,4}})?|({_MONTH})[-./ ]\d\d"
    r"|\d{4}-\d\d-\d\d([ T][\d:]+)?|\d\d?[-./]\d\d?[-./]\d{2,4})( \(\d+\))?"
)


def find_name(wanted: str, names: Collection[str]) -> str | None:
    """`wanted` itself, or the only name that differs from it just in letter case."""
    if wanted in names:
        return wanted
    alike = {name for name in names if name.casefold() == wanted.casefold()}
    return alike.pop() if len(alike) == 1 else None


def share_of(pattern: re.Pattern[str], labels: list[str]) -> float:
    """The share of the labels that start with `pattern`, from an even sample of them."""
    sample = list(filter(None, labels[:: len(labels) // 500 + 1]))
    return sum(pattern.match(label) is not None for label in sample) / max(len(sample), 1)


def dates_among(labels: Iterable[str]) -> list[str]:
    # Every date has a separator, and so few genes do that this spares most of the time.
    return list(filter(DATE.fullmatch, filterfalse(str.isalnum, labels)))

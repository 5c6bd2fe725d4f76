"""From a file's gene labels, as they stand, to unique genes."""

import logging
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import repeat

import numpy as np

from detrem_dask.errors import InputError, some
from detrem_dask.io.gene_map import read_gene_map
from detrem_dask.io.reading_options import TableOptions
from detrem_dask.io.tables import numbers, roles, words
from detrem_dask.io.tables.words import share_of
from detrem_dask.labels import Genes
from detrem_dask.limits import check_limit

logger = logging.getLogger(__name__)

_VERSIONED = re.compile(r"(ENS[A-Z]*[GT]\d+|[NX][MR]_\d+)\.\d+(_\d+)?(_PAR_Y)?", re.IGNORECASE)
# A spreadsheet's count of days, for the years 1998 to 2036
_DAY_NUMBER = re.compile(r"(3[6-9]|4\d)\d{3}")


@dataclass(frozen=True)
class GeneIndex:
    genes: Genes
    places: np.ndarray  # For each of the file's labels, its place in `genes`, or −1


def index_genes(
    labels: list[str], annotations: Mapping[str, list[str]], options: TableOptions, name: str
) -> GeneIndex:
    """Drop what is not a gene, apply the gene map, and give repeats one place."""
    ids = _keep_dates_apart(labels, name)
    if summary := list(filter(words.NO_GENE.fullmatch, ids)):
        logger.info(f"{name}: {some(summary)} are summaries or notes, not genes, and are dropped")
    if unnamed := ids.count(""):
        logger.warning(f"{name}: {unnamed:,} rows have no gene name, and are dropped.")
    dropped = {"", *summary}
    if options.gene_map is not None:
        mapped = zip(ids, _mapped(ids, options, name), strict=True)
        ids = [old if old in dropped else new for old, new in mapped]
        annotations = {**annotations, "original ID": labels}
    unique = [gene for gene in dict.fromkeys(ids) if gene not in dropped]
    if not unique:
        raise InputError(f"{name} has no genes.")
    _refuse_transcripts(unique, options, name)
    check_limit("genes", len(unique), name)
    place = dict(zip(unique, range(len(unique)), strict=True))
    places = np.fromiter(map(place.get, ids, repeat(-1)), np.intp, len(ids))
    if repeats := np.flatnonzero(np.bincount(places[places >= 0]) > 1).tolist():
        logger.info(f"{name}: summed the repeated genes {some(unique[g] for g in repeats)}")
    distinct, first = np.unique(places, return_index=True)
    rows = first[distinct >= 0].tolist()
    aliases = {
        column: ["" if numbers.is_missing(names[row]) else names[row] for row in rows]
        for column, names in annotations.items()
        if roles.holds_names(column, names)
        # Row numbers would match Entrez IDs by chance.
        and not roles.is_row_numbers(column, names)
    }
    return GeneIndex(Genes(unique, aliases), places)


def are_genes(labels: list[str]) -> np.ndarray:
    """Whether each label is neither empty, nor a summary row, nor a note on the samples."""
    dropped = {"", *filter(words.NO_GENE.fullmatch, labels)}
    return np.array([label not in dropped for label in labels], bool)


def without_version(gene: str) -> str:
    """Drop the version of an Ensembl or RefSeq ID. In a symbol, '.1' is part of the name."""
    match = _VERSIONED.fullmatch(gene)
    return match[1] if match else gene


def _keep_dates_apart(labels: list[str], name: str) -> list[str]:
    """MARCH1 and MARC1 both become 1-Mar, so a repeated date is not a repeated gene."""
    dates = set(words.dates_among(labels))
    if share_of(re.compile(r"\d+$"), labels) < 0.5:
        dates.update(filter(_DAY_NUMBER.fullmatch, filter(str.isdigit, labels)))
    if not dates:
        return labels
    logger.warning(
        f"{name} has gene names that a spreadsheet turned into dates: {some(sorted(dates), 30)}. "
        "They match no other gene. Export the file again with its genes as text to get them back."
    )
    seen: Counter[str] = Counter()
    apart = list(labels)
    for row, label in enumerate(labels):
        if label in dates:
            seen[label] += 1
            apart[row] = label if seen[label] == 1 else f"{label} ({seen[label]})"
    return apart


def _mapped(ids: list[str], options: TableOptions, name: str) -> list[str]:
    own = {plain_id(gene) for gene in ids}
    names = read_gene_map(options.gene_map, options, lambda c: len(own & set(map(plain_id, c))))
    plain = {without_version(old): new for old, new in names.items()}
    found = [names.get(gene) or plain.get(plain_id(gene)) for gene in ids]
    renamed = len(ids) - found.count(None)
    logger.info(f"{name}: --gene-map names {renamed:,} of {len(ids):,} IDs")
    return [new or old for new, old in zip(found, ids, strict=True)]


def plain_id(gene: str) -> str:
    """The ID in a label that may have a version, or a symbol after it."""
    match = _VERSIONED.match(gene) or words.ENSEMBL_GENE.match(gene)
    return without_version(match[0] if match else gene.partition("|")[0])


def _refuse_transcripts(ids: list[str], options: TableOptions, name: str) -> None:
    # The transcripts that a good map leaves over may outnumber its genes.
    most = 0.5 if options.gene_map is None else 0.9
    if share_of(words.TRANSCRIPT, ids) > most:
        raise InputError(
            f"{name} holds transcripts, such as {some(ids[:2])}, and not genes. Give --gene-map a "
            "table from these IDs to genes, and they are summed."
        )

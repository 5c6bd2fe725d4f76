"""Genes and samples of two inputs, matched by name."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import filterfalse, product, repeat
from typing import Self

import numpy as np

from detrem_dask.errors import InputError, some
from detrem_dask.io.gene_labels import plain_id, without_version
from detrem_dask.io.tables import words
from detrem_dask.io.tables.words import share_of
from detrem_dask.labels import Genes

logger = logging.getLogger(__name__)

_LEAST_SHARE = 0.2  # Of the smaller side's genes
# Sides that match this nearly by their exact IDs share a naming, and the R packages use no more.
_STRAYS = 0.001
_IDS = "IDs"
_COUNTED_LABELS = 50_000
# What joins two names of a gene, as in 'ID|symbol', 'ID_symbol' and 'symbol (ID)'
_JOINTS = ("|", "_", ":", ";", ",", "/", " ", "-")
_R_RESERVED = frozenset({"NA", "NaN", "NULL", "Inf", "TRUE", "FALSE", "if", "in", "for", "next"})


@dataclass(frozen=True)
class GeneMatch:
    """`left` and `right` give each of a side's genes its place in `labels`, or −1."""

    labels: list[str]  # The left side's IDs, in its order
    left: np.ndarray
    right: np.ndarray


def match_genes(left: Genes, right: Genes, left_name: str, right_name: str) -> GeneMatch:
    """Match by the pair of namings, one from each side, that shares the most genes."""
    namings = _namings(left), _namings(right)
    candidates = {(a, b): _Shared.of(namings[0][a], namings[1][b]) for a, b in product(*namings)}
    (a, b), best = max(candidates.items(), key=lambda item: len(item[1]))
    exact = candidates[_IDS, _IDS].exact
    if len(best) < (1 + _STRAYS) * len(exact):
        if strays := sorted(candidates[_IDS, _IDS].loose[0]):
            logger.info(
                f"{some(strays)} match only loosely, and are left out: --gene-map adds them"
            )
        a, b, best = _IDS, _IDS, _Shared(exact, ({}, {}))
    names = namings[0][a], namings[1][b]
    if len(best) < max(2, _LEAST_SHARE * min(len(left), len(right))) or _differ_in_kind(*names):
        raise InputError(
            f"Only {len(best):,} genes are shared by {left_name} ({len(left):,} genes, such as "
            f"{some(left.ids[:3])}) and {right_name} ({len(right):,}, such as "
            f"{some(right.ids[:3])}). If they name genes in different ways, give --gene-map."
        )
    if (a, b) != (_IDS, _IDS):
        logger.info(f"Genes match by the {a} of {left_name} and the {b} of {right_name}")
    if loosely := len(best) - len(best.exact):
        logger.info(f"{loosely:,} genes match without their versions or letter case")
    _warn_of_species(best, names, left_name, right_name)
    keys = [
        list(map(loose.get, side, side)) if loose else side
        for side, loose in zip(names, best.loose, strict=True)
    ]
    is_shared = best.exact.union(best.loose[0].values()) if loosely else best.exact
    shared = list(dict.fromkeys(filter(is_shared.__contains__, keys[0])))
    places = _places(keys[0] + keys[1], shared)
    if keys[0] is not left.ids:
        first = dict(zip(reversed(keys[0]), reversed(left.ids), strict=True))
        shared = [first[key] for key in shared]
    return GeneMatch(shared, places[: len(left)], places[len(left) :])


def _warn_of_species(shared: "_Shared", names: tuple[list[str], ...], *inputs: str) -> None:
    """Human symbols are in capitals, and those of mice and rats have only the first."""
    capitals = [share_of(re.compile("[^a-z]+$"), side) for side in names]
    rodent, human = np.argsort(capitals)
    is_capitalised = share_of(re.compile("[A-Z][^A-Z]+$"), names[rodent]) > 0.5
    if 2 * len(shared.exact) < len(shared) and capitals[human] > 0.5 and is_capitalised:
        logger.warning(
            f"The symbols of {inputs[rodent]} are written as for mice or rats, and those of "
            f"{inputs[human]} as for humans. If the species differ, genes with one name are "
            "taken for orthologues, which most are; --gene-map gives your own pairs."
        )


@dataclass(frozen=True)
class _Shared:
    """The names that two lists have in common. Only those left over are compared loosely."""

    exact: set[str]
    loose: tuple[dict[str, str], ...]  # For each side, from a name to the key that both have

    @classmethod
    def of(cls, left: list[str], right: list[str]) -> Self:
        common = set(left).intersection(right)
        rests = [list(filterfalse(common.__contains__, side)) for side in (left, right)]
        keys = [_loose(rest) for rest in rests]
        free = set(keys[0]).intersection(keys[1])
        free -= {"", *words.dates_among(free)}
        # The tab keeps a key from being taken for an exact name.
        loose = tuple(
            {name: key + "\t" for name, key in zip(*side, strict=True) if key in free}
            for side in zip(rests, keys, strict=True)
        )
        common -= {"", *words.dates_among(common)}
        return cls(common, loose)

    def __len__(self) -> int:
        return len(self.exact) + len(set(self.loose[0].values()))


def locate_genes(wanted: Iterable[str], among: Genes) -> dict[str, list[int]]:
    """For each name, the positions of the genes that go by it."""
    found: dict[str, list[int]] = {gene: [] for gene in wanted}
    namings = _namings(among).values()
    spellings: list[Callable[[list[str]], list[str]]] = [list, _loose, _loose_first_parts]
    for key_of, names in product(spellings, namings):
        if absent := [gene for gene, positions in found.items() if not positions]:
            where = _positions(key_of(names))
            for gene, key in zip(absent, key_of(absent), strict=True):
                found[gene] = where.get(key, []) if not words.DATE.fullmatch(gene) else []
    return found


def find_genes(wanted: list[str], among: Genes, source_name: str, least: int = 2) -> np.ndarray:
    """The positions of the genes that a user asked for, by any of their names, in that order."""
    found = locate_genes(wanted, among)
    absent = [gene for gene, positions in found.items() if not positions]
    positions = list(dict.fromkeys(position for some_ in found.values() for position in some_))
    remark = _left_out(absent, among)
    if len(positions) < least:
        raise InputError(
            f"Only {len(positions)} of the {len(found):,} requested genes "
            f"{'is' if len(positions) == 1 else 'are'} in {source_name}, and at least {least} "
            f"must be. Absent: {some(absent) or 'none'}. Its genes look like {some(among.ids[:3])}."
            f"{remark}"
        )
    if absent:
        logger.warning(
            f"Requested genes that are not in {source_name}: {some(absent, 20)}.{remark}"
        )
    return np.array(positions, np.intp)


def _left_out(absent: list[str], among: Genes) -> str:
    known = set(_loose(list(among.left_out))) - {""} if absent else ()
    if not (named := [g for g, key in zip(absent, _loose(absent), strict=True) if key in known]):
        return ""
    return (
        f" The cohort has {some(named, 20)}, but --genes, --min-expression or --top-genes left "
        f"{'it' if len(named) == 1 else 'them'} out of this result."
    )


def gene_counter(among: Genes) -> Callable[[list[str]], int]:
    """Counts the labels that name one of these genes."""
    known = {key for names in _namings(among).values() for key in _loose(names)} - {""}
    return lambda labels: len(known.intersection(_loose_first_parts(labels)))


def sample_counter(known: list[str]) -> Callable[[list[str]], int]:
    """Counts the labels that are like one of these, quickly enough for a million barcodes."""

    def roughly(names: list[str]) -> set[str]:
        if any(name.endswith("am") for name in names[:10]):
            names = list(map(_without_alignment_path, names))
        text = "\n" + "\n".join(names).casefold()
        return set(re.sub(r"[^\w\n.]", ".", text).replace("\nx", "\n").split("\n")) - {""}

    def count(labels: list[str]) -> int:
        step = len(labels) // _COUNTED_LABELS + 1
        return step * len(keys & roughly(labels[::step]))

    keys = roughly(known)
    return count


def match_samples(
    wanted: list[str],
    among: list[str],
    wanted_name: str,
    among_name: str,
    *,
    intersect: bool,
    allow_extra: bool = False,
) -> np.ndarray:
    """For each of `wanted`, its position in `among`; with `intersect`, −1 if it has none."""
    positions = locate_samples(wanted, among)
    pairs = [(name, among[p]) for name, p in zip(wanted, positions.tolist(), strict=True) if p >= 0]
    if not pairs:
        raise InputError(
            f"No sample of {wanted_name} ({some(wanted, 3)}) is in {among_name} "
            f"({some(among, 3)}). Samples are matched by name: give them the same names in both."
        )
    lacking = [name for name, position in zip(wanted, positions, strict=True) if position < 0]
    extra = [] if allow_extra else [among[i] for i in np.setdiff1d(range(len(among)), positions)]
    gaps = " ".join(
        f"In {has} but not in {lacks}: {some(names, 10)}."
        for names, has, lacks in (
            (lacking, wanted_name, among_name),
            (extra, among_name, wanted_name),
        )
        if names
    )
    if gaps and not intersect:
        raise InputError(f"The samples differ. {gaps} --intersect-samples uses those in both.")
    if gaps:
        logger.warning(f"Using the {len(pairs):,} samples that are in both. {gaps}")
    if renamed := [pair for pair in pairs if pair[0] != pair[1]]:
        one, other = renamed[0]
        logger.info(f"{len(renamed)} samples match by another spelling, as {one!r} does {other!r}")
    logger.info(f"Samples: {len(pairs):,} of {wanted_name} found in {among_name}")
    return positions


def locate_samples(wanted: list[str], among: list[str]) -> np.ndarray:
    """Positions by name, or by a spelling that only one name on each side has; −1 for none."""
    positions = _places(wanted, among)
    spellings: list[Callable[[str], str]] = [str, _as_r_name, _without_alignment_path]
    cases: list[Callable[[str], str]] = [str, str.casefold]
    for case, spelling in list(product(cases, spellings))[1:]:
        if (positions >= 0).all() or len(set(positions.tolist()) - {-1}) == len(among):
            break
        # Letter case is judged among all the names: beside 'ab' and 'AB', 'Ab' could be either.
        taken = set(positions.tolist())
        ours, theirs = (
            _spelt(names, free if case is str else range(len(names)), spelling, case)
            for names, free in (
                (wanted, np.flatnonzero(positions < 0).tolist()),
                (among, [place for place in range(len(among)) if place not in taken]),
            )
        )
        for key in ours.keys() & theirs.keys():
            one, other = ours[key], theirs[key]
            is_free = positions[one] < 0 and other not in taken
            if is_free and key in (case(wanted[one]), case(among[other])):
                positions[one] = other
    return positions


def _spelt(
    names: list[str], places: Sequence[int], *spellings: Callable[[str], str]
) -> dict[str, int]:
    keys: Iterable[str] = (names[place] for place in places)
    for spelling in spellings:
        keys = map(spelling, keys)
    return {key: places[found[0]] for key, found in _positions(keys).items() if len(found) == 1}


def _as_r_name(name: str) -> str:
    """What R's `make.names` makes of a column's name."""
    if not re.match(r"[^\W\d_]|\.(?!\d)", name):
        name = "X" + name
    return re.sub(r"[^\w.]", ".", name) + ("." if name in _R_RESERVED else "")


def _without_alignment_path(name: str) -> str:
    """featureCounts names a sample by the path of its alignments."""
    match = re.fullmatch(r"(?:.*/)?(.+?)([._]?Aligned\..*|[._]sorted)?\.(bam|sam|cram)", name)
    return match[1] if match else name


def _namings(genes: Genes) -> dict[str, list[str]]:
    """Each way in which a side names its genes, its own IDs first."""
    namings = {_IDS: genes.ids} | {f"column {c!r}": names for c, names in genes.aliases.items()}
    for column, names in list(namings.items()):
        for which, part in _parts(names).items():
            namings[f"{which} part of the {column}"] = part
    return namings


def _parts(names: list[str]) -> dict[str, list[str]]:
    """The two names in compound labels. A symbol may itself contain the joint."""
    joint = next((j for j in _JOINTS if share_of(re.compile(f".*{re.escape(j)}"), names) > 0.5), "")
    if not joint:
        return {}
    ends_with_id = share_of(words.ENSEMBL_GENE, [n.rpartition(joint)[2] for n in names]) > 0.5
    split = [
        (n.rsplit if ends_with_id else n.split)(joint, -1 if joint == "|" else 1) for n in names
    ]
    parts = {k: [p[i].strip(" ?()[]_") for p in split] for k, i in (("first", 0), ("last", -1))}
    parts = {k: part for k, part in parts.items() if 3 * len(set(part)) > len(part)}
    # The number in 'gene_12' is no name, as that in 'TP53_7157' is.
    is_numbered = len(parts) == 1 and share_of(re.compile(r"\d+$"), *parts.values()) > 0.5
    return {} if is_numbered and joint != "|" else parts


def _loose(names: list[str]) -> list[str]:
    """Without versions, letter case, or the difference between R's dot and a hyphen."""
    return [
        (without_version(name) if "." in name else name).lower().replace("-", ".") for name in names
    ]


def _loose_first_parts(names: list[str]) -> list[str]:
    return _loose(list(map(plain_id, names)))


def _differ_in_kind(left: list[str], right: list[str]) -> bool:
    """Symbols fall back on Ensembl IDs for unnamed genes, so only those would match."""
    low, high = sorted(share_of(words.ENSEMBL_GENE, s) for s in (left, right))
    return low < 0.5 and high > 0.95


def _places(wanted: list[str], among: list[str]) -> np.ndarray:
    place = dict(zip(among, range(len(among)), strict=True))
    return np.fromiter(map(place.get, wanted, repeat(-1)), np.intp, len(wanted))


def _positions(keys: Iterable[str]) -> dict[str, list[int]]:
    where = defaultdict(list)
    for position, key in enumerate(keys):
        if key:
            where[key].append(position)
    return where

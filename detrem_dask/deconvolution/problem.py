"""What every deconvolution method starts from: the genes in use, and the types' profiles."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from detrem_dask.data.cell_types import CellTypes, sum_genes
from detrem_dask.data.cohort import Cohort
from detrem_dask.data.gene_lists import listed_genes
from detrem_dask.data.genes import read_genes
from detrem_dask.data.proportions import load_cell_sizes
from detrem_dask.deconvolution.deconvolve_options import DeconvolveCommand
from detrem_dask.deconvolution.signature_math import Profiles, fit_profiles
from detrem_dask.engine.storage import Arrays
from detrem_dask.errors import InputError, some
from detrem_dask.io.matching import match_genes
from detrem_dask.labels import Genes

# A method's own profiles, given the types, the places of the reference's genes, and MuSiC's
AdaptProfiles = Callable[[CellTypes, np.ndarray, Profiles], Profiles]


# With fewer genes than these, a reference may have only markers. CIBERSORTx's have up to 4,000.
_FEWEST_IN_WHOLE_SIGNATURE, _FEWEST_IN_WHOLE_CELLS = 5000, 1000


@dataclass(frozen=True)
class Coverage:
    """All the expressed genes that the two inputs share, whichever of them are in use."""

    genes: list[str]
    abundance: np.ndarray  # (cell_type, gene)
    bulk_totals: np.ndarray
    is_partial: bool  # The reference has only markers, whose sum is no measure of a type's RNA.


@dataclass(frozen=True)
class Problem:
    """Arrays by gene are over `genes`, the genes in use."""

    genes: list[str]
    types: CellTypes
    profiles: Profiles
    bulk_groups: np.ndarray  # For each of the cohort's genes, its place in `genes`, or −1
    reference_groups: np.ndarray  # Likewise for the reference's
    bulk_totals: np.ndarray  # Over all samples
    reference_totals: np.ndarray  # Over all cells, those of types left out too
    sizes_known: bool
    shared_genes: int
    coverage: Coverage

    def narrowed(self, kept: np.ndarray) -> "Problem":
        """With only the genes at the sorted positions `kept` in use."""
        place = np.full(len(self.genes) + 1, -1)
        place[kept] = np.arange(len(kept))
        abundance, variance = self.profiles.abundance[:, kept], self.profiles.variance[:, kept]
        return replace(
            self,
            genes=[self.genes[gene] for gene in kept],
            profiles=replace(self.profiles, abundance=abundance, variance=variance),
            bulk_groups=place[self.bulk_groups],
            reference_groups=place[self.reference_groups],
            bulk_totals=self.bulk_totals[kept],
            reference_totals=self.reference_totals[kept],
        )

    def rna_per_cell(self, gene_bias: np.ndarray | None = None) -> np.ndarray:
        """Over the genes of `coverage`, each times its `gene_bias`."""
        if self.coverage.is_partial:
            return self.profiles.cell_size
        levels = self.coverage.abundance * (1 if gene_bias is None else gene_bias)
        return self.profiles.cell_size * levels.sum(axis=1)

    def positions_in(self, earlier: Arrays) -> np.ndarray:
        """Of the genes in use, among those of the earlier result that fixed them."""
        place = {gene: position for position, gene in enumerate(earlier.labels("gene"))}
        return np.array([place[gene] for gene in self.genes])

    def has_profiles_of(self, earlier: Arrays) -> bool:
        if earlier.labels("cell_type") != self.types.names:
            return False
        abundance = earlier.read("signature") / earlier.read("cell_size")[:, None]
        own = self.profiles.abundance
        return np.allclose(abundance[:, self.positions_in(earlier)], own, rtol=1e-6, atol=0)


def pose_problem(
    cohort: Cohort,
    types: CellTypes,
    options: DeconvolveCommand,
    adapt: AdaptProfiles,
    fixed_genes: list[str] | None = None,
) -> Problem:
    """`fixed_genes` are an earlier cohort's, which are used even where this one has only zeros."""
    reference = types.reference
    reference_genes = read_genes(reference)
    match = match_genes(cohort.genes, reference_genes, "the bulk cohort", "the reference")
    shared = len(match.labels)
    bulk_totals = sum_genes(cohort.gene_totals, match.left, shared)
    type_totals = sum_genes(types.stored_totals, match.right, shared)
    is_wanted = np.full(shared, True) if fixed_genes is None else _among(match.labels, fixed_genes)
    is_covered = (types.membership @ type_totals).any(axis=0)
    is_covered &= (bulk_totals > 0) | (is_wanted & (fixed_genes is not None))
    if options.markers is not None:
        known = _named(match.labels, (cohort.genes, match.left), (reference_genes, match.right))
        positions = listed_genes(options.markers, options, known, "the genes that both inputs have")
        is_wanted &= np.isin(np.arange(shared), positions)
    in_use, count = np.flatnonzero(is_wanted[is_covered]), int(is_covered.sum())
    if len(in_use) < max(2, len(types.names)):
        raise InputError(
            f"Only {len(in_use)} shared genes are expressed in both the cohort and the reference, "
            f"too few to tell {len(types.names)} cell types apart."
        )
    place = np.append(np.where(is_covered, np.cumsum(is_covered) - 1, -1), -1)
    groups = place[match.right]
    profiles = fit_profiles(
        (sum_genes(totals, groups, count), library, cells)
        for totals, library, cells in types.subjects()
    )
    if not (is_seen := profiles.abundance[:, in_use].any(axis=1)).all():
        unseen = some(np.array(types.names)[~is_seen])
        raise InputError(f"None of the {len(in_use):,} genes in use is expressed in {unseen}.")
    is_signature = reference.plan.attributes["source_kind"] == "signature"
    fewest = _FEWEST_IN_WHOLE_SIGNATURE if is_signature else _FEWEST_IN_WHOLE_CELLS
    is_partial = len(reference_genes) < fewest and _lacks_abundant_genes(cohort, match.left >= 0)
    has_sizes = not (is_signature and is_partial) and not _is_rescaled(profiles, is_signature)
    profiles = adapt(types, groups, profiles)
    if is_partial and not has_sizes:  # Its columns are taken to be on one scale, such as TPM.
        profiles = profiles.of_sizes(np.full(len(types.names), profiles.cell_size.max()))
    if options.cell_sizes is not None:
        sizes = load_cell_sizes(options.cell_sizes, options, types.names)
        is_per_cell = is_partial and has_sizes
        profiles = profiles.of_sizes(sizes) if is_per_cell else replace(profiles, cell_size=sizes)
    genes = [label for label, kept in zip(match.labels, is_covered.tolist(), strict=True) if kept]
    problem = Problem(
        genes=genes,
        types=types,
        profiles=profiles,
        bulk_groups=place[match.left],
        reference_groups=groups,
        bulk_totals=bulk_totals[is_covered],
        reference_totals=type_totals.sum(axis=0)[is_covered],
        sizes_known=has_sizes or options.cell_sizes is not None,
        shared_genes=shared,
        coverage=Coverage(genes, profiles.abundance, bulk_totals[is_covered], is_partial),
    )
    return problem if len(in_use) == count else problem.narrowed(in_use)


def _lacks_abundant_genes(cohort: Cohort, is_shared: np.ndarray) -> bool:
    """Whether the reference lacks most of the genes that the cohort expresses well."""
    count = min(np.count_nonzero(cohort.gene_totals) // 2 + 1, _FEWEST_IN_WHOLE_SIGNATURE)
    return bool(is_shared[np.argsort(-cohort.gene_totals, kind="stable")[:count]].mean() < 0.5)


def _among(labels: list[str], wanted: list[str]) -> np.ndarray:
    known = set(wanted)
    return np.array([label in known for label in labels])


def _named(labels: list[str], *sides: tuple[Genes, np.ndarray]) -> Genes:
    """The shared genes, with every name that either side has for them."""
    aliases = {}
    for side, (genes, groups) in enumerate(sides):
        for column, names in {"ID": genes.ids, **genes.aliases}.items():
            by_group = dict(zip(groups.tolist(), names, strict=True))
            aliases[f"{column} ({'reference' if side else 'cohort'})"] = [
                by_group[group] for group in range(len(labels))
            ]
    return Genes(labels, aliases)


def _is_rescaled(profiles: Profiles, is_signature: bool) -> bool:
    """Whether every type was scaled to one sum, as in CPM or TPM, which hides cell sizes."""
    sizes = profiles.cell_size
    return len(sizes) > 1 and bool(np.ptp(sizes) <= (0.01 if is_signature else 1e-4) * sizes.max())

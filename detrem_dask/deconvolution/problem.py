"""What every deconvolution method starts from: the genes in use, and the types' profiles."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from detrem_dask.data.cell_types import CellTypes, sum_genes
from detrem_dask.data.cohort import Cohort
from detrem_dask.data.gene_lists import listed_genes
from detrem_dask.data.genes import read_genes
from detrem_dask.deconvolution.deconvolve_options import DeconvolveCommand
from detrem_dask.deconvolution.signature_math import Profiles, fit_profiles
from detrem_dask.engine.storage import Arrays, Store, fetched
from detrem_dask.errors import InputError, some
from detrem_dask.io.matching import match_genes
from detrem_dask.labels import Genes

# A method's own profiles, given the types, the places of the reference's genes, and MuSiC's
AdaptProfiles = Callable[[CellTypes, np.ndarray, Profiles], Profiles]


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
    in_use = (types.membership @ type_totals).any(axis=0)
    if fixed_genes is None:
        in_use &= bulk_totals > 0
    else:
        in_use &= _among(match.labels, fixed_genes)
    if options.markers is not None:
        known = _named(match.labels, (cohort.genes, match.left), (reference_genes, match.right))
        positions = listed_genes(options.markers, options, known, "the genes that both inputs have")
        in_use &= np.isin(np.arange(shared), positions)
    count = int(in_use.sum())
    if count < max(2, len(types.names)):
        raise InputError(
            f"Only {count} shared genes are expressed in both the cohort and the reference, too "
            f"few to tell {len(types.names)} cell types apart."
        )
    place = np.append(np.where(in_use, np.cumsum(in_use) - 1, -1), -1)
    groups = place[match.right]
    profiles = fit_profiles(
        (sum_genes(totals, groups, count), library, cells)
        for totals, library, cells in types.subjects()
    )
    if not (is_seen := profiles.abundance.any(axis=1)).all():
        unseen = some(np.array(types.names)[~is_seen])
        raise InputError(f"None of the {count:,} genes in use is expressed in {unseen}.")
    sizes_known = options.cell_sizes is not None or not _is_rescaled(reference, profiles)
    profiles = adapt(types, groups, profiles)
    if options.cell_sizes is not None:
        profiles = replace(profiles, cell_size=_given_sizes(types.names, options))
    return Problem(
        genes=[label for label, used in zip(match.labels, in_use.tolist(), strict=True) if used],
        types=types,
        profiles=profiles,
        bulk_groups=place[match.left],
        reference_groups=groups,
        bulk_totals=bulk_totals[in_use],
        reference_totals=type_totals.sum(axis=0)[in_use],
        sizes_known=sizes_known,
        shared_genes=shared,
    )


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


def _is_rescaled(reference: Store, profiles: Profiles) -> bool:
    """Whether every type was scaled to one sum, as in CPM or TPM, which hides cell sizes."""
    sizes = profiles.cell_size
    is_signature = reference.plan.attributes["source_kind"] == "signature"
    return len(sizes) > 1 and bool(np.ptp(sizes) <= (0.01 if is_signature else 1e-4) * sizes.max())


def _given_sizes(names: list[str], options: DeconvolveCommand) -> np.ndarray:
    from detrem_dask.io.sheets import read_cell_sizes

    with fetched(options.cell_sizes) as local:
        sizes = read_cell_sizes(local, options, names)
    if missing := [name for name in names if name not in sizes]:
        raise InputError(f"--cell-sizes has no size for {some(missing)}. It has {some(sizes)}.")
    return np.array([sizes[name] for name in names])

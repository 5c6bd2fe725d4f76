"""The samples that a network uses, with their proportions and their rows of the sample sheet."""

import logging
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from detrem_dask.data.cohort import Cohort
from detrem_dask.data.ingest import load_cohort, turn_if_transposed
from detrem_dask.engine.job import Job
from detrem_dask.engine.storage import files
from detrem_dask.engine.storage.fingerprints import of_values
from detrem_dask.engine.storage.store import Variable, is_ours, open_result
from detrem_dask.errors import InputError, some
from detrem_dask.io.matching import match_samples
from detrem_dask.networks.network_options import CohortCommand
from detrem_dask.numerics.moments import inseparable_types, present_types
from detrem_dask.options import suggest

if TYPE_CHECKING:
    import pandas as pd

logger = logging.getLogger(__name__)

BULK = "bulk"  # The one type of a design that has no proportions


@dataclass(frozen=True)
class Design:
    """Samples are in the cohort's order."""

    cohort: Cohort
    positions: np.ndarray  # Of the samples in the cohort
    cell_types: list[str]
    proportions: np.ndarray  # (sample, cell_type)
    sheet: "pd.DataFrame | None" = None
    donors: list[str] | None = None

    @property
    def samples(self) -> list[str]:
        return [self.cohort.samples[position] for position in self.positions]

    @property
    def donor_numbers(self) -> np.ndarray:
        """From 0, in the order of their names. Without donors, each sample is its own."""
        return np.unique(self.donors or self.samples, return_inverse=True)[1]

    @property
    def fingerprint(self) -> str:
        """Of the data and the proportions, wherever they came from."""
        return of_values(self.cohort.content, self.positions, self.cell_types, self.proportions)

    def variables(self, written: Sequence[int]) -> dict[str, Variable]:
        """What a result keeps of its samples, and of the types that it stores."""
        means = self.proportions.mean(axis=0)[written]
        return {
            "sample": Variable(("sample",), "Used in the fit", "str", values=self.samples),
            "fitted_type": Variable(
                ("fitted_type",), "Stored or not", "str", values=self.cell_types
            ),
            "given_proportion": Variable(
                ("sample", "fitted_type"), "Input", values=self.proportions
            ),
            "mean_proportion": Variable(("cell_type",), "Over samples, as given", values=means),
        }

    def subset(self, keep: np.ndarray) -> Self:
        """The samples where `keep` is true."""
        return replace(
            self,
            positions=self.positions[keep],
            proportions=self.proportions[keep],
            sheet=None if self.sheet is None else self.sheet[keep],
            donors=self.donors and [self.donors[i] for i in np.flatnonzero(keep)],
        )


def load_design(job: Job, options: CohortCommand, cohort: Cohort | None = None) -> Design:
    """Match the cohort, its proportions and its sheet by name."""
    cohort = cohort or load_cohort(job, options.bulk, options)
    if options.proportions is None:
        if options.needs_proportions:
            raise InputError("--proportions is required.")
        count = len(cohort.samples)
        design = Design(cohort, np.arange(count), [BULK], np.ones((count, 1)))
    else:
        design = _with_proportions(job, cohort, options)
    if options.samples is not None:
        design = _with_sheet(job, design, options)
    design = _without_empty_samples(design)
    if not options.needs_proportions:
        return replace(design, cell_types=[BULK], proportions=np.ones((len(design.positions), 1)))
    logger.info(
        "Using %s samples and %d cell types", f"{len(design.positions):,}", len(design.cell_types)
    )
    check_separable(design.proportions, design.cell_types, "The cohort")
    if not (is_present := design.proportions.any(axis=0)).all():
        absent = some(np.array(design.cell_types)[~is_present])
        logger.warning("Zero in every sample, and so not estimable: %s", absent)
    return design


def check_separable(proportions: np.ndarray, cell_types: list[str], what: str) -> None:
    """Refuse samples from which the types cannot be told apart."""
    present = present_types(proportions)
    if len(proportions) < len(present) + 2:
        raise InputError(
            f"{what} has {len(proportions)} usable samples, and {len(present) + 2} are the least "
            f"for the types {some([cell_types[k] for k in present], 64)}."
        )
    if len(tangled := inseparable_types(proportions)):
        raise InputError(
            f"{what} cannot separate {some([cell_types[k] for k in tangled], 64)}: their "
            "proportions are collinear, or too few samples have them. Merge or drop types."
        )


def column(sheet: "pd.DataFrame", name: str, option: str) -> "pd.Series":
    """A column of the sample sheet that an option names. It must have no gaps."""
    if name not in sheet.columns:
        remedy = suggest(name, list(sheet.columns))
        raise InputError(f"{option} names {name!r}, which the sample sheet lacks.{remedy}")
    values = sheet[name]
    if (is_empty := values.isna() | (values == "")).any():
        raise InputError(f"The sample sheet has no {name!r} for {some(sheet.index[is_empty])}.")
    return values if values.dtype.kind in "iufb" else _spelt_alike(values.astype(str), name)


def _spelt_alike(labels: "pd.Series", name: str) -> "pd.Series":
    """A slip of the keyboard would otherwise make a batch, a donor or a group of its own."""
    labels = labels.str.normalize("NFC")
    spellings: dict[str, str] = {}
    for label in labels.unique():
        plain = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
        if spellings.setdefault(plain, label) != label:
            raise InputError(
                f"The sample sheet's {name!r} has both {spellings[plain]!r} and {label!r}. Spell "
                "them alike, or more differently if they are not the same."
            )
    return labels


def _with_proportions(job: Job, cohort: Cohort, options: CohortCommand) -> Design:
    samples, cell_types, values = _read_proportions(job, cohort, options)
    cohort = turn_if_transposed(job, cohort, options.bulk, options, samples=samples)
    rows = match_samples(
        cohort.samples,
        samples,
        "the cohort",
        "the proportions",
        intersect=options.intersect_samples,
    )
    positions = np.flatnonzero(rows >= 0)
    return Design(cohort, positions, cell_types, np.asarray(values, float)[rows[positions]])


def _read_proportions(
    job: Job, cohort: Cohort, options: CohortCommand
) -> tuple[list[str], list[str], np.ndarray]:
    source: Any = options.proportions
    if isinstance(source, str):
        location = files.resolve(source)
        folder, _, name = location.rpartition("/")
        if is_ours(location) or set(files.names(location)) - {name}:
            store = open_result(source, "deconvolution")
            return store.labels("sample"), store.labels("cell_type"), store.read("rna_fraction")
        ours = {"rna_fractions.tsv", "deconvolution.zarr"}
        if name == "cell_fractions.tsv" and ours & set(files.names(folder)):
            raise InputError(
                f"{source} holds shares of cells, but a network needs shares of RNA. Give "
                f"{source.removesuffix(name)}rna_fractions.tsv, or its folder."
            )
    elif "rna_fraction" in getattr(source, "data_vars", ()):
        source = source["rna_fraction"]
    elif getattr(source, "dims", None) and getattr(source, "name", None) == "cell_fraction":
        raise InputError("A network needs shares of RNA, not of cells. Give rna_fraction.")
    from detrem_dask.io.proportion_tables import read_proportions

    table = read_proportions(job.local(source), options, cohort.samples)
    return list(table.samples), list(table.cell_types), table.values


def _with_sheet(job: Job, design: Design, options: CohortCommand) -> Design:
    from detrem_dask.io.sheets import read_sample_sheet

    sheet = read_sample_sheet(job.local(options.samples), options, options.text_columns)
    rows = match_samples(
        *(design.samples, list(sheet.index), "the cohort", "the sample sheet"),
        intersect=options.intersect_samples,
        allow_extra=True,
    )
    design, sheet = design.subset(rows >= 0), sheet.iloc[rows[rows >= 0]]
    donors = None
    if options.donor_key is not None:
        donors = column(sheet, options.donor_key, "--donor-key").tolist()
    return replace(design, sheet=sheet, donors=donors)


def _without_empty_samples(design: Design) -> Design:
    is_usable = np.isfinite(design.proportions).all(axis=1)
    is_usable &= design.cohort.sample_totals[design.positions] > 0
    if not is_usable.all():
        logger.warning(
            "Leaving out %d samples that are all zero or have no proportions: %s",
            *((~is_usable).sum(), some(design.subset(~is_usable).samples)),
        )
    design = design.subset(is_usable)
    if len(design.positions) < 3:
        raise InputError(f"A network needs at least 3 samples, and {is_usable.sum()} are usable.")
    return design

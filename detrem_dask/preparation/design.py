"""The samples that a network uses, with their proportions and their rows of the sample sheet."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from detrem_dask.data.cohort import Cohort
from detrem_dask.data.ingest import load_cohort, turn_if_transposed
from detrem_dask.data.network import BULK
from detrem_dask.data.proportions import load_proportions, rna_of_cells
from detrem_dask.engine import Job
from detrem_dask.engine.storage import Variable, fetched, of_values
from detrem_dask.errors import InputError, some
from detrem_dask.io.matching import match_samples
from detrem_dask.io.tables.words import find_name
from detrem_dask.numerics.moments import inseparable_types, present_types
from detrem_dask.options import suggest
from detrem_dask.preparation.cohort_options import CohortCommand

if TYPE_CHECKING:
    import pandas as pd

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Shape:
    """The sizes from which stages are planned."""

    samples: int
    genes: int  # Of the result. Before the filters have run, the most that can pass.
    types: int
    cohort_genes: int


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

    def shape(self, genes: int) -> Shape:
        return Shape(len(self.positions), genes, len(self.cell_types), len(self.cohort.genes))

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
    if options.sheet_source is not None:
        design = _with_sheet(design, options)
    design = _without_empty_samples(design)
    if not options.needs_proportions:
        return replace(design, cell_types=[BULK], proportions=np.ones((len(design.positions), 1)))
    logger.info(
        "Using %s samples and %d cell types", f"{len(design.positions):,}", len(design.cell_types)
    )
    check_separable(design.proportions, design.cell_types, "The cohort")
    if not (is_present := design.proportions.any(axis=0)).all():
        absent = some(np.array(design.cell_types)[~is_present])
        logger.warning(f"These cell types are 0 in every sample, and not estimable: {absent}.")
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
    if (found := find_name(name, sheet.columns)) is None:
        remedy = suggest(name, list(sheet.columns))
        raise InputError(f"{option} names {name!r}, which the sample sheet lacks.{remedy}")
    values = sheet[found]
    if (is_empty := values.isna() | (values == "")).any():
        raise InputError(f"The sample sheet has no {name!r} for {some(sheet.index[is_empty])}.")
    return values if values.dtype.kind in "iufb" else _spelt_alike(values.astype(str), name)


def _spelt_alike(labels: "pd.Series", name: str) -> "pd.Series":
    from detrem_dask.io.tables.table import require_spelt_alike

    labels = labels.str.normalize("NFC")
    require_spelt_alike(labels.unique(), f"The sample sheet's {name!r}")
    return labels


def _with_proportions(job: Job, cohort: Cohort, options: CohortCommand) -> Design:
    found = load_proportions(options.proportions, options, cohort.samples, check_sums=True)
    if options.cell_sizes is not None:
        found = {"rna": rna_of_cells(found, options.cell_sizes, options)}
    if (table := found.get("rna") or found.get("given")) is None:
        is_path = isinstance(source := options.proportions, str)
        raise InputError(
            "--proportions holds shares of cells, but shares of RNA are needed here. Give "
            f"{source.replace('cell_fractions', 'rna_fractions') if is_path else 'rna_fraction'}, "
            "or --cell-sizes."
        )
    cohort = turn_if_transposed(job, cohort, options.bulk, options, samples=table.samples)
    intersect = options.intersect_samples
    rows = match_samples(
        cohort.samples, table.samples, "the cohort", "the proportions", intersect=intersect
    )
    positions = np.flatnonzero(rows >= 0)
    values = np.asarray(table.values, float)[rows[positions]]
    return Design(cohort, positions, list(table.cell_types), values)


def load_sheet(
    source: Any,
    options: Any,
    samples: list[str],
    text_columns: Sequence[str],
    *,
    intersect: bool,
    model_columns: Sequence[str] = (),
) -> "pd.DataFrame":
    """The rows of those `samples` that a sample sheet has, in their order and under their names.

    `model_columns` come as floats if they are measures, and as text if they are categories.
    """
    from detrem_dask.io.sheets import read_sample_sheet
    from detrem_dask.preparation.sheet_types import with_types

    with fetched(source) as local:
        sheet = read_sample_sheet(local, options, tuple(text_columns), samples)
    names = "the cohort", "the sample sheet"
    rows = match_samples(samples, list(sheet.index), *names, intersect=intersect, allow_extra=True)
    if model_columns:
        sheet = with_types(sheet, model_columns, options, rows[rows >= 0])
    return sheet.iloc[rows[rows >= 0]].set_axis(np.array(samples, object)[rows >= 0])


def _with_sheet(design: Design, options: CohortCommand) -> Design:
    sheet = load_sheet(
        options.sheet_source,
        options,
        design.samples,
        options.text_columns,
        intersect=options.intersect_samples,
        model_columns=options.model_columns,
    )
    design = design.subset(sheet.index.get_indexer(design.samples) >= 0)
    donors = None
    if options.donor_key is not None:
        donors = column(sheet, options.donor_key, "--donor-key").tolist()
    return replace(design, sheet=sheet, donors=donors)


def _without_empty_samples(design: Design) -> Design:
    is_usable = np.isfinite(design.proportions).all(axis=1)
    is_usable &= design.cohort.sample_totals[design.positions] > 0
    if not is_usable.all():
        logger.warning(
            f"Leaving out {(~is_usable).sum()} samples that are all zero or have no proportions: "
            f"{some(design.subset(~is_usable).samples)}"
        )
    design = design.subset(is_usable)
    if len(design.positions) < 3:
        raise InputError(f"A network needs at least 3 samples, and {is_usable.sum()} are usable.")
    return design

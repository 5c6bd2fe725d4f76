"""A column of the sample sheet as the terms of a linear model, with its covariates and donors."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from detrem_dask.engine.storage import of_values
from detrem_dask.errors import InputError, some
from detrem_dask.io.tables.words import find_name
from detrem_dask.numerics.linear_tests import LinearModel
from detrem_dask.preparation.covariate_math import centred_basis
from detrem_dask.preparation.covariates import covariate_matrix
from detrem_dask.preparation.design import column

if TYPE_CHECKING:
    import pandas as pd

logger = logging.getLogger(__name__)

MOST_LEVELS = 20
_LEAST_IN_GROUP, _LEAST_DONORS = 3, 6  # With fewer donors, their spread cannot be judged
_BASELINES = {"control", "controls", "ctrl", "healthy", "normal", "untreated", "wt"}


@dataclass(frozen=True)
class Trait:
    """Arrays are over the samples at `rows`."""

    name: str
    groups: list[str]  # The baseline first. None for a measure
    rows: np.ndarray
    values: np.ndarray  # The measure, or the group's position
    covariates: np.ndarray  # (sample, any)
    donors: np.ndarray  # Any numbers

    @property
    def term_names(self) -> list[str]:
        return [f"{group} vs {self.groups[0]}" for group in self.groups[1:]] or [self.name]

    @property
    def unit(self) -> float:
        """What a term's step of 1 is worth. Priors on effects need a step of a known size."""
        return 1.0 if self.groups else 2 * float(self.values.std())

    @property
    def terms(self) -> np.ndarray:
        if self.groups:
            return np.equal.outer(self.values, np.arange(1, len(self.groups))) * 1.0
        return (self.values - self.values.mean())[:, None] / (self.unit or 1)

    @property
    def donor_numbers(self) -> np.ndarray:
        return np.unique(self.donors, return_inverse=True)[1]

    @property
    def fingerprint(self) -> str:
        return of_values(*vars(self).values())

    def nuisance(self, *more: np.ndarray) -> np.ndarray:
        others = centred_basis(np.hstack([self.covariates, *more]))
        return np.column_stack([np.ones(len(self.rows)), others])

    def model(self, *more: np.ndarray) -> LinearModel:
        """Its effects are for each `unit`."""
        return LinearModel(self.terms, self.nuisance(*more), self.donor_numbers)

    def among(self, places: np.ndarray) -> Self:
        """For another input, in which each row has one of the `places`, or −1."""
        kept = places[self.rows] >= 0
        parts = {name: getattr(self, name)[kept] for name in ("values", "covariates", "donors")}
        return replace(self, rows=places[self.rows][kept], **parts)


def baseline_first(groups: Collection[str], baselines: Collection[str] = ()) -> list[str]:
    return sorted(groups, key=lambda g: (g not in baselines, g.lower() not in _BASELINES, g))


def read_trait(
    sheet: "pd.DataFrame",
    name: str,
    adjust: Sequence[str],
    donors: np.ndarray,
    baselines: Collection[str],
) -> Trait:
    """Samples that lack the trait or a covariate are left out, and so are tiny groups."""
    adjust = [other for other in adjust if other.casefold() != name.casefold()]
    rows = np.arange(len(sheet))
    for needed in (name, *adjust):
        rows = _recorded(sheet, needed, rows)
    own = column(sheet.iloc[rows], name, "--trait")
    name, groups = str(own.name), []
    if own.nunique() < 2:
        raise InputError(f"{name!r} is {some(own[:1])} in every sample, so it cannot be tested.")
    if own.dtype.kind == "f" and not np.isfinite(own).all():
        raise InputError(f"{name!r} is infinite for {some(own.index[np.isinf(own)])}.")
    if own.dtype.kind == "f" and own.nunique() > 2:
        values = own.to_numpy()
    else:
        labels = own.map("{:.15g}".format) if own.dtype.kind == "f" else own.astype(str)
        groups = baseline_first(_large_groups(name, labels, donors[rows]), baselines)
        values = labels.map({group: g for g, group in enumerate(groups)}).to_numpy(float)
        rows, values = rows[~np.isnan(values)], values[~np.isnan(values)]
    if (count := len(set(donors[rows]))) < _LEAST_DONORS:
        raise InputError(f"{name!r} is known for {count} donors, and a test needs {_LEAST_DONORS}.")
    trait = Trait(name, groups, rows, values, np.empty((len(rows), 0)), donors[rows])
    protected, free = {f"the trait {name!r}": trait.terms}, len(rows) - max(len(groups), 2)
    covariates = covariate_matrix(sheet.iloc[rows], adjust, protected, free) if adjust else None
    return trait if covariates is None else replace(trait, covariates=covariates)


def _recorded(sheet: "pd.DataFrame", name: str, rows: np.ndarray) -> np.ndarray:
    if (found := find_name(name, sheet.columns)) is None:
        return rows  # `column` refuses it, with the nearest name.
    values = sheet[found].iloc[rows]
    if (is_empty := (values.isna() | (values == "")).to_numpy()).all():
        raise InputError(f"The sample sheet's {found!r} is empty for every sample in use.")
    if is_empty.any():
        logger.warning(
            f"Leaving out samples that have no {found!r}: {some(values.index[is_empty])}"
        )
    return rows[~is_empty]


def _large_groups(name: str, labels: "pd.Series", donors: np.ndarray) -> list[str]:
    sizes = {group: len(set(donors[at])) for group, at in labels.groupby(labels).indices.items()}
    if len(sizes) > MOST_LEVELS:
        raise InputError(
            f"{name!r} has {len(sizes):,} different values, such as {some(sizes, 3)}, and a trait "
            f"may have {MOST_LEVELS} groups. If it is a measure, name it in --continuous."
        )
    small = [group for group, size in sizes.items() if size < _LEAST_IN_GROUP]
    if len(sizes) - len(small) < 2:
        raise InputError(
            f"{name!r} needs two groups of at least {_LEAST_IN_GROUP} donors, and these have "
            f"fewer: {some(small)}."
        )
    if small:
        logger.warning(
            f"Leaving out groups of {name!r} with under {_LEAST_IN_GROUP} donors: {some(small)}"
        )
    return [group for group in sizes if group not in small]

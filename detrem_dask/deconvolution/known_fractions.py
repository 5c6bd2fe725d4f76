"""The samples of --known-fractions, matched with the cohort and with the reference's types."""

import logging
import re
from dataclasses import dataclass

import numpy as np

from detrem_dask.data.cohort import Cohort
from detrem_dask.data.proportions import load_proportions
from detrem_dask.deconvolution.deconvolve_options import DeconvolveCommand
from detrem_dask.errors import InputError, some
from detrem_dask.io.matching import locate_samples

logger = logging.getLogger(__name__)

_MOST_SAMPLES = 2000  # Kriging solves a system of this size for each type.


@dataclass(frozen=True)
class KnownFractions:
    """Groups are the measured types, each of which is one or more of the reference's."""

    positions: np.ndarray  # Of the samples in the cohort
    measured: np.ndarray  # (sample, group)
    membership: np.ndarray  # (group, cell_type)


def load_known(
    cohort: Cohort, types: list[str], options: DeconvolveCommand
) -> KnownFractions | None:
    if (source := getattr(options, "known_fractions", None)) is None:
        return None
    found = load_proportions(source, options, cohort.samples)
    if (table := found.get("cell") or found.get("given")) is None:
        raise InputError("--known-fractions holds shares of RNA. Give shares of cells.")
    groups: dict[tuple[int, ...], list[int]] = {}  # The table's columns for each group of types
    for column, heading in enumerate(table.cell_types):
        groups.setdefault(_members(heading, types, options.merge_types), []).append(column)
    if unmatched := [table.cell_types[column] for column in groups.pop((), [])]:
        logger.warning(
            f"--known-fractions has {some(unmatched)}, which the reference lacks, so they are left "
            "out. Head a column A+B if it counts the types A and B together."
        )
    membership = np.array([np.isin(range(len(types)), group) for group in groups], float)
    if len(groups) < 2 or membership.sum(axis=0).max() > 1:
        raise InputError(
            f"--known-fractions must measure two or more of the types {some(types, 64)}, each in "
            f"one column. It has {some(table.cell_types, 64)}."
        )
    rows = locate_samples(cohort.samples, table.samples)
    positions = np.flatnonzero((rows >= 0) & (cohort.sample_totals > 0))
    values = table.values[rows[positions]]
    measured = np.column_stack([values[:, columns].sum(axis=1) for columns in groups.values()])
    is_usable = measured.sum(axis=1) > 0  # False too if a value is missing
    if not 0 < is_usable.sum() <= _MOST_SAMPLES:
        raise InputError(
            f"--known-fractions has a value of every type for {is_usable.sum():,} of the cohort's "
            f"samples, and 1 to {_MOST_SAMPLES:,} are needed. It names {some(table.samples, 3)}, "
            f"and the cohort {some(cohort.samples, 3)}."
        )
    if unused := np.delete(table.samples, rows[positions[is_usable]]).tolist():
        logger.warning(
            f"--known-fractions has samples that are incomplete or not in the cohort, and are "
            f"left out: {some(unused)}."
        )
    return KnownFractions(positions[is_usable], measured[is_usable], membership)


def _members(heading: str, types: list[str], merges: tuple[str, ...] | None) -> tuple[int, ...]:
    """The types that a column counts; none unless the reference has them all."""
    place = {name.casefold(): k for k, name in enumerate(types)}
    for group in merges or ():
        new, _, members = (part.strip().casefold() for part in group.partition("="))
        if new in place:
            place = {old.strip(): place[new] for old in members.split("|")} | place
    name = heading.casefold()
    parts = [name] if name in place else [part.strip() for part in re.split(r"[+|]", name)]
    return tuple(sorted({place[part] for part in parts})) if set(parts) <= place.keys() else ()

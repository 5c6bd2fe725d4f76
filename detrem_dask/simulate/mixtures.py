"""Mixtures of fixed type profiles, as in the DeTREM paper (O'Neill et al. 2023, E1 to E12)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from detrem_dask.errors import InputError, some
from detrem_dask.simulate.simulated_cohort import SimulatedCohort
from detrem_dask.simulate.streams import stream
from detrem_dask.simulate.type_means import TypeMeans, typical_abundance

Ranges = Mapping[str, tuple[float, float]]

# By the start of a type's name. Neurons take the rest.
_BRAIN_RANGES = {
    "astro": (0.10, 0.25),
    "oligo": (0.10, 0.30),
    "micro": (0.02, 0.10),
    "endo": (0.005, 0.04),
}
_READS = (8_000_000, 12_000_000)


@dataclass(frozen=True)
class Mixtures(SimulatedCohort):
    shares: np.ndarray  # (cell_type, gene), each row summing to 1
    reads: np.ndarray  # (sample,)

    def sample_sheet(self) -> dict[str, list[int]]:
        return {"reads": self.reads.tolist()}

    def _draw(self, samples: slice, generator: np.random.Generator) -> np.ndarray:
        mixture = np.einsum("ik,kg->ig", self.proportions[samples], self.shares)
        return generator.multinomial(self.reads[samples], mixture / mixture.sum(1, keepdims=True))


def mixtures(
    profiles: TypeMeans, samples: int, seed: int, ranges: Ranges | None = None
) -> Mixtures:
    """Proportions are uniform within `ranges`; the one type that has no range takes the rest."""
    types = profiles.cell_types
    ranges = default_ranges(types) if ranges is None else ranges
    _check(ranges, types)
    low, high = np.array([ranges.get(name, (0, 0)) for name in types], float).T
    proportions = stream(seed, "proportions").uniform(low, high, (samples, len(types)))
    rest = [name not in ranges for name in types].index(True)
    proportions[:, rest] = np.maximum(1 - proportions.sum(axis=1), 0)
    reads = stream(seed, "reads").integers(*_READS, samples, endpoint=True)
    return Mixtures(profiles.genes, types, proportions, seed, profiles.shares, reads)


def parse_ranges(entries: Sequence[str]) -> Ranges:
    """From entries such as "astrocyte=0.1:0.25"."""
    ranges = {}
    for entry in entries:
        name, _, ends = entry.rpartition("=")
        try:
            low, high = map(float, ends.split(":"))
        except ValueError:
            raise InputError(f"--ranges has {entry!r}. Write each as TYPE=LOW:HIGH.") from None
        if not 0 <= low <= high <= 1:
            raise InputError(f"--ranges has {entry!r}, but needs 0 ≤ LOW ≤ HIGH ≤ 1.")
        ranges[name.strip()] = low, high
    return ranges


def default_ranges(cell_types: Sequence[str]) -> Ranges:
    """The brain's ranges for its five main types; otherwise ranges that follow abundance."""
    known = {
        name: start
        for name in cell_types
        for start in _BRAIN_RANGES
        if name.lower().startswith(start)
    }
    if len(cell_types) - 1 == len(known) == len(set(known.values())) == len(_BRAIN_RANGES):
        return {name: _BRAIN_RANGES[start] for name, start in known.items()}
    first, *others = typical_abundance(len(cell_types))
    # Narrow enough that the most abundant type always keeps a share.
    width = min(0.5, 0.9 * first / sum(others)) if others else 0
    return {
        name: (mean * (1 - width), mean * (1 + width))
        for name, mean in zip(cell_types[1:], others, strict=True)
    }


def _check(ranges: Ranges, cell_types: Sequence[str]) -> None:
    if unknown := [name for name in ranges if name not in cell_types]:
        raise InputError(
            f"--ranges names {some(unknown)}, but the types are {some(cell_types, 64)}."
        )
    if len(ranges) != len(cell_types) - 1:
        raise InputError(
            f"--ranges must give all but one of {some(cell_types, 64)}: that one takes the rest."
        )
    if (most := sum(high for _, high in ranges.values())) > 1 + 1e-12:
        raise InputError(f"The upper ends of --ranges sum to {most:g}. Bring that to 1 or less.")

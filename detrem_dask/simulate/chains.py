"""The CSNet paper's design (Su et al. 2024, Algorithm 1): correlated negative binomial counts.

A count is Poisson(Sφ·G), where G sums 200 unit exponentials, and genes correlate by sharing
some of them. Only sums are drawn, as gamma variables.
"""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from detrem_dask.simulate.simulated_cohort import SimulatedCohort
from detrem_dask.simulate.streams import stream
from detrem_dask.simulate.truth import ChainNetworks, TrueNetworks
from detrem_dask.simulate.type_means import numbered

Structure = Literal["ma1", "ar1"]

_TERMS = 200
_KEPT = 0.9  # The share of its predecessor's exponentials that an AR(1) gene keeps


@dataclass(frozen=True)
class ChainCohort(SimulatedCohort):
    """The first third of the genes are correlated in type 1, and the second in type 2."""

    is_integer: ClassVar[bool] = False

    structure: Structure

    @property
    def variance(self) -> np.ndarray:
        """(cell_type, gene)"""
        variance = np.full((2, len(self.genes)), np.exp(8))
        variance[1, self._chain(1).stop :] = np.exp(7)
        return variance

    @property
    def mean(self) -> np.ndarray:
        """(cell_type, gene): T·Sφ."""
        return _TERMS * (np.sqrt(self.variance / _TERMS + 1 / 4) - 1 / 2)

    def truth(self) -> ChainNetworks:
        module, distance = np.full((2, len(self.genes)), -1), np.arange(len(self.genes))
        for k in range(2):
            module[k, self._chain(k)] = 0
        shared = 0.5 * (distance == 1) if self.structure == "ma1" else _KEPT**distance
        by_distance = shared / (1 + _TERMS / self.mean[0, 0])
        return ChainNetworks(module, np.stack([by_distance] * 2))

    def true_networks(self) -> dict[str, TrueNetworks]:
        return {"control": self.truth()}

    def _chain(self, cell_type: int) -> slice:
        length = round(len(self.genes) / 3)
        return slice(cell_type * length, (cell_type + 1) * length)

    def _draw(self, samples: slice, generator: np.random.Generator) -> np.ndarray:
        proportions = self.proportions[samples]
        count, length = len(proportions), self._chain(0).stop
        sums = generator.standard_gamma(_TERMS, (2, count, len(self.genes)))
        draw_chains = _moving_average if self.structure == "ma1" else _autoregressive
        for k, chain in enumerate(draw_chains(generator, (length, 2, count)).transpose(1, 2, 0)):
            sums[k, :, self._chain(k)] = chain
        counts = generator.poisson(self.mean[:, None] / _TERMS * sums)
        return (proportions.T[:, :, None] * counts).sum(axis=0)


def chain_cohort(
    structure: Structure,
    samples: int,
    genes: int,
    seed: int,
    proportions: np.ndarray | None = None,
) -> ChainCohort:
    """The first type's proportion is Beta(2, 1), unless `proportions` (sample, 2) are given."""
    if proportions is None:
        first = stream(seed, "proportions").beta(2, 1, samples)
        proportions = np.column_stack([first, 1 - first])
    labels = numbered("gene", genes), numbered("type", 2)
    return ChainCohort(*labels, proportions[:samples], seed, structure)


def _moving_average(generator: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    halves = generator.standard_gamma(_TERMS / 2, (shape[0] + 1, *shape[1:]))
    return halves[:-1] + halves[1:]


def _autoregressive(generator: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """The kept exponentials' part of a sum is a beta variable, independent of the sum."""
    kept = generator.beta(_KEPT * _TERMS, (1 - _KEPT) * _TERMS, shape)
    sums = generator.standard_gamma((1 - _KEPT) * _TERMS, shape)
    sums[0] = generator.standard_gamma(_TERMS, shape[1:])
    for gene in range(1, len(sums)):
        sums[gene] += kept[gene] * sums[gene - 1]
    return sums

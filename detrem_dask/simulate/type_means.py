"""Each cell type's mean expression: from a reference or made up, with or without platform bias."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from detrem_dask.errors import InputError, some
from detrem_dask.simulate.streams import stream

# Shape and rate of the three gamma biases in O'Neill et al. 2023 (E7).
GAMMA_BIASES = {"gamma1": (0.25, 0.025), "gamma2": (0.75, 0.25), "gamma3": (1.0, 0.5)}
_CORTEX_ABUNDANCE = (0.48, 0.21, 0.18, 0.08, 0.05)


@dataclass(frozen=True)
class TypeMeans:
    """Cell types are in order of falling abundance."""

    genes: list[str]
    cell_types: list[str]
    shares: np.ndarray  # Each gene's share of a type's reads (cell_type, gene)

    def biased(self, bias: np.ndarray) -> Self:
        """As seen by a platform that multiplies each gene by its own factor (E12)."""
        return replace(self, shares=_normalised(self.shares * bias, self.cell_types))

    def subset(self, genes: np.ndarray) -> Self:
        """Some genes, which keep their share of the whole transcriptome."""
        return replace(self, genes=[self.genes[g] for g in genes], shares=self.shares[:, genes])


def numbered(prefix: str, count: int) -> list[str]:
    """Labels that sort in their own order."""
    return [f"{prefix}_{number:0{len(str(count))}}" for number in range(1, count + 1)]


def typical_abundance(types: int) -> np.ndarray:
    """Mean proportions: the cortex's for five types, and the same curve for any other number."""
    curve = np.interp(np.linspace(0, 4, types), np.arange(5), np.log(_CORTEX_ABUNDANCE))
    return np.exp(curve) / np.exp(curve).sum()


def pooled_profiles(
    genes: Sequence[str], cell_types: Sequence[str], totals: np.ndarray, cells: np.ndarray
) -> TypeMeans:
    """From a reference's counts (cell_type, gene) and cells (cell_type,), summed over subjects."""
    order = np.argsort(-cells, kind="stable")
    names = [cell_types[k] for k in order]
    profiles = TypeMeans(list(genes), names, _normalised(totals[order], names))
    return profiles.subset(np.flatnonzero(totals.any(axis=0)))


def synthetic_profiles(genes: int, types: int, seed: int) -> TypeMeans:
    """Log-normal levels that differ moderately between types; a tenth of the genes are markers."""
    generator = stream(seed, "profiles")
    level = generator.normal(0, 1.5, genes) + generator.normal(0, 0.8, (types, genes))
    markers = generator.permutation(genes)[: genes // 10]
    contrast = generator.uniform(2, 5, len(markers))
    level[:, markers] += 1 - contrast
    level[np.arange(len(markers)) % types, markers] += contrast
    names = numbered("type", types)
    return TypeMeans(numbered("gene", genes), names, _normalised(np.exp(level), names))


def gamma_bias(name: str, genes: int, seed: int) -> np.ndarray:
    """log2(1 + Gamma) for each gene, or 1 for the bias "none"."""
    if name == "none":
        return np.ones(genes)
    shape, rate = GAMMA_BIASES[name]
    return np.log1p(stream(seed, "bias").gamma(shape, 1 / rate, genes)) / np.log(2)


def _normalised(levels: np.ndarray, cell_types: Sequence[str]) -> np.ndarray:
    totals = levels.sum(axis=1, keepdims=True)
    if not totals.all():
        empty = [cell_types[k] for k in np.flatnonzero(totals == 0).tolist()]
        raise InputError(f"The reference has no counts to simulate {some(empty)} from.")
    return levels / totals

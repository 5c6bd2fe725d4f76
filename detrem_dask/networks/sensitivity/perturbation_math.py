"""Proportions made wrong on purpose (Su et al. 2024, sections 3.2 and A2.1)."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from detrem_dask.numerics.moments import present_types


@dataclass(frozen=True)
class Scenario:
    kind: Literal["gaussian", "dirichlet", "permuted"]
    level: float = 0  # The standard deviation, or the concentration

    @property
    def name(self) -> str:
        return self.kind if self.kind == "permuted" else f"{self.kind}_{self.level:.15g}"

    def apply(self, proportions: np.ndarray, seed: int, replicate: int) -> np.ndarray:
        """`proportions` is (sample, cell_type). No other scenario or replicate alters the draw."""
        generator = np.random.default_rng([seed, replicate, *self.name.encode()])
        if self.kind == "permuted":
            return generator.permutation(proportions)
        totals, present = proportions.sum(axis=1, keepdims=True), present_types(proportions)
        shares = proportions[:, present] / totals
        if self.kind == "dirichlet":
            shares = np.array([generator.dirichlet(self.level * row) for row in shares])
        elif (types := len(present)) > 1:
            # Noise that sums to 0, with the asked spread in each type: with two, +e and −e.
            noise = generator.normal(0, self.level * np.sqrt(types / (types - 1)), shares.shape)
            shares = np.maximum(shares + noise - noise.mean(axis=1, keepdims=True), 0)
        perturbed = np.zeros_like(proportions)
        perturbed[:, present] = shares * (totals / shares.sum(axis=1, keepdims=True))
        return perturbed

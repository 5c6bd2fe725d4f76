"""A simulated cohort, whose samples are the same however they are asked for."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from detrem_dask.engine.blocks import block_count, block_slice
from detrem_dask.simulate.streams import stream
from detrem_dask.simulate.truth import TrueNetworks
from detrem_dask.simulate.type_means import numbered

# Samples that share one random stream. Changing it changes every simulated value.
STREAM_SAMPLES = 32


@dataclass(frozen=True)
class SimulatedCohort(ABC):
    """A recipe for expression, small enough to send to a worker."""

    is_integer: ClassVar[bool] = True

    genes: list[str]
    cell_types: list[str]
    proportions: np.ndarray  # RNA fractions (sample, cell_type)
    seed: int

    @property
    def samples(self) -> list[str]:
        return numbered("sample", len(self.proportions))

    def sample_sheet(self) -> dict[str, list[Any]]:
        """Columns that describe the samples."""
        return {}

    def true_networks(self) -> dict[str, TrueNetworks]:
        """By group of samples. Empty if genes vary only by counting noise."""
        return {}

    def expression(self, samples: slice = slice(None)) -> np.ndarray:
        """Consecutive samples, as (sample, gene) in float64."""
        count = len(self.proportions)
        start, stop, _ = samples.indices(count)
        values = np.empty((stop - start, len(self.genes)))
        for block in range(start // STREAM_SAMPLES, block_count(stop, STREAM_SAMPLES)):
            rows = block_slice(block, count, STREAM_SAMPLES)
            drawn = self._draw(rows, stream(self.seed, "expression", block))
            first, last = max(start, rows.start), min(stop, rows.stop)
            values[first - start : last - start] = drawn[first - rows.start : last - rows.start]
        return values

    @abstractmethod
    def _draw(self, samples: slice, generator: np.random.Generator) -> np.ndarray: ...

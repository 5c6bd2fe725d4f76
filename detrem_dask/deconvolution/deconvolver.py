"""What a deconvolution method supplies to the stage that fits samples."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from detrem_dask.data.cell_types import CellTypes
from detrem_dask.data.cohort import CHUNKS, Cohort
from detrem_dask.deconvolution.deconvolve_options import DeconvolveCommand
from detrem_dask.deconvolution.problem import Problem
from detrem_dask.deconvolution.signature_math import Profiles
from detrem_dask.engine.job import Job
from detrem_dask.engine.storage.store import Store, Variable

BY_TYPE = ("sample", "cell_type")


@dataclass(frozen=True)
class Request:
    job: Job
    cohort: Cohort
    problem: Problem
    options: DeconvolveCommand
    earlier: Store | None  # The result whose penalty or bias is reused


@dataclass(frozen=True)
class Estimate:
    """Rows are samples. One that cannot be fitted has no cells."""

    cells: np.ndarray  # In proportion to the numbers of cells (sample, cell_type)
    r_squared: np.ndarray
    iterations: np.ndarray | int
    converged: np.ndarray | bool = True
    own: dict[str, np.ndarray] = field(default_factory=dict)  # Those of `Estimator.results`
    weights: Callable[[], np.ndarray] | None = None  # (sample, gene), made only when asked for


class Estimator(ABC):
    results: ClassVar[dict[str, Variable]] = {}  # The method's own, by sample
    selects_markers = False  # Whether it applies --top-markers itself

    @property
    def largest_chunk(self) -> int:
        return CHUNKS["sample"]

    def profiles(self, types: CellTypes, groups: np.ndarray, usual: Profiles) -> Profiles:
        """`groups` gives each of the reference's genes its place among those in use, or −1."""
        return usual

    def prepare(self, request: Request) -> dict[str, Variable]:
        """What `fit` needs of the whole cohort and reference, as variables with values."""
        return {}

    @abstractmethod
    def fit(self, store: Store, signature: np.ndarray, bulk: np.ndarray) -> Estimate:
        """Fit a chunk (sample, gene in use)."""


def penalty_variable(values: np.ndarray) -> Variable:
    return Variable(("gene",), "Divides a gene's weight", values=values, compressed=False)

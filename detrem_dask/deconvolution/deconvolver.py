"""What a deconvolution method supplies to the stage that fits samples."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from detrem_dask.data.cell_types import CellTypes
from detrem_dask.data.cohort import CHUNKS, Cohort
from detrem_dask.deconvolution.deconvolve_options import DeconvolveCommand
from detrem_dask.deconvolution.known_fractions import KnownFractions
from detrem_dask.deconvolution.problem import Problem
from detrem_dask.deconvolution.signature_math import Profiles
from detrem_dask.engine import Job, StagePlan
from detrem_dask.engine.storage import Arrays, Store, Variable

BY_TYPE = ("sample", "cell_type")


@dataclass(frozen=True)
class Task:
    job: Job
    cohort: Cohort
    problem: Problem
    options: DeconvolveCommand
    earlier: Arrays | None = None  # The result whose penalty or bias is reused
    known: KnownFractions | None = None


@dataclass(frozen=True)
class Estimate:
    """Rows are samples. One that cannot be fitted has no cells."""

    cells: np.ndarray  # In proportion to the numbers of cells (sample, cell_type)
    r_squared: np.ndarray
    iterations: np.ndarray | int
    converged: np.ndarray | bool = True
    own: dict[str, np.ndarray] = field(default_factory=dict)  # The method's own arrays
    uncalibrated: np.ndarray | None = None  # The cells before measured fractions moved them


class Deconvolver(ABC):
    """Making one checks what its options name. It is sent to the workers, with `fit`."""

    results: ClassVar[dict[str, Variable]] = {}  # The method's own, by sample
    selects_markers = False  # Whether it applies --top-markers itself
    takes_shares = False  # Whether `fit` gets each gene's share of all the sample's reads
    largest_chunk = CHUNKS["sample"]
    reuses: ClassVar[str | None] = None  # The option that names an earlier result of the method

    def __init__(self, options: Any) -> None:
        """`options` are those that the method's entry declares."""
        self.options = options

    def plans(self, task: Task) -> list[StagePlan]:
        """Of the stages that `prepare` runs."""
        return []

    def profiles(self, types: CellTypes, groups: np.ndarray, usual: Profiles) -> Profiles:
        """`groups` gives each of the reference's genes its place among those in use, or −1."""
        return usual

    def prepare(self, task: Task) -> dict[str, Variable]:
        """Further arrays: with values, what `fit` needs; by (sample, gene), what it gives."""
        return {}

    def attributes(self, task: Task) -> dict[str, Any]:
        """What the result records besides its arrays."""
        return {}

    @abstractmethod
    def fit(self, store: Store, signature: np.ndarray, bulk: np.ndarray) -> Estimate:
        """Fit a chunk (sample, gene in use)."""


def penalty_variable(values: np.ndarray) -> Variable:
    return Variable(("gene",), "Divides a gene's weight", values=values, compressed=False)

"""Options of `demo`."""

from pydantic import Field

from detrem_dask.compute_options import ComputeOptions
from detrem_dask.limits import LIMITS
from detrem_dask.options import Options


class StudySize(Options):
    """The simulated study"""

    sample_count: int = Field(
        600, ge=50, le=LIMITS["samples"], description="The number of samples to simulate."
    )
    gene_count: int = Field(
        2000, ge=2000, le=LIMITS["genes"], description="The number of genes to simulate."
    )
    seed: int = Field(0, ge=0, description="The random seed. The same seed gives the same data.")


class DemoCommand(StudySize, ComputeOptions):
    pass

"""The entry and options of the robust method."""

from typing import Self

from pydantic import Field, model_validator

from detrem_dask.options import Options, Source
from detrem_dask.registry import Method


class RobustOptions(Options):
    """The robust method"""

    bias: Source = Field(
        None, description="An earlier robust result, whose learned bias fits these samples too."
    )

    @model_validator(mode="after")
    def _markers_come_with_the_bias(self) -> Self:
        self.only_for("a bias that is learned, not reused", self.bias is None, "top_markers")
        return self


ROBUST = Method(
    "robust",
    "deconvolution.robust.robust_estimator:Robust",
    "Cell-type proportions were estimated with a robust regression that learns each gene’s "
    "platform bias from the cohort.",
    options=RobustOptions,
)

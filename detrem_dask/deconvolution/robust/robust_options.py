"""The entry and options of the robust method."""

from typing import TYPE_CHECKING, Self

from pydantic import Field, model_validator

from detrem_dask.options import Options, Source
from detrem_dask.registry import Method

if TYPE_CHECKING:
    from detrem_dask.engine.storage import Manifest


class RobustOptions(Options):
    """The robust method"""

    bias: Source = Field(
        None, description="An earlier robust result, whose learned bias fits these samples too."
    )
    known_fractions: Source = Field(
        None, description="A table of some samples' measured cell fractions, to calibrate the rest."
    )

    @model_validator(mode="after")
    def _markers_come_with_the_bias(self) -> Self:
        self.only_for(
            "a bias that is learned, not reused",
            self.bias is None,
            "top_markers",
            "known_fractions",
        )
        return self


def _paragraph(made: "Manifest") -> str:
    known = made.attributes.get("known_samples")
    return (
        "Cell-type proportions were estimated with a robust regression that learns each gene’s "
        "platform bias from the cohort."
    ) + (f" They were calibrated on the measured fractions of {known} sample(s)." if known else "")


ROBUST = Method(
    "robust",
    "deconvolution.robust.robust_estimator:Robust",
    _paragraph,
    options=RobustOptions,
)

"""The entries and options of CSNet, and of the bulk's own network."""

from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field, model_validator

from detrem_dask.options import Options, Source, Sources
from detrem_dask.registry import Method

if TYPE_CHECKING:
    from detrem_dask.engine.storage.arrays import Manifest

CSNET_PAPER = {
    "CSNet": "Estimating cell-type-specific gene co-expression networks from bulk gene expression "
    "data with an application to Alzheimer’s disease. Su et al., Journal of the American "
    "Statistical Association, 2024. doi:10.1080/01621459.2023.2297467"
}


class ThresholdOptions(Options):
    """Thresholding, for csnet and bulk"""

    threshold: float | None = Field(
        None,
        ge=0,
        le=1,
        description="Threshold the correlations at this λ instead of choosing it by "
        "cross-validation. 0 keeps every pair.",
    )
    splits: int = Field(
        1,
        ge=1,
        le=100,
        description="The number of random splits of the samples over which to choose λ.",
    )
    split: Source = Field(
        None,
        description="Choose λ on these two halves: a table that puts each sample in one of them.",
    )
    validation_bulk: Sources = Field(
        (), description="Choose λ against this second cohort, instead of splitting the samples."
    )
    validation_proportions: Source = Field(
        None, description="The proportions of --validation-bulk."
    )
    seed: int = Field(0, ge=0, description="The random seed for splitting the samples.")

    @model_validator(mode="after")
    def _one_way_to_search(self) -> Self:
        ways = {
            "--splits": self.splits > 1,
            "--split": self.split is not None,
            "--validation-bulk": bool(self.validation_bulk),
        }
        given = [name for name, is_given in ways.items() if is_given]
        if len(given) > 1:
            raise ValueError(f"Give only one of {' and '.join(given)}")
        self.only_for("--validation-bulk", bool(self.validation_bulk), "validation_proportions")
        if getattr(self, "adjust", None) and self.validation_bulk:
            raise ValueError("--adjust has no sample sheet for --validation-bulk: give only one")
        return self


class CSNetOptions(ThresholdOptions):
    """CSNet"""

    regression: Literal["wls", "ols"] = Field(
        "wls", description="Fit by weighted (wls) or ordinary (ols) least squares."
    )
    out_of_range: Literal["significant", "zero", "clip"] = Field(
        "significant",
        description="What to do with a correlation estimated outside [-1, 1]: clip it only if it "
        "is significant, set it to zero as R does, or always clip it.",
    )


def _paragraph(plan: "Manifest") -> str:
    if plan.settings.get("threshold") is not None:
        chosen = "λ = {threshold:g}"
    elif plan.inputs.get("validation_bulk"):
        chosen = "the λ that agreed best with a second cohort"
    else:
        chosen = "the λ that agreed best between halves of the cohort"
    if plan.settings["method"] == "bulk":
        how = "was estimated as Pearson’s correlation over the bulk samples, with"
    else:
        fit = "ordinary" if plan.settings["regression"] == "ols" else "weighted"
        how = (
            f"within each cell type was estimated with CSNet {{CSNet}}, by {fit} least squares and"
        )
    return f"Co-expression {how} SCAD thresholding at {chosen}."


CSNET = Method(
    "csnet",
    "networks.csnet.csnet_estimator:CSNet",
    _paragraph,
    CSNET_PAPER,
    CSNetOptions,
    # A seed suits too many methods to stand for this one.
    implied_by=tuple(name for name in CSNetOptions.model_fields if name != "seed"),
)
PEARSON = Method(
    "bulk",
    "networks.csnet.csnet_estimator:Pearson",
    _paragraph,
    options=ThresholdOptions,
    needs_proportions=False,
)

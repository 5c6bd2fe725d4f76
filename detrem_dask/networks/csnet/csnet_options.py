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
        None, ge=0, le=1, description="A fixed λ, with no search. 0 gives the dense estimate."
    )
    splits: int = Field(1, ge=1, le=100, description="Random splits to average the search over.")
    split: Source = Field(None, description="A table that puts each sample in one of two halves.")
    validation_bulk: Sources = Field((), description="A second cohort to search against.")
    validation_proportions: Source = Field(None, description="That cohort's proportions.")
    seed: int = Field(0, ge=0, description="Of the random splits.")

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

    regression: Literal["wls", "ols"] = Field("wls", description="Weighted or ordinary.")
    out_of_range: Literal["significant", "zero", "clip"] = Field(
        "significant", description="What becomes of an estimate outside [-1, 1]."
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

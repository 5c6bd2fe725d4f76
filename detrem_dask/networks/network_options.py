"""Options of `network`."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from detrem_dask.data.input_options import BulkInput
from detrem_dask.engine.compute_options import ComputeOptions
from detrem_dask.io.reading_options import BulkOptions
from detrem_dask.options import Names, Options, Source, Sources


class SampleOptions(Options):
    """Inputs"""

    proportions: Source = Field(
        None, description="A table of RNA fractions, or the folder that `deconvolve` wrote."
    )
    samples: Source = Field(None, description="A sample sheet, with samples in its first column.")
    donor_key: str | None = Field(None, description="The sheet's column that names donors.")
    adjust: Names = Field(None, description="The sheet's columns whose effects to remove.")
    intersect_samples: bool = Field(
        False, description="Use the samples that all inputs have, instead of refusing."
    )

    @model_validator(mode="after")
    def _columns_need_a_sheet(self) -> Self:
        self.only_for("a run with --samples", self.samples is not None, "donor_key", "adjust")
        return self


class GeneOptions(Options):
    """Normalising and choosing genes"""

    normalize: Literal["auto", "median", "cpm", "none"] = Field(
        "auto", description="How to remove depth. `auto` is `median` from 2,000 genes up."
    )
    genes: Source = Field(None, description="A list of the genes to use.")
    min_expression: float | None = Field(
        None, ge=0, description="Keep genes above this normalised value in --min-samples samples."
    )
    min_samples: int | None = Field(
        None, ge=1, description="See --min-expression. By default, half of the samples."
    )
    top_genes: int | None = Field(None, ge=2, description="Keep the N most variable genes.")


class TileOptions(Options):
    """Tiles"""

    write_types: Names = Field(None, description="Store only these types. All are still fitted.")
    precision: Literal["float32", "float64"] = Field(
        "float32", description="Of the matrix products and the stored correlations."
    )
    tile_size: int | None = Field(
        None, ge=1, description="Genes along a tile's side. By default, planned from memory."
    )


class CSNetOptions(Options):
    """CSNet"""

    regression: Literal["wls", "ols"] = Field("wls", description="Weighted or ordinary.")
    out_of_range: Literal["significant", "zero", "clip"] = Field(
        "significant", description="What becomes of an estimate outside [-1, 1]."
    )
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
        return self


class CalibratedOptions(Options):
    """The calibrated estimator"""

    fdr: float = Field(0.05, gt=0, le=0.5, description="The share of edges that may be false.")
    keep_proportions: bool = Field(
        False, description="Do not refit proportions in which the genes show errors."
    )


class MethodOptions(Options):
    """Network"""

    method: Literal["calibrated", "csnet", "bulk"] = Field(
        "calibrated", description="The estimator. One of CSNet's options alone chooses `csnet`."
    )


class CohortCommand(BulkInput, SampleOptions, GeneOptions, BulkOptions, ComputeOptions):
    """What every command that fits a cohort on its proportions takes."""

    @property
    def needs_proportions(self) -> bool:
        return True

    @property
    def sheet_settings(self) -> dict[str, Any]:
        """What a result records of the sheet's use."""
        return {"adjust": self.adjust, "donor_key": self.donor_key}

    @property
    def text_columns(self) -> tuple[str, ...]:
        """The sample sheet's columns that hold labels, even if they look like numbers."""
        return () if self.donor_key is None else (self.donor_key,)


_CSNET_ONLY = [name for name in CSNetOptions.model_fields if name != "seed"]


class NetworkCommand(MethodOptions, CalibratedOptions, CSNetOptions, TileOptions, CohortCommand):
    @model_validator(mode="before")
    @classmethod
    def _csnet_options_choose_csnet(cls, values: dict[str, Any]) -> dict[str, Any]:
        is_implied = any(values.get(name) is not None for name in _CSNET_ONLY)
        return {"method": "csnet"} | values if is_implied else values

    @model_validator(mode="after")
    def _options_suit_the_method(self) -> Self:
        self.only_for(
            "--method calibrated", self.method == "calibrated", *CalibratedOptions.model_fields
        )
        self.only_for("--method csnet or bulk", self.method != "calibrated", *_CSNET_ONLY)
        if self.adjust and self.validation_bulk:
            raise ValueError("--adjust has no sample sheet for --validation-bulk: give only one")
        return self

    @property
    def needs_proportions(self) -> bool:
        return self.method != "bulk"

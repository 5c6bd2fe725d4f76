"""Options of `expression`."""

from typing import Self

from pydantic import Field, model_validator

from detrem_dask.data.input_options import TypeOptions
from detrem_dask.io.reading_options import ReferenceOptions
from detrem_dask.options import Names, Options, Source, like
from detrem_dask.preparation.cohort_options import CohortCommand


class PriorOptions(Options):
    """Priors"""

    reference: Source = Field(
        None, description="Single cells or pseudobulk of several subjects, to take priors from."
    )
    merge_types: Names = like(TypeOptions, "merge_types")


class ExpressionCommand(PriorOptions, CohortCommand, ReferenceOptions):
    @model_validator(mode="after")
    def _priors_need_a_reference(self) -> Self:
        self.only_for("a run with --reference", self.reference is not None, "merge_types", "cells")
        return self

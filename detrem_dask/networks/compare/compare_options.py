"""Options of `compare`."""

from typing import Self

from pydantic import Field, model_validator

from detrem_dask.networks.calibrated.calibrated_options import CalibratedOptions
from detrem_dask.networks.network_options import TileOptions
from detrem_dask.options import Names, Options, Source
from detrem_dask.preparation.cohort_options import CohortCommand


class ContrastOptions(Options):
    """Groups"""

    group_key: str = Field(description="The sample sheet's column that names the groups.")
    contrast: Names = Field(
        None,
        description="The two groups to compare, baseline first. It is needed if there are more "
        "than two.",
    )
    gene_set: Source = Field(None, description="A list of genes to test as a whole.")
    permutations: int = Field(
        999, ge=19, le=9999, description="The number of permutations in the gene set's test."
    )
    seed: int = Field(0, ge=0, description="The random seed for the permutations.")

    @model_validator(mode="after")
    def _two_groups(self) -> Self:
        if self.contrast is not None and (len(self.contrast) != 2 or len(set(self.contrast)) != 2):
            raise ValueError("--contrast takes two different names, such as control,case")
        self.only_for("--gene-set", self.gene_set is not None, "permutations")
        return self


class CompareCommand(ContrastOptions, CalibratedOptions, TileOptions, CohortCommand):
    @model_validator(mode="after")
    def _needs_a_sheet(self) -> Self:
        if self.sheet_source is None:
            raise ValueError("--samples is required: its column --group-key names the groups")
        return self

    @property
    def text_columns(self) -> tuple[str, ...]:
        return (*super().text_columns, self.group_key)

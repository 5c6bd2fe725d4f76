"""Options of `network`, and the registry of its methods."""

from typing import Literal

from pydantic import Field

from detrem_dask.networks.calibrated.calibrated_options import CALIBRATED
from detrem_dask.networks.csnet.csnet_options import CSNET, PEARSON
from detrem_dask.options import Names, Options
from detrem_dask.preparation.cohort_options import CohortCommand
from detrem_dask.registry import MethodOptions, Registry

NETWORK_METHODS = Registry(CALIBRATED, CSNET, PEARSON)


class TileOptions(Options):
    """Tiles"""

    write_types: Names = Field(
        None, description="Store only these cell types' networks. All types are still fitted."
    )
    precision: Literal["float32", "float64"] = Field(
        "float32",
        description="The floating-point precision of the computation and of the stored "
        "correlations.",
    )
    tile_size: int | None = Field(
        None,
        ge=1,
        description="The number of genes along each side of a tile of gene pairs. By default, it "
        "is chosen to fit the memory.",
    )


class NetworkCommand(MethodOptions, TileOptions, CohortCommand):
    methods = NETWORK_METHODS
    method: str = Field(
        "",
        description="The method to use. Giving one of CSNet's options without a method chooses "
        "`csnet`.",
    )

    @property
    def needs_proportions(self) -> bool:
        return self.entry.needs_proportions

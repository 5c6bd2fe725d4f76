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

    write_types: Names = Field(None, description="Store only these types. All are still fitted.")
    precision: Literal["float32", "float64"] = Field(
        "float32", description="Of the matrix products and the stored correlations."
    )
    tile_size: int | None = Field(
        None, ge=1, description="Genes along a tile's side. By default, planned from memory."
    )


class NetworkCommand(MethodOptions, TileOptions, CohortCommand):
    methods = NETWORK_METHODS
    method: str = Field(
        "", description="The estimator. One of CSNet's options alone chooses `csnet`."
    )

    @property
    def needs_proportions(self) -> bool:
        return self.entry.needs_proportions

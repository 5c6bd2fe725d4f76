"""The entry and options of the calibrated estimator."""

from pydantic import Field

from detrem_dask.networks.csnet.csnet_options import CSNET_PAPER
from detrem_dask.options import Options
from detrem_dask.registry import Method


class CalibratedOptions(Options):
    """The calibrated estimator"""

    fdr: float = Field(
        0.05, gt=0, le=0.5, description="The false discovery rate at which to call edges."
    )
    keep_proportions: bool = Field(
        False, description="Do not refit proportions in which the genes show errors."
    )


CALIBRATED = Method(
    "calibrated",
    "networks.calibrated.calibrated_estimator:Calibrated",
    "Co-expression within each cell type was estimated by the regression of CSNet {CSNet}. Each "
    "gene pair was judged by its own standard error under an empirical-Bayes prior, and edges were "
    "called at a false discovery rate of {fdr}.",
    CSNET_PAPER,
    CalibratedOptions,
)

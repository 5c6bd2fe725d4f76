"""The entry and options of the calibrated estimator."""

from pydantic import Field

from detrem_dask.networks.csnet.csnet_options import CSNET_PAPER
from detrem_dask.options import Options, Source
from detrem_dask.registry import Method


class CalibratedOptions(Options):
    """The calibrated estimator"""

    reference: Source = Field(
        None,
        description="The reference, which says which cell types express each gene. A folder given "
        "as --proportions brings its own.",
    )
    fdr: float = Field(
        0.05, gt=0, le=0.5, description="The false discovery rate at which to call edges."
    )
    keep_proportions: bool = Field(
        False, description="Do not refit proportions in which the genes show errors."
    )


CALIBRATED = Method(
    "calibrated",
    "networks.calibrated.calibrated_estimator:Calibrated",
    "Modules were learned by a sparse factor model of the log expression that composition leaves. "
    "Each was placed in a cell type, or called tissue-wide, by which types express its genes and "
    "how it follows composition. What the modules left of each gene pair was estimated by the "
    "regression of CSNet {CSNet}, under an empirical-Bayes prior. Each type's edges were called "
    "from both at a false discovery rate of {fdr}.",
    CSNET_PAPER,
    CalibratedOptions,
)

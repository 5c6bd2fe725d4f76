"""The entry of ν-SVR."""

from detrem_dask.registry import Method

SVR = Method(
    "svr",
    "deconvolution.svr.svr_estimator:Svr",
    "Cell-type proportions were estimated with linear ν-support vector regression, after "
    "CIBERSORT {CIBERSORT}.",
    {
        "CIBERSORT": "Robust enumeration of cell subsets from tissue expression profiles. Newman "
        "et al., Nature Methods, 2015. doi:10.1038/nmeth.3337"
    },
)

"""The entries and options of DeTREM, MuSiC, NNLS and SCDC."""

from typing import Literal

from pydantic import Field

from detrem_dask.options import Options, Source
from detrem_dask.registry import Method

_MODULE = "deconvolution.least_squares.least_squares_estimator"
_MUSIC = {
    "MuSiC": "Bulk tissue cell type deconvolution with multi-subject single-cell expression "
    "reference. Wang et al., Nature Communications, 2019. doi:10.1038/s41467-018-08023-x"
}


class WeightOptions(Options):
    """The published methods"""

    gene_weights: bool = Field(False, description="Also store each sample's final gene weights.")


class MusicOptions(WeightOptions):
    """The published methods"""

    variant: Literal["plain", "c", "n", "cn"] = Field(
        "plain", description="MuSiC's centred (c) and normalised (n) variants."
    )


class DetremOptions(MusicOptions):
    """The published methods"""

    penalty: Source = Field(
        None, description="An earlier result, whose genes and penalty fit these samples too."
    )


DETREM = Method(
    "detrem",
    f"{_MODULE}:Detrem",
    "Cell-type proportions were estimated with DeTREM {DeTREM}, which adds to MuSiC’s weighted "
    "non-negative least squares {MuSiC} a penalty on genes that the two platforms measure "
    "differently.",
    {
        "DeTREM": "Bulk brain tissue cell-type deconvolution with bias correction for "
        "single-nuclei RNA sequencing data using DeTREM. O’Neill et al., "
        "BMC Bioinformatics, 2023.",
        **_MUSIC,
    },
    DetremOptions,
    implied_by=tuple(DetremOptions.model_fields),
)
MUSIC = Method(
    "music",
    f"{_MODULE}:Music",
    "Cell-type proportions were estimated with MuSiC’s weighted non-negative least "
    "squares {MuSiC}.",
    _MUSIC,
    MusicOptions,
)
NNLS = Method(
    "nnls",
    f"{_MODULE}:Nnls",
    "Cell-type proportions were estimated with non-negative least squares on the signature of "
    "MuSiC {MuSiC}.",
    _MUSIC,
    MusicOptions,
)
SCDC = Method(
    "scdc",
    f"{_MODULE}:Scdc",
    "Cell-type proportions were estimated with SCDC with one reference {SCDC}.",
    {
        "SCDC": "SCDC: bulk gene expression deconvolution by multiple single-cell RNA sequencing "
        "references. Dong et al., Briefings in Bioinformatics, 2021. doi:10.1093/bib/bbz166"
    },
    WeightOptions,
)

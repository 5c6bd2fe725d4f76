"""What went in, how it was analysed, and whom to cite."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from detrem_dask.data.folder import Folder
from detrem_dask.engine.storage.store import Store
from detrem_dask.report.elements import Block, Heading, Section, Text, TextTable, counted, listed

_REFERENCES = {
    "DeTREM": "Bulk brain tissue cell-type deconvolution with bias correction for single-nuclei "
    "RNA sequencing data using DeTREM. O’Neill et al., BMC Bioinformatics, 2023.",
    "MuSiC": "Bulk tissue cell type deconvolution with multi-subject single-cell expression "
    "reference. Wang et al., Nature Communications, 2019. doi:10.1038/s41467-018-08023-x",
    "SCDC": "SCDC: bulk gene expression deconvolution by multiple single-cell RNA sequencing "
    "references. Dong et al., Briefings in Bioinformatics, 2021. doi:10.1093/bib/bbz166",
    "CIBERSORT": "Robust enumeration of cell subsets from tissue expression profiles. Newman et "
    "al., Nature Methods, 2015. doi:10.1038/nmeth.3337",
    "CSNet": "Estimating cell-type-specific gene co-expression networks from bulk gene expression "
    "data with an application to Alzheimer’s disease. Su et al., Journal of the American "
    "Statistical Association, 2024. doi:10.1080/01621459.2023.2297467",
    "bMIND": "Bayesian estimation of cell type-specific gene expression with prior derived from "
    "single-cell data. Wang et al., Genome Research, 2021.",
    "Leiden": "From Louvain to Leiden: guaranteeing well-connected communities. Traag et al., "
    "Scientific Reports, 2019. doi:10.1038/s41598-019-41695-z",
    "WGCNA": "WGCNA: an R package for weighted correlation network analysis. Langfelder and "
    "Horvath, BMC Bioinformatics, 2008. doi:10.1186/1471-2105-9-559",
}
# A name in braces is a reference, or else a setting.
_DECONVOLUTION = {
    "detrem": "DeTREM {DeTREM}, which adds to MuSiC’s weighted non-negative least squares {MuSiC} "
    "a penalty on genes that the two platforms measure differently",
    "music": "MuSiC’s weighted non-negative least squares {MuSiC}",
    "nnls": "non-negative least squares on the signature of MuSiC {MuSiC}",
    "scdc": "SCDC with one reference {SCDC}",
    "svr": "linear ν-support vector regression, after CIBERSORT {CIBERSORT}",
    "robust": "a robust regression that learns each gene’s platform bias from the cohort",
}
_NETWORK = {
    "calibrated": "Co-expression within each cell type was estimated by the regression of CSNet "
    "{CSNet}. Each gene pair was judged by its own standard error under an empirical-Bayes prior, "
    "and edges were called at a false discovery rate of {fdr}.",
    "csnet": "Co-expression within each cell type was estimated with CSNet {CSNet}, by "
    "{regression} least squares and SCAD thresholding {thresholding}.",
    "bulk": "Co-expression was estimated as Pearson’s correlation over the bulk samples, with "
    "SCAD thresholding {thresholding}.",
}
_PROFILES = (
    "Co-expression was estimated as the thresholded correlation of each cell type’s expression "
    "profiles, as in the CSNet paper {CSNet}."
)
_MODULES = (
    "Modules were found by recursive Leiden clustering {Leiden}, and the genes of heat maps were "
    "ordered by average linkage on topological overlap, as in WGCNA {WGCNA}."
)
_OTHERS = {
    "comparison": "Co-expression in each cell type was compared between groups on the regression "
    "of CSNet {CSNet}, and differences were called at a false discovery rate of {fdr}.",
    "expression": "Each sample’s expression in each cell type was estimated with the model of "
    "bMIND {bMIND}.",
    "sensitivity": "Each edge’s stability was measured under perturbed proportions.",
}
_REFIT = (
    "Before co-expression was estimated, the proportions were refitted to the cohort if its genes "
    "showed errors in them."
)
_RESULT_NAMES = {"deconvolution": "Proportions", "comparison": "Group differences"}


class _Citing(dict):
    """Fills a sentence's braces, and numbers each reference as it first appears."""

    def __init__(self) -> None:
        self.cited: list[str] = []

    def __missing__(self, name: str) -> str:
        if name not in self.cited:
            self.cited.append(name)
        return f"[{self.cited.index(name) + 1}]"


def inputs(folder: Folder) -> Section:
    rows = []
    for kind, store in _in_order(folder).items():
        arrays, settings = store.plan["arrays"], store.plan["settings"]
        samples = store.shape("sample")[0] if "sample" in arrays else store.facts.get("samples")
        sizes = (
            samples,
            *(store.shape(n)[0] if n in arrays else None for n in ("gene", "cell_type")),
        )
        counts = [f"{size:,}" if isinstance(size, int) else "–" for size in sizes]
        name = _RESULT_NAMES.get(kind, kind.capitalize())
        rows.append(
            [name, str(settings.get("method", "–")), *counts, store.location.split("/")[-1]]
        )
    header = ["Result", "Method", "Samples", "Genes used", "Cell types", "Store"]
    others = map(Text, _other_proportions(folder))
    return Section("Inputs", [*_sources(folder), TextTable(header, rows, "llrrrl"), *others])


def _other_proportions(folder: Folder) -> list[str]:
    return [
        f"The {kind} was made from other proportions than those reported here."
        for kind in folder.on_other_proportions
    ]


def _sources(folder: Folder) -> Iterator[Block]:
    """The cohort and the reference, as far as detrem-work/ still holds them."""
    if cohort := folder.input("bulk"):
        depths, integers = cohort.read("sample_total"), cohort.facts["is_integer"]
        yield Text(
            f"The cohort has {counted(len(depths), 'sample')} and "
            f"{counted(cohort.shape('gene')[0], 'gene')}. A sample’s "
            f"{'counts' if integers else 'values'} add up to between {depths.min():,.0f} and "
            f"{depths.max():,.0f}, with a median of {np.median(depths):,.0f}."
        )
    reference = folder.input("reference")
    if reference and reference.facts["source_kind"] == "cells":
        cells = reference.read("cells")
        by_type = zip(reference.labels("cell_type"), cells.sum(axis=0), strict=True)
        yield Text(
            f"The reference has {counted(int(cells.sum()), 'cell')} from "
            f"{counted(len(cells), 'subject')}: "
            f"{listed([f'{count:,.0f} {name}' for name, count in by_type])}."
        )


def methods(folder: Folder) -> Section:
    words, sentences = _Citing(), []
    stores = _in_order(folder)
    for kind, store in stores.items():
        settings = store.plan["settings"]
        words.update(_wording(store))
        sentences.append(_sentence(kind, settings).format_map(words))
        sentences += _adjustments(settings, _RESULT_NAMES.get(kind, kind).lower())
    sentences += _other_proportions(folder)
    if not all(store.plan["settings"].get("keep_proportions", True) for store in stores.values()):
        sentences.append(_REFIT)
    if "network" in stores:
        sentences.append(_MODULES.format_map(words))
    versions = sorted({store.plan["package_version"] for store in stores.values()})
    sentences.append(f"The analysis used detrem-dask {listed(versions)}.")
    references = (Text(f"[{n}] {_REFERENCES[name]}") for n, name in enumerate(words.cited, 1))
    return Section("Methods", [Text(" ".join(filter(None, sentences))), *references])


def settings(folder: Folder) -> Section:
    section = Section("Settings")
    for kind, store in _in_order(folder).items():
        chosen = [
            [name, ", ".join(map(str, value)) if isinstance(value, list) else str(value)]
            for name, value in store.plan["settings"].items()
            if value is not None
        ]
        given = [[name, value] for name, value in store.plan["inputs"].items() if value]
        section.blocks += [
            Heading(_RESULT_NAMES.get(kind, kind.capitalize())),
            Text("; ".join(f"{name} = {value}" for name, value in chosen)),
            TextTable(["Input", "Fingerprint of its content"], given, "ll", "Input fingerprints"),
        ]
    return section


def _in_order(folder: Folder) -> dict[str, Store]:
    first = [kind for kind in ("deconvolution", "network", "comparison") if kind in folder.stores]
    return {kind: folder.stores[kind] for kind in (*first, *folder.stores)}


def _sentence(kind: str, settings: dict[str, Any]) -> str:
    if kind == "deconvolution":
        return f"Cell-type proportions were estimated with {_DECONVOLUTION[settings['method']]}."
    if kind == "network":
        return _NETWORK.get(settings.get("method", ""), _PROFILES)
    return _OTHERS.get(kind, "")


def _adjustments(settings: dict[str, Any], result: str) -> list[str]:
    steps = []
    if covariates := settings.get("adjust"):
        steps.append(f"expression was adjusted for {listed(covariates)}")
    if donors := settings.get("donor_key"):
        steps.append(f"samples with the same {donors} were treated as one donor’s")
    return [f"For the {result}, {', and '.join(steps)}."] if steps else []


def _wording(store: Store) -> dict[str, Any]:
    settings = store.plan["settings"]
    if settings.get("threshold") is not None:
        thresholding = f"at λ = {settings['threshold']:g}"
    elif store.plan["inputs"].get("validation_bulk"):
        thresholding = "at the λ that agreed best with a second cohort"
    else:
        thresholding = "at the λ that agreed best between halves of the cohort"
    return {
        "fdr": settings.get("fdr"),
        "regression": "ordinary" if settings.get("regression") == "ols" else "weighted",
        "thresholding": thresholding,
    }

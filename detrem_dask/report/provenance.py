"""What went in, how it was analysed, and whom to cite."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from detrem_dask.data.results import Results
from detrem_dask.deconvolution.deconvolve_options import DECONVOLUTION_METHODS
from detrem_dask.networks.csnet.csnet_options import CSNET_PAPER
from detrem_dask.networks.network_options import NETWORK_METHODS
from detrem_dask.report.elements import Block, Heading, Section, Text, TextTable, counted, listed

# Of the results that have no entry in a registry
_REFERENCES = {
    **CSNET_PAPER,
    "bMIND": "Bayesian estimation of cell type-specific gene expression with prior derived from "
    "single-cell data. Wang et al., Genome Research, 2021.",
    "Leiden": "From Louvain to Leiden: guaranteeing well-connected communities. Traag et al., "
    "Scientific Reports, 2019. doi:10.1038/s41598-019-41695-z",
    "WGCNA": "WGCNA: an R package for weighted correlation network analysis. Langfelder and "
    "Horvath, BMC Bioinformatics, 2008. doi:10.1186/1471-2105-9-559",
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
_REGISTRIES = {"deconvolution": DECONVOLUTION_METHODS, "network": NETWORK_METHODS}
_RESULT_NAMES = {"deconvolution": "Proportions", "comparison": "Group differences"}


class _Citing(dict):
    """Fills a sentence's braces, and numbers each reference as it first appears."""

    def __init__(self) -> None:
        self.cited: list[str] = []
        self.references = dict(_REFERENCES)

    def __missing__(self, name: str) -> str:
        if name not in self.cited:
            self.cited.append(name)
        return f"[{self.cited.index(name) + 1}]"


def inputs(folder: Results) -> Section:
    rows = []
    for kind, store in folder.stores.items():
        arrays, settings = store.plan.arrays, store.plan.settings
        samples = (
            store.shape("sample")[0] if "sample" in arrays else store.plan.attributes.get("samples")
        )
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


def _other_proportions(folder: Results) -> list[str]:
    return [
        f"The {kind} was made from other proportions than those reported here."
        for kind in folder.on_other_proportions
    ]


def _sources(folder: Results) -> Iterator[Block]:
    """The cohort and the reference, as far as detrem-work/ still holds them."""
    if cohort := folder.input("bulk"):
        depths, integers = cohort.read("sample_total"), cohort.plan.attributes["is_integer"]
        yield Text(
            f"The cohort has {counted(len(depths), 'sample')} and "
            f"{counted(cohort.shape('gene')[0], 'gene')}. A sample’s "
            f"{'counts' if integers else 'values'} add up to between {depths.min():,.0f} and "
            f"{depths.max():,.0f}, with a median of {np.median(depths):,.0f}."
        )
    reference = folder.input("reference")
    if reference and reference.plan.attributes["source_kind"] == "cells":
        cells = reference.read("cells")
        by_type = zip(reference.labels("cell_type"), cells.sum(axis=0), strict=True)
        yield Text(
            f"The reference has {counted(int(cells.sum()), 'cell')} from "
            f"{counted(len(cells), 'subject')}: "
            f"{listed([f'{count:,.0f} {name}' for name, count in by_type])}."
        )


def methods(folder: Results) -> Section:
    words, sentences = _Citing(), []
    stores = folder.stores
    for kind, store in stores.items():
        settings = store.plan.settings
        words.update(settings)
        if entry := _REGISTRIES.get(kind, {}).get(settings.get("method", "")):
            words.references |= entry.citations
            text = (
                entry.paragraph if isinstance(entry.paragraph, str) else entry.paragraph(store.plan)
            )
        elif settings.get("method") in ("bmind", "single-cell"):
            text = _PROFILES
        else:
            text = _OTHERS.get(kind, "") if settings else ""
        sentences.append(text.format_map(words))
        sentences += _adjustments(settings, _RESULT_NAMES.get(kind, kind).lower())
    sentences += _other_proportions(folder)
    if not all(store.plan.settings.get("keep_proportions", True) for store in stores.values()):
        sentences.append(_REFIT)
    if "network" in stores:
        sentences.append(_MODULES.format_map(words))
    versions = sorted({store.plan.package_version for store in stores.values()})
    sentences.append(f"The analysis used detrem-dask {listed(versions)}.")
    references = (Text(f"[{n}] {words.references[name]}") for n, name in enumerate(words.cited, 1))
    return Section("Methods", [Text(" ".join(filter(None, sentences))), *references])


def settings(folder: Results) -> Section:
    section = Section("Settings")
    for kind, store in folder.stores.items():
        chosen = [
            [name, ", ".join(map(str, value)) if isinstance(value, list) else str(value)]
            for name, value in store.plan.settings.items()
            if value is not None
        ]
        given = [[name, value] for name, value in store.plan.inputs.items() if value]
        section.blocks += [
            Heading(_RESULT_NAMES.get(kind, kind.capitalize())),
            Text("; ".join(f"{name} = {value}" for name, value in chosen)),
            TextTable(["Input", "Fingerprint of its content"], given, "ll", "Input fingerprints"),
        ]
    return section


def _adjustments(settings: dict[str, Any], result: str) -> list[str]:
    steps = []
    if covariates := settings.get("adjust"):
        steps.append(f"expression was adjusted for {listed(covariates)}")
    if donors := settings.get("donor_key"):
        steps.append(f"samples with the same {donors} were treated as one donor’s")
    return [f"For the {result}, {', and '.join(steps)}."] if steps else []

"""What went in, and with which settings."""

from collections.abc import Iterator

import numpy as np

from detrem_dask.data.results import Results
from detrem_dask.report.elements import Block, Heading, Section, Text, TextTable, counted, listed

RESULT_NAMES = {"deconvolution": "Proportions", "comparison": "Group differences"}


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
        name = RESULT_NAMES.get(kind, kind.capitalize())
        rows.append(
            [name, str(settings.get("method", "–")), *counts, store.location.split("/")[-1]]
        )
    header = ["Result", "Method", "Samples", "Genes used", "Cell types", "Store"]
    others = map(Text, other_proportions(folder))
    return Section("Inputs", [*_sources(folder), TextTable(header, rows, "llrrrl"), *others])


def other_proportions(folder: Results) -> list[str]:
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
    yield from map(Text, reference_cells(folder))


def reference_cells(folder: Results) -> Iterator[str]:
    reference = folder.input("reference")
    if reference and reference.plan.attributes["source_kind"] == "signature":
        yield f"The reference was a signature of {counted(reference.shape('gene')[0], 'gene')}."
    elif reference and reference.plan.attributes["source_kind"] == "cells":
        cells = reference.read("cells")
        by_type = zip(reference.labels("cell_type"), cells.sum(axis=0), strict=True)
        yield (
            f"The reference had {counted(int(cells.sum()), 'cell')} from "
            f"{counted(len(cells), 'subject')}: "
            f"{listed([f'{count:,.0f} {name}' for name, count in by_type])}."
        )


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
            Heading(RESULT_NAMES.get(kind, kind.capitalize())),
            Text("; ".join(f"{name} = {value}" for name, value in chosen)),
            TextTable(["Input", "Fingerprint of its content"], given, "ll", "Input fingerprints"),
        ]
    return section

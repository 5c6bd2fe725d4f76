"""The report's first section: modules, with their annotation and their traits."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from detrem_dask.data.genes import gene_names
from detrem_dask.data.network import TISSUE_WIDE
from detrem_dask.data.results import Results
from detrem_dask.engine.storage import Arrays
from detrem_dask.findings.listed_modules import HUBS, ListedModules
from detrem_dask.findings.trait_tests import covariate_variables, recorded_columns
from detrem_dask.networks.modules.module_table import is_doubtful
from detrem_dask.plotting import finding_plots
from detrem_dask.plotting.finding_plots import LEVEL
from detrem_dask.plotting.module_drawing import draw_module
from detrem_dask.preparation.design import load_sheet
from detrem_dask.report.elements import (
    Block,
    Heading,
    Image,
    Section,
    Text,
    TextTable,
    counted,
    listed,
    number,
    probability,
)
from detrem_dask.report.module_section import between_types
from detrem_dask.report.report_options import ReportCommand
from detrem_dask.report.trait_sections import arrow, clearest

KINDS = {"association": "associate", "enrichment": "enrich", "replication": "replicate"}
_OPEN_ROWS = 8  # Of a type's modules. The others fold away, unless they follow a trait.
_NOTES = 2  # Gene sets or covariates for each module
_LEAST_R_SQUARED = 0.1
_COVARIATE_ARRAYS = "covariate", "covariate_r_squared", "covariate_q_value"


def current_findings(folder: Results) -> tuple[dict[str, Arrays], list[str]]:
    """Those that were made from the folder's network, if it has one; and what to say of others."""
    found = {kind: folder.stores[kind] for kind in KINDS if kind in folder.stores}
    if not found or (network := folder.stores.get("network")) is None:
        return found, []
    known = None, network.content_fingerprint
    stale = [kind for kind, store in found.items() if store.plan.inputs.get("network") not in known]
    cautions = [
        f"The {kind} in this folder was made from another network, and is left out. Run "
        f"detrem-dask {KINDS[kind]} again."
        for kind in stale
    ]
    return {kind: store for kind, store in found.items() if kind not in stale}, cautions


def sections(
    folder: Results, table: pd.DataFrame | None, stores: dict[str, Arrays], options: ReportCommand
) -> list[Section]:
    """`table` lists the network's modules. Without a network, the findings name their own."""
    stores = {kind: store for kind, store in stores.items() if "module_hubs" in store}
    modules = None if table is None else ListedModules.of(folder, table)
    if modules is not None and not len(modules):
        nothing = Text("No group of genes moves together clearly enough to be a module.")
        return [Section("Modules", [nothing], ["No module was found."])]
    if modules is None and not stores:
        return []
    rows = _described(modules) if modules else _named(next(iter(stores.values())))
    notes: dict[str, tuple[str, str, Callable[[Arrays], list[str]]]] = {
        "Enriched for": ("enrichment", "overlap", _annotations),
        "Traits": ("association", "module_q_value", _traits),
        "Follows": ("association", "covariate_r_squared", _covariates),
        "Preservation z": ("replication", "preservation_z", _preservation),
    }
    for title, (kind, array, make) in notes.items():
        if kind in stores and array in stores[kind]:
            rows[title] = pd.Series(make(stores[kind]), stores[kind].labels("module")).reindex(
                rows.index, fill_value=""
            )
    if modules and options.samples is not None and "Follows" not in rows:
        rows["Follows"] = _sheet_covariates(modules, options)
    section = Section(
        "Modules", [_introduction(stores, "Follows" in rows)], _headlines(rows, stores)
    )
    homes = sorted(rows["home"].unique(), key=lambda home: home == TISSUE_WIDE)
    for home in homes:
        section.blocks += _tables(home, rows[rows["home"] == home])
    if table is not None and "module_score" in folder.store("network"):
        section.blocks += between_types(folder.network(), table)
    section.blocks += _figures(modules, stores)
    if table is not None:
        section.cautions += _doubts(table)
    return [section]


def _described(modules: ListedModules) -> pd.DataFrame:
    names = gene_names(modules.network.genes)
    hubs = [
        ", ".join(
            names[gene] + "\N{NO-BREAK SPACE}(−)" * bool(loading < 0)
            for gene, loading in zip(genes[:HUBS], loadings, strict=False)
        )
        for genes, loadings in zip(modules.genes, modules.loadings, strict=True)
    ]
    rows = _rows(
        modules.names, modules.cell_types, modules.numbers, list(map(len, modules.genes)), hubs
    )
    if (confidence := modules.stored("module_confidence")) is not None:
        rows.insert(3, "Confidence", [number(value) for value in confidence])
    return rows


def _named(store: Arrays) -> pd.DataFrame:
    return _rows(
        *(store.read(f"module{n}") for n in ("", "_cell_type", "_number", "_size", "_hubs"))
    )


def _rows(
    names: object, homes: object, numbers: object, sizes: object, hubs: object
) -> pd.DataFrame:
    rows = pd.DataFrame(
        {"home": homes, "Module": numbers, "Genes": sizes, "Hub genes": hubs}, names
    )
    return rows.assign(Module=rows["Module"].astype(str), Genes=rows["Genes"].map("{:,}".format))


def _q(value: float) -> str:
    text = probability(value)
    return f"q {text if text.startswith('<') else '= ' + text}".replace(" ", "\N{NO-BREAK SPACE}")


def _annotations(store: Arrays) -> list[str]:
    names, arrays = (
        store.labels("gene_set"),
        map(store.read, ("overlap", "overlap_p_value", "overlap_q_value")),
    )
    return [
        "; ".join(
            f"{names[s].replace('_', ' ')} ({shared[s]} genes, {_q(q[s])})"
            for s in clearest(p, q, _NOTES)
        )
        for shared, p, q in zip(*arrays, strict=True)
    ]


def _traits(store: Arrays) -> list[str]:
    terms, arrays = (
        store.labels("term"),
        (store.read(f"module_{n}").T for n in ("effect", "p_value", "q_value")),
    )
    return [
        "; ".join(
            f"{arrow(effect[t])}\N{NO-BREAK SPACE}{terms[t]} ({_q(q[t])})" for t in clearest(p, q)
        )
        for effect, p, q in zip(*arrays, strict=True)
    ]


def _covariates(store: Arrays) -> list[str]:
    return _followed(*map(store.read, _COVARIATE_ARRAYS))


def _sheet_covariates(modules: ListedModules, options: ReportCommand) -> list[str]:
    """As `associate` finds them, for a sheet that comes with the report."""
    store, scores = modules.network.store, modules.stored("module_score")
    if scores is None:
        return [""] * len(modules)
    samples = pd.Index(store.labels("sample"))
    sheet = load_sheet(options.samples, options, list(samples), (), intersect=True)
    rows = samples.get_indexer(sheet.index)
    columns = recorded_columns(sheet, store.read("donor")[rows] if "donor" in store else rows)
    found = covariate_variables(columns, scores.T[rows])
    return _followed(*(found[name].values for name in _COVARIATE_ARRAYS))


def _followed(names: np.ndarray, r_squared: np.ndarray, q_values: np.ndarray) -> list[str]:
    return [
        "; ".join(
            f"{names[c]} ({share[c]:.0%})"
            for c in clearest(-share, q, _NOTES)
            if share[c] >= _LEAST_R_SQUARED
        )
        for share, q in zip(r_squared, q_values, strict=True)
    ]


def _preservation(store: Arrays) -> list[str]:
    arrays = map(store.read, ("preservation_z", "preservation_q_value"))
    return [number(z, 1) + " (no)" * bool(q >= LEVEL) for z, q in zip(*arrays, strict=True)]


def _introduction(stores: dict[str, Arrays], has_covariates: bool) -> Text:
    text = (
        "A module is a group of genes that move together across samples. Its hubs follow it most "
        "closely, and (−) marks one that moves against it. Confidence, where the method gives it, "
        "is the probability that the module belongs where it is listed."
    )
    if stores or has_covariates:
        text += f" Findings are shown at q < {LEVEL:g}."
    if has_covariates:
        text += (
            " “Follows” names the sample sheet’s columns that explain the most of a module’s "
            "score, with nothing else allowed for."
        )
    steps = {
        "modules": "detrem-dask modules DIR",
        "enrichment": "detrem-dask enrich DIR --gene-sets sets.gmt --out DIR",
        "association": "detrem-dask associate DIR --samples sheet.csv --trait COLUMN --out DIR",
    }
    left = [command for kind, command in steps.items() if kind not in stores]
    more = ", and to add annotation or traits to this page" * (len(left) > 1)
    return Text(f"{text} To list every gene{more}:", "\n".join(left))


def _headlines(rows: pd.DataFrame, stores: dict[str, Arrays]) -> list[str]:
    counts = rows["home"].value_counts(sort=False)
    parts = [f"{n:,} {'' if home == TISSUE_WIDE else 'in '}{home}" for home, n in counts.items()]
    lines = [f"{counted(len(rows), 'module')}: {listed(parts)}."]
    if "enrichment" in stores:
        lines.append(
            f"Enriched for a gene set: {counted((rows['Enriched for'] != '').sum(), 'module')}."
        )
    if store := stores.get("replication"):
        q = store.read("preservation_q_value")
        lines.append(
            f"Preserved in another cohort of {counted(store.shape('sample')[0], 'sample')}: "
            f"{(q < LEVEL).sum():,} of the {counted(np.isfinite(q).sum(), 'module')} tested."
        )
    return lines


def _tables(home: str, rows: pd.DataFrame) -> list[Block]:
    blocks: list[Block] = [Heading("Tissue-wide modules" if home == TISSUE_WIDE else home)]
    if home == TISSUE_WIDE:
        text = (
            "These act on several cell types at once, or on none that was modelled. They can be "
            "biology, such as sex or region, or come from batches and RNA quality."
        )
        blocks.append(Text(text))
    rows = rows.drop(columns="home")
    rows = rows.loc[:, (rows != "").any()]
    is_open = np.arange(len(rows)) < _OPEN_ROWS
    if "Traits" in rows:
        is_open |= (rows["Traits"] != "").to_numpy()
    align = "".join(
        "r" if name in ("Module", "Genes", "Confidence", "Preservation z") else "l" for name in rows
    )
    blocks.append(TextTable(list(rows), rows[is_open].to_numpy().tolist(), align))
    if not is_open.all():
        title = counted(int((~is_open).sum()), "smaller module")
        blocks.append(TextTable(list(rows), rows[~is_open].to_numpy().tolist(), align, title))
    return blocks


def _figures(modules: ListedModules | None, stores: dict[str, Arrays]) -> list[Block]:
    figures, drawn = [], None
    if store := stores.get("association"):
        caption = "Module scores against traits. Red is higher in the group, or with the measure."
        figures.append(Image.of(finding_plots.module_trait_map(store), caption))
        if (store.read("module_q_value") < LEVEL).any():
            p = store.read("module_p_value")
            term, drawn = map(int, np.unravel_index(np.nanargmin(p), p.shape))
            figure = finding_plots.against_trait(
                store, store.labels("term_trait")[term], "module", [drawn]
            )
            figures.append(Image.of(figure, "The clearest association of a module with a trait."))
    if (store := stores.get("enrichment")) and (store.read("overlap_q_value") < LEVEL).any():
        caption = "The gene sets for which each module is most clearly enriched."
        figures.append(Image.of(finding_plots.enrichment_dots(store), caption))
    if store := stores.get("replication"):
        caption = "How far each module’s genes correlate in the other cohort, beyond chance."
        figures.append(Image.of(finding_plots.preservation_plot(store), caption))
    if modules and drawn is not None:
        caption = "The module with the clearest association. Draw others with plot --module."
        figures.append(Image.of(draw_module(modules, drawn), caption))
    return [Heading("Figures"), *figures] if figures else []


def _doubts(table: pd.DataFrame) -> list[str]:
    doubtful = table[is_doubtful(table)].drop_duplicates(["cell_type", "module"])
    names = [f"{home} {n}" for home, n in doubtful[["cell_type", "module"]].to_numpy()]
    text = (
        f"The cell type is doubtful for {counted(len(names), 'module')} ({listed(names, 10)}): in "
        "the reference, that type barely expresses the module’s genes. Such a module more likely "
        "comes from another type, or from something that the model lacks, such as a missing type, "
        "a tissue region or a batch."
    )
    return [text] if names else []

"""A folder's results as one HTML page, with no scripts and nothing to fetch."""

from dataclasses import replace
from importlib.resources import files

import jinja2

from detrem_dask.data.results import Results
from detrem_dask.engine.storage import of_values
from detrem_dask.errors import InputError
from detrem_dask.networks.modules.module_options import ModuleOptions
from detrem_dask.networks.modules.module_table import module_table
from detrem_dask.report import (
    comparison_section,
    findings_section,
    network_sections,
    proportion_sections,
    provenance,
    trait_sections,
)
from detrem_dask.report.methods_paragraph import methods_section
from detrem_dask.report.report_options import ReportCommand
from detrem_dask.version import __version__

SIGNATURE = b'<meta name="generator" content="detrem-dask">'


def results_fingerprint(folder: Results) -> str:
    """A page holds this, so that one can tell which results it is of."""
    return of_values(__version__, *(store.fingerprint for store in folder.stores.values()))


def render_page(folder: Results, options: ReportCommand) -> bytes:
    needs = {"group": "deconvolution", "truth": "deconvolution", "genes": "network"}
    for option, kind in needs.items():
        if getattr(options, option) is not None and kind not in folder.stores:
            raise InputError(f"--{option} needs a {kind}, and {folder.name} holds none.")
    if options.samples is not None and options.group is None and "network" not in folder.stores:
        raise InputError("--samples needs --group, the column that puts samples in groups.")
    findings, stale = findings_section.current_findings(folder)
    modules = None
    if "network" in folder.networks:
        modules = module_table(folder, folder.network(), ModuleOptions.parse({}))
    sections = findings_section.sections(folder, modules, findings, options)
    if association := findings.get("association"):
        sections.append(trait_sections.trait_section(association))
    if enrichment := findings.get("enrichment"):
        sections.append(trait_sections.set_section(enrichment))
    if comparison := folder.networks.get("comparison"):
        sections.append(comparison_section.section(comparison))
    sections.append(replace(provenance.inputs(folder), cautions=stale))
    if store := folder.stores.get("deconvolution"):
        is_tested = association is not None or comparison is not None
        sections += proportion_sections.sections(store, options, is_tested)
    if modules is not None:
        sections += network_sections.sections(folder, modules, options)
    sections += [methods_section(folder, findings), provenance.settings(folder)]
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    template = files("detrem_dask.report").joinpath("page.html").read_text(encoding="utf-8")
    page = environment.from_string(template).render(
        title=(folder.folder or "Results").rpartition("/")[2],
        sections=sections,
        version=__version__,
        fingerprint=results_fingerprint(folder),
    )
    return page.encode(errors="replace")

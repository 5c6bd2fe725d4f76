"""A folder's results as one HTML page, with no scripts and nothing to fetch."""

from importlib.resources import files

import jinja2

from detrem_dask.data.results import Results
from detrem_dask.engine.storage import of_values
from detrem_dask.errors import InputError
from detrem_dask.report import comparison_section, network_sections, proportion_sections, provenance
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
    sections = [provenance.inputs(folder)]
    if store := folder.stores.get("deconvolution"):
        sections += proportion_sections.sections(store, options)
    if "network" in folder.networks:
        sections += network_sections.sections(folder, options)
    if comparison := folder.networks.get("comparison"):
        sections.append(comparison_section.section(comparison))
    sections += [provenance.methods(folder), provenance.settings(folder)]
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

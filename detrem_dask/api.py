"""The Python API. Each function takes its command's options as keywords.

Inputs may be paths, or pandas, xarray, AnnData and Dask objects. Without `out`, a result lives in
a temporary folder. Work runs on the active Dask client, if there is one.
"""

import atexit
import logging
import os
import shutil
import tempfile
import weakref
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

from detrem_dask.commands import COMMANDS
from detrem_dask.errors import InputError
from detrem_dask.logs import logging_to_stderr

if TYPE_CHECKING:
    import pandas as pd
    import scipy.sparse
    import xarray as xr
    from matplotlib.figure import Figure

__all__ = [
    "compare",
    "deconvolve",
    "demo",
    "edges",
    "evaluate",
    "export_edges",
    "expression",
    "ingest",
    "matrix",
    "modules",
    "network",
    "open_store",
    "plot",
    "profile_network",
    "reference",
    "run",
    "sensitivity",
    "simulate_bulk",
    "simulate_network",
    "simulate_reference",
    "sparse_matrix",
    "status",
    "write_report",
]

# A temporary result below this size is loaded, so that its folder need not outlive it.
_LOADED_BYTES = 256_000_000
# The store behind each Dataset that we returned, by identity: a subset is another thing.
_locations: dict[int, str] = {}
# Cohorts and references as we returned them, to tell whether a user has since changed one.
_originals: dict[int, "xr.Dataset"] = {}


def ingest(bulk: Any, **options: Any) -> "xr.Dataset":
    """Turn a bulk cohort into a store of `expression(sample, gene)`."""
    return _call("ingest", bulk=bulk, **options)


def reference(reference: Any, **options: Any) -> "xr.Dataset":
    """Summarise single cells into `total(subject, cell_type, gene)`."""
    return _call("reference", reference=reference, **options)


def deconvolve(bulk: Any, reference: Any, **options: Any) -> "xr.Dataset":
    """Estimate `cell_fraction` and `rna_fraction`, both by (sample, cell_type)."""
    return _call("deconvolve", bulk=bulk, reference=reference, **options)


def network(bulk: Any, proportions: Any = None, **options: Any) -> "xr.Dataset":
    """Estimate `correlation(cell_type, gene_a, gene_b)`."""
    return _call("network", bulk=bulk, proportions=proportions, **options)


def compare(bulk: Any, proportions: Any, **options: Any) -> "xr.Dataset":
    """Estimate the difference between two groups' networks."""
    return _call("compare", bulk=bulk, proportions=proportions, **options)


def expression(bulk: Any, proportions: Any, **options: Any) -> "xr.Dataset":
    """Estimate each sample's expression in each cell type, with bMIND."""
    return _call("expression", bulk=bulk, proportions=proportions, **options)


def profile_network(profiles: Any, **options: Any) -> "xr.Dataset":
    """Correlate each type's profiles, from a reference or from `expression`."""
    return _call("profile-network", profiles=profiles, **options)


def sensitivity(bulk: Any, proportions: Any, **options: Any) -> "xr.Dataset":
    """Measure each edge's stability under perturbed proportions."""
    return _call("sensitivity", bulk=bulk, proportions=proportions, **options)


def run(config: Any, **options: Any) -> "dict[str, xr.Dataset]":
    """Run a config file. Returns its `deconvolution` and its `network`."""
    return _presented(_execute("run", _located({"config": config, **options})))


def demo(out: Any, **options: Any) -> Any:
    """Simulate a small study in `out`, and run everything on it."""
    return _call("demo", out=out, **options)


def simulate_reference(out: Any, **options: Any) -> Any:
    """Simulate a single-nucleus reference."""
    return _call("simulate reference", out=out, **options)


def simulate_bulk(out: Any, **options: Any) -> Any:
    """Simulate mixtures with known proportions."""
    return _call("simulate bulk", out=out, **options)


def simulate_network(out: Any, **options: Any) -> Any:
    """Simulate a cohort with known networks."""
    return _call("simulate network", out=out, **options)


def evaluate(estimate: Any, **options: Any) -> Any:
    """Score proportions or a network against the truth."""
    return _call("evaluate", estimate=estimate, **options)


def modules(folder: Any, **options: Any) -> "pd.DataFrame":
    """Find each type's co-expression modules and their hubs."""
    return _call("modules", folder=folder, **{"out": None, **options})


def matrix(folder: Any, genes: Any, **options: Any) -> "xr.Dataset":
    """A gene set's correlation matrices."""
    return _call("matrix", folder=folder, genes=genes, **{"out": None, **options})


def plot(folder: Any, **options: Any) -> "Figure":
    """Draw one matplotlib figure."""
    return _call("plot", folder=folder, **{"out": None, **options})


def write_report(folder: Any, **options: Any) -> str:
    """Write a folder's results as one HTML page, and return where it is."""
    return _call("report", folder=folder, **options)


def status(folder: Any) -> None:
    """Print a folder's progress and settings. Raises if it is unfinished or damaged."""
    _call("status", folder=folder)


def edges(folder: Any, **options: Any) -> "pd.DataFrame":
    """A network's edges, each pair once."""
    from detrem_dask.networks.query.edge_options import EdgeSelection
    from detrem_dask.networks.query.edges import select_edges

    return select_edges(EdgeSelection.parse(_located({"folder": folder, **options}))).frame()


def export_edges(folder: Any, out: Any, **options: Any) -> None:
    """Write a network's edges as TSV, Parquet or GraphML, without holding them all in memory."""
    _call("edges", folder=folder, out=out, **options)


def sparse_matrix(folder: Any, cell_type: str, **options: Any) -> "scipy.sparse.csr_array":
    """One type's edges as a symmetric matrix over the network's genes, with no diagonal."""
    from detrem_dask.networks.query.edge_options import EdgeSelection
    from detrem_dask.networks.query.edges import select_edges

    values = _located({"folder": folder, "cell_types": [cell_type], **options})
    return select_edges(EdgeSelection.parse(values)).sparse()


def open_store(location: Any) -> "xr.Dataset":
    """Open a finished store lazily. Unlike plain xarray, it raises on a lost chunk."""
    from detrem_dask.engine.storage.store import open_finished

    return _presented(open_finished(os.fspath(location)))


def _call(name: str, **values: Any) -> Any:
    from detrem_dask.engine.compute_options import ComputeOptions

    values = _located(values)
    is_temporary = (
        issubclass(COMMANDS[name].options, ComputeOptions)
        and values.get("out") is None
        and "folder" not in values
    )
    if not is_temporary:
        return _presented(_execute(name, values))
    folder = tempfile.mkdtemp(prefix="detrem-")
    try:
        result = _execute(name, values | {"out": folder})
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    return _presented(result, folder)


def _execute(name: str, values: dict[str, Any]) -> Any:
    """What a dry run has to say is in the log, so it is shown."""
    is_heard = logging.getLogger(__name__).isEnabledFor(logging.INFO)
    with logging_to_stderr() if values.get("dry_run") and not is_heard else nullcontext():
        return COMMANDS[name].function(COMMANDS[name].options.parse(values))


def _located(values: dict[str, Any]) -> dict[str, Any]:
    """Replace our own results by their stores. Proportions are read from the object itself."""
    found = {
        name: value if "proportions" in name else _location(value) for name, value in values.items()
    }
    if not isinstance(found.get("folder", ""), str | os.PathLike):
        raise InputError("Give a folder, or a result exactly as detrem_dask returned it.")
    return found


def _location(value: Any) -> Any:
    is_changed = id(value) in _originals and not value.equals(_originals[id(value)])
    return value if is_changed else _locations.get(id(value), value)


def _presented(result: Any, temporary: str | None = None) -> Any:
    """Stores become Datasets, and a `temporary` folder is removed when nothing needs it."""
    from detrem_dask.engine.storage.store import Store
    from detrem_dask.engine.storage.workspace import discard_work

    if isinstance(result, dict):
        result = {name: _presented(value) for name, value in result.items()}
    elif isinstance(result, Store):
        location, result = result.location, result.dataset()
        _locations[id(result)] = location
        weakref.finalize(result, _locations.pop, id(result))
        if result.attrs["kind"] in ("cohort", "reference"):
            _originals[id(result)] = result.copy(deep=True)
            weakref.finalize(result, _originals.pop, id(result))
        if temporary and result.nbytes < _LOADED_BYTES:
            discard_work(temporary)
            weakref.finalize(result, shutil.rmtree, temporary, ignore_errors=True)
            return result.load(scheduler="synchronous")
    if temporary:
        discard_work(temporary)
        atexit.register(shutil.rmtree, temporary, ignore_errors=True)
    return result

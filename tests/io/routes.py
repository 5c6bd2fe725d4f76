"""A small study, run in the same way through the command line, a config or Python."""

import contextlib
import io
import json
from dataclasses import dataclass, replace
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import scipy.sparse as sp
import xarray as xr

import detrem_dask
from detrem_dask.errors import InputError
from detrem_dask.options import flag
from detrem_dask.workflow.run_options import SHARED_GROUPS
from tests.support import cli

TYPES = ["L2/3 IT", "CD4+ T", "Müller"]


@dataclass(frozen=True)
class Study:
    """An input is a frame, or a function that saves it at a path and returns the path."""

    bulk: object  # (gene, sample)
    counts: pd.DataFrame  # (cell, gene)
    cells: pd.DataFrame
    proportions: object  # (sample, type)
    reference: object = None  # Instead of the counts and cells

    def with_(self, **changes):
        return replace(self, **changes)

    def annotated(self, **more):
        var = more.pop("var", pd.DataFrame(index=self.counts.columns))
        return anndata.AnnData(sp.csr_matrix(self.counts.to_numpy(float)), self.cells, var, **more)


def make_study():
    generator = np.random.default_rng(0)
    genes, samples = [f"ENSG{n:011}" for n in range(24)], [f"{n}-a" for n in range(20)]
    means = np.exp(generator.normal(3, 1, (3, 24)))
    types, subjects = np.arange(36) % 3, np.arange(36) // 12
    counts = generator.poisson(means[types] * generator.gamma(20, 0.05, (36, 24)))
    shares = generator.dirichlet([3, 3, 3], 20)
    bulk = generator.poisson(100 * shares @ means * generator.gamma(50, 0.02, (20, 24)))
    cells = pd.DataFrame(
        {"cell_type": np.take(TYPES, types), "subject": np.take(["007", "1", "d"], subjects)},
        [f"AC{n}-1" for n in range(36)],
    )
    return Study(
        pd.DataFrame(bulk.T, genes, samples),
        pd.DataFrame(counts, cells.index, genes),
        cells,
        pd.DataFrame(shares, samples, TYPES),
    )


def run(route, command, study, folder, options):
    """The result of `deconvolve` or `network`. Every route raises InputError for a refusal."""
    values = {"bulk": study.bulk, "out": folder / "out"}
    if command == "deconvolve":
        values["reference"] = study.annotated() if study.reference is None else study.reference
    else:
        values |= {"proportions": study.proportions, "normalize": "none", "method": "csnet"}
        values |= {} if "split" in options else {"threshold": 0}
    values = {key: _saved(value, folder / key) for key, value in (values | options).items()}
    if route == "python":
        return getattr(detrem_dask, command)(**values)
    if route == "config":
        arguments = ["run", _config(command, values, folder)]
    else:
        arguments = [command]
        for key, value in values.items():
            several = value if isinstance(value, list) else [] if value is True else [value]
            arguments += [flag(key), *several]
    with contextlib.redirect_stderr(io.StringIO()) as log:
        status = cli(*arguments)
    if status == 2:
        raise InputError(log.getvalue().rpartition("Error: ")[2])
    assert status == 0, log.getvalue()
    store = folder / "out" / f"{command.replace('deconvolve', 'deconvolution')}.zarr"
    return None if "dry_run" in options else xr.open_zarr(store, consolidated=False, chunks=None)


def _saved(value, path):
    if isinstance(value, anndata.AnnData):
        value.write_h5ad(path)
    elif isinstance(value, pd.DataFrame | pd.Series):
        value.to_csv(path)
    else:
        return value(path) if callable(value) else value
    return path


def _config(command, values, folder):
    def relative(path):
        return str(Path(path).relative_to(folder))

    shared = {name for group in SHARED_GROUPS for name in group.model_fields}
    lines = {key: f"{key} = {json.dumps(v, default=relative)}" for key, v in values.items()}
    top = [lines.pop(key) for key in shared & set(lines)]
    # `run` always ends with a network, and this is the cheapest.
    last = ['[network]\nmethod = "bulk"\nnormalize = "none"\nthreshold = 0\ntop_genes = 2']
    text = [*top, f"[{command}]", *lines.values(), *last * (command == "deconvolve")]
    (folder / "study.toml").write_text("\n".join(text), encoding="utf-8")
    return folder / "study.toml"

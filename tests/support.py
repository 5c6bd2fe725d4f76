"""What tests share: the fixtures' folders, small synthetic cohorts and the command line."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from detrem_dask.cli.main import main

ROOT = Path(__file__).parents[1]
DECONVOLUTION = ROOT / "tests" / "data" / "deconvolution"
NETWORK = ROOT / "tests" / "data" / "network"
PROGRAM = [sys.executable, "-m", "detrem_dask"]


def cli(*arguments):
    """Run a command in this process, and return its exit status."""
    return main([str(argument) for argument in arguments])


def table(path):
    return pd.read_csv(path, sep="\t", index_col=0, float_precision="round_trip")


def opened(path):
    """A store as a user of plain xarray sees it."""
    return xr.open_zarr(path, consolidated=False).load()


def mixture(samples=120, genes=30, types=3, seed=0, module=8, r=0.7):
    """Bulk (gene, sample) and proportions. The first `module` genes correlate in type t0."""
    generator = np.random.default_rng(seed)
    proportions = generator.dirichlet(np.linspace(4, 2, types), samples)
    noise = generator.normal(size=(samples, types, genes))
    shared = generator.normal(size=(samples, 1))
    noise[:, 0, :module] = np.sqrt(r) * shared + np.sqrt(1 - r) * noise[:, 0, :module]
    means = np.exp(generator.normal(6, 1, genes)) * generator.uniform(0.7, 1.4, (types, genes))
    bulk = np.einsum("sk,skg->gs", proportions, means * np.maximum(1 + 0.15 * noise, 0))
    names = [f"s{i:05}" for i in range(samples)]
    return (
        pd.DataFrame(bulk, [f"g{j:05}" for j in range(genes)], names),
        pd.DataFrame(proportions, names, [f"t{k}" for k in range(types)]),
    )


def saved(frame, path):
    frame.to_csv(path, sep="\t", index_label="id")
    return path

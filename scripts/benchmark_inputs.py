"""Measure the time and peak memory of reading large inputs.

    python scripts/benchmark_inputs.py reference --out DIR [--nuclei 500000] [--layout csr|csc]
    python scripts/benchmark_inputs.py table --out DIR [--genes 60000] [--samples 10000]
    python scripts/benchmark_inputs.py seurat --out DIR --nuclei 100000

Each writes a synthetic input into DIR, runs the command on it in a process of its own, checks the
result's total, and removes the files. The defaults need about 9 GB of disk. `seurat` needs R with
SeuratObject.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import anndata
import h5py
import numpy as np
import pandas as pd
import xarray as xr
from pyarrow import csv

from detrem_dask.io.bulk import open_bulk
from detrem_dask.io.reading_options import BulkOptions, ReferenceOptions
from detrem_dask.io.reference_counts import read_reference

NON_ZEROS = 2000  # A nucleus
SUBJECTS, TYPES = 24, 8
BLOCK_VALUES = 1 << 22

# From the arrays that `write_seurat` leaves. The quickest compression spares minutes of writing.
SEURAT = """
library(Matrix); library(SeuratObject)
cells <- read.csv("cells.csv", row.names = 1); p <- readBin("indptr", 0L, nrow(cells) + 1)
counts <- new("dgCMatrix", p = p, i = readBin("indices", 0L, max(p)),
  x = as.double(readBin("data", 0L, max(p))), Dim = c(30000L, nrow(cells)),
  Dimnames = list(paste0("g", 1:30000), rownames(cells)))
x <- CreateSeuratObject(counts, meta.data = cells)
counts@x <- log1p(counts@x)
x <- SetAssayData(x, "data", assay = "RNA", new.data = counts)
saveRDS(x, file <- gzfile("nuclei.rds", "wb", compression = 1)); close(file)
"""


def write_reference(path: Path, nuclei: int, genes: int, layout: str) -> float:
    """Write a sparse .h5ad a block at a time, and return its total."""
    generator = np.random.default_rng(0)
    obs = pd.DataFrame(
        {
            "subject": generator.integers(SUBJECTS, size=nuclei).astype(str),
            "cell_type": generator.integers(TYPES, size=nuclei).astype(str),
        },
        index=[f"nucleus{n}" for n in range(nuclei)],
    )
    var = pd.DataFrame(index=[f"g{n}" for n in range(genes)])
    anndata.AnnData(obs=obs, var=var).write_h5ad(path)
    lines, across = (nuclei, genes) if layout == "csr" else (genes, nuclei)
    stride = genes // NON_ZEROS  # A line has one entry in each run of this many places.
    starts = np.arange(across // stride, dtype=np.int32) * stride
    total = 0.0
    with h5py.File(path, "r+") as file:
        file.pop("X", None)
        matrix = file.create_group("X")
        matrix.attrs.update({"encoding-type": f"{layout}_matrix", "encoding-version": "0.1.0"})
        matrix.attrs["shape"] = (nuclei, genes)
        matrix["indptr"] = np.arange(lines + 1) * len(starts)
        data = matrix.create_dataset("data", lines * len(starts), np.float32)
        indices = matrix.create_dataset("indices", lines * len(starts), np.int32)
        step = max(BLOCK_VALUES // len(starts), 1)
        for first in range(0, lines, step):
            shape = (min(step, lines - first), len(starts))
            span = slice(first * len(starts), (first + shape[0]) * len(starts))
            counts = generator.integers(1, 8, shape, np.int32)
            data[span] = counts.ravel().astype(np.float32)
            indices[span] = (
                starts + generator.integers(stride, size=shape, dtype=np.int32)
            ).ravel()
            total += counts.sum(dtype=np.int64)
    return total


def write_seurat(path: Path, nuclei: int) -> float:
    """Have R write a Seurat object with counts and their logarithms, and return the total."""
    total = write_reference(source := path.with_suffix(".h5ad"), nuclei, 30_000, "csr")
    with h5py.File(source) as file:
        anndata.io.read_elem(file["obs"]).to_csv(path.with_name("cells.csv"))
        for part in ("indptr", "indices", "data"):
            file["X"][part][:].astype(np.int32).tofile(path.with_name(part))
    source.unlink()
    path.with_name("write.R").write_text(SEURAT)
    subprocess.run(["Rscript", "write.R"], cwd=path.parent, check=True)
    return total


def write_table(path: Path, genes: int, samples: int) -> float:
    """Write counts whose rows repeat a hundred random ones, and return their total."""
    generator = np.random.default_rng(0)
    counts = generator.poisson(np.exp(generator.normal(3, 2, (100, 1))), (100, samples))
    rows = ["\t".join(map(str, row)) for row in counts.tolist()]
    chosen = generator.integers(100, size=genes)
    with path.open("w") as file:
        print("gene", *(f"s{n}" for n in range(samples)), sep="\t", file=file)
        file.writelines(f"g{gene}\t{rows[row]}\n" for gene, row in enumerate(chosen))
    return float(counts.sum(axis=1)[chosen].sum())


def apart(function: Callable[..., float], *arguments: Any) -> float:
    """A child inherits its parent's peak memory, so the parent does no heavy work itself."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure(name: str, source: Path, arguments: list[Any]) -> None:
    start = time.perf_counter()
    with tempfile.TemporaryFile() as log:
        child = subprocess.Popen(arguments, stdout=log, stderr=log)
        _, status, usage = os.wait4(child.pid, 0)
        if status:
            log.seek(0)
            sys.exit(log.read().decode())
    print(
        f"{name}: {source.stat().st_size / 1e9:.2f} GB in {time.perf_counter() - start:.1f} s "
        f"({usage.ru_utime + usage.ru_stime:.1f} s of CPU), peak {usage.ru_maxrss * 1024e-9:.2f} GB"
    )


def run(command: str, source: Path, variable: str, total: float) -> None:
    out = source.with_name("result.zarr")
    measure(command, source, [sys.executable, "-m", "detrem_dask", command, source, "--out", out])
    if (found := float(xr.open_zarr(out, consolidated=False)[variable].sum())) != total:
        sys.exit(f"The result sums to {found}, and the input to {total}.")


def against_reading(path: Path) -> None:
    """Summing, against reading the matrix's two arrays in blocks and doing nothing with them."""

    def only_read() -> None:
        with h5py.File(path) as file:
            data, indices = file["X/data"], file["X/indices"]
            for start in range(0, len(data), BLOCK_VALUES):
                data[start : start + BLOCK_VALUES], indices[start : start + BLOCK_VALUES]

    def load() -> None:
        with h5py.File(path) as file:
            anndata.io.read_elem(file["X"])

    tasks: dict[str, Callable[[], object]] = {
        "summing": lambda: read_reference(path, ReferenceOptions()),
        "reading in blocks": only_read,
    }
    if path.stat().st_size < 4e9:
        tasks["loading with anndata"] = load
    best_times(tasks)


def against_parsing(path: Path) -> None:
    """Reading and checking a table, against Arrow's parse of it."""

    def read() -> None:
        with open_bulk((path,), BulkOptions(), path.parent):
            pass

    parse = partial(csv.read_csv, path, parse_options=csv.ParseOptions(delimiter="\t"))
    best_times({"reading and checking": read, "parsing with pyarrow": parse})


def best_times(tasks: dict[str, Callable[[], object]]) -> None:
    for name, task in tasks.items():
        times = []
        for _ in range(3):
            start, cpu = time.perf_counter(), time.process_time()
            task()
            times.append((time.perf_counter() - start, time.process_time() - cpu))
        print("{}: {:.2f} s ({:.2f} s of CPU), the best of 3".format(name, *min(times)))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("input", choices=["reference", "table", "seurat"])
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--nuclei", type=int, default=500_000)
    parser.add_argument("--layout", choices=["csr", "csc"], default="csr")
    parser.add_argument("--genes", type=int, default=60_000, help="Of the table")
    parser.add_argument("--samples", type=int, default=10_000)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=options.out) as folder:
        if options.input == "table":
            path = Path(folder, "bulk.tsv")
            total = apart(write_table, path, options.genes, options.samples)
            run("ingest", path, "expression", total)
            if path.stat().st_size < 4e8:  # Arrow holds it whole.
                against_parsing(path)
        elif options.input == "seurat":
            path = Path(folder, "nuclei.rds")
            run("reference", path, "total", apart(write_seurat, path, options.nuclei))
            measure("readRDS", path, ["Rscript", "-e", "x <- readRDS(commandArgs(TRUE))", path])
        else:
            path = Path(folder, "nuclei.h5ad")
            total = apart(write_reference, path, options.nuclei, 30_000, options.layout)
            run("reference", path, "total", total)
            against_reading(path)


if __name__ == "__main__":
    main()

"""What we are measured against: the authors' R packages, a SciPy loop, and the machine's BLAS."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import scipy.optimize
from threadpoolctl import threadpool_limits

from benchmarks.bench import seconds
from detrem_dask.engine.resources import available_cores

# Each program prints, on its last line, the seconds that it spent fitting.
_READ_COHORT = """
bulk <- as.matrix(data.table::fread(files[1]), rownames = 1)
"""
_READ_NUCLEI = """
part <- function(...) rhdf5::h5read(files[2], paste(..., sep = "/"))
labels <- function(name) part("obs", name, "categories")[part("obs", name, "codes") + 1]
cells <- data.frame(cell_type = labels("cell_type"), subject = labels("subject"))
genes <- as.vector(part("var", "_index"))
counts <- as.matrix(Matrix::sparseMatrix(
  i = part("X", "indices") + 1, p = as.integer(part("X", "indptr")),
  x = as.vector(part("X", "data")), dims = c(length(genes), nrow(cells)),
  dimnames = list(genes, rownames(cells))))
"""
_DECONVOLVE = """
elapsed <- function(work) system.time(work)[["elapsed"]]
keys <- list(clusters = "cell_type", samples = "subject", verbose = FALSE)
whole <- elapsed(fit <- do.call({function}, c(list({bulk}, nuclei), keys)))
write.table(fit$Est.prop.weighted, files[3], sep = "\\t", quote = FALSE, col.names = NA)
again <- elapsed(do.call(music_basis, c(list(nuclei), keys)))
cat("\\n", whole - again, again)
"""
PROGRAMS = {
    "DeTREM": _READ_COHORT
    + _READ_NUCLEI
    + "library(Biobase); nuclei <- ExpressionSet(counts, AnnotatedDataFrame(cells))"
    + _DECONVOLVE.format(function="DeTREM", bulk="ExpressionSet(bulk)"),
    "MuSiC": _READ_COHORT
    + _READ_NUCLEI
    + "library(SingleCellExperiment)\n"
    + "nuclei <- SingleCellExperiment(list(counts = counts), colData = cells)"
    + _DECONVOLVE.format(function="music_prop", bulk="bulk"),
    # One bulk network, of the genes that ours has, at the package's defaults but for the power
    "WGCNA": _READ_COHORT
    + """
genes <- log2(t(bulk[readLines(files[2]), ]) / colSums(bulk) * 1e6 + 1)
allowWGCNAThreads()
fitting <- system.time(blockwiseModules(genes, power = 6))[["elapsed"]]
cat("\\n", fitting, 0)
""",
    "CSNet": _READ_COHORT
    + """
proportions <- as.matrix(data.table::fread(files[2]), rownames = 1)
fitting <- system.time(CSNet(t(bulk), proportions))[["elapsed"]]
cat("\\n", fitting, 0)
""",
}


def time_r(package: str, *files: Path) -> tuple[float, float] | None:
    """The seconds of a whole R script and of its fit alone, or None without the package."""
    found = ["Rscript", "-e", f"stopifnot(nzchar(system.file(package = '{package}')))"]
    if not shutil.which("Rscript") or subprocess.run(found, capture_output=True).returncode:
        print(f"R's {package} is not installed, and is left out.", file=sys.stderr)
        return None
    program = f"library({package}); files <- commandArgs(TRUE)\n{PROGRAMS[package]}"
    printed: list[str] = []

    def run() -> None:
        arguments = ["Rscript", "-", *map(str, files)]
        done = subprocess.run(arguments, input=program, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        printed.extend(done.stdout.split())

    whole = seconds(run)
    fitting, only_for_timing = map(float, printed[-2:])
    return whole - only_for_timing, fitting


def scipy_loop(
    bulk: np.ndarray, signature: np.ndarray, variance: np.ndarray, penalty: np.ndarray
) -> np.ndarray:
    """DeTREM with SciPy's NNLS on each sample's full matrix. `signature` is (gene, cell_type)."""
    fractions = []
    for sample in bulk:
        used = sample > 0
        y, design = 100 * sample[used] / sample.sum(), signature[used]
        own_variance, own_penalty = variance[used], penalty[used]
        q = scipy.optimize.nnls(design, y)[0]
        residual, before = y - design @ q, None
        for _ in range(1001):
            root = ((1e-4 + residual**2 + own_variance @ q**2) * own_penalty) ** -0.5
            q = scipy.optimize.nnls(design * root[:, None], y * root)[0]
            residual, shares = root * (y - design @ q), q / q.sum()
            if before is not None and np.abs(shares - before).sum() < 0.01:
                break
            before = shares
        fractions.append(shares)
    return np.array(fractions)


def product_rate() -> float:
    """Float32 operations a second on all cores: the better of BLAS's threads and one a core."""
    cores, side = available_cores(), 4096
    left, right = np.random.default_rng(0).random((2, side, side), np.float32)
    outs = np.empty((cores, side, side), np.float32)

    def product(out: np.ndarray) -> None:
        np.matmul(left, right, out=out)

    together = min(seconds(lambda: product(outs[0])) for _ in range(4))
    with threadpool_limits(1), ThreadPoolExecutor(cores) as pool:
        apart = min(seconds(lambda: list(pool.map(product, outs))) for _ in range(4)) / cores
    return 2 * side**3 / min(together, apart)

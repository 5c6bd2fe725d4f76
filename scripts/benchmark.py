"""Time every feature beside its baselines, and print the tables of docs/validation/speed.md.

    python scripts/benchmark.py --work DIR [SECTION ...] [--genes 20000]

Inputs are simulated into DIR, and reused by later runs. The R baselines run if `Rscript` finds
the authors' packages (set R_LIBS), and are left out otherwise. Run it on an idle machine.
"""

import argparse
import logging
import platform
from pathlib import Path

from benchmarks import deconvolution, defaults, features, networks
from benchmarks.bench import Bench

from detrem_dask import __version__
from detrem_dask.engine.resources import available_cores, available_memory, size

SECTIONS = {
    "deconvolution": deconvolution.against_peers,
    "network": networks.against_the_floor,
    "queries": features.queries,
    "shapes": networks.other_shapes,
    "tissue": defaults.against_wgcna,
    "workers": defaults.worker_scaling,
    "tenfold": defaults.tenfold,
    "start": features.starting,
    "features": features.every_feature,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sections", nargs="*", help=f"By default all: {', '.join(SECTIONS)}.")
    parser.add_argument("--work", type=Path, required=True, help="A folder with 15 GB free.")
    parser.add_argument("--genes", type=int, default=20_000, help="Of the usual cohort.")
    parser.add_argument("--seed", type=int, default=0, help="Of the simulated inputs.")
    parser.add_argument("--data", type=Path, help="A real cohort.tsv.gz and reference.h5ad.")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no such section: {', '.join(unknown)}")
    logging.getLogger("detrem_dask").setLevel(logging.ERROR)
    print(
        f"detrem-dask {__version__}, Python {platform.python_version()}, {platform.machine()}, "
        f"{available_cores()} cores, {size(available_memory())}"
    )
    bench = Bench(options.work.resolve(), options.genes, options.seed, options.data)
    for name in options.sections or SECTIONS:
        print(f"\n## {name}\n", flush=True)
        SECTIONS[name](bench)


if __name__ == "__main__":
    main()

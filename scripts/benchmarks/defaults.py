"""The default network: against WGCNA on real tissue, at ten times the size, and on workers."""

import operator
from pathlib import Path
from typing import Any
from unittest import mock

import detrem_dask
from benchmarks import baselines
from benchmarks.bench import Bench, Cost, call, command, header, ratio, row, seconds
from detrem_dask.compute_options import ComputeOptions
from detrem_dask.engine import Batch, Blocks, Stage, open_job
from detrem_dask.engine.resources import size
from detrem_dask.engine.runner import Runner
from detrem_dask.engine.storage import Recipe

_MANY_WORKERS, _EMPTY_UNITS = 16, 1000


def network_and_modules(out: Path, **options: Any) -> Cost:
    costs = command("network", **options, out=out), command("modules", folder=out)
    peak, largest = (max(getattr(cost, name) for cost in costs) for name in ("peak", "largest"))
    return Cost(sum(cost.seconds for cost in costs), peak, largest)


def against_wgcna(bench: Bench) -> None:
    if bench.data is None:
        print("This section needs --data.")
        return
    table, fit = bench.data / "cohort.tsv.gz", bench.fresh("fit")
    command("deconvolve", bulk=table, reference=bench.data / "reference.h5ad", out=fit)
    options = {"bulk": table, "proportions": fit, "min_expression": 5}
    network_and_modules(bench.fresh(), **options, top_genes=200)  # Compiles the kernels
    ours = network_and_modules(out := bench.fresh("tissue"), **options)
    network = detrem_dask.open_store(out / "network.zarr")
    (genes := bench.fresh("genes.txt")).write_text("\n".join(network.gene.values))
    shape = " × ".join(f"{network.sizes[name]:,}" for name in ("sample", "gene", "cell_type"))
    stored = sum(path.stat().st_size for path in out.glob("network.zarr/**/*") if path.is_file())
    header("Cohort", "`network` and `modules`", "Peak", "Store", "`blockwiseModules`", "Ratio")
    found = baselines.time_r("WGCNA", table, genes)
    theirs = [found[1], ratio(found[1], ours.seconds)] if found else ["", ""]
    row(shape, ours.seconds, size(ours.peak), size(stored), *theirs)
    row("`report` of it", command("report", folder=out).seconds, "", "", "", "")


def tenfold(bench: Bench) -> None:
    print("`network` and `modules`, with `--memory-limit 2GB`.")
    header("Cohort", "Time", "Peak")
    for study in (bench.study(samples=10_000), bench.study(genes=3 * bench.genes)):
        cost = network_and_modules(bench.fresh(), **study.inputs, memory_limit="2GB")
        row(study, cost.seconds, size(cost.peak))


def worker_scaling(bench: Bench) -> None:
    """The serial part is all but the steps that have several units for the workers."""
    study, shared, run = bench.study(), [], Runner.map

    def timed(runner: Runner, batch: Batch, label: str, *, here: bool = False) -> dict:
        results: dict = {}
        elapsed = seconds(lambda: results.update(run(runner, batch, label, here=here)))
        if len(batch.units) > 1 and not here:
            shared.append((elapsed, len(batch.units)))
        return results

    header("Cohort", "Workers", "Time", "Serial part", "Its share", "Steps", "Units")
    for count in (1, 2):
        shared.clear()
        with mock.patch.object(Runner, "map", timed):
            whole = call("network", **study.inputs, workers=count, out=bench.fresh())
        parallel, units = map(sum, zip(*shared, strict=True))
        serial = whole - parallel
        row(study, count, whole, serial, f"{serial / whole:.0%}", len(shared), units)
    with open_job(ComputeOptions.parse({"out": bench.fresh(), "workers": _MANY_WORKERS})) as job:
        stage = Stage(job, Recipe("empty"), Blocks("Empty units", 0))
        stage.run("warm-up", operator.is_, 8 * _MANY_WORKERS)
        elapsed = seconds(lambda: stage.run("timed", operator.is_, _EMPTY_UNITS))
    print(
        f"\nWith {_MANY_WORKERS} workers, a unit that only writes its record takes "
        f"{1000 * elapsed / _EMPTY_UNITS:.1f} ms."
    )

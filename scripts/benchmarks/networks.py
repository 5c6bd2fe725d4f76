"""Networks against the product floor and R, on several workers, and in bounded memory."""

from typing import Any

import detrem_dask
from benchmarks import baselines
from benchmarks.bench import Bench, Cost, Study, command, header, ratio, row
from detrem_dask.engine.resources import available_cores, size
from detrem_dask.networks.csnet.csnet_math import product_count
from detrem_dask.numerics.moments import Regression

WLS, OLS = ({"method": "csnet", "regression": name} for name in ("wls", "ols"))
CALIBRATED = {"method": "calibrated"}
R_GENES = 200


def against_the_floor(bench: Bench) -> None:
    study = bench.study()
    _floor_header()
    weighted, _ = (_floor_row(bench, study, options) for options in (WLS, OLS))
    cost = _network(bench, study, CALIBRATED, "calibrated")
    share = f"{ratio(cost.seconds, weighted)} of `wls`"
    row(study, "`calibrated`", cost.seconds, "", "", share, "", size(cost.peak))
    small = bench.study(genes=R_GENES)
    if found := baselines.time_r("CSNet", small.table, small.inputs["proportions"]):
        scaled = found[1] * study.genes * (study.genes - 1) / (R_GENES * (R_GENES - 1))
        print(
            f"\nR's CSNet took {found[1]:.1f} s for {small}. Extrapolated by pairs, that is "
            f"{scaled / 3600:.1f} hours for {study}, or {ratio(scaled, weighted)} our `wls`."
        )


def other_shapes(bench: Bench) -> None:
    """Fewer genes where a pair costs more, which only makes the fixed costs weigh more."""
    _floor_header()
    for study in (
        bench.study(genes=bench.genes // 2, types=15),
        bench.study(samples=200),
        bench.study(samples=5000, genes=bench.genes // 2),
    ):
        for options in (WLS, OLS):
            _floor_row(bench, study, options)


def worker_scaling(bench: Bench) -> None:
    """The model is a run of two genes, which has only the fixed costs, plus the floor."""
    study, core_rate = bench.study(), baselines.product_rate() / available_cores()
    header("Cohort", "Workers", "Fixed costs", "Model", "Measured", "Speed-up")
    times = []
    for count in (1, 2):
        options = WLS | {"workers": count}
        times.append(_network(bench, study, options).seconds)
        two_genes = study.inputs | {"genes": study.gene_list(2)}
        fixed = command("network", **two_genes, **options, out=bench.fresh()).seconds
        model = fixed + _operations(study, "wls") / (count * core_rate)
        row(study, count, fixed, model, times[-1], ratio(times[0], times[-1]))


def bounded_memory(bench: Bench) -> None:
    print("With `--workers 2 --memory-limit 750MB`.")
    header("Cohort", "Method", "Peak, all processes", "Peak, largest process")
    for study, options in (
        (bench.study(), WLS),
        (bench.study(), CALIBRATED),
        (bench.study(genes=3 * bench.genes), OLS),
        (bench.study(samples=10_000, genes=bench.genes // 5), WLS),
        (bench.study(samples=10_000, genes=bench.genes // 5), CALIBRATED),
    ):
        cost = _network(bench, study, options | {"workers": 2, "memory_limit": "750MB"})
        row(study, _name(options), size(cost.peak), size(cost.largest))


def _name(options: dict[str, Any]) -> str:
    return f"`{options.get('regression', options['method'])}`"


def _network(bench: Bench, study: Study, options: dict[str, Any], out: str = "out") -> Cost:
    warm_up = bench.study(genes=R_GENES).inputs | {"normalize": "median"}
    command("network", **warm_up, **options, out=bench.fresh(out))
    return command("network", **study.inputs, **options, out=bench.fresh(out))


def _operations(study: Study, regression: Regression) -> int:
    return 2 * product_count(study.types, regression) * study.samples * study.genes**2


def _floor_header() -> None:
    header("Cohort", "Method", "Time", "GFLOP/s", "Floor", "Ratio", "Types with λ < 1", "Peak")


def _floor_row(bench: Bench, study: Study, options: dict[str, Any]) -> float:
    """The rate is measured before and after the run, and the higher one counts."""
    before = baselines.product_rate()
    cost = _network(bench, study, options)
    rate = max(before, baselines.product_rate())
    floor = _operations(study, options["regression"]) / rate
    thresholds = detrem_dask.open_store(bench.work / "out" / "network.zarr").threshold.values
    row(
        *(study, _name(options), cost.seconds, round(rate / 1e9), floor),
        *(ratio(cost.seconds, floor), (thresholds < 1).sum(), size(cost.peak)),
    )
    return cost.seconds

"""Networks against the product floor and R."""

from typing import Any

import detrem_dask
from benchmarks import baselines
from benchmarks.bench import Bench, Cost, Study, command, header, ratio, row
from benchmarks.defaults import network_and_modules
from detrem_dask.engine.resources import size
from detrem_dask.networks.csnet.csnet_math import product_count
from detrem_dask.numerics.moments import Regression

WLS, OLS = ({"method": "csnet", "regression": name} for name in ("wls", "ols"))
R_GENES = 200


def against_the_floor(bench: Bench) -> None:
    study = bench.study()
    _floor_header()
    weighted, _ = (_floor_row(bench, study, options) for options in (WLS, OLS))
    _default_row(bench, study, weighted)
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
        bench.study(genes=bench.genes // 3, types=15),
        bench.study(samples=200),
        bench.study(samples=4000, genes=bench.genes // 3, types=5),
    ):
        _default_row(bench, study, _floor_row(bench, study, WLS))


def _default_row(bench: Bench, study: Study, weighted: float) -> None:
    warm_up = bench.study(genes=R_GENES).inputs | {"normalize": "median"}
    network_and_modules(bench.fresh(), **warm_up)
    cost = network_and_modules(bench.fresh("calibrated"), **study.inputs)
    share = f"{ratio(cost.seconds, weighted)} of `wls`"
    row(study, "`calibrated`, with `modules`", cost.seconds, "", "", share, "", size(cost.peak))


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
    against = round(rate / 1e9), floor, ratio(cost.seconds, floor)
    row(study, _name(options), cost.seconds, *against, (thresholds < 1).sum(), size(cost.peak))
    return cost.seconds

"""Reproduce the simulations of the CSNet paper (Su et al. 2024).

    python scripts/reproduce_csnet.py --out DIR [--data PAPERS]

Writes Table 1 (MA(1)), its AR(1) twin, Table 2 (noisy proportions), Figure 1 (heat maps) and
Figure 2 (ROC curves). PAPERS holds the authors' csnet_ma1_table.tsv and csnet_ma1_proportions.tsv:
with it we use their proportions, and exit with 1 if an error is more than 10% from theirs.
The calibrated estimator costs more than all the others together, and so gets fewer replicates.
"""

import argparse
import itertools
import logging
import multiprocessing
import sys
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import detrem_dask
from detrem_dask.bmind import bmind_math
from detrem_dask.engine.blas import single_threaded
from detrem_dask.engine.resources import available_cores
from detrem_dask.evaluation.network_scores import score_matrix
from detrem_dask.networks.csnet.csnet_math import OutOfRange, PairEstimator
from detrem_dask.numerics import scad
from detrem_dask.numerics.moments import Regression, fit_moments
from detrem_dask.simulate.chains import ChainCohort, Structure, chain_cohort
from detrem_dask.simulate.streams import stream

SIZES = list(itertools.product((150, 600), (100, 200)))  # Samples and genes
# Standard deviations: k × N(0, 0.04) for k of 1/4, 1/2 and 1, whether 0.04 is one or a variance
NOISE_LEVELS = (0.0, 0.01, 0.02, 0.04, 0.05, 0.1, 0.2)
PRIOR_SUBJECTS = 30
TOLERANCE = 0.10
CHECKED = ["Bulk", "d-CSNet-ols", "d-CSNet", "CSNet-ols", "CSNet"]
MEASURES = ["frobenius", "operator", "fpr", "tpr", "false_share"]
KEYS = ["structure", "noise", "samples", "genes", "method", "cell_type"]


@dataclass(frozen=True)
class Setting:
    structure: Structure
    samples: int
    genes: int
    noise: float = 0.0


class Replicate:
    """A cohort and a validation cohort of the same size and proportions.

    Estimates are (cell_type, gene, gene), and only their upper triangles are filled.
    """

    def __init__(self, first: ChainCohort, second: ChainCohort, noise: float = 0.0) -> None:
        self.cohort = first
        self.expression, self.proportions = [], []
        for cohort in (first, second):
            errors = stream(cohort.seed, "noise").normal(0, noise, len(cohort.samples))
            share = np.clip(cohort.proportions[:, 0] + errors, 0, 1)
            self.proportions.append(np.column_stack([share, 1 - share]))
            self.expression.append(np.ascontiguousarray(cohort.expression().T))
        self._fits = cache(self._fit)

    def _fit(self, which: int, model: str, out_of_range: OutOfRange) -> tuple[np.ndarray, ...]:
        expression, proportions = self.expression[which], self.proportions[which]
        regression: Regression = "wls" if model == "wls" else "ols"
        if model == "bulk":
            proportions = np.ones((len(proportions), 1))
        estimator = PairEstimator(proportions, regression, out_of_range, "float64")
        moments = fit_moments(expression, proportions, regression)
        genes = estimator.prepare(expression, np.arange(len(proportions)), *moments)
        (strip,) = estimator.strips(genes, genes, len(expression))
        return strip.correlation, strip.null_variance

    def dense(self, model: str, out_of_range: OutOfRange = "zero") -> np.ndarray:
        """`model` is wls, ols or bulk. The paper's table sets entries outside [−1, 1] to 0."""
        return self._fits(0, model, out_of_range)[0]

    def sparse(self, model: str, out_of_range: OutOfRange = "zero") -> np.ndarray:
        """Thresholded by SCAD, with λ chosen against the validation cohort."""
        dense, null_variance = self._fits(0, model, out_of_range)
        sums = scad.empty_sums(len(dense))
        scad.add_to_sums(dense, self._fits(1, model, out_of_range)[0], sums)
        thresholds = scad.best_thresholds(scad.search_errors(scad.squared_errors(sums)[None]))
        estimate = np.zeros_like(dense)
        for k, threshold in enumerate(thresholds):
            positions, values, _ = scad.threshold_entries(dense[k], null_variance[k], threshold)
            estimate[k].flat[positions] = values
        return estimate

    def frames(self, which: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The bulk and proportions of the cohort (0) or the validation cohort (1)."""
        cohort = self.cohort
        return (
            pd.DataFrame(self.expression[which], cohort.genes, cohort.samples),
            pd.DataFrame(self.proportions[which], cohort.samples, cohort.cell_types),
        )

    def calibrated(self) -> np.ndarray:
        """Our own estimator, which has no use for the validation cohort."""
        network = detrem_dask.network(*self.frames(), method="calibrated", normalize="none")
        return np.triu(network["correlation"].values, 1)

    def bmind(self, informative: bool) -> np.ndarray:
        """Correlations of the posterior means. An informative prior comes from pure samples."""
        prior = None
        if informative:
            pure = np.tile(np.eye(2), (PRIOR_SUBJECTS, 1))
            subjects = replace(self.cohort, proportions=pure, seed=self.cohort.seed + 2)
            prior = bmind_math.reference_prior(subjects.expression().reshape(PRIOR_SUBJECTS, 2, -1))
        fit = bmind_math.fit_bmind(
            bmind_math.log_scale(self.expression[0]), self.proportions[0], prior
        )
        return np.triu([np.corrcoef(profiles) for profiles in fit.mean], 1)


METHODS: dict[str, Callable[[Replicate], np.ndarray]] = {
    "d-Bulk": lambda data: data.dense("bulk", "clip"),
    "Bulk": lambda data: data.sparse("bulk", "clip"),
    "d-CSNet-ols": lambda data: data.dense("ols"),
    "d-CSNet": lambda data: data.dense("wls"),
    "CSNet-ols": lambda data: data.sparse("ols"),
    "CSNet": lambda data: data.sparse("wls"),
    "CSNet-default": lambda data: data.sparse("wls", "significant"),
    "Calibrated": Replicate.calibrated,
    "bMIND": lambda data: data.bmind(informative=False),
    "bMIND-inf": lambda data: data.bmind(informative=True),
}
# Each table's settings and methods
TABLES = {
    "ma1": ([Setting("ma1", *size) for size in SIZES], list(METHODS)),
    "ar1": ([Setting("ar1", *size) for size in SIZES], list(METHODS)),
    "noise": (
        [Setting("ma1", *SIZES[0], noise) for noise in NOISE_LEVELS],
        ["CSNet-ols", "CSNet", "Calibrated"],
    ),
}
HEAT_MAPS = ["Bulk", "CSNet", "bMIND", "Calibrated"]
# A dense method gives a curve, and its thresholded form a point on it.
CURVES = {"d-Bulk": "Bulk", "d-CSNet": "CSNet", "bMIND": None, "bMIND-inf": None}


def draw_replicate(setting: Setting, proportions: np.ndarray, number: int) -> Replicate:
    """Each replicate has three seeds: its cohort's, its validation cohort's and its prior's."""
    first, second = (
        chain_cohort(setting.structure, setting.samples, setting.genes, seed, proportions)
        for seed in (3 * number, 3 * number + 1)
    )
    return Replicate(first, second, setting.noise)


def score_replicate(
    setting: Setting, proportions: np.ndarray, methods: list[str], number: int
) -> list[dict[str, Any]]:
    rows = []
    with single_threaded():
        data = draw_replicate(setting, proportions, number)
        truth = data.cohort.truth().correlation()
        for method in methods:
            for k, estimate in enumerate(np.broadcast_to(METHODS[method](data), truth.shape)):
                score = score_matrix(estimate, truth[k])
                labels = {**vars(setting), "method": method, "cell_type": k + 1}
                rows.append(labels | score.summary() | {"curve": np.stack([score.fpr, score.tpr])})
    return rows


def start_workers(count: int) -> Executor:
    """Spawned, since the engine's threads do not survive a fork. None warns of empty networks."""
    spawn = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(count, spawn, logging.disable, (logging.WARNING,))


def score_table(
    name: str, proportions: np.ndarray, replicates: int, calibrated: int, pool: Executor
) -> pd.DataFrame:
    """Only the first `calibrated` replicates get that estimator."""
    settings, methods = TABLES[name]
    others = [method for method in methods if method != "Calibrated"]
    chosen = [methods if number < calibrated else others for number in range(replicates)]
    rows = []
    for setting in settings:
        print(setting, file=sys.stderr)
        task = partial(score_replicate, setting, proportions)
        rows += [row for scores in pool.map(task, chosen, range(replicates)) for row in scores]
    return pd.DataFrame(rows)


def summarise(scores: pd.DataFrame) -> pd.DataFrame:
    """Means over replicates, and their standard deviations."""
    grouped = scores.groupby(KEYS, sort=False)[MEASURES]
    table = grouped.mean().join(grouped.std(), rsuffix="_sd")
    table = table[[name + suffix for name in MEASURES for suffix in ("", "_sd")]]
    return table.assign(replicates=grouped.size()).reset_index()


def beside_published(ours: pd.DataFrame, path: Path) -> pd.DataFrame:
    keys = KEYS[2:]
    theirs = pd.read_csv(path, sep="\t")[[*keys, "frobenius"]]
    table = ours.merge(theirs.rename(columns={"frobenius": "published"}), "left", on=keys)
    return table.assign(ratio=table["frobenius"] / table["published"])


def check_ratios(table: pd.DataFrame) -> bool:
    ratios = table.set_index("method").loc[CHECKED, "ratio"]
    print(f"Our {len(ratios)} errors are {ratios.min():.3f} to {ratios.max():.3f} of the paper's.")
    return bool(((ratios - 1).abs() <= TOLERANCE).all())


def draw_heat_maps(proportions: np.ndarray, path: Path) -> None:
    data = draw_replicate(Setting("ar1", *SIZES[0]), proportions, 0)
    truth = data.cohort.truth().correlation()
    panels = {"Truth": truth}
    for method in HEAT_MAPS:
        upper = np.broadcast_to(METHODS[method](data), truth.shape)
        panels[method] = upper + upper.mT + np.eye(truth.shape[1])
    figure = Figure((2.6 * len(panels) + 0.8, 5.4), layout="constrained")
    axes = figure.subplots(2, len(panels))
    for column, (name, matrices) in enumerate(panels.items()):
        for k, matrix in enumerate(matrices):
            image = axes[k, column].imshow(matrix, cmap="RdBu_r", vmin=-1, vmax=1)
            axes[k, column].set(title=f"{name}, type {k + 1}", xticks=[], yticks=[])
    figure.colorbar(image, ax=axes, shrink=0.6, label="Correlation")
    figure.savefig(path, dpi=100)


def draw_curves(scores: pd.DataFrame, path: Path) -> None:
    figure = Figure((3.2 * len(SIZES), 6.4), layout="constrained")
    axes = figure.subplots(2, len(SIZES), sharex=True, sharey=True)
    for (samples, genes, k), panel in scores.groupby(["samples", "genes", "cell_type"]):
        plot = axes[k - 1, SIZES.index((samples, genes))]
        by_method = dict(list(panel.groupby("method")))
        for dense, sparse in CURVES.items():
            curve = np.mean(list(by_method[dense]["curve"]), axis=0)
            (line,) = plot.plot(*curve, ":" if dense == "bMIND-inf" else "-", label=sparse or dense)
            if sparse:
                plot.plot(*by_method[sparse][["fpr", "tpr"]].mean(), "x", color=line.get_color())
        if "Calibrated" in by_method:
            plot.plot(*by_method["Calibrated"][["fpr", "tpr"]].mean(), "ko", label="Calibrated")
        plot.set_title(f"n = {samples}, p = {genes}, type {k}")
    axes[0, 0].legend(title="× marks the chosen λ", loc="lower right")
    figure.supxlabel("False positive rate")
    figure.supylabel("True positive rate")
    figure.savefig(path, dpi=100)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--data", type=Path, metavar="PAPERS")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--replicates", type=int, default=200)
    parser.add_argument("--calibrated-replicates", type=int, default=20)
    parser.add_argument("--workers", type=int, default=available_cores())
    options = parser.parse_args(arguments)
    options.out.mkdir(parents=True, exist_ok=True)

    # As in the paper, the proportions are drawn once and kept across replicates.
    proportions = chain_cohort("ma1", *SIZES[-1], seed=0).proportions
    if options.data:
        given = pd.read_csv(options.data / "csnet_ma1_proportions.tsv", sep="\t", index_col=0)
        proportions = given.to_numpy()
    is_reproduced = True
    for name in options.tables:
        with start_workers(options.workers) as pool:
            counts = options.replicates, options.calibrated_replicates
            scores = score_table(name, proportions, *counts, pool)
        table = summarise(scores)
        if name == "ma1":
            draw_curves(scores, options.out / "figure_2_roc.png")
            if options.data:
                table = beside_published(table, options.data / "csnet_ma1_table.tsv")
                is_reproduced = check_ratios(table)
        elif name == "ar1":
            draw_heat_maps(proportions, options.out / "figure_1_heat_maps.png")
        table.to_csv(options.out / f"table_{name}.tsv", sep="\t", index=False, float_format="%.4g")
        shown = table.loc[:, ~table.columns.str.endswith("_sd")].round(3)
        print(shown.to_string(index=False, na_rep=""), end="\n\n")
    return int(not is_reproduced)


if __name__ == "__main__":
    sys.exit(main())

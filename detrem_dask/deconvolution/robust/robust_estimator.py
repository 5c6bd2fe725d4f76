"""The robust method: the bias is learned or reused, and each sample is fitted under it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from detrem_dask.data.cell_types import CellTypes, sum_genes
from detrem_dask.data.cohort import CHUNKS
from detrem_dask.deconvolution.check_math import r_squared, subject_folds
from detrem_dask.deconvolution.deconvolver import BY_TYPE, Deconvolver, Estimate, Task
from detrem_dask.deconvolution.known_fractions import KnownFractions
from detrem_dask.deconvolution.problem import Problem
from detrem_dask.deconvolution.robust import interval_math, known_math, robust_math
from detrem_dask.deconvolution.robust.bias import bias_plan, learn_bias
from detrem_dask.deconvolution.robust.robust_math import Level, Panel, Tuning, as_shares
from detrem_dask.deconvolution.signature_math import Profiles
from detrem_dask.engine import Blocks, StagePlan
from detrem_dask.engine.storage import Arrays, Store, Variable
from detrem_dask.errors import InputError

_PAIR = ("cell_type_a", "cell_type_b")
# What --bias reuses
_LEARNED = {
    "gene_bias": Variable(("gene",), "The cohort's mean over that of the reference's mixture"),
    "marker_spread": Variable(("gene",), "Divides a marker's weight; NaN for other genes"),
    "mean_composition": Variable(("cell_type",), "Shares of RNA on the reference's platform"),
    "composition_covariance": Variable(_PAIR, "Of the mean composition's log"),
    "rna_covariance": Variable(_PAIR, "Likewise on the bulk's platform"),
    "subject_covariance": Variable(("cell_type", *_PAIR), "Of errors from a type's subjects"),
    "is_anchor": Variable(("gene",), "Whether it sets a sample's scale", "bool"),
    "rna_per_cell": Variable(("cell_type",), "On the bulk's platform"),
    "calibration_types": Variable(("measured", "cell_type"), "1 if the measure counts the type"),
    "calibration_shift": Variable(("measured",), "Of the square root of a measured fraction"),
    "calibration_slope": Variable(("measured", "gene"), "Of that root on a marker's residual"),
}


class Robust(Deconvolver):
    results: ClassVar = {
        "unexplained_share": Variable(("sample",), "Of its RNA, beyond the best samples' share"),
        **{
            f"{kind}_fraction_{end}": Variable(BY_TYPE, f"The {end} end of its 90% interval")
            for kind in ("cell", "rna")
            for end in ("lower", "upper")
        },
    }
    selects_markers = takes_shares = True
    reuses = "bias"

    def plans(self, task: Task) -> list[StagePlan]:
        plans: list[StagePlan] = [] if task.earlier else [bias_plan(task, _tuning(task))]
        if task.earlier is not None:
            _reused(task.problem, task.earlier)  # Refuses a bias that does not fit
        if task.known is not None:
            count, markers = len(task.known.positions), _tuning(task).markers
            held = count * (3 * count + 4 * markers * len(task.problem.types.names))
            held += 2 * min(count, CHUNKS["sample"]) * len(task.cohort.genes)
            plans.append(Blocks("Calibration", 0, fixed_bytes=8 * held))
        return plans

    def profiles(self, types: CellTypes, groups: np.ndarray, usual: Profiles) -> Profiles:
        """Pooled, so that a subject with one cell of a type counts for little."""
        library, cells = (types.by_subject(name).sum(axis=0) for name in ("library", "cells"))
        totals = sum_genes(types.membership @ types.stored_totals, groups, usual.abundance.shape[1])
        return replace(usual, abundance=totals / library[:, None], cell_size=library / cells)

    def prepare(self, task: Task) -> dict[str, Variable]:
        problem, earlier = task.problem, task.earlier
        learned = _learned(task) if earlier is None else _reused(problem, earlier)
        if task.known is not None:
            learned |= _calibration(task, task.known, learned)
        size_variance = np.zeros(len(problem.types.names))
        if task.options.cell_sizes is None:
            counts = map(problem.types.by_subject, ("library", "cells"))
            size_variance = interval_math.size_variance(*counts)
        variables = {name: replace(_LEARNED[name], values=learned[name]) for name in learned}
        variables["cell_size_variance"] = Variable(
            ("cell_type",), "Of its log, between subjects", values=size_variance
        )
        return variables

    def attributes(self, task: Task) -> dict[str, Any]:
        known = task.earlier.plan.attributes.get("known_samples") if task.earlier else None
        if not (known := len(task.known.positions) if task.known else known):
            return {}
        return {"known_samples": known, "cell_fractions_are_rna_fractions": False}

    def fit(self, store: Store, signature: np.ndarray, bulk: np.ndarray) -> Estimate:
        sizes = store.read("cell_size")
        learned = {name: store.read(name) for name in _LEARNED if name in store}
        panel, level = _model(signature / sizes[:, None], learned)
        shares = bulk.take(panel.genes, axis=1)
        fit, observed = robust_math.fit_panel(shares, panel, level), shares[:, panel.markers]
        factors = fit.factors * ((observed > 0).sum(axis=1, keepdims=True) >= max(2, len(sizes)))
        parts = robust_math.contributions(level.composition, panel.abundance[:, panel.markers])
        explained = r_squared(observed, factors @ parts * level.mean[panel.markers])
        unit = level.composition / sizes
        cells = uncalibrated = factors * unit
        if "calibration_shift" in store:
            slopes = learned["calibration_slope"][:, panel.genes[panel.markers]]
            calibration = known_math.Calibration(
                learned["calibration_types"], learned["calibration_shift"], slopes
            )
            moved = known_math.calibrated(cells, fit.residuals, calibration)
            cells = moved * cells.sum(axis=1, keepdims=True)
        covariance = interval_math.factor_covariance(fit, learned["subject_covariance"])
        of_cells = level.covariance + np.diag(store.read("cell_size_variance"))
        own = {"unexplained_share": fit.unexplained}
        for name, scale, of_scale in (
            ("cell_fraction", unit, of_cells),
            ("rna_fraction", unit * learned["rna_per_cell"], learned["rna_covariance"]),
        ):
            with np.errstate(invalid="ignore", divide="ignore"):  # For samples with no fit
                ends = interval_math.share_intervals(cells / unit, scale, covariance, of_scale)
            ends = interval_math.widened(as_shares(cells / unit * scale), ends, fit.unexplained)
            own[f"{name}_lower"], own[f"{name}_upper"] = ends
        return Estimate(cells, explained, robust_math.SAMPLE_FITS, True, own, uncalibrated)


def _tuning(task: Task) -> Tuning:
    """A list of markers has no genes that could serve as anchors."""
    tuning = Tuning(markers=task.options.top_markers) if task.options.top_markers else Tuning()
    has_only_markers = task.problem.coverage.is_partial or task.options.markers is not None
    return replace(tuning, anchors=0) if has_only_markers else tuning


def _model(abundance: np.ndarray, learned: Mapping[str, np.ndarray]) -> tuple[Panel, Level]:
    """The learned spreads already hold the ranks' weights. A bias of 0.1.0 lists no anchors."""
    spread, composition = learned["marker_spread"], learned["mean_composition"]
    markers, is_current = np.flatnonzero(np.isfinite(spread)), "is_anchor" in learned
    anchors = (
        np.flatnonzero(learned["is_anchor"])
        if is_current
        else robust_math.anchor_genes(abundance, Tuning.anchors)
    )
    panel = robust_math.make_panel(abundance, markers, np.ones(len(markers)), anchors)
    mean = composition @ panel.abundance * learned["gene_bias"][panel.genes]
    covariance = learned["composition_covariance"]
    return panel, Level(mean, composition, covariance, spread[markers], allows_foreign=is_current)


def _learned(task: Task) -> dict[str, np.ndarray]:
    problem, tuning = task.problem, _tuning(task)
    abundance, coverage = problem.profiles.abundance, problem.coverage
    markers, rank_weight = robust_math.weighted_markers(abundance, tuning.markers)
    anchors = robust_math.anchor_genes(abundance, tuning.anchors)
    panel = robust_math.make_panel(abundance, markers, rank_weight, anchors)
    bias, level = learn_bias(task, panel, tuning)
    composition, whole_bias = level.composition, bias
    if len(coverage.genes) > len(bias):
        whole_bias = as_shares(coverage.bulk_totals) / (composition @ coverage.abundance)
    errors = interval_math.subject_errors(_folds(problem), composition, tuning.markers)
    covariance, sensitivity = errors.inflation * level.covariance, np.eye(len(composition))
    if not coverage.is_partial:
        sensitivity = interval_math.rna_sensitivity(composition, coverage.abundance, whole_bias)
    spread = np.full(len(problem.genes), np.nan)
    spread[markers] = level.spread
    return {
        "gene_bias": bias,
        "marker_spread": spread,
        "mean_composition": composition,
        "composition_covariance": covariance,
        "rna_covariance": sensitivity @ covariance @ sensitivity.T,
        "subject_covariance": errors.covariance,
        "is_anchor": np.isin(np.arange(len(bias)), anchors),
        "rna_per_cell": problem.rna_per_cell(whole_bias),
    }


def _calibration(
    task: Task, known: KnownFractions, learned: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    problem, cohort = task.problem, task.cohort
    panel, level = _model(problem.profiles.abundance, learned)
    factors, residuals = [], []
    for rows in np.split(known.positions, range(0, len(known.positions), CHUNKS["sample"])[1:]):
        bulk = sum_genes(cohort.read(rows, slice(None)), problem.bulk_groups, len(problem.genes))
        shares = bulk[:, panel.genes] / cohort.sample_totals[rows, None]
        fit = robust_math.fit_panel(shares, panel, level)
        factors.append(fit.factors)
        residuals.append(fit.residuals)
    cells = as_shares(np.vstack(factors) * level.composition / problem.profiles.cell_size)
    markers, misfit = panel.genes[panel.markers], np.vstack(residuals)
    owner = panel.abundance[:, panel.markers].argmax(axis=0)
    calibration = known_math.fit_calibration(
        cells, known.measured, known.membership, misfit, level.spread, owner
    )
    slopes = np.zeros((len(known.membership), len(problem.genes)))
    slopes[:, markers] = calibration.slopes
    moved = known_math.calibrated(cells, misfit, calibration)
    # A type's level may be wrong through its cells' size, which leaves its RNA as it was.
    of_size = 0 if task.options.cell_sizes is not None else 0.5 if problem.sizes_known else 1
    change = (moved.mean(axis=0) + 1e-3) / (cells.mean(axis=0) + 1e-3)
    return {
        "calibration_types": known.membership,
        "calibration_shift": calibration.shift,
        "calibration_slope": slopes,
        "rna_per_cell": learned["rna_per_cell"] / change**of_size,
    }


def _folds(problem: Problem) -> Iterator[interval_math.Fold]:
    """One subject is in memory at a time. A type that only the fold has gets no weight."""
    types, pooled = problem.types, problem.profiles.abundance
    library = types.by_subject("library")
    overall = library.sum(axis=0)

    def totals(row: int) -> np.ndarray:
        stored = types.read("total", int(types.kept_subjects[row]))
        return sum_genes(stored, problem.reference_groups, len(problem.genes))

    for rows in subject_folds(len(library)):
        rest = np.delete(library, rows, axis=0).sum(axis=0)
        if not rest.any():
            continue
        others = np.maximum(pooled * overall[:, None] - sum(map(totals, rows)), 0)
        abundance = np.divide(others, rest[:, None], out=pooled.copy(), where=rest[:, None] > 0)
        divisors, weights = np.where(library > 0, library, 1)[..., None], library * (rest > 0)
        yield abundance, ((totals(row) / divisors[row], weights[row]) for row in rows)


def _reused(problem: Problem, earlier: Arrays) -> dict[str, np.ndarray]:
    if not problem.has_profiles_of(earlier):
        raise InputError(
            "--bias has another reference, or other cell types, or its types in another order. "
            "Give the same --reference, --cell-types and --merge-types as then, or leave it out."
        )
    learned = {name: earlier.read(name) for name in _LEARNED if name in earlier}
    learned["rna_per_cell"] *= problem.profiles.cell_size / earlier.read("cell_size")
    weights, genes = np.nan_to_num(1 / learned["marker_spread"]), problem.positions_in(earlier)
    learned |= {n: v[..., genes] for n, v in learned.items() if "gene" in _LEARNED[n].dims}
    if (found := weights[genes].sum() / weights.sum()) < 0.5:
        raise InputError(
            f"The cohort has only {found:.0%} of the markers of --bias, by their weight. "
            "Leave --bias out, to learn this cohort's own."
        )
    return learned

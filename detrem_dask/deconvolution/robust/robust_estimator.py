"""The robust method: the bias is learned or reused, and each sample is fitted under it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

import numpy as np

from detrem_dask.data.cell_types import CellTypes, sum_genes
from detrem_dask.deconvolution.check_math import r_squared, subject_folds
from detrem_dask.deconvolution.deconvolver import BY_TYPE, Deconvolver, Estimate, Task
from detrem_dask.deconvolution.problem import Problem
from detrem_dask.deconvolution.robust import interval_math, robust_math
from detrem_dask.deconvolution.robust.bias import bias_plan, learn_bias
from detrem_dask.deconvolution.signature_math import Profiles
from detrem_dask.engine import StagePlan
from detrem_dask.engine.storage import Arrays, Store, Variable
from detrem_dask.errors import InputError

_PAIR = ("cell_type_a", "cell_type_b")
# What --bias reuses
_LEARNED = {
    "gene_bias": Variable(("gene",), "The cohort's mean over that of the reference's mixture"),
    "marker_spread": Variable(("gene",), "Variance of relative residuals; NaN if not a marker"),
    "mean_composition": Variable(("cell_type",), "Shares of RNA on the reference's platform"),
    "composition_covariance": Variable(_PAIR, "Of the mean composition's log"),
    "rna_covariance": Variable(_PAIR, "Likewise on the bulk's platform"),
    "subject_covariance": Variable(("cell_type", *_PAIR), "Of errors from a type's subjects"),
}


class Robust(Deconvolver):
    results: ClassVar = {
        f"{kind}_fraction_{end}": Variable(BY_TYPE, f"The {end} end of its 90% interval")
        for kind in ("cell", "rna")
        for end in ("lower", "upper")
    }
    selects_markers = True
    reuses = "bias"

    def plans(self, task: Task) -> list[StagePlan]:
        if task.earlier is not None:
            _reused(task.problem, task.earlier)  # Refuses a bias that does not fit
            return []
        return [bias_plan(task.cohort, task.problem, _tuning(task))]

    def profiles(self, types: CellTypes, groups: np.ndarray, usual: Profiles) -> Profiles:
        """Pooled, so that a subject with one cell of a type counts for little."""
        library, cells = (types.by_subject(name).sum(axis=0) for name in ("library", "cells"))
        totals = sum_genes(types.membership @ types.stored_totals, groups, usual.abundance.shape[1])
        return replace(usual, abundance=totals / library[:, None], cell_size=library / cells)

    def prepare(self, task: Task) -> dict[str, Variable]:
        problem, earlier = task.problem, task.earlier
        learned = _learned(task) if earlier is None else _reused(problem, earlier)
        size_variance = np.zeros(len(problem.types.names))
        if task.options.cell_sizes is None:
            counts = map(problem.types.by_subject, ("library", "cells"))
            size_variance = interval_math.size_variance(*counts)
        variables = {name: replace(_LEARNED[name], values=learned[name]) for name in _LEARNED}
        variables["cell_size_variance"] = Variable(
            ("cell_type",), "Of its log, between subjects", values=size_variance
        )
        if earlier is None:  # Otherwise the stage carries the earlier result's over.
            rna = problem.profiles.signature @ learned["gene_bias"]
            variables["rna_per_cell"] = Variable(
                ("cell_type",), "On the bulk's platform", values=rna
            )
        return variables

    def fit(self, store: Store, signature: np.ndarray, bulk: np.ndarray) -> Estimate:
        spread, composition, sizes = map(
            store.read, ("marker_spread", "mean_composition", "cell_size")
        )
        markers = np.flatnonzero(np.isfinite(spread))
        observed, abundance = bulk[:, markers], signature[:, markers] / sizes[:, None]
        mean = composition @ abundance * store.read("gene_bias")[markers]
        parts = robust_math.contributions(composition, abundance)
        fit = robust_math.fit_deviations(observed / mean, parts, spread[markers])
        factors = fit.factors * ((observed > 0).sum(axis=1, keepdims=True) >= max(2, len(sizes)))
        cells = composition / sizes
        covariance = interval_math.factor_covariance(fit, store.read("subject_covariance"))
        of_cells = store.read("composition_covariance") + np.diag(store.read("cell_size_variance"))
        own = {}
        for name, scale, of_scale in (
            ("cell_fraction", cells, of_cells),
            ("rna_fraction", cells * store.read("rna_per_cell"), store.read("rna_covariance")),
        ):
            with np.errstate(invalid="ignore", divide="ignore"):  # For samples with no fit
                ends = interval_math.share_intervals(factors, scale, covariance, of_scale)
            own[f"{name}_lower"], own[f"{name}_upper"] = ends
        explained = r_squared(observed, factors @ parts * mean)
        return Estimate(factors * cells, explained, robust_math.SAMPLE_FITS, own=own)


def _tuning(task: Task) -> robust_math.Tuning:
    markers = task.options.top_markers
    return robust_math.Tuning(markers=markers) if markers else robust_math.Tuning()


def _learned(task: Task) -> dict[str, np.ndarray]:
    problem, tuning = task.problem, _tuning(task)
    bias = learn_bias(task.job, task.cohort, problem, tuning)
    composition = bias.level.composition
    errors = interval_math.subject_errors(_folds(problem), composition, tuning.markers)
    covariance = errors.inflation * bias.level.covariance
    sensitivity = interval_math.rna_sensitivity(
        composition, problem.profiles.abundance, bias.factors
    )
    spread = np.full(len(problem.genes), np.nan)
    spread[bias.markers] = bias.level.spread
    return {
        "gene_bias": bias.factors,
        "marker_spread": spread,
        "mean_composition": composition,
        "composition_covariance": covariance,
        "rna_covariance": sensitivity @ covariance @ sensitivity.T,
        "subject_covariance": errors.covariance,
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
            "--bias was learned against another reference or other cell types. Give the same "
            "--reference, --cell-types and --merge-types as then, or leave --bias out."
        )
    learned = {name: earlier.read(name) for name in _LEARNED}
    markers, genes = np.isfinite(learned["marker_spread"]).sum(), problem.positions_in(earlier)
    learned |= {name: learned[name][genes] for name in ("gene_bias", "marker_spread")}
    if (found := np.isfinite(learned["marker_spread"]).sum()) < markers / 2:
        raise InputError(
            f"The cohort has only {found:,} of the {markers:,} markers of --bias. "
            "Leave --bias out, to learn this cohort's own."
        )
    return learned

"""A method's accuracy on pseudobulk from subjects that are held out of the reference."""

from dataclasses import replace
from functools import partial

import numpy as np

from detrem_dask.data.cohort import Cohort, begin_cohort
from detrem_dask.data.genes import read_genes
from detrem_dask.deconvolution import check_math
from detrem_dask.deconvolution.deconvolve_options import DeconvolveCommand
from detrem_dask.deconvolution.fits import ESTIMATORS, begin_fits, finish_fits
from detrem_dask.deconvolution.problem import Problem, pose_problem
from detrem_dask.engine.job import Job
from detrem_dask.engine.storage.fingerprints import Recipe
from detrem_dask.engine.storage.store import Store, Variable
from detrem_dask.errors import InputError

_MIXTURES = 20  # In each fold
_LABEL = "Held-out subjects"


def score_held_out(
    job: Job, problem: Problem, options: DeconvolveCommand, recipe: Recipe
) -> dict[str, Variable]:
    """Of RNA fractions. Each fold's mixtures pass through the same stages as a cohort."""
    folds = _folds(problem.types.by_subject("library") > 0)
    if job.dry_run:
        print(f"{_LABEL}: {len(folds)} folds of {_MIXTURES} mixtures")
        return {}
    pairs = [_run_fold(job, problem, options, recipe, *fold) for fold in folds]
    scores = check_math.accuracy(*map(np.concatenate, zip(*pairs, strict=True)))
    return {
        f"held_out_{name}": Variable(("cell_type",), "On held-out subjects' mixtures", values=value)
        for name, value in scores.items()
    }


def _folds(has_type: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """The subjects held out, and those of them that are mixed. The rest must have every type."""
    folds = []
    for held in check_math.subject_folds(len(has_type)):
        mixed = held[has_type[held].sum(axis=1) > 1][:_MIXTURES]
        if len(mixed) and np.delete(has_type, held, axis=0).any(axis=0).all():
            folds.append((held, mixed))
    if not folds:
        raise InputError(
            "--held-out needs a subject with two cell types or more, and every type among the "
            f"other subjects. This reference has {len(has_type)} subject(s). Leave --held-out out."
        )
    return folds


def _run_fold(
    job: Job,
    problem: Problem,
    options: DeconvolveCommand,
    recipe: Recipe,
    held: np.ndarray,
    mixed: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Estimated and true RNA fractions."""
    recipe = replace(recipe, settings=recipe.settings | {"subjects": held.tolist()})
    genes = np.flatnonzero(problem.reference_groups >= 0)
    totals = (problem.types.read("total", subject)[:, genes] for subject in mixed)
    expression, truth = check_math.pseudobulk(totals, _MIXTURES // len(mixed), seed=int(held[0]))
    source = replace(recipe, kind="pseudobulk")
    cohort = Cohort(job.workspace.intermediate(source))
    begin_cohort(
        *(cohort.store, read_genes(problem.types.reference).take(genes.tolist())),
        *([str(number) for number in range(len(truth))], {"copy": 1}),
        content=source.fingerprint,
        is_integer=False,
        gene_totals=expression.sum(axis=0),
        sample_totals=expression.sum(axis=1),
    )
    job.runner.run(cohort.store, "copy", partial(_write, expression), _LABEL, here=True)
    cohort.store.seal()
    store = job.workspace.intermediate(replace(recipe, kind="trial"))
    types = replace(problem.types, held_out=tuple(held.tolist()))
    adapt = ESTIMATORS[options.method].profiles
    begin_fits(job, store, cohort, pose_problem(job, cohort, types, options, adapt), options)
    finish_fits(job, store, cohort, _LABEL)
    store.seal()
    return store.read("rna_fraction"), truth


def _write(expression: np.ndarray, store: Store, _: int) -> None:
    store.write("expression", ..., expression)

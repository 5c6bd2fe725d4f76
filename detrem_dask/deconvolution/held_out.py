"""A method's accuracy on pseudobulk from subjects that are held out of the reference."""

from dataclasses import replace

import numpy as np

from detrem_dask.data.cohort import Cohort, begin_cohort, cohort_plan
from detrem_dask.data.genes import read_genes
from detrem_dask.deconvolution import check_math
from detrem_dask.deconvolution.deconvolver import Deconvolver, Task
from detrem_dask.deconvolution.fits import fit_samples
from detrem_dask.deconvolution.problem import pose_problem
from detrem_dask.engine import Blocks, Stage
from detrem_dask.engine.storage import Recipe, Variable
from detrem_dask.errors import InputError

_MIXTURES = 20  # In each fold


def held_out_plan(task: Task) -> Blocks:
    """Refuses a reference that has no subject to hold out."""
    samples = _MIXTURES * len(_folds(task.problem.types.by_subject("library") > 0))
    genes = len(task.problem.reference_groups)
    return cohort_plan("Held-out subjects", samples, genes, "gene", 8 * _MIXTURES)


def score_held_out(estimator: Deconvolver, task: Task, recipe: Recipe) -> dict[str, Variable]:
    """Of RNA fractions. Each fold's mixtures pass through the same stages as a cohort."""
    folds = _folds(task.problem.types.by_subject("library") > 0)
    pairs = [_run_fold(estimator, task, recipe, *fold) for fold in folds]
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
    estimator: Deconvolver, task: Task, recipe: Recipe, held: np.ndarray, mixed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Estimated and true RNA fractions."""
    problem, recipe = task.problem, recipe.with_settings(subjects=held.tolist())
    genes = np.flatnonzero(problem.reference_groups >= 0)
    totals = (problem.types.read("total", subject)[:, genes] for subject in mixed)
    expression, truth = check_math.pseudobulk(totals, _MIXTURES // len(mixed), seed=int(held[0]))
    source = replace(recipe, kind="pseudobulk")
    stage = Stage(task.job, source, replace(held_out_plan(task), length=len(genes)))
    begin_cohort(
        stage,
        read_genes(problem.types.reference).take(genes.tolist()),
        [str(number) for number in range(len(truth))],
        content=source.fingerprint,
        is_integer=False,
        gene_totals=expression.sum(axis=0),
        sample_totals=expression.sum(axis=1),
    )
    stage.map_blocks(lambda block: {"expression": expression[:, block]}, here=True)
    cohort, types = Cohort(stage.seal()), replace(problem.types, held_out=tuple(held.tolist()))
    fold = Task(
        task.job,
        cohort,
        pose_problem(cohort, types, task.options, estimator.profiles),
        task.options,
    )
    store = fit_samples(estimator, fold, replace(recipe, kind="trial"), {})
    store.seal()
    return store.read("rna_fraction"), truth

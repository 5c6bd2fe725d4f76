"""`network`."""

from detrem_dask.engine import Job, open_job
from detrem_dask.engine.storage import Recipe, Store
from detrem_dask.networks.network_estimator import NetworkEstimator
from detrem_dask.networks.network_options import NetworkCommand, TileOptions
from detrem_dask.networks.tile_writer import NAME
from detrem_dask.preparation.cohort_options import GeneOptions
from detrem_dask.preparation.design import Design, load_design
from detrem_dask.preparation.normalise import Selection, normalise, select_expression
from detrem_dask.registry import MethodOptions


def network(options: NetworkCommand) -> Store | None:
    with open_job(options) as job:
        estimate_network(job, load_design(job, options), options)
    return job.result(NAME)


def estimate_network(job: Job, design: Design, options: NetworkCommand) -> None:
    """Check every input, then run the stages that are not done, and publish."""
    selection = select_expression(design, options)
    estimator: NetworkEstimator = options.entry.load()(job, design, options)
    job.produce(
        network_recipe(selection, estimator),
        NAME,
        selection.plans() + estimator.plans(selection.shape),
        lambda store: estimator.fit(store, normalise(job, selection)),
        describe=estimator.describe,
    )


def network_recipe(selection: Selection, estimator: NetworkEstimator) -> Recipe:
    options = estimator.options
    groups = MethodOptions, options.entry.options, GeneOptions, TileOptions
    recipe = Recipe.of("network", options, *groups, **selection.inputs, **estimator.inputs)
    return recipe.with_settings(**options.sheet_settings)

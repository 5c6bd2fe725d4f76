"""A cohort that is brought to a folder's results."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from detrem_dask.data.results import Results
from detrem_dask.engine import Job
from detrem_dask.networks.calibrated.panel import assess_samples
from detrem_dask.networks.factors.type_profiles import load_profile
from detrem_dask.preparation.cohort_options import CohortCommand
from detrem_dask.preparation.depth import Normalisation, choose_normalisation
from detrem_dask.preparation.design import Design, load_design
from detrem_dask.preparation.normalise import Selection, normalise


def load_cohort_design(
    job: Job, options: Any, folder: Results, proportions: Any, **changes: Any
) -> tuple[Design, Normalisation]:
    """With its normalisation, which is that of the folder's network unless one is asked for."""
    given = {n: getattr(options, n) for n in CohortCommand.model_fields if hasattr(options, n)}
    design = load_design(job, CohortCommand.parse(given | changes | {"proportions": proportions}))
    asked, network = options.normalize, folder.get("network")
    if asked == "auto" and network is not None:
        asked = network.plan.settings.get("normalize", "auto")
    return design, choose_normalisation(design.cohort, asked)


def reference_profile(job: Job, folder: Results, source: Any, design: Design) -> np.ndarray:
    """(cell_type, gene) over the cohort's genes, with zeros for those that no reference has.

    It is that of the deconvolution in `source`, or else what the network kept of one.
    """
    profile = load_profile(job, design, SimpleNamespace(reference=None, proportions=source)).T
    network = folder.get("network")
    if profile.any() or network is None or "reference_level" not in network:
        return profile
    levels = pd.DataFrame(
        network.read("reference_level"), *map(network.labels, ("cell_type", "gene"))
    )
    kept = levels.reindex(index=design.cell_types, columns=design.cohort.genes.ids).to_numpy(float)
    return np.where(np.isnan(kept).any(axis=0), 0, kept)


def likely_donors(
    job: Job, design: Design, normalisation: Normalisation, factors: np.ndarray
) -> np.ndarray:
    """A number for each sample, shared by those whose expression shows them to be one donor's."""
    any_genes = normalise(job, Selection(design, normalisation, np.arange(2)), factors)
    return assess_samples(job, any_genes, may_refit=False).samples.donor_numbers

"""Each sample's size factor, from all of the cohort's genes."""

import logging
from functools import partial
from typing import Literal

import numpy as np

from detrem_dask.data.cohort import CHUNKS, Cohort
from detrem_dask.engine.blocks import block_count, block_slice
from detrem_dask.engine.job import Job
from detrem_dask.engine.storage.fingerprints import Recipe
from detrem_dask.engine.storage.store import Store, Variable
from detrem_dask.errors import InputError
from detrem_dask.numerics.nnls import regress_nonnegative
from detrem_dask.preparation.depth_math import anchor_genes, median_ratios
from detrem_dask.preparation.design import Design

logger = logging.getLogger(__name__)

Normalisation = Literal["median", "cpm", "none"]

_LEAST_GENES = 2000


def choose_normalisation(cohort: Cohort, asked: Normalisation | Literal["auto"]) -> Normalisation:
    if asked != "auto":
        return asked
    if len(cohort.genes) >= _LEAST_GENES:
        return "median"
    if cohort.is_integer:
        raise InputError(
            f"The cohort holds counts of only {len(cohort.genes):,} genes, and sequencing depth "
            f"cannot be judged from fewer than {_LEAST_GENES:,}. Give the whole matrix and choose "
            "genes with --genes, or pass --normalize cpm or --normalize none."
        )
    logger.info("With fewer than %s genes, the values are taken as given", f"{_LEAST_GENES:,}")
    return "none"


def size_factors(job: Job, design: Design, normalisation: Normalisation) -> np.ndarray:
    """What to divide each sample by."""
    totals = design.cohort.sample_totals[design.positions]
    if normalisation == "none":
        return np.ones(len(totals))
    if normalisation == "cpm":
        return totals / 1e6
    factors = totals * _median_ratios(job, design, totals)
    factors /= np.exp(np.log(factors).mean())
    logger.info("Size factors run from %.2f to %.2f", factors.min(), factors.max())
    return factors


def _median_ratios(job: Job, design: Design, totals: np.ndarray) -> np.ndarray:
    store = job.workspace.intermediate(Recipe("depth", inputs={"design": design.fingerprint}))
    samples, genes = len(totals), len(design.cohort.genes)
    block = job.block(store, "block", CHUNKS["gene"], 3 * 8 * samples)
    chunk = job.block(store, "chunk", CHUNKS["sample"], 2 * 8 * genes)
    steps = {"profile": block_count(genes, block), "ratio": block_count(samples, chunk)}
    job.budget(
        *(store, "Size factors", f"{steps['profile']:,} gene blocks, {steps['ratio']:,} chunks"),
        memory=max(3 * 8 * samples * min(block, genes), 2 * 8 * genes * min(chunk, samples)),
        disk=8 * genes * len(design.cell_types),
    )
    store.begin(
        labels={"sample": samples, "gene": genes, "cell_type": len(design.cell_types)},
        variables={
            "position": Variable(("sample",), "In the cohort", "int64", values=design.positions),
            "total": Variable(("sample",), "Sum over genes", values=totals),
            "proportions": Variable(("sample", "cell_type"), "Given", values=design.proportions),
            "profile": Variable(
                ("cell_type", "gene"), "Share of reads", chunks={"gene": block}, compressed=False
            ),
            "ratio": Variable(("sample",), "Observed over expected", chunks={"sample": chunk}),
        },
        steps=steps,
        layout={"block": block, "chunk": chunk, "samples": samples, "genes": genes},
    )
    job.runner.run(store, "profile", partial(_fit_profiles, design.cohort), "Expected profiles")
    job.runner.run(store, "ratio", partial(_compare_chunk, design.cohort), "Size factors")
    store.seal()
    return store.read("ratio")


def _fit_profiles(cohort: Cohort, store: Store, index: int) -> None:
    genes = block_slice(index, store.layout["genes"], store.layout["block"])
    shares = cohort.read(store.read("position"), genes) / store.read("total")[:, None]
    profiles = regress_nonnegative(store.read("proportions"), shares.T)
    store.write("profile", (slice(None), genes), profiles.T)


def _compare_chunk(cohort: Cohort, store: Store, index: int) -> None:
    samples = block_slice(index, store.layout["samples"], store.layout["chunk"])
    profiles, proportions = store.read("profile"), store.read("proportions")
    anchors = anchor_genes(profiles, proportions)
    shares = cohort.read(store.read("position", samples), slice(None))[:, anchors]
    shares /= store.read("total", samples)[:, None]
    ratios = median_ratios(shares, proportions[samples] @ profiles[:, anchors])
    store.write("ratio", samples, ratios)

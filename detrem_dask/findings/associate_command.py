"""`associate`."""

import logging
from dataclasses import replace

import numpy as np

from detrem_dask.data.gene_lists import listed_genes
from detrem_dask.data.genes import gene_labels, gene_variables
from detrem_dask.engine import Blocks, Job, StagePlan, open_job
from detrem_dask.engine.storage import Arrays, Labels, Recipe, Store, Variable, files, of_values
from detrem_dask.errors import InputError
from detrem_dask.findings import trait_tests
from detrem_dask.findings.associate_options import AssociateCommand
from detrem_dask.findings.finding_tables import TABLES, table_files
from detrem_dask.findings.given_cohort import likely_donors, reference_profile
from detrem_dask.findings.listed_modules import ListedModules
from detrem_dask.findings.module_scoring import (
    follow_genes,
    score_modules,
    scoring_plans,
    shared_genes,
)
from detrem_dask.findings.study import TraitStudy, open_with_proportions
from detrem_dask.io.matching import locate_samples
from detrem_dask.networks.calibrated.panel import panel_plans
from detrem_dask.preparation.depth import depth_plans, size_factors
from detrem_dask.preparation.design import Design
from detrem_dask.preparation.gene_tests import gene_test_plans, gene_tests

logger = logging.getLogger(__name__)

NAME = "association.zarr"
_ROW_DISK, _ROW_MEMORY = 200, 350  # Bytes for a row of gene_tests.tsv, as measured
_GENE_ARRAYS = {
    "effect": "On log2 expression in the type",
    "standard_error": "Of the effect",
    "p_value": "Two-sided",
    "q_value": "Within the trait; includes the doubt about the type",
    "probability": "That the gene changes in this type",
    "share": "The type's share of the gene",
    "tissue_effect": "On log2 expression in the tissue, at equal composition",
    "tissue_standard_error": "Of that effect",
    "tissue_p_value": "Two-sided",
    "tissue_q_value": "Benjamini-Hochberg, within the trait",
}


def associate(options: AssociateCommand) -> Store | None:
    folder = open_with_proportions(options)
    with open_job(options) as job:
        tests = _Association(job, TraitStudy(job, folder, options))
        before = Store(files.join(job.out, NAME))
        had = before.plan.arrays if before.is_sealed and not job.dry_run else []
        job.produce(
            tests.recipe(), NAME, tests.plans(), tests.fill, table_files(*tests.tables), _describe
        )
    for name, (kind, sign, _) in TABLES.items():  # Tables of a replaced result go with it.
        if kind == "association" and sign in had and name not in tests.tables:
            files.remove(files.join(job.out, f"{name}.tsv"))
    return job.result(NAME)


class _Association:
    def __init__(self, job: Job, study: TraitStudy) -> None:
        self.job, self.study, options = job, study, study.options
        self.genes, self.profile = np.empty(0, int), np.empty((0, 0))
        if options.bulk and (design := study.design):
            self.genes = listed_genes(options.genes, options, design.cohort.genes, "the cohort")
            self.profile = reference_profile(job, study.folder, options.folder, design)
        wanted = {
            "proportion_tests": study.rna.shape[1] > 1,
            "module_tests": study.modules,
            "module_covariates": study.recorded,
            "gene_tests": options.bulk,
        }
        self.tables = [name for name, is_made in wanted.items() if is_made]
        if not self.tables:
            raise InputError(f"{study.folder.name} has no cell types and no modules. Give --bulk.")

    def recipe(self) -> Recipe:
        study, design, modules = self.study, self.study.design, self.study.modules
        settings = {name: getattr(study.options, name) for name in ("trait", "adjust", "donor_key")}
        inputs = {
            "proportions": of_values(study.samples, list(study.rna), study.rna, study.shown),
            "samples": of_values(*(own.fingerprint for own in (*study.traits, *study.recorded))),
            "network": modules.network.store.content_fingerprint if modules else None,
            "cohort": design.fingerprint if design else None,
            "genes": of_values(self.genes, self.profile),
        }
        settings["normalize"] = (
            study.normalisation if len(self.genes) or study.lacks_scores else None
        )
        return Recipe("association", settings, inputs)

    def plans(self) -> list[StagePlan]:
        if (study := self.study).design is None:
            return []
        shape = study.design.shape(len(self.genes))
        plans: list[StagePlan] = [*depth_plans(shape)] * (study.normalisation == "median")
        plans += () if study.knows_donors else panel_plans(shape)
        if study.modules and study.lacks_scores:
            genes = len(study.modules.network.genes)
            plans += scoring_plans(replace(shape, genes=genes), len(study.modules))
        for trait in study.traits if len(self.genes) else ():
            plans += gene_test_plans(shape, len(trait.term_names))
        if len(self.genes):
            rows = shape.genes * shape.types * len(trait_tests.term_names(study.traits))
            plans.append(Blocks("Gene table", _ROW_DISK * rows, fixed_bytes=_ROW_MEMORY * rows))
        return plans

    def fill(self, store: Store) -> None:
        job, study, design, factors = self.job, self.study, self.study.design, np.empty(0)
        if design:
            factors = size_factors(job, design, study.normalisation)
        if design and not study.knows_donors:
            study.use_donors(
                likely_donors(job, design, study.normalisation, factors), design.samples
            )
        labels: dict[str, Labels] = {
            "term": trait_tests.term_names(study.traits),
            "trait": [trait.name for trait in study.traits],
            "sample": study.samples,
            "cell_type": list(study.rna),
        }
        variables = trait_tests.trait_variables(study.traits, len(study.samples))
        if "proportion_tests" in self.tables:
            shares = study.rna.to_numpy(), study.shown.to_numpy()
            variables |= trait_tests.proportion_variables(study.traits, *shares)
        if study.modules:
            labels |= study.modules.labels()
            variables |= study.modules.variables() | self._module_tests(study.modules, factors)
        if design and len(self.genes):
            genes = design.cohort.genes.take(self.genes)
            labels |= gene_labels(genes)
            variables |= gene_variables(genes) | self._gene_tests(design, factors)
        store.begin(labels, variables, attributes={"proportion_name": study.share_name})

    def _module_tests(self, modules: ListedModules, factors: np.ndarray) -> dict[str, Variable]:
        study, design = self.study, self.study.design
        if (scores := modules.stored("module_score")) is not None:
            scores = study.aligned(scores.T, modules.network.store.labels("sample"))
        else:
            assert design is not None
            genes = shared_genes(modules.network.genes, design.cohort.genes)
            followed = follow_genes(self.job, design, factors, None, genes)
            scores = score_modules(self.job, modules, followed, design.shape(len(genes[0])))
            scores = study.aligned(scores, design.samples)
        # A trait that was taken out of the scores is given as its own covariate, and is not tested.
        traits = [
            replace(own, covariates=own.terms) if own.name in study.removed else own
            for own in study.traits
        ]
        variables = trait_tests.module_variables(traits, scores, study.rna.to_numpy())
        if study.recorded:
            variables |= trait_tests.covariate_variables(study.recorded, scores)
        return variables

    def _gene_tests(self, design: Design, factors: np.ndarray) -> dict[str, Variable]:
        places = locate_samples(self.study.samples, design.samples)
        tests = [
            gene_tests(self.job, design, factors, trait.among(places), self.genes, self.profile)
            for trait in self.study.traits
        ]
        counts = [test["hidden_factors"] for test in tests]
        is_known = self.profile[:, self.genes].any(axis=0)
        variables = {
            "hidden_factors": Variable(("trait",), "Allowed for", "int64", values=counts),
            "in_reference": Variable(("gene",), "Whether it has the gene", "bool", values=is_known),
        }
        for name, text in _GENE_ARRAYS.items():
            dims = ("term", "gene") if name.startswith("tissue") else ("term", "cell_type", "gene")
            dtype = "float64" if name.endswith("value") else "float32"
            values = np.concatenate([test.pop(name) for test in tests])
            variables[f"gene_{name}"] = Variable(dims, text, dtype, {"term": 1}, values)
        return variables


def _describe(store: Arrays) -> None:
    kinds = {"proportion": "proportions", "module": "modules", "gene": "genes in a type"}
    found = {
        text: store.read(f"{k}_q_value") for k, text in kinds.items() if f"{k}_q_value" in store
    }
    for t, term in enumerate(store.labels("term")):
        if "modules" in found and np.isnan(found["modules"][t]).all():
            logger.warning(
                f"No module could be tested for {term!r}: in the network's samples it is absent, "
                "or confounded with the proportions or the covariates."
            )
        counts = ", ".join(f"{text} {(q[t] < 0.05).sum():,}" for text, q in found.items())
        logger.info(f"Findings for {term} at q < 0.05: {counts}.")

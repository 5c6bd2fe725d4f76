"""The methods, as a paper would state them: only what was really done, and whom to cite."""

from collections.abc import Iterator

from detrem_dask.data.results import Results
from detrem_dask.deconvolution.deconvolve_options import DECONVOLUTION_METHODS
from detrem_dask.engine.storage import Arrays
from detrem_dask.networks.csnet.csnet_options import CSNET_PAPER
from detrem_dask.networks.modules.module_table import has_learned_modules
from detrem_dask.networks.network_options import NETWORK_METHODS
from detrem_dask.report.elements import Section, Text, counted, listed
from detrem_dask.report.findings_section import KINDS
from detrem_dask.report.provenance import RESULT_NAMES, other_proportions, reference_cells

# Of the results that have no entry in a registry
_REFERENCES = {
    **CSNET_PAPER,
    "bMIND": "Bayesian estimation of cell type-specific gene expression with prior derived from "
    "single-cell data. Wang et al., Genome Research, 2021.",
    "Leiden": "From Louvain to Leiden: guaranteeing well-connected communities. Traag et al., "
    "Scientific Reports, 2019. doi:10.1038/s41598-019-41695-z",
    "WGCNA": "WGCNA: an R package for weighted correlation network analysis. Langfelder and "
    "Horvath, BMC Bioinformatics, 2008. doi:10.1186/1471-2105-9-559",
    "sandwich": "Bias reduction in standard errors for linear regression with multi-stage samples. "
    "Bell and McCaffrey, Survey Methodology, 2002.",
    "CATE": "Confounder adjustment in multiple hypothesis testing. Wang et al., Annals of "
    "Statistics, 2017.",
}
_PROFILES = (
    "Co-expression was estimated as the thresholded correlation of each cell type’s expression "
    "profiles, as in the CSNet paper {CSNet}."
)
_LEIDEN = "Modules were found by recursive Leiden clustering {Leiden}."
_HEAT_MAPS = "Genes in heat maps were ordered by topological overlap, as in WGCNA {WGCNA}."
_OTHERS = {
    "comparison": "Co-expression in each cell type was compared between groups on the regression "
    "of CSNet {CSNet}, and differences were called at a false discovery rate of {fdr}.",
    "expression": "Each sample’s expression in each cell type was estimated with the model of "
    "bMIND {bMIND}.",
    "sensitivity": "Each edge’s stability was measured under perturbed proportions.",
    "enrichment": "Modules were tested for overlap with {sets} by Fisher’s exact test, against the "
    "genes that were estimable in their cell type. A set’s edges in each type were compared with "
    "those of random sets matched for expression and for the type’s share of it. q-values are "
    "Benjamini and Hochberg’s.",
    "replication": "In a second cohort of {samples}, a module’s preservation was measured as the "
    "signed mean correlation of its hubs, after composition was removed, against matched random "
    "sets.",
}
_NORMALISED = {
    "median": "was normalised by size factors, each the median ratio of a sample to its expected "
    "mixture of cell types",
    "cpm": "was normalised to counts per million",
    "none": "was taken as given, without normalisation",
}
_REGISTRIES = {"deconvolution": DECONVOLUTION_METHODS, "network": NETWORK_METHODS}


class _Citing(dict):
    """Fills a sentence's braces, and numbers each reference as it first appears."""

    def __init__(self) -> None:
        self.cited: list[str] = []
        self.references = dict(_REFERENCES)

    def __missing__(self, name: str) -> str:
        if name not in self.cited:
            self.cited.append(name)
        return f"[{self.cited.index(name) + 1}]"


def methods_section(folder: Results, findings: dict[str, Arrays]) -> Section:
    """`findings` are those of the folder's that are current."""
    words = _Citing()
    sentences: list[str] = []
    stores = {kind: store for kind, store in folder.stores.items() if kind not in KINDS} | findings
    for kind, store in stores.items():
        sentences += _preparation(kind, store)
        sentences += (
            _association(store, words) if kind == "association" else [_method(kind, store, words)]
        )
        if kind == "deconvolution":
            sentences += reference_cells(folder)
        if kind == "network":
            if not has_learned_modules(folder.network()):
                sentences.append(_LEIDEN.format_map(words))
            elif "reference_level" in store:
                sentences.append("The reference informed each type’s share of each gene.")
            else:
                sentences.append("Each type’s share of each gene was learned without a reference.")
            sentences.append(_HEAT_MAPS.format_map(words))
    sentences += other_proportions(folder)
    versions = sorted({store.plan.package_version for store in stores.values()})
    sentences.append(f"The analysis used detrem-dask {listed(versions)}.")
    references = (Text(f"[{n}] {words.references[name]}") for n, name in enumerate(words.cited, 1))
    return Section("Methods", [Text(" ".join(filter(None, sentences))), *references])


def _method(kind: str, store: Arrays, words: _Citing) -> str:
    words.update(settings := store.plan.settings)
    for name, axis, noun in (("sets", "gene_set", "gene set"), ("samples", "sample", "sample")):
        if kind in KINDS and axis in store:
            words[name] = counted(store.shape(axis)[0], noun)
    if entry := _REGISTRIES.get(kind, {}).get(settings.get("method", "")):
        words.references |= entry.citations
        text = entry.paragraph if isinstance(entry.paragraph, str) else entry.paragraph(store.plan)
    elif settings.get("method") in ("bmind", "single-cell"):
        text = _PROFILES
    else:
        text = _OTHERS.get(kind, "") if settings else ""
    return text.format_map(words)


def _preparation(kind: str, store: Arrays) -> Iterator[str]:
    """Normalisation, filters, covariates and donors, as far as the store records them."""
    settings, done = store.plan.settings, store.plan.attributes
    steps = list(
        filter(None, [_NORMALISED.get(done.get("normalisation", settings.get("normalize", "")))])
    )
    if (covariates := settings.get("adjust")) and kind != "association":
        steps.append(f"was adjusted for {listed(covariates)}")
    if steps:
        name = RESULT_NAMES.get(kind, kind).lower()
        yield f"For the {name}, expression {', and '.join(steps)}."
    filters = []
    if (given := done.get("listed_genes", 0)) < done.get("cohort_genes", 0):
        filters.append(f"in a list of {given:,}")
    if settings.get("min_expression") is not None or settings.get("min_samples"):
        least = f"{settings['min_samples']:,}" if settings.get("min_samples") else "half of the"
        filters.append(f"above {settings.get('min_expression') or 0:g} in at least {least} samples")
    if top := settings.get("top_genes"):
        filters.append(f"among the {top:,} most variable")
    if filters or "cohort_genes" in done:
        used, total = store.shape("gene")[0], done.get("cohort_genes")
        among = f" of the cohort’s {total:,}" if total else ""
        yield f"{used:,}{among} genes were used{f': those {listed(filters)}' if filters else ''}."
    if donors := settings.get("donor_key"):
        yield f"Samples that share a value of “{donors}” were treated as one donor’s."
    elif done.get("donors", 0) < done.get("samples", 0) and "donors" in done:
        yield f"Samples that were very alike counted as one donor’s, which left {done['donors']:,}."
    if done.get("refitted"):
        yield "For this step only, the proportions were refitted to the cohort’s own markers."


def _association(store: Arrays, words: _Citing) -> Iterator[str]:
    adjust = store.plan.settings.get("adjust")
    yield (
        f"Linear models tested {listed(store.labels('trait'))}"
        f"{f', allowing for {listed(adjust)}' if adjust else ''}. The larger of the p-values from "
        f"the ordinary and the donor-level sandwich standard error {words['sandwich']} was used."
    )
    if "proportion_effect" in store:
        yield "Each proportion was tested as its log ratio to the types that did not change."
    if "module_effect" in store:
        yield "Module scores were tested with the proportions as covariates."
    if "hidden_factors" in store:
        counts = listed(
            [str(count) for count in sorted(set(store.read("hidden_factors").tolist()))]
        )
        shares = (
            "the reference and the cohort" if store.read("in_reference").any() else "the cohort"
        )
        yield (
            f"Genes were tested with {counts} hidden factors {words['CATE']}, and each change was "
            f"assigned to cell types by empirical Bayes, from their shares of the gene in {shares}."
        )
    yield "q-values were computed within each trait and kind of test."

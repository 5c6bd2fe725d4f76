"""Score the robust method beside the others, on public data and on simulations.

    python scripts/validate_deconvolution.py --data FOLDER --out DIR [--tables real tuning ...]

FOLDER holds the data that docs/validation/proportions.md lists.
Finished fits stay in DIR and are reused, so give
a new DIR after a change to a method.
"""

import argparse
import itertools
import logging
import sys
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import anndata
import numpy as np
import pandas as pd
import xarray as xr

import detrem_dask
from detrem_dask.data.cell_types import sum_genes
from detrem_dask.deconvolution.robust import level_math, robust_math
from detrem_dask.deconvolution.robust.robust_math import as_shares
from detrem_dask.evaluation.proportion_scores import MEAN, POOLED, score_proportions
from detrem_dask.simulate.mixtures import mixtures
from detrem_dask.simulate.truth_store import COHORT, TRUTH
from detrem_dask.simulate.type_means import GAMMA_BIASES, TypeMeans, gamma_bias

HAO, KANG, BRAIN = "blood/reference_hao.h5ad", "blood/reference_kang.h5ad", "brain/reference.h5ad"
NUCLEI = "brain/nuclei_pseudobulk.h5ad"
METHODS: dict[str, dict[str, Any]] = {
    **{name: {"method": name} for name in ("nnls", "music", "scdc", "svr", "detrem", "robust")},
    **{f"music_{name}": {"method": "music", "variant": name} for name in ("c", "n", "cn")},
}
COMPARED = ("music", "detrem", "robust")
SLOW = ("svr", "music_n", "music_cn")  # The variants often run to their 1,001 fits.
GRID = {
    "markers": (120, 240, 480),
    "anchors": (1000, 2000, 4000),
    "prior": (1, 3, 10),
}
KNOWN_SAMPLES, KNOWN_DRAWS = 3, 20
READS = 10_000_000


@dataclass(frozen=True)
class Pair:
    cohort: str
    prefix: str  # Of its bulk and truth files
    reference: str


PAIRS = {
    "Finotello, Hao": Pair("Finotello", "blood/finotello_", HAO),
    "Finotello, Kang": Pair("Finotello", "blood/finotello_", KANG),
    "Hoek, Hao": Pair("Hoek", "blood/hoek_", HAO),
    "Hoek, Kang": Pair("Hoek", "blood/hoek_", KANG),
    "Retina": Pair("Retina", "retina/", "retina/signature.tsv.gz"),
    "Cell lines": Pair("Cell lines", "cell_lines/", "cell_lines/reference.h5ad"),
}


@dataclass(frozen=True)
class Study:
    data: Path
    out: Path
    samples: int  # In each of the paper's simulations
    slow_samples: int  # Of those, for the slow methods

    def store(self, make: Callable[..., xr.Dataset], name: str) -> Path:
        location = self.out / "stores" / f"{name}.zarr"
        make(self.data / name, out=location)
        return location

    def fit(self, name: str, bulk: Any, reference: Any, method: str, **options: Any) -> xr.Dataset:
        print(f"{name}: {method}", file=sys.stderr)
        out = self.out / "fits" / name / method
        return detrem_dask.deconvolve(bulk, reference, out=out, **METHODS[method], **options).load()

    def fit_pair(self, name: str, method: str, variant: str = "", **options: Any) -> xr.Dataset:
        return self.fit(name + variant, self.bulk(name), self.reference(name), method, **options)

    def reference(self, name: str) -> Path:
        return self.store(detrem_dask.reference, PAIRS[name].reference)

    def bulk(self, name: str) -> Path:
        return self.store(detrem_dask.ingest, f"{PAIRS[name].prefix}bulk.tsv.gz")

    def truth(self, name: str) -> pd.DataFrame:
        return pd.read_csv(self.data / f"{PAIRS[name].prefix}truth.csv", index_col=0)


def scored(estimate: pd.DataFrame, truth: pd.DataFrame) -> pd.DataFrame:
    """Each side is rescaled over the types that they share. Hoek's T is CD4T + CD8T."""
    if "T" in truth and "T" not in estimate:
        estimate = estimate.assign(T=estimate["CD4T"] + estimate["CD8T"])
    types = [name for name in truth if name in estimate]
    sides = (as_shares(table.loc[truth.index, types].to_numpy()) for table in (estimate, truth))
    return score_proportions(*sides, types)


def rmse(estimate: pd.DataFrame, truth: pd.DataFrame) -> float:
    return scored(estimate, truth).loc[POOLED, "rmse"]


def coverage(fit: xr.Dataset, kind: str, truth: pd.DataFrame) -> dict[str, float]:
    """Over the types that have both an interval and a truth, which is rescaled to the fit's."""
    lower, upper = (fit[f"{kind}_fraction_{end}"].to_pandas() for end in ("lower", "upper"))
    modelled = truth[[name for name in truth if name in lower or name == "T"]]
    truth = modelled.div(modelled.sum(axis=1), axis=0).drop(columns="T", errors="ignore")
    lower, upper = (ends.loc[truth.index, truth.columns] for ends in (lower, upper))
    holds = (lower <= truth) & (truth <= upper)
    return {"coverage": holds.to_numpy().mean(), "width": (upper - lower).to_numpy().mean()}


def geometric_mean(values: Any) -> Any:
    return np.exp(np.log(values).mean(axis=0))


def real(study: Study) -> pd.DataFrame:
    """Cell fractions against measured ones: RMSE, its ratio to DeTREM's, mean r, and intervals."""
    rows = {}
    for name in PAIRS:
        truth = study.truth(name)
        fits = {method: study.fit_pair(name, method) for method in (*COMPARED, "scdc", "svr")}
        scores = {m: scored(fit["cell_fraction"].to_pandas(), truth) for m, fit in fits.items()}
        types = scores["robust"].index.drop([MEAN, POOLED])
        even = pd.DataFrame(1.0, truth.index, types)
        row = {"1/K": rmse(even, truth)}
        row |= {method: score.loc[POOLED, "rmse"] for method, score in scores.items()}
        row["ratio"] = row["robust"] / row["detrem"]
        row["ratio alone"] = rmse(fitted_alone(study, name), truth) / row["detrem"]
        row |= {f"r {m}": scores[m].loc[MEAN, "pearson"] for m in ("detrem", "robust")}
        row["unexplained"] = float(fits["robust"]["unexplained_share"].mean())
        rows[name] = row | coverage(fits["robust"], "cell", truth)
    table = pd.DataFrame(rows).T
    table.loc["Mean"] = {**table.mean(), **geometric_mean(table.filter(like="ratio"))}
    return table


def fitted_alone(study: Study, name: str) -> pd.DataFrame:
    """Robust's cell fractions when each sample is a cohort of its own."""
    bulk = detrem_dask.open_store(study.bulk(name))["expression"].to_pandas()
    reference = study.reference(name)
    fits = (study.fit(f"{name}/{s}", bulk.loc[[s]].T, reference, "robust") for s in bulk.index)
    return pd.concat(fit["cell_fraction"].to_pandas() for fit in fits)


def tuning(study: Study) -> pd.DataFrame:
    """Robust's RMSE over DeTREM's, at the grid's best constants for the other three cohorts."""
    points = itertools.product(*GRID.values())
    grid = [robust_math.Tuning(**dict(zip(GRID, point, strict=True))) for point in points]
    ratios = pd.DataFrame({name: list(tuned_ratios(study, name, grid)) for name in PAIRS})
    rows = {}
    for name, pair in PAIRS.items():
        others = [other for other in PAIRS if PAIRS[other].cohort != pair.cohort]
        best = geometric_mean(ratios[others].T).idxmin()
        rows[name] = {**asdict(grid[best]), "ratio": ratios.loc[best, name]}
    ratios["Geometric mean"] = geometric_mean(ratios.T)
    rows["Geometric mean"] = {"ratio": geometric_mean([row["ratio"] for row in rows.values()])}
    over_grid = {"best": ratios.min(), "typical": geometric_mean(ratios), "worst": ratios.max()}
    return pd.DataFrame(rows).T.assign(**over_grid)


def tuned_ratios(study: Study, name: str, grid: list[robust_math.Tuning]) -> Iterator[float]:
    """The constants are not options, so this calls the mathematics itself."""
    fit, truth = study.fit_pair(name, "robust"), study.truth(name)
    baseline = rmse(study.fit_pair(name, "detrem")["cell_fraction"].to_pandas(), truth)
    bulk = detrem_dask.open_store(study.bulk(name))["expression"].to_numpy().astype(float)
    shares = sum_genes(as_shares(bulk), fit["gene_position"].to_numpy(), fit.sizes["gene"])
    sizes = fit["cell_size"].to_numpy()
    abundance = fit["signature"].to_numpy() / sizes[:, None]
    for constants in grid:
        markers = robust_math.weighted_markers(abundance, constants.markers)
        anchors = robust_math.anchor_genes(abundance, constants.anchors)
        panel = robust_math.make_panel(abundance, *markers, anchors)
        own = shares[:, panel.genes]
        level = level_math.first_level(own.mean(axis=0), panel, sizes, constants)
        for _ in range(level_math.ROUNDS):
            sums = level_math.sample_sums(own, panel, level)
            level = level_math.next_level(level, sums, panel, sizes, constants)
        cells = robust_math.fit_panel(own, panel, level).factors * level.composition / sizes
        yield rmse(fit["cell_fraction"].copy(data=cells).to_pandas(), truth) / baseline


def missing(study: Study) -> pd.DataFrame:
    """The unexplained share with each cell line left out of the reference, and in tumours."""
    truth, rows = study.truth("Cell lines"), {}
    for line in truth:
        others = truth.drop(columns=line)
        fit = study.fit_pair("Cell lines", "robust", f" without {line}", cell_types=list(others))
        share, cells = fit["unexplained_share"].to_pandas(), fit["cell_fraction"].to_pandas()
        rows[f"Without {line}"] = {
            "r": share.corr(truth[line]),
            "slope": share.cov(truth[line]) / truth[line].var(),
            "rmse": rmse(cells, others[truth[line] < 1]),
        }
    truth = pd.read_csv(study.data / "tumour/truth.csv", index_col=0)
    bulk = study.store(detrem_dask.ingest, "tumour/bulk.tsv.gz")
    fit = study.fit("Tumour", bulk, study.store(detrem_dask.reference, HAO), "robust")
    for sample, cancer in truth["Cancer_cells"].items():
        own = fit.sel(sample=sample)
        rows[str(sample)] = {
            "cancer": cancer,
            **{name: float(own[name]) for name in ("unexplained_share", "outlier")},
            "rmse": rmse(fit["cell_fraction"].to_pandas(), truth.loc[[sample]]),
        }
    return pd.DataFrame(rows).T


def together(study: Study) -> pd.DataFrame:
    """RMSE with Hao and Kang as references, each alone and both together."""
    rows = {}
    for cohort in ("Finotello", "Hoek"):
        names = [f"{cohort}, Hao", f"{cohort}, Kang"]
        both = study.fit(cohort, study.bulk(names[0]), list(map(study.reference, names)), "robust")
        fits = [*(study.fit_pair(name, "robust") for name in names), both]
        errors = [rmse(fit["cell_fraction"].to_pandas(), study.truth(names[0])) for fit in fits]
        rows[cohort] = [*errors, float(both["reference_weight"][0])]
    return pd.DataFrame(rows, ["Hao", "Kang", "both", "weight of Hao"]).T


def known(study: Study) -> pd.DataFrame:
    """The other samples' RMSE without and with three known ones, over random choices of those."""
    generator, rows = np.random.default_rng(0), {}
    for name in PAIRS:
        truth, plain, errors = study.truth(name), study.fit_pair(name, "robust"), []
        for draw in range(KNOWN_DRAWS):
            given = truth.sample(KNOWN_SAMPLES, random_state=generator)
            table = given.rename(columns={"T": "CD4T+CD8T"})
            fit = study.fit_pair(name, "robust", f" known {draw}", known_fractions=table)
            others = truth.drop(given.index)
            errors.append([rmse(f["cell_fraction"].to_pandas(), others) for f in (plain, fit)])
        rows[name] = np.mean(errors, axis=0)
    table = pd.DataFrame(rows, ["without", "with"]).T
    table.loc["Mean"] = table.mean()
    return table.assign(cut=1 - table["with"] / table["without"])


def paper(study: Study) -> pd.DataFrame:
    """Mean per-type CCC of RNA fractions in the DeTREM paper's simulation, under each bias."""
    reference = study.store(detrem_dask.reference, BRAIN)
    biases: dict[str, dict[str, Any]] = {name: {"bias": name} for name in GAMMA_BIASES}
    biases["cohort"] = {"bias_cohort": study.store(detrem_dask.ingest, "brain/cohort.tsv.gz")}
    columns: dict[str, dict[str, float]] = {}
    for seed, (bias, settings) in enumerate(biases.items(), start=1):
        folder = study.out / "simulated" / bias
        detrem_dask.simulate_bulk(
            folder, reference=reference, sample_count=study.samples, seed=seed, **settings
        )
        truth = detrem_dask.open_store(folder / TRUTH)["rna_fraction"].to_pandas()
        few = detrem_dask.open_store(folder / COHORT)["expression"][: study.slow_samples]
        for method in METHODS:
            bulk = few.to_pandas().T if method in SLOW else folder / COHORT
            found = study.fit(bias, bulk, reference, method)["rna_fraction"].to_pandas()
            ccc = scored(found, truth.loc[found.index]).loc[MEAN, "ccc"]
            columns.setdefault(bias, {})[method] = ccc
    table = pd.DataFrame(columns)
    return table.assign(mean=table.mean(axis=1))


def purified(study: Study) -> pd.DataFrame:
    """RMSE of RNA fractions in mixtures that each take one purified sample of every type."""
    samples = pd.read_csv(study.data / "brain/purified.tsv.gz", sep="\t", index_col=0)
    reference = study.store(detrem_dask.reference, BRAIN)
    types = ["neuron", "astrocyte", "oligodendrocyte", "microglia", "endothelial"]
    generator, rows = np.random.default_rng(0), {}
    designs = {
        "Uniform on the simplex": generator.dirichlet(np.ones(len(types)), 200),
        "Cortex": mixtures(TypeMeans([], types, np.empty(0)), 200, seed=0).proportions,
    }
    for (design, fractions), count in itertools.product(designs.items(), (200, 10)):
        bulk = np.zeros((count, len(samples)))
        for weights, name in zip(fractions[:count].T, types, strict=True):
            choices = as_shares(samples.filter(like=name).to_numpy().T)
            bulk += 1e6 * weights[:, None] * generator.choice(choices, count)
        bulk_table, truth = labelled(bulk, samples.index).T, labelled(fractions[:count], types)
        name = f"{design}, {count} samples"
        fits = {method: study.fit(name, bulk_table, reference, method) for method in COMPARED}
        rows[name] = {m: rmse(fit["rna_fraction"].to_pandas(), truth) for m, fit in fits.items()}
        rows[name] |= coverage(fits["robust"], "rna", truth)
    return pd.DataFrame(rows).T


def intervals(study: Study) -> pd.DataFrame:
    """The 90% intervals, on biased mixtures of subjects that are held out of the reference."""
    synthetic = study.out / "synthetic.h5ad"
    detrem_dask.simulate_reference(synthetic, subject_count=16, cell_count=8000)
    sources = {"Hao": HAO, "Kang": KANG, "Cortex cells": BRAIN, "Cortex nuclei": NUCLEI}
    rows = {}
    for name, source in {**sources, "Synthetic": synthetic.resolve()}.items():
        summary = detrem_dask.reference(study.data / source)
        trials = itertools.product(GAMMA_BIASES, (100, 30, 10, 3))
        rows[name] = pd.DataFrame(
            held_out_trial(study, name, summary, bias, samples, seed)
            for seed, (bias, samples) in enumerate(trials)
        ).mean()
    table = pd.DataFrame(rows).T
    table.loc["Mean"] = table.mean()
    return table


def held_out_trial(
    study: Study, name: str, summary: xr.Dataset, bias: str, samples: int, seed: int
) -> dict[str, float]:
    """Half of the subjects are the reference. Samples take their cells from the others."""
    generator = np.random.default_rng(seed)
    totals, cells = summary["total"].to_numpy(), summary["cells"].to_numpy()
    genes, types = (list(summary[axis].to_numpy()) for axis in ("gene", "cell_type"))
    splits = (generator.permutation(len(cells)) < len(cells) // 2 for _ in range(1000))
    held = next(s for s in splits if min(*cells[s].sum(axis=0), *cells[~s].sum(axis=0)) > 2)
    kept = (cells > 0) & ~held[:, None]
    subject, cell_type = np.nonzero(kept)
    rows = {"subject": subject, "cell_type": np.array(types)[cell_type], "n_cells": cells[kept]}
    reference = anndata.AnnData(totals[kept], pd.DataFrame(rows).rename(index=str))
    reference.var_names = genes

    typical = generator.dirichlet(np.full(len(types), 2))
    fractions = generator.dirichlet(20 * typical + 0.3, samples)
    factors = gamma_bias(bias, len(genes), seed)
    by_gene, by_type = np.zeros((samples, len(genes))), np.zeros_like(fractions)
    donors = generator.choice(np.flatnonzero(held), samples)
    for k in range(len(types)):
        # Where a sample's donor lacks the type, another held-out subject stands in.
        others = generator.choice(len(cells), samples, p=as_shares(cells[:, k] * held))
        own = np.where(cells[donors, k] > 0, donors, others)
        reads = totals[own, k] * factors * (fractions[:, k] / cells[own, k])[:, None]
        by_gene, by_type[:, k] = by_gene + reads, reads.sum(axis=1)
    bulk = labelled(generator.poisson(READS * as_shares(by_gene)), genes).T
    fit = study.fit(f"{name} {seed}", bulk, reference, "robust")
    return {
        f"{kind} {measure}": value
        for kind, truth in (("rna", by_type), ("cell", fractions))
        for measure, value in coverage(fit, kind, labelled(truth, types)).items()
    }


def labelled(values: np.ndarray, columns: Any) -> pd.DataFrame:
    return pd.DataFrame(values, [f"sample_{i}" for i in range(len(values))], columns)


TABLES = {
    table.__name__: table
    for table in (real, tuning, missing, together, known, paper, purified, intervals)
}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--samples", type=int, default=1000, help="in the paper's simulation")
    parser.add_argument("--slow-samples", type=int, default=1000, help=f"of those, for {SLOW}")
    options = parser.parse_args(arguments)
    study = Study(options.data, options.out, options.samples, options.slow_samples)
    for name in options.tables:
        table = TABLES[name](study).round(3)
        table.to_csv(options.out / f"{name}.tsv", sep="\t")
        print(f"\n{TABLES[name].__doc__}\n{table.to_string(na_rep='')}", flush=True)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    main()

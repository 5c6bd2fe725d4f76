"""Measure the calibrated estimator and `compare` against known truth and on real data.

    python scripts/validate_networks.py --data BRAIN [--tables accuracy ...] [--seeds 10]

BRAIN holds reference.h5ad (Darmanis et al. 2015), and for the real tables also cohort.tsv.gz and
cohort_samples.csv (GSE80655). Every figure comes from the public API. Tables are Markdown, with
means over seeds. Seeds below 2,000 were used in development, so the default starts there.
"""

import argparse
import logging
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import detrem_dask
from detrem_dask.evaluation.network_scores import score_matrix
from detrem_dask.simulate.chains import chain_cohort
from detrem_dask.simulate.realistic import RealisticCohort, realistic_cohort
from detrem_dask.simulate.simulated_cohort import SimulatedCohort
from detrem_dask.simulate.streams import stream
from detrem_dask.simulate.type_means import (
    TypeMeans,
    gamma_bias,
    numbered,
    pooled_profiles,
    synthetic_profiles,
)

GENES, SAMPLES, FDR = 400, 600, 0.05
COHORT_GENES = 3000  # Of a cohort that is deconvolved; its network still has GENES
MARKER_GENES, MARKER_CORRELATION = 30, 0.97
DONOR_COLUMNS = ["gender", "age_at_death", "Brain_pH", "post-mortem_interval"]
HARD_CASES: dict[str, dict[str, Any]] = {
    "heavy tails": {"heavy_tails": True},
    "12 outlier samples": {"outlier_samples": 12},
    "10 pure samples": {"pure_samples": 10},
}
POWER = ["tpr", "false_share"]

Row = tuple[tuple[Any, ...], dict[str, float]]  # Its labels, and a value for each column


@dataclass(frozen=True)
class Brain:
    folder: Path
    scratch: Path

    @cached_property
    def reference(self) -> xr.Dataset:
        return detrem_dask.reference(self.folder / "reference.h5ad", out=self.scratch / "ref.zarr")

    @cached_property
    def profiles(self) -> TypeMeans:
        sums = self.reference[["total", "cells"]].sum("subject")
        labels = (sums[name].values.tolist() for name in ("gene", "cell_type"))
        return pooled_profiles(*labels, sums["total"].values, sums["cells"].values)

    def cohort(self, seed: int, samples: int = SAMPLES, **design: Any) -> RealisticCohort:
        return realistic_cohort(self.profiles, samples, seed, **{"genes": GENES, **design})

    @cached_property
    def real(self) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
        """The real cohort's counts, DeTREM's RNA fractions, and its sheet with a donor column."""
        counts = pd.read_csv(self.folder / "cohort.tsv.gz", sep="\t", index_col=0)
        sheet = pd.read_csv(self.folder / "cohort_samples.csv", index_col=0).loc[counts.columns]
        sheet["donor"] = sheet.groupby(DONOR_COLUMNS, dropna=False).ngroup()
        return counts, self.deconvolve(counts), sheet

    def deconvolve(self, bulk: pd.DataFrame) -> pd.DataFrame:
        return detrem_dask.deconvolve(bulk, self.reference, method="detrem")[
            "rna_fraction"
        ].to_pandas()


def tables_of(cohort: SimulatedCohort) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Expression and true proportions."""
    return (
        pd.DataFrame(cohort.expression().T, cohort.genes, cohort.samples),
        pd.DataFrame(cohort.proportions, cohort.samples, cohort.cell_types),
    )


def sheet_of(cohort: SimulatedCohort) -> pd.DataFrame:
    return pd.DataFrame(cohort.sample_sheet(), cohort.samples)


def fit(bulk: pd.DataFrame, proportions: pd.DataFrame, **options: Any) -> xr.Dataset:
    """Depth is removed as by default, unless there are too few genes to judge it."""
    defaults = {"method": "calibrated", "normalize": "auto" if len(bulk) >= 2000 else "none"}
    return detrem_dask.network(bulk, proportions, **defaults | options)


def scored(
    estimate: xr.DataArray,
    cohort: Any,
    labels: tuple[Any, ...],
    measures: list[str],
    truth: np.ndarray | None = None,
) -> Iterator[Row]:
    """A row for each measure, with a column for each type."""
    genes = pd.Index(cohort.genes).get_indexer(estimate["gene_a"].values)
    truth = cohort.truth().correlation(genes, genes) if truth is None else truth
    scores = {}
    for name, true in zip(cohort.cell_types, truth, strict=True):
        score = score_matrix(estimate.sel(cell_type=name).values, true).summary()
        scores[name] = score | {"no_edge": float(score["edges"] == 0)}
    for measure in measures:
        yield (*labels, measure), {name: score[measure] for name, score in scores.items()}


def accuracy(brain: Brain, seed: int) -> Iterator[Row]:
    for samples in (600, 2000):
        cohort = brain.cohort(seed, samples)
        tables = tables_of(cohort)
        for method in ("calibrated", "csnet"):
            estimate = fit(*tables, method=method)["correlation"]
            yield from scored(estimate, cohort, (samples, method), ["relative_error", *POWER])


def markers(brain: Brain, seed: int) -> Iterator[Row]:
    """One strong module of the second type's markers, alone among 20,000 genes."""
    cohort = brain.cohort(seed, genes=20_000, modules=0)
    is_expressed = cohort.mean[1] > 3000  # Or counting noise would weaken the module
    members = np.argsort(-(cohort.mean[1] / cohort.mean.sum(axis=0)) * is_expressed)[:MARKER_GENES]
    module, loading = cohort.module.copy(), cohort.loading.copy()
    module[1, members], loading[0, 1, members] = 0, np.sqrt(MARKER_CORRELATION)
    cohort = replace(cohort, module=module, loading=loading)
    out, name = brain.scratch / "markers", cohort.cell_types[1]
    fit(*tables_of(cohort), write_types=[name], out=out, overwrite=True)
    edges, names = detrem_dask.edges(out), [cohort.genes[gene] for gene in members]
    inside = edges[edges["gene_a"].isin(names) & edges["gene_b"].isin(names)]
    yield (
        (name,),
        {
            "tpr": len(inside) / (MARKER_GENES * (MARKER_GENES - 1) / 2),
            "mean correlation": inside["correlation"].mean(),
            "false_share": 1 - len(inside) / max(len(edges), 1),
        },
    )


def hard_cases(brain: Brain, seed: int) -> Iterator[Row]:
    for case, design in HARD_CASES.items():
        cohort = brain.cohort(seed, **design)
        yield from scored(fit(*tables_of(cohort))["correlation"], cohort, (case,), POWER)


def no_edges(brain: Brain, seed: int) -> Iterator[Row]:
    for case, design in {"plain": {}, **HARD_CASES}.items():
        cohort = brain.cohort(seed, modules=0, **design)
        estimate = fit(*tables_of(cohort))["correlation"]
        yield from scored(estimate, cohort, (case,), ["no_edge"])


def deconvolved(brain: Brain, seed: int) -> Iterator[Row]:
    """DeTREM's proportions, from the network's own genes or from a larger cohort."""
    biased = brain.profiles.biased(gamma_bias("gamma2", len(brain.profiles.genes), seed))
    large = {"genes": COHORT_GENES, "depth_spread": 0.2}
    cases = {
        f"{GENES} genes": (brain.profiles, {"genes": GENES}),
        f"{COHORT_GENES:,} genes": (brain.profiles, large),
        f"{COHORT_GENES:,} genes, platform bias": (biased, large),
    }
    for case, (profiles, design) in cases.items():
        for modules in (5, 0):
            cohort = realistic_cohort(profiles, SAMPLES, seed, modules=modules, **design)
            bulk, _ = tables_of(cohort)
            genes = bulk.index[np.sort(stream(seed, "network").permutation(len(bulk))[:GENES])]
            estimate = fit(bulk, brain.deconvolve(bulk), genes=list(genes))["correlation"]
            yield from scored(estimate, cohort, (case,), POWER if modules else ["no_edge"])


def demo(brain: Brain, seed: int) -> Iterator[Row]:
    """The study that `demo` simulates, with a network on every other gene."""
    genes, reference = 2000, brain.scratch / "nuclei.h5ad"
    detrem_dask.simulate_reference(reference, gene_count=genes, seed=seed, overwrite=True)
    cohort = realistic_cohort(synthetic_profiles(genes, 5, seed), SAMPLES, seed, depth_spread=0.2)
    bulk, true = tables_of(cohort)
    estimated = detrem_dask.deconvolve(bulk, reference, method="detrem")["rna_fraction"].to_pandas()
    cases = [("true", true, False), ("DeTREM", estimated, False), ("DeTREM, kept", estimated, True)]
    for case, proportions, is_kept in cases:
        result = fit(bulk, proportions, genes=cohort.genes[::2], keep_proportions=is_kept)
        yield from scored(result["correlation"], cohort, (case,), POWER)


def moving_average(_: Brain, seed: int) -> Iterator[Row]:
    for samples, genes in [(150, 100), (150, 200), (600, 100), (600, 200)]:
        cohort = chain_cohort("ma1", samples, genes, seed)
        tables = tables_of(cohort)
        for method in ("calibrated", "csnet"):
            estimate = fit(*tables, method=method)["correlation"]
            yield from scored(estimate, cohort, (samples, genes, method), ["frobenius"])


def batches(brain: Brain, seed: int) -> Iterator[Row]:
    for case, count, adjust in [("none", 1, None), ("ignored", 3, None), ("adjusted", 3, "batch")]:
        cohort = brain.cohort(seed, batches=count)
        result = fit(*tables_of(cohort), samples=sheet_of(cohort), adjust=adjust)
        yield from scored(result["correlation"], cohort, (case,), POWER)


def donors(brain: Brain, seed: int) -> Iterator[Row]:
    """200 donors give three samples each, which mix the same cells in other proportions."""
    cohort = brain.cohort(seed, SAMPLES // 3)
    mixtures = [replace(cohort, proportions=np.roll(cohort.proportions, by, 0)) for by in range(3)]
    bulk, proportions = zip(*map(tables_of, mixtures), strict=True)
    names = numbered("sample", SAMPLES)
    tables = pd.concat(bulk, axis=1).set_axis(names, axis=1), pd.concat(proportions).set_axis(names)
    sheet = pd.DataFrame({"donor": cohort.samples * 3}, names)
    for case, key in [("ignored", None), ("--donor-key", "donor")]:
        estimate = fit(*tables, samples=sheet, donor_key=key)["correlation"]
        yield from scored(estimate, cohort, (case,), POWER)


def groups(brain: Brain, seed: int) -> Iterator[Row]:
    """600 samples a group. Cases have 30% less of the first type, and may lack one module."""
    cases = [("same networks", 0, False), ("one module lost", 1, False), ("and DeTREM", 1, True)]
    for case, lost, is_deconvolved in cases:
        cohort = brain.cohort(seed, 2 * SAMPLES, groups=2, lost_modules=lost)
        bulk, proportions = tables_of(cohort)
        result = detrem_dask.compare(
            bulk,
            brain.deconvolve(bulk) if is_deconvolved else proportions,
            samples=sheet_of(cohort),
            group_key="group",
            gene_set=[cohort.genes[gene] for gene in np.flatnonzero(cohort.module[0] == 0)],
            permutations=199,
            normalize="none",
        )
        truth = cohort.truth(1).correlation() - cohort.truth(0).correlation()
        measures = [*POWER * lost, "no_edge"]
        yield from scored(result["difference"], cohort, (case,), measures, truth)
        called = {
            "gene set at p ≤ 0.05": result["set_p_value"] <= FDR,
            "any mean differs": (result["mean_q_value"] <= FDR).any("gene"),
        }
        for measure, is_called in called.items():
            yield (case, measure), is_called.astype(float).to_pandas().to_dict()


def _real_halves(brain: Brain, seed: int) -> tuple[np.ndarray, dict[str, Any]]:
    """Which samples are in a random half of the donors, and options whose sheet says so."""
    counts, _, sheet = brain.real
    genes = counts.mean(axis=1).nlargest(5000).sample(1000, random_state=0).index.tolist()
    in_first = stream(seed, "halves").permutation(sheet["donor"].max() + 1)[sheet["donor"]] % 2 == 0
    sheet = sheet.assign(half=np.where(in_first, "first", "second"))
    options = {"samples": sheet, "adjust": "brain_region", "donor_key": "donor", "genes": genes}
    return in_first, options


def random_groups(brain: Brain, seed: int) -> Iterator[Row]:
    """Two random halves of the real donors, between which every difference is false."""
    result = detrem_dask.compare(*brain.real[:2], group_key="half", **_real_halves(brain, seed)[1])
    pairs = result["q_value"].count(["gene_a", "gene_b"]) / 2
    measures = {
        "pairs called": pairs,
        "no pair differs": pairs == 0,
        "no mean differs": ~(result["mean_q_value"] <= FDR).any("gene"),
    }
    for measure, values in measures.items():
        yield (measure,), values.astype(float).to_pandas().to_dict()


def replication(brain: Brain, seed: int) -> Iterator[Row]:
    """The share of one half's edges that the other has too. CSNet gets as many edges in each."""
    counts, proportions, _ = brain.real
    in_first, shared = _real_halves(brain, seed)
    upper = np.triu_indices(len(shared["genes"]), 1)
    rankings = []
    for half in (in_first, ~in_first):
        tables = counts.loc[:, half], proportions[half]
        dense = fit(*tables, **shared, method="csnet", threshold=0)
        rankings.append(
            {
                "calibrated": fit(*tables, **shared)["correlation"],
                "csnet by size": dense["correlation"],
                "csnet by z-score": (dense["correlation"] / dense["null_standard_error"]).fillna(0),
            }
        )
    for sides in (rankings, rankings[::-1]):
        rows: dict[str, dict[str, float]] = {}
        for name in proportions.columns:
            values = {
                method: [side[method].sel(cell_type=name).values[upper] for side in sides]
                for method in rankings[0]
            }
            found, again = (np.count_nonzero(side) for side in values["calibrated"])
            rows.setdefault("edges", {})[name] = found
            for method, (one, other) in values.items():
                overlap = _strongest(one, found) * _strongest(other, again) > 0
                rows.setdefault(method, {})[name] = overlap.sum() / found if found else np.nan
        yield from (((label,), row) for label, row in rows.items())


def _strongest(values: np.ndarray, count: int) -> np.ndarray:
    """`values` with all but the `count` largest in size set to 0."""
    kept = np.argsort(-np.abs(values), kind="stable")[:count]
    strongest = np.zeros_like(values)
    strongest[kept] = values[kept]
    return strongest


TABLES: dict[str, Callable[[Brain, int], Iterator[Row]]] = {
    table.__name__: table
    for table in (
        *(accuracy, markers, no_edges, hard_cases, deconvolved, demo),
        *(moving_average, batches, donors, groups, random_groups, replication),
    )
}


def markdown(rows: list[Row]) -> str:
    labels = pd.Index([", ".join(map(str, label)) for label, _ in rows])
    means = pd.DataFrame([values for _, values in rows]).groupby(labels, sort=False).mean()
    lines = [["", *means.columns], ["---"] * (1 + len(means.columns))]
    for label, values in means.iterrows():
        lines.append([label, *(f"{v:,.0f}" if v >= 100 else f"{v:.3f}" for v in values)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def print_tables(
    description: str, tables: Mapping[str, Callable], data: Callable[[Path, Path], Any], seeds: int
) -> None:
    """The command line of a validation script. `data` takes its folder and a scratch one."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    parser.add_argument("--seeds", type=int, default=seeds)
    parser.add_argument("--first-seed", type=int, default=2000)
    options = parser.parse_args()
    logging.getLogger("detrem_dask").setLevel(logging.ERROR)
    chosen = range(options.first_seed, options.first_seed + options.seeds)
    with tempfile.TemporaryDirectory(prefix="detrem-") as scratch:
        inputs = data(options.data, Path(scratch))
        for name in options.tables:
            rows = [row for seed in chosen for row in tables[name](inputs, seed)]
            print(f"\n{name}\n\n{markdown(rows)}", flush=True)


if __name__ == "__main__":
    print_tables(__doc__, TABLES, Brain, seeds=5)

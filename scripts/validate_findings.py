"""Measure `associate`, `enrich` and `replicate` on a real brain cohort and in simulation.

    python scripts/validate_findings.py --data BRAIN --out FOLDER [--tables splits planted ...]

BRAIN has the brain files of docs/validation/proportions.md. FOLDER keeps the network between runs.
"""

import argparse
import logging
import tempfile
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

import detrem_dask

TYPES = ["astrocyte", "endothelial", "microglia", "neuron", "oligodendrocyte"]
KINDS = ("proportion", "module", "gene")
# Model-labelled
SETS = {
    "complement": "C1QA C1QB C1QC C1R C1S C2 C3 C4A C4B C3AR1 C5AR1 CFH CFB CFI CFD ITGB2 ITGAM "
    "ITGAX VSIG4 SERPING1 CD55 CD59 CLU C7 CR1",
    "other immune": "TYROBP AIF1 TREM2 CX3CR1 P2RY12 CSF1R LAPTM5 CD74 HLA-DRA HLA-DPA1 HLA-DPB1 "
    "HLA-DRB1 FCGR3A FCER1G CD14 CD68 PTPRC CYBB SYK TLR2 TLR7 HCLS1 CD53 FCGR2A CD163",
    "myelin": "MBP MOG MAG PLP1 MOBP CLDN11 ERMN UGT8 OPALIN CNP FA2H GJB1",
}


class Brain:
    def __init__(self, data: Path, out: Path, seed: int) -> None:
        self.data, self.out, self.seed = data, out, seed
        self.sheet = pd.read_csv(data / "cohort_samples.csv", index_col=0)
        person = ["clinical_diagnosis", "gender", "age_at_death", "post-mortem_interval"]
        self.donors = self.sheet.groupby(person).ngroup().to_numpy()
        self.sheet["donor"] = [f"d{number}" for number in self.donors]
        self.cohort, self.reference = out / "cohort.zarr", out / "reference.zarr"
        if not self.reference.exists():
            detrem_dask.ingest(data / "cohort.tsv.gz", out=self.cohort)
            detrem_dask.reference(data / "reference.h5ad", out=self.reference)

    def table(self, name: str) -> pd.DataFrame:
        return pd.read_csv(self.data / name, sep="\t", index_col=0).groupby(level=0).sum()

    @cached_property
    def results(self) -> Path:
        """With no sample sheet, as a first run has none."""
        if not (self.out / "all" / "network.zarr").exists():
            fit = detrem_dask.deconvolve(
                self.cohort, self.reference, method="robust", out=self.out / "all"
            )
            detrem_dask.network(self.cohort, fit, min_expression=10, out=self.out / "all")
        return self.out / "all"

    def split(self, generator: np.random.Generator) -> np.ndarray:
        return generator.permutation(self.donors.max() + 1)[self.donors] % 2


def _hits(result: xr.Dataset) -> pd.DataFrame:
    """For each term, whether each kind of test has one."""
    found = {k: result[f"{k}_q_value"] < 0.05 for k in KINDS if f"{k}_q_value" in result}
    return pd.DataFrame({k: own.any(own.dims[1:]).values for k, own in found.items()})


def splits(brain: Brain, count: int = 50) -> pd.DataFrame:
    """The share of random splits of the donors that have a hit."""
    generator, rows = np.random.default_rng(brain.seed), {}
    groups = {f"split {n}": np.where(brain.split(generator), "b", "a") for n in range(count)}
    sheet = brain.sheet.assign(**groups)
    for title, key in (("donors named", "donor"), ("donors not named", None)):
        own = sheet if key else sheet.drop(columns="donor")
        given = {"samples": own, "bulk": brain.cohort, "donor_key": key}
        batches = np.array_split(list(groups), -(-count // 5))
        hits = (
            _hits(detrem_dask.associate(brain.results, trait=list(t), **given)) for t in batches
        )
        rows[title] = pd.concat(hits).mean()
    return pd.DataFrame(rows).T


def small_groups(brain: Brain, count: int = 50) -> pd.DataFrame:
    """The same with 288 against 12 simulated samples."""
    generator, hits = np.random.default_rng(brain.seed), []
    for seed in range(5):
        with tempfile.TemporaryDirectory() as folder:
            size = {"sample_count": 300, "gene_count": 500, "seed": 100 * brain.seed + seed}
            cohort = detrem_dask.simulate_network(folder, **size)
            network = detrem_dask.network(cohort, folder, normalize="none")
            groups = {f"split {n}": generator.permutation(300) < 12 for n in range(count // 5)}
            sheet = pd.DataFrame(groups, cohort["sample"].values).map("{}".format)
            hits.append(
                _hits(
                    detrem_dask.associate(network, samples=sheet, trait=list(groups), bulk=cohort)
                )
            )
    return pd.concat(hits).mean().to_frame("288 against 12").T


def _interactions(values: pd.DataFrame, shares: np.ndarray, group: np.ndarray) -> np.ndarray:
    """The usual regression on proportion × trait, as in TOAST: q-values (cell_type, gene)."""
    design = np.hstack([shares, shares * group[:, None]])
    effects, squares, *_ = np.linalg.lstsq(design, values.to_numpy().T)
    freedom, spread = len(design) - design.shape[1], np.linalg.inv(design.T @ design).diagonal()
    t = (effects / np.sqrt(np.outer(spread, squares / freedom)))[shares.shape[1] :]
    return stats.false_discovery_control(2 * stats.t.sf(np.abs(t), freedom), axis=1)


def planted(brain: Brain, folds: tuple[float, ...] = (1.5, 2), size: int = 100) -> pd.DataFrame:
    """Genes of which a type has over a quarter, by two other sources, change in that type alone."""
    generator, counts = np.random.default_rng(brain.seed), brain.table("cohort.tsv.gz")
    counts = counts[brain.sheet.index]
    nuclei = brain.table("nuclei_signature.tsv.gz")
    nuclei = nuclei[["Astrocytes", "Endothelia", "Microglia", "Neurons", "Oligodendrocytes"]]
    purified = brain.table("purified.tsv.gz").pipe(lambda own: own / own.sum())
    purified = purified.T.groupby(purified.columns.str.rsplit("_", n=1).str[0]).mean().T[TYPES]
    level = np.sqrt((nuclei / nuclei.sum() + 1e-7).set_axis(TYPES, axis=1) * (purified + 1e-7))
    level = level.dropna().pipe(
        lambda own: own[own.index.isin(counts.index[counts.mean(axis=1) > 50])]
    )
    shares = pd.read_csv(brain.results / "rna_fractions.tsv", sep="\t", index_col=0).loc[
        counts.columns, TYPES
    ]
    usual, rows = (level * shares.mean()).pipe(lambda own: own.div(own.sum(axis=1), axis=0)), {}
    for fold in folds:
        for home in TYPES:
            group, changed = brain.split(generator), counts.astype(float)
            genes = generator.permutation(usual.index[usual[home] > 0.25])[:size]
            part = np.outer(level.loc[genes, home], shares[home]) / (
                level.loc[genes].to_numpy() @ shares.T.to_numpy()
            )
            changed.loc[genes] *= 1 + part * np.outer(
                fold ** generator.choice([-1.0, 1], len(genes)) - 1, group
            )
            cohort = detrem_dask.ingest(changed.round().astype(int))
            fit = detrem_dask.deconvolve(cohort, brain.reference, method="robust")
            sheet = brain.sheet.assign(group=np.where(group, "b", "a"))
            result = detrem_dask.associate(
                fit, samples=sheet, trait="group", donor_key="donor", bulk=cohort
            )
            ours = result["gene_q_value"][0].to_pandas().loc[TYPES]
            values = (changed / changed.sum())[counts.mean(axis=1) > 10]
            estimated = fit["rna_fraction"].to_pandas().loc[counts.columns, TYPES].to_numpy()
            theirs = pd.DataFrame(_interactions(values, estimated, group), TYPES, values.index)
            rows[fold, home] = row = {}
            for name, called in (("", ours < 0.05), ("interaction ", theirs < 0.05)):
                true, total = called.loc[home, genes].sum(), called.to_numpy().sum()
                row |= {
                    f"{name}found": true / len(genes),
                    f"{name}false": (total - true) / max(total, 1),
                }
    table = pd.DataFrame(rows).T
    return pd.concat(
        [table, table.groupby(level=0).mean().assign(home="mean").set_index("home", append=True)]
    )


def sex(brain: Brain) -> pd.DataFrame:
    result = detrem_dask.associate(
        brain.results, samples=brain.sheet, trait="gender", donor_key="donor"
    )
    return detrem_dask.tables(result)["module_tests"].nsmallest(3, "p_value")[
        ["cell_type", "q_value", "hubs"]
    ]


def known_sets(brain: Brain) -> pd.DataFrame:
    result = detrem_dask.enrich(brain.results, {name: own.split() for name, own in SETS.items()})
    table = detrem_dask.tables(result)["set_coexpression"]
    return table.pivot(index="gene_set", columns="cell_type", values=["statistic", "q_value"]).T


def random_sets(brain: Brain, count: int = 5000) -> pd.DataFrame:
    """Of 15 to 500 genes each."""
    generator = np.random.default_rng(brain.seed)
    genes = detrem_dask.open_store(brain.results / "network.zarr")["gene"].values
    sizes = np.geomspace(15, 500, count).astype(int)
    sets = {str(n): generator.choice(genes, size, replace=False) for n, size in enumerate(sizes)}
    result = detrem_dask.enrich(brain.results, sets)
    p, q = result["set_p_value"].to_pandas().T, result["set_q_value"].to_pandas().T
    return pd.DataFrame(
        {
            "p < 0.05": (p < 0.05).mean(),
            "p < 0.001": (p < 0.001).mean(),
            "q < 0.05": (q < 0.05).mean(),
        }
    )


def replication(brain: Brain, seeds: int = 3) -> pd.DataFrame:
    """Modules of 600 simulated samples in 200 others, and in those with their genes shuffled."""
    tables: dict[str, list[pd.DataFrame]] = {"second cohort": [], "genes shuffled": []}
    for seed in range(100 * brain.seed, 100 * brain.seed + seeds):
        with tempfile.TemporaryDirectory() as folder:
            cohort = detrem_dask.simulate_network(
                folder, sample_count=800, gene_count=1000, seed=seed
            )
            bulk = cohort["expression"].to_pandas().T
            shares = pd.read_csv(Path(folder, "true_rna_fractions.tsv"), sep="\t", index_col=0)
        network = detrem_dask.network(bulk.iloc[:, :600], shares[:600], normalize="none")
        for title, genes in zip(
            tables, (bulk.index, np.random.default_rng(seed).permutation(bulk.index)), strict=True
        ):
            result = detrem_dask.replicate(
                network, bulk.iloc[:, 600:].set_axis(genes), shares[600:]
            )
            tables[title].append(detrem_dask.tables(result)["module_preservation"])
    joined = pd.concat({title: pd.concat(own) for title, own in tables.items()})
    summary = {
        "modules": ("z", "size"),
        "median_z": ("z", "median"),
        "preserved": ("q_value", lambda q: (q < 0.05).mean()),
    }
    return joined.groupby(level=0).agg(**summary)


TABLES: dict[str, Callable[[Brain], pd.DataFrame]] = {
    table.__name__: table
    for table in (splits, small_groups, planted, sex, known_sets, random_sets, replication)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--tables", nargs="+", choices=list(TABLES), default=list(TABLES))
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    logging.getLogger("detrem_dask").setLevel(logging.ERROR)
    brain = Brain(options.data, options.out, options.seed)
    for name in options.tables:
        print(
            f"{name}\n{TABLES[name](brain).to_string(float_format='{:.3g}'.format)}\n", flush=True
        )


if __name__ == "__main__":
    main()

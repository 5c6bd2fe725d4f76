"""Measure whether `network`, at its defaults, puts co-expression in the right cell type.

    python scripts/validate_tissue.py --data DATA [--tables hidden ...] [--seeds 3]

DATA holds two folders. brain/ has the cohort GSE80655 (cohort.tsv.gz), the cortex cells of Darmanis
et al. 2015 (reference.h5ad), and two other measurements of the five types: nuclei_signature.tsv.gz
(Sutton et al. 2022) and purified.tsv.gz (Zhang et al. 2016). sorted/ has .npz files whose
counts(sample, cell_type, gene) were measured apart in each type.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from validate_networks import POWER, Row, print_tables, scored, tables_of

import detrem_dask
from detrem_dask.data.network import TISSUE_WIDE
from detrem_dask.simulate.realistic import realistic_cohort
from detrem_dask.simulate.streams import stream
from detrem_dask.simulate.type_means import synthetic_profiles

NUCLEUS_NAMES = {
    "Astrocytes": "astrocyte",
    "Endothelia": "endothelial",
    "Microglia": "microglia",
    "Neurons": "neuron",
    "Oligodendrocytes": "oligodendrocyte",
}
TYPES = list(NUCLEUS_NAMES.values())
NETWORK_GENES, MODULE_GENES, LEAST_MEAN_COUNT = 2500, 25, 50
# Model-labelled from textbook markers, with the one type in which their pairs may be edges.
GENE_SETS = {
    "myelin": ("oligodendrocyte", "CLDN11 CNP ERMN FA2H GJB1 MAG MBP MOBP MOG OPALIN PLP1 UGT8"),
    "microglial": (
        "microglia",
        "AIF1 C1QA C1QB C1QC C3 CSF1R CX3CR1 ITGB2 LAPTM5 P2RY12 TREM2 TYROBP",
    ),
    "striatal": ("neuron", "ADORA2A DRD1 DRD2 GPR88 PDE10A PDE1B PENK RGS9 SIX3 TAC1"),
    "Y-linked": (TISSUE_WIDE, "DDX3Y EIF1AY KDM5D NLGN4Y RPS4Y1 USP9Y UTY ZFY"),
    "ribosomal": (TISSUE_WIDE, "RPL11 RPL24 RPL27 RPL30 RPL32 RPL35A RPS21 RPS29 RPS7 RPS8"),
}


@dataclass(frozen=True)
class Tissue:
    folder: Path
    scratch: Path

    def table(self, name: str) -> pd.DataFrame:
        path = self.folder / "brain" / f"{name}.tsv.gz"
        return pd.read_csv(path, sep="\t", index_col=0).groupby(level=0).sum()

    @cached_property
    def counts(self) -> pd.DataFrame:
        return self.table("cohort")

    @cached_property
    def expressed(self) -> pd.Index:
        return self.counts.index[self.counts.mean(axis=1) > LEAST_MEAN_COUNT]

    @cached_property
    def witnesses(self) -> list[pd.DataFrame]:
        """Each type's profile (gene, cell_type) from two sources that no fit sees."""
        purified = self.table("purified")
        by_type = (purified / purified.sum()).T.groupby(lambda name: name.rpartition("_")[0]).mean()
        nuclei = self.table("nuclei_signature").rename(columns=NUCLEUS_NAMES)[TYPES]
        sources = [nuclei / nuclei.sum(), by_type.T[TYPES]]
        genes = self.expressed
        for source in sources:
            genes = genes.intersection(source.index[source.any(axis=1)])
        return [source.loc[genes] for source in sources]

    @cached_property
    def reference(self) -> xr.Dataset:
        cells = self.folder / "brain" / "reference.h5ad"
        return detrem_dask.reference(cells, out=self.scratch / "reference.zarr")

    @cached_property
    def fit(self) -> xr.Dataset:
        return detrem_dask.deconvolve(self.counts, self.reference)


def pair_signs(result: xr.Dataset, genes: list[str]) -> pd.DataFrame:
    """The sign of each pair's edge (pair, cell_type), in the order of `itertools.combinations`."""
    block = result["correlation"].sel(gene_a=genes, gene_b=genes).values
    signs = np.sign(block[:, *np.triu_indices(len(genes), 1)])
    return pd.DataFrame(signs.T, columns=result["cell_type"].values)


def found_and_leaked(is_edge: pd.DataFrame, home: str) -> dict[str, float]:
    found = is_edge[home].mean() if home in is_edge else np.nan
    elsewhere = is_edge.drop(columns=home, errors="ignore")
    return {"found": found, "leaked": elsewhere.any(axis=1).mean()}


def hidden(_: Tissue, seed: int) -> Iterator[Row]:
    """600 simulated samples and genes, with what real cohorts have and nobody records."""
    cases = {
        "three factors": {"hidden_factors": 3},
        "and a missing type": {"hidden_factors": 3, "missing_type": 0.03},
        "neither": {},
    }
    for case, design in cases.items():
        cohort = realistic_cohort(synthetic_profiles(600, 4, seed), 600, seed, **design)
        result = detrem_dask.network(*tables_of(cohort), normalize="none")
        yield from scored(result["correlation"], cohort, (case,), POWER)


def _plant(tissue: Tissue, seed: int) -> tuple[pd.DataFrame, list[tuple[str, pd.Series]]]:
    """Real counts with two more modules in each type and two in none, and their loadings."""
    generator, counts = stream(seed, "planting"), tissue.counts.astype(float)
    proportions = tissue.fit["rna_fraction"].to_pandas().loc[counts.columns, TYPES]
    level = np.sqrt((tissue.witnesses[0] + 1e-7) * (tissue.witnesses[1] + 1e-7))
    usual = (level * proportions.mean()).div(level @ proportions.mean(), axis=0)
    modules = []
    # The rarest types choose first, as they have the fewest genes to choose from.
    for home in np.repeat([*proportions.mean().sort_values().index, TISSUE_WIDE], 2).tolist():
        free = usual.index[usual[home] > 0.25] if home in TYPES else usual.index
        genes = generator.choice(free, MODULE_GENES, replace=False)
        usual = usual.drop(genes)
        loading = generator.uniform(0.25, 0.5, MODULE_GENES)
        loading[generator.random(MODULE_GENES) < 0.25] *= -1
        score = generator.standard_normal(len(proportions))
        change = np.expm1(np.outer(loading, score) - loading[:, None] ** 2 / 2)
        if home in TYPES:
            own = np.outer(level.loc[genes, home], proportions[home])
            change *= own / (level.loc[genes] @ proportions.T).to_numpy()
        counts.loc[genes] *= 1 + change
        modules.append((home, pd.Series(loading, genes)))
    return counts.round().astype(int), modules


def planted(tissue: Tissue, seed: int) -> Iterator[Row]:
    counts, modules = _plant(tissue, seed)
    members = pd.concat([loading for _, loading in modules]).index
    others = stream(seed, "others").permutation(tissue.witnesses[0].index.difference(members))
    genes = sorted([*members, *others[: NETWORK_GENES - len(members)]])
    result = detrem_dask.network(
        counts, detrem_dask.deconvolve(counts, tissue.reference), genes=genes
    )
    for home, loading in modules:
        true = [np.sign(a * b) for a, b in itertools.combinations(loading, 2)]
        is_edge = pair_signs(result, list(loading.index)).eq(true, axis=0)
        yield (home,), found_and_leaked(is_edge, home)
    low = [own.div(own.max(axis=1), axis=0).loc[genes] < 0.1 for own in tissue.witnesses]
    for name in TYPES:
        is_edge = np.triu(result["correlation"].sel(cell_type=name).values != 0, 1)
        is_silent = (low[0][name] & low[1][name]).to_numpy()
        silent = is_edge & (is_silent[:, None] | is_silent)
        yield (name,), {"silent": silent.sum() / max(is_edge.sum(), 1), "edges": is_edge.sum()}


def biology(tissue: Tissue, seed: int) -> Iterator[Row]:
    sets = {name: (home, genes.split()) for name, (home, genes) in GENE_SETS.items()}
    others = stream(seed, "others").choice(tissue.expressed, NETWORK_GENES, replace=False)
    genes = sorted({*others, *(gene for _, members in sets.values() for gene in members)})
    result = detrem_dask.network(tissue.counts, tissue.fit, genes=genes)
    for name, (home, members) in sets.items():
        yield (name,), found_and_leaked(pair_signs(result, members) != 0, home)


def mixtures(tissue: Tissue, seed: int) -> Iterator[Row]:
    """Measured types, mixed. A type's own correlation is true from 0.2, and strong from 0.6."""
    for path in sorted((tissue.folder / "sorted").glob("*.npz")):
        counts = np.nan_to_num(np.load(path)["counts"].astype(float))
        weights = counts.sum(axis=2)
        levels = 1e6 * counts / weights[..., None]
        levels = levels[..., np.argsort(-levels.mean(axis=0).max(axis=0), kind="stable")[:1000]]
        if "unpaired" in path.name:  # The types come from different people, in no real mixture.
            weights = stream(seed, "mixing").standard_gamma([4, 3, 3], weights.shape)
        proportions = pd.DataFrame(weights / weights.sum(axis=1, keepdims=True))
        bulk = pd.DataFrame(np.einsum("sk,skg->gs", proportions, levels))
        result = detrem_dask.network(
            bulk.add_prefix("gene", axis=0).add_prefix("sample"),
            proportions.add_prefix("sample", axis=0).add_prefix("type"),
            normalize="none",
        )
        signs = pair_signs(result, list(result["gene"].values)).to_numpy().T
        with np.errstate(invalid="ignore", divide="ignore"):
            own = np.array([np.corrcoef(np.log(20 + each)) for each in levels.transpose(1, 2, 0)])
        true = np.nan_to_num(own[:, *np.triu_indices(levels.shape[2], 1)])
        agreement, edges = signs * true, np.count_nonzero(signs)
        found = (agreement > 0.6).sum() / (np.abs(true) > 0.6).sum()
        false = (agreement[signs != 0] < 0.2).sum() / max(edges, 1)
        yield (path.stem,), {"edges": edges, "found": found, "false": false}


TABLES: dict[str, Callable[[Tissue, int], Iterator[Row]]] = {
    table.__name__: table for table in (hidden, planted, biology, mixtures)
}


if __name__ == "__main__":
    print_tables(__doc__, TABLES, Tissue, seeds=3)

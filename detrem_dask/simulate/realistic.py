"""A cohort like real tissue: unequal means, log-normal variation, and modules in each type."""

from dataclasses import dataclass

import numpy as np

from detrem_dask.errors import InputError
from detrem_dask.simulate.simulated_cohort import SimulatedCohort
from detrem_dask.simulate.streams import stream
from detrem_dask.simulate.truth import FactorNetworks, TrueNetworks
from detrem_dask.simulate.type_means import TypeMeans, numbered, typical_abundance

GROUPS = ("control", "case")
_CONCENTRATION = 20
_SPREADS = (0.15, 0.45)
_LOADINGS = (0.55, 0.9)
# Heavy tails: this share of a gene's own noise is this many times wider than the rest.
_TAIL_SHARE, _TAIL_WIDTH = 0.05, 3.0
_CORE_SCALE = (1 - _TAIL_SHARE + _TAIL_SHARE * _TAIL_WIDTH**2) ** -0.5
_OUTLIER_SPREAD = 1.0
# The first hidden factor moves a gene's logarithm by this SD, and each next by a share of the last.
_HIDDEN_SPREAD, _HIDDEN_DECAY = 0.15, 2 / 3
_CONFOUNDING = 0.6  # The first one's correlation with the first type's proportion
# A missing type: the SD of its log levels around the tissue's, and the shape of its gamma share
_MISSING_SPREAD, _MISSING_SHAPE = 1.5, 2.0


@dataclass(frozen=True)
class RealisticCohort(SimulatedCohort):
    """Use `dataclasses.replace` to plant a module of your own: the truth follows."""

    mean: np.ndarray  # Expected counts in a pure sample (cell_type, gene)
    spread: np.ndarray  # Standard deviation of log expression (cell_type, gene)
    module: np.ndarray  # A number, or −1 for none (cell_type, gene)
    loading: np.ndarray  # On the module's factor, or 0 (group, cell_type, gene)
    batch_factor: np.ndarray  # (batch, gene)
    heavy_tails: bool
    group: np.ndarray  # (sample,), as are the rest
    batch: np.ndarray
    depth: np.ndarray  # Relative to `mean`
    is_outlier: np.ndarray
    hidden_score: np.ndarray  # (sample, factor)
    hidden_effect: np.ndarray  # On log expression in every type (factor, gene)
    missing_share: np.ndarray  # Of each sample's RNA, from a type that is not among `cell_types`
    missing_mean: np.ndarray  # That type's expected counts (gene,)

    def truth(self, group: int = 0) -> FactorNetworks:
        """Each type's correlations on the linear scale, before batches and counting noise."""
        slope, own = self._scales(self.loading[group], self.spread)
        second_moment = slope**2 + self._log_mean(2 * own) - 2 * self._log_mean(own)
        module = np.where(slope != 0, self.module, -1)
        return FactorNetworks(module, slope, np.sqrt(np.expm1(second_moment)))

    def true_networks(self) -> dict[str, TrueNetworks]:
        return {GROUPS[group]: self.truth(group) for group in range(len(self.loading))}

    def sample_sheet(self) -> dict[str, list[str]]:
        batches = numbered("batch", len(self.batch_factor))
        return {
            "group": [GROUPS[group] for group in self.group],
            "batch": [batches[batch] for batch in self.batch],
            "outlier": ["yes" if flag else "no" for flag in self.is_outlier],
        }

    def _draw(self, samples: slice, generator: np.random.Generator) -> np.ndarray:
        weights = self.proportions[samples] * self.depth[samples, None]
        rate = np.zeros((len(weights), len(self.genes)))
        for k, weight in enumerate(weights.T):
            rate += weight[:, None] * self._type_expression(k, self.group[samples], generator)
        if (missing := self.missing_share[samples, None]).any():
            rate = (1 - missing) * rate + missing * self.depth[samples, None] * self.missing_mean
        rate *= self.batch_factor[self.batch[samples]]
        if len(self.hidden_effect):
            rate *= np.exp(self.hidden_score[samples] @ self.hidden_effect)
        for row in np.flatnonzero(self.is_outlier[samples]):
            rate[row] *= generator.lognormal(
                -(_OUTLIER_SPREAD**2) / 2, _OUTLIER_SPREAD, len(rate.T)
            )
        return generator.poisson(rate)

    def _type_expression(
        self, k: int, group: np.ndarray, generator: np.random.Generator
    ) -> np.ndarray:
        slope, own = self._scales(self.loading[:, k], self.spread[k])
        level = generator.standard_normal((len(group), len(self.genes)))
        if self.heavy_tails:
            level[generator.random(level.shape) < _TAIL_SHARE] *= _TAIL_WIDTH
            level *= _CORE_SCALE
        level *= own[group]
        level -= (slope**2 / 2 + self._log_mean(own))[group]
        members = np.flatnonzero(self.module[k] >= 0)
        factors = generator.standard_normal((len(group), self.module[k].max() + 1))
        level[:, members] += slope[:, members][group] * factors[:, self.module[k, members]]
        return self.mean[k] * np.exp(level, out=level)

    @staticmethod
    def _scales(loading: np.ndarray, spread: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The spread's two parts: the module's, and the gene's own."""
        return spread * loading, spread * np.sqrt(1 - loading**2)

    def _log_mean(self, scale: np.ndarray) -> np.ndarray:
        """log E exp(scale · noise)."""
        if not self.heavy_tails:
            return scale**2 / 2
        core = (scale * _CORE_SCALE) ** 2 / 2
        return np.log(
            (1 - _TAIL_SHARE) * np.exp(core) + _TAIL_SHARE * np.exp(core * _TAIL_WIDTH**2)
        )


def realistic_cohort(
    profiles: TypeMeans,
    samples: int,
    seed: int,
    *,
    genes: int | None = None,
    modules: int = 5,
    reads: float = 30e6,
    depth_spread: float = 0.0,
    batches: int = 1,
    batch_spread: float = 0.3,
    groups: int = 1,
    group_shift: float = 0.3,
    lost_modules: int = 1,
    heavy_tails: bool = False,
    outlier_samples: int = 0,
    pure_samples: int = 0,
    hidden_factors: int = 0,
    missing_type: float = 0.0,
) -> RealisticCohort:
    """The options are those of `simulate network`, as in docs/reference/simulation.md.

    With two groups, cases have `group_shift` less of the first type, and lack its first
    `lost_modules` modules.
    """
    if genes is not None:
        profiles = profiles.subset(_choose_genes(profiles, genes, seed))
    types, genes = profiles.shares.shape
    module, loading = _draw_modules(profiles.shares, modules, seed)
    loading = np.stack([loading] * groups)
    loading[1:, 0, module[0] < lost_modules] = 0

    group = np.arange(samples) % groups
    abundance = np.stack([typical_abundance(types)] * groups)
    abundance[1:, 0] *= 1 - group_shift
    abundance[1:, 1:] *= (1 - abundance[1:, :1]) / abundance[1:, 1:].sum(axis=1, keepdims=True)
    proportions = stream(seed, "proportions").standard_gamma(_CONCENTRATION * abundance[group])
    pure = stream(seed, "pure samples").permutation(samples)[:pure_samples]
    proportions[pure] = np.eye(types)[np.arange(len(pure)) % types]
    proportions /= proportions.sum(axis=1, keepdims=True)
    hidden_score, hidden_effect = _draw_hidden(proportions[:, 0], hidden_factors, genes, seed)
    missing = stream(seed, "missing type")
    missing_mean = abundance[0] @ profiles.shares * missing.lognormal(0, _MISSING_SPREAD, genes)
    missing_mean *= reads * (abundance[0] @ profiles.shares).sum() / missing_mean.sum()
    odds = missing.gamma(
        _MISSING_SHAPE, missing_type / (1 - missing_type) / _MISSING_SHAPE, samples
    )

    return RealisticCohort(
        profiles.genes,
        profiles.cell_types,
        proportions,
        seed,
        mean=reads * profiles.shares,
        spread=np.tile(stream(seed, "spreads").uniform(*_SPREADS, genes), (types, 1)),
        module=module,
        loading=loading,
        batch_factor=stream(seed, "batch factors").lognormal(
            0, batch_spread * (batches > 1), (batches, genes)
        ),
        heavy_tails=heavy_tails,
        group=group,
        batch=stream(seed, "batches").permutation(samples) % batches,
        depth=stream(seed, "depths").lognormal(0, depth_spread, samples),
        is_outlier=stream(seed, "outliers").permutation(samples) < outlier_samples,
        hidden_score=hidden_score,
        hidden_effect=hidden_effect,
        missing_share=odds / (1 + odds),
        missing_mean=missing_mean,
    )


def _draw_hidden(
    first_type: np.ndarray, count: int, genes: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Scores and effects. The first factor follows composition, and the second has two levels."""
    generator = stream(seed, "hidden factors")
    score = generator.standard_normal((len(first_type), count))
    composition = (first_type - first_type.mean()) / max(first_type.std(), 1e-12)
    score[:, :1] *= np.sqrt(1 - _CONFOUNDING**2)
    score[:, :1] += _CONFOUNDING * composition[:, None]
    score[:, 1:2] = np.sign(score[:, 1:2])
    spreads = _HIDDEN_SPREAD * _HIDDEN_DECAY ** np.arange(count)
    return score, generator.standard_normal((count, genes)) * spreads[:, None]


def _choose_genes(profiles: TypeMeans, count: int, seed: int) -> np.ndarray:
    """At random from the better-expressed half, or the best expressed if that is too few."""
    level = typical_abundance(len(profiles.shares)) @ profiles.shares
    if count > len(level):
        raise InputError(f"--gene-count is {count:,}, but the reference expresses {len(level):,}.")
    pool = np.argsort(-level, kind="stable")[: max(count, len(level) // 2)]
    return np.sort(stream(seed, "genes").choice(pool, count, replace=False))


def _draw_modules(shares: np.ndarray, modules: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """A quarter of the genes in each type, drawn by the type's part of their expression."""
    generator = stream(seed, "modules")
    module, loading = np.full(shares.shape, -1), np.zeros(shares.shape)
    total = shares.sum(axis=0)
    for k, share in enumerate(shares if modules else []):
        expressed = np.flatnonzero(share)
        weight = share[expressed] / total[expressed]
        count = min(len(share) // 4, len(expressed))
        members = generator.choice(expressed, count, replace=False, p=weight / weight.sum())
        module[k, members] = generator.permutation(count) % modules
        sign = np.where(generator.random(count) < 0.25, -1, 1)
        loading[k, members] = sign * generator.uniform(*_LOADINGS, count)
    return module, loading

"""A sparse factor model of the log residuals, fitted by variational empirical Bayes.

    r[g,i] = Σ_m effect[g,m] · shape[m,g,i] · score[m,i] + noise,    score ~ N(0, 1)

A module that multiplies the whole tissue's expression has the shape 1. One that acts in type k
has the shape (P[i,k] / P̄[k]) / m[g,i], which is proportional to that type's share of the gene in
the sample. So two matrices of weights serve all modules.
"""

import numpy as np

from detrem_dask.networks.calibrated.gene_math import Samples
from detrem_dask.networks.factors.residual_math import (
    LogResiduals,
    log_residuals,
    refine_variance,
    regress_on_types,
    type_information,
)
from detrem_dask.networks.factors.share_math import fit_shares
from detrem_dask.networks.factors.shrinkage_math import (
    LoadingPrior,
    fit_loading_prior,
    sweep_effects,
    sweep_scores,
)
from detrem_dask.numerics.donors import repeat_factors

TISSUE = -1  # In place of a type's position. Tables by type have one more row for it.
# A tissue-wide factor follows the proportions about as closely as it would by chance in this many
# samples, however many there are. So it biases the types' means, and more samples do not help.
_CHANCE_SAMPLES = 15
_F = np.float32


def type_gains(proportions: np.ndarray) -> np.ndarray:
    """P / P̄ (cell_type, sample), then a row of ones for `TISSUE`."""
    relative = (proportions / proportions.mean(axis=0)).T
    relative[relative < 1e-6] = 0  # Their squares would be subnormal, which is very slow.
    return np.vstack([relative, np.ones(len(proportions))], dtype=_F)


class FactorFit:
    """The state of a fit to some genes. Its methods change it in place."""

    def __init__(self, residuals: LogResiduals, samples: Samples) -> None:
        self.residuals, self.samples = residuals, samples
        genes, count = residuals.relative.shape
        self.inflation = np.ones(genes, _F)  # Of each gene's squared errors, by repeated donors
        self.gains = type_gains(samples.proportions)
        # Whether a gene helped to fit the scores, which then hold some of its own noise.
        self.is_inside = np.ones((genes, 1), _F)
        self.shape = np.zeros(0, np.intp)
        self.score, self.score_variance = np.zeros((2, 0, count), _F)
        self.effect, self.effect_variance, self.z, self.information = np.zeros((4, genes, 0), _F)
        self.weights, self.squared_weights = np.empty((2, 2, genes, count), _F)
        self._weigh(residuals.relative.copy())

    def __len__(self) -> int:
        return len(self.shape)

    @property
    def kind(self) -> np.ndarray:
        """Which of the two matrices of weights each module has."""
        return (self.shape != TISSUE).astype(np.intp)

    @property
    def activity(self) -> np.ndarray:
        """The part of shape · score that is the same for all genes (module, sample)."""
        return self.score * self.gains[self.shape]

    @property
    def noise(self) -> np.ndarray:
        """Each gene's typical standard deviation, on the log scale."""
        return self.squared_weights[0].mean(axis=1) ** -0.5

    def add(self, score: np.ndarray, variance: np.ndarray, shape: np.ndarray) -> None:
        """Add modules that have no effects yet."""
        self.shape = np.append(self.shape, shape)
        self.score = np.vstack([self.score, score], dtype=_F)
        self.score_variance = np.vstack([self.score_variance, variance], dtype=_F)
        self.effect, self.effect_variance, self.z, self.information = (
            np.pad(part, [(0, 0), (0, len(shape))]) for part in self._by_gene
        )

    def keep(self, which: np.ndarray) -> None:
        """Drop the other modules. What they explained returns at the next `refit_noise`."""
        self.shape, self.score = self.shape[which], self.score[which]
        self.score_variance = self.score_variance[which]
        self.effect, self.effect_variance, self.z, self.information = (
            np.ascontiguousarray(part[:, which]) for part in self._by_gene
        )

    def fitted(self, which: np.ndarray | slice = slice(None)) -> np.ndarray:
        """What some modules add to the residuals (gene, sample)."""
        effect = np.zeros_like(self.effect)
        effect[:, which] = self.effect[:, which]
        return self._combine(effect, self.activity, self.residuals.dilution)

    def own_part(self, modules: np.ndarray, genes: np.ndarray) -> np.ndarray:
        """What some modules add to some genes' standard residuals."""
        effect, kind = self.effect[genes][:, modules], self.kind[modules]
        activity = self.score[modules] * self.gains[self.shape[modules]]
        plain, typed = (effect[:, kind == own] @ activity[kind == own] for own in (0, 1))
        return plain * self.weights[0, genes] + typed * self.weights[1, genes]

    def restate(self) -> None:
        """Compute what the modules leave afresh, after their shapes or scores were replaced."""
        self.left = (self.residuals.relative - self.fitted()) * self.weights[0]

    def refit_noise(self, rounds: int = 1) -> None:
        """Fit the types' means and variances to what the modules leave."""
        own, p = self.residuals, self.samples.proportions
        left = own.relative - self.fitted()
        shift = regress_on_types(left / own.dilution, self.squared_weights[1], p)
        change = (shift.astype(_F) @ p.T.astype(_F)) * own.dilution
        own.relative -= change
        own.mean += shift
        left -= change
        unsure, squared = self.score_variance * self.gains[self.shape] ** 2, own.dilution**2
        effects = np.hstack([self.effect_variance, self.effect**2 * self.is_inside])
        squares = self._combine(effects, np.vstack([self.activity**2 + unsure, unsure]), squared)
        squares += left**2 * _F(len(p) / max(len(p) - p.shape[1], 1))
        squares /= squared
        own.variance = refine_variance(squares, own.mean, self.samples, own.variance, rounds)
        self._weigh(left)

    def known(self) -> np.ndarray:
        """The information on each effect (gene, module), were the scores exact."""
        return self._over_samples(self.activity**2) + _F(1e-20)

    def update_effects(self, prior: LoadingPrior | None = None) -> None:
        """By default, under the prior that fits the last z-scores."""
        activity, known = self.activity, self.known()
        unsure = self._over_samples(self.score_variance * self.gains[self.shape] ** 2)
        self.information = known + unsure * self.is_inside
        if prior is None:
            if (new := np.flatnonzero(~self.z.any(axis=0))).size:
                sums = (self.left * self.weights[0]) @ activity[new].T
                self.z[:, new] = sums / np.sqrt(self.information[:, new] * self.inflation[:, None])
            prior = self.prior()
        sweep_effects(
            self.left,
            self.weights,
            self.kind,
            activity,
            known,
            self.information,
            self.inflation,
            prior.shrinkage,
            prior.spread,
            self.effect,
            self.effect_variance,
            self.z,
        )

    def update_scores(self) -> None:
        gains, known = self.gains[self.shape], self._over_genes(self.effect**2)
        self.score_variance = 1 / (1 + gains**2 * (known + self._over_genes(self.effect_variance)))
        effect = np.ascontiguousarray(self.effect.T)
        sweep_scores(
            self.left,
            self.weights,
            self.kind,
            gains,
            effect,
            known,
            self.score_variance,
            self.score,
        )
        scale = np.sqrt((self.score**2 + self.score_variance).mean(axis=1))
        self.score /= scale[:, None]
        self.score_variance /= scale[:, None] ** 2
        self.effect *= scale
        self.effect_variance *= scale**2

    def sweep(self, times: int) -> None:
        for _ in range(times):
            self.update_effects()
            self.update_scores()
        self.update_effects()

    def prior(self) -> LoadingPrior:
        return fit_loading_prior(self.z, self.score.shape[1])

    def evidence(self) -> np.ndarray:
        """What each module adds to the lower bound on the log likelihood."""
        cost = score_cost(self.score, self.score_variance)
        return self.prior().log_bayes_factor - cost / self.inflation.mean()

    def explained(self) -> np.ndarray:
        """The variance that each module adds to each gene, over that of the gene's noise."""
        return self.effect**2 * self.information / self.score.shape[1]

    def shares(self, profile: np.ndarray) -> np.ndarray:
        """Each type's share of each gene (gene, cell_type), given the reference's `profile`."""
        p = self.samples.proportions
        explained = self.explained()
        wide = explained[:, self.shape == TISSUE].sum(axis=1)
        # Where such factors are strong, the types' own modules follow the proportions too.
        moved = wide + (explained.sum(axis=1) - wide) * wide / (1 + wide)
        doubt = self.inflation + moved * len(p) / _CHANCE_SAMPLES
        information = type_information(self.squared_weights[1], p) / doubt[:, None, None]
        return fit_shares(self.residuals.mean, information, profile, p.mean(axis=0))

    @property
    def _by_gene(self) -> tuple[np.ndarray, ...]:
        return self.effect, self.effect_variance, self.z, self.information

    def _weigh(self, left: np.ndarray) -> None:
        self.weights[0] = self.residuals.inverse_noise(self.samples)
        np.multiply(self.weights[0], self.residuals.dilution, out=self.weights[1])
        np.square(self.weights, out=self.squared_weights)
        self.left = np.multiply(left, self.weights[0], out=left)

    def _combine(self, effect: np.ndarray, activity: np.ndarray, scale: np.ndarray) -> np.ndarray:
        is_typed = np.resize(self.shape != TISSUE, len(activity))
        total = effect[:, is_typed] @ activity[is_typed]
        total *= scale
        total += effect[:, ~is_typed] @ activity[~is_typed]
        return total

    def _over_samples(self, values: np.ndarray) -> np.ndarray:
        """Σ_i weight² · values[m,i], as (gene, module)."""
        sums = np.empty(self.effect.shape, _F)
        for kind, squares in enumerate(self.squared_weights):
            sums[:, self.kind == kind] = squares @ values[self.kind == kind].T
        return sums

    def _over_genes(self, values: np.ndarray) -> np.ndarray:
        """Σ_g weight² · values[g,m], as (module, sample)."""
        sums = np.empty(self.score.shape, _F)
        for kind, squares in enumerate(self.squared_weights):
            sums[self.kind == kind] = values[:, self.kind == kind].T @ squares
        return sums


def start_fit(expression: np.ndarray, samples: Samples) -> FactorFit:
    """With no module yet. `expression` is (gene, sample), and every gene varies."""
    fit = FactorFit(log_residuals(expression, samples), samples)
    fit.inflation += repeat_factors(fit.left, samples.donor_numbers) ** 2
    return fit


def score_cost(score: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """The Kullback-Leibler divergence of each row's posteriors from N(0, 1)."""
    return (score**2 + variance - 1 - np.log(variance)).sum(axis=-1) / 2

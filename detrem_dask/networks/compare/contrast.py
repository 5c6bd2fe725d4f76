"""Two groups of a sample sheet, and their differences in pairs, proportions and type means."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from detrem_dask.engine.storage import Variable, of_values
from detrem_dask.errors import InputError, some
from detrem_dask.networks.calibrated.gene_models import ModelFit, PairEquations
from detrem_dask.networks.calibrated.propagation_math import MOST_ERROR
from detrem_dask.networks.compare.compare_options import CompareCommand
from detrem_dask.networks.compare.difference_math import estimate_differences
from detrem_dask.networks.factors.joining_math import ModulePairs, owned_by_others
from detrem_dask.networks.factors.module_results import ModuleLoadings
from detrem_dask.options import suggest
from detrem_dask.preparation.composition_math import composition_tests
from detrem_dask.preparation.covariate_math import explained_shares
from detrem_dask.preparation.design import Design, check_separable, column
from detrem_dask.preparation.normalise import Selection
from detrem_dask.preparation.traits import Trait, baseline_first
from detrem_dask.preparation.unnamed_donors import complete_donors

logger = logging.getLogger(__name__)

_LEAST_DONORS = 10


def choose_groups(design: Design, options: CompareCommand) -> tuple[Design, list[str], np.ndarray]:
    """The two groups' samples, their names with the baseline first, and who is in the second."""
    assert design.sheet is not None, "the options require one"
    key = options.group_key
    if options.contrast is not None and key in design.sheet.columns:
        found = sorted(design.sheet[key].dropna().astype(str).unique())
        for name in set(options.contrast) - set(found):
            raise InputError(f"No sample has {key!r} = {name!r}.{suggest(name, found)}")
        design = design.subset(design.sheet[key].astype(str).isin(options.contrast).to_numpy())
    labels = column(design.sheet, key, "--group-key").astype(str).to_numpy(str)
    names = list(options.contrast or baseline_first(set(labels.tolist())))
    if len(names) != 2:
        remedy = " Choose two with --contrast." if len(names) > 2 else ""
        raise InputError(f"Two groups are needed, and {key!r} has {some(names)}.{remedy}")
    for name in names:
        _check_group(design.subset(labels == name), name, design.proportions.max(axis=0) > 0)
    counts = [f"{name!r} ({(labels == name).sum():,} samples)" for name in names]
    logger.info("Differences are %s minus %s", *reversed(counts))
    return design, names, labels == names[1]


def _check_group(group: Design, name: str, is_present: np.ndarray) -> None:
    if (count := len(set(group.donor_numbers))) < _LEAST_DONORS:
        raise InputError(
            f"The group {name!r} has {count} {'donors' if group.donors else 'samples'}, and a "
            f"comparison needs at least {_LEAST_DONORS}."
        )
    if (is_absent := is_present & ~group.proportions.any(axis=0)).any():
        absent = some(np.array(group.cell_types)[is_absent])
        raise InputError(f"No sample of the group {name!r} has {absent}. Merge or drop types.")
    check_separable(group.proportions, group.cell_types, f"The group {name!r}")


@dataclass(frozen=True)
class Differences:
    """A `discoveries.PairSource`."""

    first: ModelFit
    second: ModelFit
    loadings: ModuleLoadings
    most: ClassVar[float] = 2.0
    values: ClassVar[dict[str, str]] = {
        "difference": "Posterior mean of the second group's correlation minus the first's, or 0",
        "standard_error": "Of the difference's estimate",
    }

    @property
    def fingerprint(self) -> str:
        return of_values(self.first.store.fingerprint, self.second.store.fingerprint)

    def estimable(self, genes: slice) -> np.ndarray:
        is_expressed = ~self.loadings.fit.store.read("is_silent", genes).T
        in_both = self.first.estimable(genes) & self.second.estimable(genes)
        return self.first.all_types(in_both & is_expressed)

    def solver(self, rows: slice, columns: slice) -> "DifferenceSolver":
        return DifferenceSolver(self, rows, columns)

    def module_pairs(self, rows: slice, columns: slice) -> Mapping[int, ModulePairs]:
        return {}

    def errors(self, edges: np.ndarray) -> tuple[np.ndarray, ...]:
        return (edges["error"],)


class DifferenceSolver:
    """A `discoveries.TileSolver`."""

    def __init__(self, source: Differences, rows: slice, columns: slice) -> None:
        fits, self._whole = (source.first, source.second), source.first.all_types
        self._first, self._second = (PairEquations(fit, rows, columns) for fit in fits)
        self._rates = np.mean([fit.store.read("edge_rate") for fit in fits], axis=0)
        self._left, self._right = (
            np.sum([fit.models(genes).uncertainty for fit in fits], axis=0) / 4
            for genes in (rows, columns)
        )
        self._modules = list(source.loadings.pairs(rows, columns).values())

    def plain_z_scores(self) -> np.ndarray:
        scale = (1 / self._first.worth + 1 / self._second.worth) ** -0.5
        return self._second.plain_correlations(scale) - self._first.plain_correlations(scale)

    def solve(self, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scale_variance = self._left[:, a] + self._right[:, b]
        equations = self._first(a, b), self._second(a, b)
        estimate, variance = estimate_differences(*equations, self._rates, scale_variance)
        if self._modules:  # A difference within one type's module is no other type's.
            variance[owned_by_others(self._modules, a, b)] = MOST_ERROR**2
        return self._whole(estimate), self._whole(variance, 1)


def as_trait(selection: Selection, names: Sequence[str], donors: np.ndarray) -> Trait:
    """The two groups, for the tests that `associate` makes too."""
    assert selection.groups is not None
    if selection.design.donors is None:
        donors = complete_donors(donors, selection.design.sheet)
    rows, covariates = np.arange(len(donors)), selection.covariates
    covariates = np.empty((len(rows), 0)) if covariates is None else covariates
    return Trait("the groups", list(names), rows, selection.groups * 1.0, covariates, donors)


def proportion_variables(
    design: Design, trait: Trait, written: Sequence[int]
) -> dict[str, Variable]:
    """Of the proportions as they were given."""
    model, sides = trait.model(), (trait.values == 0, trait.values == 1)
    plain, ratios = model.test(design.proportions), composition_tests(design.proportions, model)
    means = [design.proportions[side].mean(axis=0)[written] for side in sides]
    by_type = {
        "difference": ("Second minus first, adjusted", plain.effect),
        "standard_error": ("Of that difference", plain.standard_error),
        "log2_ratio": ("The change against the types that do not change", ratios.effect),
        "p_value": ("Of that ratio, two-sided", ratios.p_value),
    }
    return {
        "group_size": Variable(("group",), "Samples", "int64", values=np.sum(sides, axis=1)),
        "proportion": Variable(("group", "cell_type"), "Mean over samples", values=means),
        **{
            f"proportion_{name}": Variable(("cell_type",), text, values=values[0, written])
            for name, (text, values) in by_type.items()
        },
    }


def mean_variables(
    trait: Trait, source: Differences, tests: dict[str, np.ndarray], written: Sequence[int]
) -> dict[str, Variable]:
    """`tests` are those of `gene_tests`."""
    fits = source.first, source.second
    models = [fit.models() for fit in fits]
    means = np.stack([f.all_types(m.mean)[written] for f, m in zip(fits, models, strict=True)])
    means = means.clip(0)
    variances = [f.all_types(m.mean_variance)[written] for f, m in zip(fits, models, strict=True)]
    # Covariates that follow the groups make the adjusted difference less certain.
    confounded = explained_shares(trait.terms, trait.covariates)[0]
    error = np.sqrt((variances[0] + variances[1]) / (1 - confounded))
    error[(variances[0] == 0) | (variances[1] == 0)] = np.nan
    by_gene = partial(Variable, ("cell_type", "gene"))
    return {
        "mean": Variable(("group", "cell_type", "gene"), "Mean in the type", values=means),
        "mean_difference": by_gene("Second minus first", values=means[1] - means[0]),
        "mean_standard_error": by_gene("Of that difference", values=error),
        "mean_log2_ratio": by_gene("As `associate` has it", values=tests["effect"][0, written]),
        "mean_q_value": by_gene("Of that ratio", values=tests["q_value"][0, written]),
        "estimable": by_gene(
            "Whether both groups' correlations are",
            "bool",
            values=source.estimable(slice(None))[written],
        ),
    }

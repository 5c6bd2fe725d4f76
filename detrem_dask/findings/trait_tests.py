"""Traits against proportions and module scores, as the arrays of an association."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from detrem_dask.engine.storage import Variable
from detrem_dask.numerics.linear_tests import Estimates, beyond, q_values
from detrem_dask.preparation.composition_math import composition_tests
from detrem_dask.preparation.traits import MOST_LEVELS, Trait

_LEAST_RECORDED = 10  # Samples that a column of the sheet must have, and 4 for each of its groups


def trait_variables(traits: Sequence[Trait], samples: int) -> dict[str, Variable]:
    values, labels = (
        np.full((len(traits), samples), np.nan),
        np.full((len(traits), samples), "", object),
    )
    for t, trait in enumerate(traits):
        values[t, trait.rows] = trait.values
        if trait.groups:
            labels[t, trait.rows] = np.array(trait.groups, object)[trait.values.astype(int)]
    owners = [trait.name for trait in traits for _ in trait.term_names]
    by_sample, donors = partial(Variable, ("trait", "sample")), [len(set(t.donors)) for t in traits]
    return {
        "term_trait": Variable(("term",), "The sheet's column", "str", values=owners),
        "trait_value": by_sample(
            "The measure, or the group's position; NaN if left out", values=values
        ),
        "trait_group": by_sample("The group's name", "str", values=labels),
        "trait_donors": Variable(("trait",), "Donors in its tests", "int64", values=donors),
    }


def term_names(traits: Sequence[Trait]) -> list[str]:
    """A term that two traits have, such as `yes vs no`, starts with its trait's name."""
    terms = [(trait.name, term) for trait in traits for term in trait.term_names]
    names = [term for _, term in terms]
    return [f"{trait}: {term}" if names.count(term) > 1 else term for trait, term in terms]


def proportion_variables(
    traits: Sequence[Trait], proportions: np.ndarray, shown: np.ndarray
) -> dict[str, Variable]:
    """`shown` are the same proportions as users read them, which may be shares of cells."""
    tests, differences = [], []
    for trait in traits:
        model = trait.model()
        tests.append(composition_tests(proportions[trait.rows], model))
        differences.append(model.test(shown[trait.rows]).effect / trait.unit)
    effect = "On the log2 ratio to the unchanged types"
    return _tests("proportion", "cell_type", effect, traits, tests) | {
        "proportion": Variable(("sample", "cell_type"), "As given", values=shown),
        "proportion_difference": Variable(
            ("term", "cell_type"), "On the proportion itself", values=np.vstack(differences)
        ),
    }


def module_variables(
    traits: Sequence[Trait], scores: np.ndarray, proportions: np.ndarray
) -> dict[str, Variable]:
    """Both arrays have NaN for the samples that the network lacks."""
    is_scored = np.isfinite(scores).any(axis=1)
    places = np.where(is_scored, np.arange(len(scores)), -1)
    traits = [trait.among(places) for trait in traits]
    # The scores are free of composition, so a trait must be too, or its effect would shrink.
    tests = [trait.model(proportions[trait.rows]).test(scores[trait.rows]) for trait in traits]
    return _tests("module", "module", "On the score, in its SDs", traits, tests) | {
        "module_score": Variable(("sample", "module"), "Free of composition", values=scores)
    }


def _tests(
    prefix: str, along: str, effect: str, traits: Sequence[Trait], tests: Sequence[Estimates]
) -> dict[str, Variable]:
    units = np.array([[trait.unit] for trait in traits for _ in trait.term_names])
    parts = {
        "effect": (effect, np.vstack([test.effect for test in tests]) / units),
        "standard_error": ("Of the effect", np.vstack([t.standard_error for t in tests]) / units),
        "p_value": ("Two-sided", np.vstack([test.p_value for test in tests])),
        "q_value": ("Within the trait", np.vstack([q_values(test.p_value) for test in tests])),
    }
    return {
        f"{prefix}_{name}": Variable(("term", along), text, values=values)
        for name, (text, values) in parts.items()
    }


def recorded_columns(sheet: pd.DataFrame, donors: np.ndarray) -> list[Trait]:
    """Every column of the sheet that is a measure, or has a few groups."""
    traits = []
    for name, column in sheet.items():
        is_measure = column.dtype.kind == "f"
        rows = np.flatnonzero(np.isfinite(column) if is_measure else column.fillna("") != "")
        own = column.iloc[rows] if is_measure else column.iloc[rows].astype(str)
        groups = [] if is_measure else list(own.value_counts().index)
        if own.nunique() < 2 or len(groups) > min(MOST_LEVELS, len(rows) // 4):
            continue
        values = own.to_numpy() if is_measure else pd.Index(groups).get_indexer(own)
        if len(rows) >= _LEAST_RECORDED:
            traits.append(
                Trait(str(name), groups, rows, values, np.empty((len(rows), 0)), donors[rows])
            )
    return traits


def covariate_variables(columns: Sequence[Trait], scores: np.ndarray) -> dict[str, Variable]:
    """How closely each module follows each recorded column, with nothing else allowed for."""
    places = np.where(np.isfinite(scores).any(axis=1), np.arange(len(scores)), -1)
    r_squared, p_value = np.full((2, scores.shape[1], len(columns)), np.nan)
    for c, column in enumerate(column.among(places) for column in columns):
        if len(column.rows) >= _LEAST_RECORDED:
            model, own = column.model(), scores[column.rows]
            left = (beyond(model.basis, own) ** 2).sum(axis=0) / (len(own) - model.basis.shape[1])
            r_squared[:, c] = np.maximum(1 - left / (own.var(axis=0, ddof=1) + 1e-30), 0)
            terms = model.test(own).p_value
            p_value[:, c] = np.minimum(np.fmin.reduce(terms) * len(terms), 1)
    by_pair, names = partial(Variable, ("module", "covariate")), [column.name for column in columns]
    return {
        "covariate": Variable(("covariate",), "A column of the sheet", "str", values=names),
        "covariate_r_squared": by_pair("Adjusted", values=r_squared),
        "covariate_p_value": by_pair("Of its clearest term, by Bonferroni", values=p_value),
        "covariate_q_value": by_pair("Benjamini-Hochberg", values=q_values(p_value)),
    }

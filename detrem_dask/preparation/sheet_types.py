"""Whether a sample sheet's column is a measure or categories, judged on the whole sheet."""

import re
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import numpy as np

from detrem_dask.errors import InputError, some
from detrem_dask.io.tables import numbers, words

if TYPE_CHECKING:
    import pandas as pd

# Measures such as ages take more values than this; scores and the codes of groups seldom do.
_FEW_VALUES = 12
# Plates and dates are written as large numbers, of which a study has no more than this.
_FEW_LARGE_VALUES, _LARGE = 30, 100
# What a column holds is said by its heading's last word but 'id' or 'number', or else by the word
# before a preposition, as in 'reads_per_lane'.
_PREPOSITIONS = {"of", "per", "at", "in", "to", "from", "by", "on"}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_FILLER = {"id", "no", "nr", "num", "number", "code"}
_CODES = {"batch", "plate", "lane", "run", "flowcell", "pool", "site", "centre", "center", "donor"}
_GROUPINGS = {"group", "bin", "band", "class", "category", "cat"}
_MEASURES = {"age", "rin", "pmi", "ph", "bmi", "dose", "weight", "years", "hours"}


def with_types(
    sheet: "pd.DataFrame", names: Collection[str], options: Any, used: np.ndarray
) -> "pd.DataFrame":
    """The named columns as floats if they are measures, and else as text. `used` are rows."""
    stated: dict[str, str] = {}
    for kind in ("categorical", "continuous"):
        for wanted in getattr(options, kind) or ():
            if (name := words.find_name(wanted, sheet.columns)) is None:
                raise InputError(f"--{kind} names {wanted!r}, which the sample sheet lacks.")
            if stated.setdefault(name, kind) != kind:
                raise InputError(f"{name!r} is in both --categorical and --continuous. Choose one.")
    sheet = sheet.copy()
    for name in filter(None, (words.find_name(name, sheet.columns) for name in names)):
        sheet[name] = _typed(sheet[name], stated.get(name), used, options.decimal_mark)
    return sheet


def _typed(
    column: "pd.Series", kind: str | None, used: np.ndarray, mark: str | None
) -> "pd.Series":
    name, is_given = str(column.name), column.notna().to_numpy()
    if column.dtype.kind == "f":
        values = column.to_numpy()
        if (kind or _kind_of(name, values[is_given])) == "continuous":
            return column
        return column.map(lambda value: f"{value:.15g}", na_action="ignore").astype(object)
    if kind == "categorical":
        return column
    # A few words such as "90+" would turn a column of ages into dozens of categories.
    cells = column.fillna("").tolist()
    is_text = np.array(list(map(numbers.is_text, cells)))
    mark = mark or numbers.decimal_mark(filter(numbers.is_number, cells), "The sample sheet", ",")
    values = np.array([numbers.parse(numbers.without_percent(c), mark) for c in cells], float)
    has_strays = 0 < 2 * is_text.sum() < is_given.sum()
    if not kind and not (has_strays and _is_a_measure(name, values[np.isfinite(values)])):
        return column
    if len(strays := column.iloc[used[is_text[used]]]):
        raise InputError(
            f"The sample sheet's {name!r} holds numbers, but {some(strays.unique())} for "
            f"{some(strays.index)}. Give those samples numbers too, or name the column in "
            "--categorical."
        )
    return type(column)(values, column.index)


def _kind_of(name: str, values: np.ndarray) -> str:
    is_named_a_code = _said_by(name) in _CODES and _MEASURES.isdisjoint(_words_of(name))
    if is_named_a_code and (values == np.rint(values)).all():
        return "categorical"
    # Two values give the same model either way.
    if len(levels := np.unique(values)) < 3 or _is_a_measure(name, values):
        return "continuous"
    raise InputError(
        f"The sample sheet's {name!r} has the values {some(f'{v:.15g}' for v in levels)}, which "
        f"could be a measure or the codes of {len(levels)} categories. Name it in --continuous or "
        "in --categorical."
    )


def _is_a_measure(name: str, values: np.ndarray) -> bool:
    """Codes are whole numbers that recur, and are few or count up from 0 or 1."""
    levels = np.unique(values)
    is_named = _MEASURES.intersection(_words_of(name)) and _said_by(name) not in _CODES | _GROUPINGS
    if is_named or (levels != np.rint(levels)).any():
        return True
    counts_up = levels[:1].sum() in (0, 1) and (np.diff(levels) == 1).all()
    most = _FEW_LARGE_VALUES if levels[:1].sum() >= _LARGE else _FEW_VALUES
    return 2 * len(levels) > len(values) or not (counts_up or len(levels) <= most)


def _words_of(heading: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(heading)]


def _said_by(heading: str) -> str:
    said = ""
    for word in _words_of(heading):
        if said and word in _PREPOSITIONS:
            break
        said = said if word in _FILLER else word
    return said

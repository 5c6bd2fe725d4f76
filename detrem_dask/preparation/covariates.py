"""The columns of a sample sheet that --adjust names, as a checked design matrix."""

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from detrem_dask.errors import InputError, some
from detrem_dask.preparation.covariate_math import explained_shares
from detrem_dask.preparation.design import Design, column

if TYPE_CHECKING:
    import pandas as pd

logger = logging.getLogger(__name__)

_MOST_CODES = 30  # Whole numbers with no more values than this are taken for batch codes
_MOST_COLUMNS = 500
_CONFOUNDED, _INSEPARABLE = 0.5, 0.999  # Shares of a covariate's variation


def covariate_columns(
    design: Design, names: Sequence[str], groups: np.ndarray | None = None
) -> np.ndarray | None:
    """The matrix (sample, covariate), if any varies. `groups` marks one side of a contrast."""
    if not names or design.sheet is None:
        return None
    protected = {"the cell-type proportions": design.proportions}
    if groups is not None:
        protected["the two groups"] = groups[:, None].astype(float)
    blocks = {name: _encode(name, column(design.sheet, name, "--adjust")) for name in names}
    count = sum(block.shape[1] for block in blocks.values())
    free = len(design.positions) - len(design.cell_types) * len(protected) - 2
    if count > (most := min(free // 2, _MOST_COLUMNS)):
        widest = max(blocks, key=lambda name: blocks[name].shape[1])
        raise InputError(
            f"--adjust needs {count:,} columns, {blocks[widest].shape[1]:,} of them for "
            f"{widest!r}, and this cohort allows {max(most, 0):,}. Adjust for less; a column "
            "of donors belongs in --donor-key."
        )
    matrix = np.hstack(list(blocks.values()))
    for what, others in protected.items():
        for name, block in blocks.items():
            _check_confounding(repr(name), block, what, others)
        if explained_shares(matrix, others)[0] > _INSEPARABLE:
            _check_confounding(f"The combination of {some(names, 64)}", matrix, what, others)
    return matrix if matrix.size else None


def _encode(name: str, values: "pd.Series") -> np.ndarray:
    """One column for a number, or one for each category but the first."""
    if values.nunique() < 2:
        logger.warning("%r is the same in every sample, so there is nothing to adjust", name)
    elif values.dtype.kind in "iuf" and not _are_codes(numbers := values.to_numpy(float)):
        if not np.isfinite(numbers).all():
            raise InputError(f"{name!r} is infinite for {some(values.index[np.isinf(numbers)])}.")
        logger.info("Adjusting for %r as a number; write batch codes with a letter", name)
        return numbers[:, None]
    else:
        _refuse_stray_text(name, values)
        logger.info("Adjusting for %r as %d categories", name, values.nunique())
    codes = np.unique(values.astype(str).to_numpy(str), return_inverse=True)[1]
    return np.equal.outer(codes, np.arange(1, min(codes.max(), _MOST_COLUMNS + 1) + 1)) * 1.0


def _are_codes(numbers: np.ndarray) -> bool:
    """Whole numbers that recur, and are few or count up from 0 or 1."""
    levels = np.unique(numbers)
    if (levels != np.round(levels)).any() or 3 * len(levels) > len(numbers):
        return False
    return len(levels) <= _MOST_CODES or (levels[0] in (0, 1) and (np.diff(levels) == 1).all())


def _refuse_stray_text(name: str, values: "pd.Series") -> None:
    """A few words such as "90+" would turn a column of ages into dozens of categories."""
    import pandas as pd

    numbers = pd.to_numeric(values.astype(str), errors="coerce")
    is_text = numbers.isna()
    if 0 < is_text.mean() < 0.5 and not _are_codes(numbers[~is_text].to_numpy(float)):
        raise InputError(
            f"The sample sheet's {name!r} holds numbers, but {some(values[is_text].unique())} for "
            f"{some(values.index[is_text])}. Give those samples numbers too."
        )


def _check_confounding(subject: str, block: np.ndarray, what: str, others: np.ndarray) -> None:
    share = explained_shares(block, others)[0]
    if share > _INSEPARABLE:
        raise InputError(
            f"{subject} is confounded with {what}: its effect cannot be told from theirs. Leave "
            "it out of --adjust."
        )
    if share > _CONFOUNDED:
        logger.warning(
            f"{subject} is partly confounded with {what} (R² = {share:.2f}), so adjusting for it "
            "costs precision"
        )

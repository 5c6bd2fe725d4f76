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
    free = len(design.positions) - len(design.cell_types) * len(protected) - 2
    return covariate_matrix(design.sheet, names, protected, free)


def covariate_matrix(
    sheet: "pd.DataFrame", names: Sequence[str], protected: dict[str, np.ndarray], free: int
) -> np.ndarray | None:
    """They must be separable from what is `protected`, which leaves `free` degrees of freedom."""
    blocks = {name: _encode(name, column(sheet, name, "--adjust")) for name in names}
    count = sum(block.shape[1] for block in blocks.values())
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
    elif values.dtype.kind in "iuf":
        if not np.isfinite(numbers := values.to_numpy(float)).all():
            raise InputError(f"{name!r} is infinite for {some(values.index[np.isinf(numbers)])}.")
        logger.info(f"Adjusting for {name!r} as a continuous covariate.")
        return numbers[:, None]
    else:
        logger.info(f"Adjusting for {name!r} as {values.nunique()} categories.")
    codes = np.unique(values.astype(str).to_numpy(str), return_inverse=True)[1]
    return np.equal.outer(codes, np.arange(1, min(codes.max(), _MOST_COLUMNS + 1) + 1)) * 1.0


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
            "costs precision. Keep it in --adjust if it may affect expression."
        )

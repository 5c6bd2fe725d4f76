"""First scores for new modules: broad ones from principal components, small ones from neighbours.

Nothing here is random, so the result depends on no seed, and on no order of the samples.
"""

import numpy as np

from detrem_dask.numerics.jit import kernel

NEIGHBOURS = 4  # With the gene itself, the smallest module
_COMPONENTS = 32
# Components under this share of the first wait for a later round. Until a strong module has its
# right shape, its misfit is a component too.
_LEAST_SHARE = 1 / 6
_SAME = 0.6  # Seeds that correlate more than this are one
_STRIP = 512
_POWER_ROUNDS, _VARIMAX_ROUNDS = 4, 20


def unit_rows(standard: np.ndarray) -> np.ndarray:
    """Standard residuals, clipped at ±3 and scaled so that their products are correlations."""
    clipped = np.clip(standard, -3, 3)
    clipped -= clipped.mean(axis=1, keepdims=True)
    clipped /= np.maximum(np.linalg.norm(clipped, axis=1, keepdims=True), np.float32(1e-6))
    return clipped


def components(units: np.ndarray, most: int, inflation: float = 1) -> tuple[np.ndarray, np.ndarray]:
    """The leading principal components that noise would not give: variances, and unit rows."""
    genes, count = units.shape
    width = min(most, genes, count)
    basis = units[: genes - genes % width].reshape(-1, width, count).sum(axis=0).T
    for _ in range(_POWER_ROUNDS):
        basis = np.linalg.qr(units.T @ (units @ basis))[0]
    loadings = units @ basis
    values, axes = np.linalg.eigh(loadings.T @ loadings)
    is_kept = values > (1 + np.sqrt(genes * inflation / count)) ** 2  # Marchenko and Pastur's edge
    return values[is_kept], (basis @ axes[:, is_kept]).T


def without(units: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Unit rows again, after orthonormal `axes` are projected out."""
    left = units - (units @ axes.T) @ axes
    left /= np.maximum(np.linalg.norm(left, axis=1, keepdims=True), np.float32(1e-3))
    return left


def nearest(units: np.ndarray, others: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Update `sizes`, each row's largest |correlations| in falling order, with those of `others`.

    Returns which of `others` gave them.
    """
    places = np.zeros(sizes.shape, np.intp)
    for start in range(0, len(units), _STRIP):
        rows = slice(start, start + _STRIP)
        _keep_largest(units[rows] @ others.T, sizes[rows], places[rows])
    return places


def neighbours(units: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's `count` largest |correlations| with the rows, itself too, and with which."""
    sizes = np.zeros((len(units), count), np.float32)
    return sizes, nearest(units, units, sizes)


def chance_correlation(genes: int, samples: float) -> float:
    """About the largest that one gene has with any of `genes` others by chance."""
    return float(np.sqrt(2 * np.log(max(genes, 2)) / samples))


def new_scores(left: np.ndarray, inflation: float, most: int) -> np.ndarray:
    """Up to `most` seeds (module, sample), from the standard residuals that modules leave."""
    units = unit_rows(left)
    values, axes = components(units, _COMPONENTS, inflation)
    axes = axes[values > _LEAST_SHARE * values.max(initial=0)]
    broad = _varimax(units @ axes.T).T @ axes
    seeds = np.vstack([broad, _small_seeds(without(units, axes), inflation)])
    seeds /= np.linalg.norm(seeds, axis=1, keepdims=True)
    chosen: list[int] = []
    for seed in range(len(seeds)):
        if len(chosen) < most and not (np.abs(seeds[chosen] @ seeds[seed]) > _SAME).any():
            chosen.append(seed)
    return seeds[chosen] * np.float32(np.sqrt(units.shape[1]))


def _varimax(loadings: np.ndarray) -> np.ndarray:
    """Kaiser's rotation, which gives each component few genes."""
    rotation = np.eye(loadings.shape[1], dtype=loadings.dtype)
    for _ in range(_VARIMAX_ROUNDS if len(rotation) > 1 else 0):
        turned = loadings @ rotation
        squares = turned * turned
        u, _, vt = np.linalg.svd(loadings.T @ (turned * (squares - squares.mean(axis=0))))
        rotation = u @ vt
    return rotation


def _small_seeds(units: np.ndarray, inflation: float) -> np.ndarray:
    """The sums of genes and their nearest neighbours, tightest first, with no gene in two."""
    genes, count = units.shape
    sizes, places = neighbours(units, NEIGHBOURS + 1)
    tight = np.count_nonzero(sizes[:, -1] > chance_correlation(genes, count / inflation))
    is_taken, seeds = np.zeros(genes, bool), []
    for gene in np.argsort(-sizes[:, -1], kind="stable")[:tight]:
        group = places[gene]
        if not is_taken[group].any():
            seeds.append(np.sign(units[group] @ units[gene]) @ units[group])
        is_taken[group] = True
    return np.array(seeds, np.float32).reshape(-1, count)


@kernel
def _keep_largest(products: np.ndarray, sizes: np.ndarray, places: np.ndarray) -> None:
    last, width, run = sizes.shape[1] - 1, products.shape[1], 64
    for row in range(len(products)):
        size, place = sizes[row], places[row]
        for start in range(0, width, run):
            values, least, above = products[row, start : start + run], size[last], 0
            for j in range(len(values)):  # This loop vectorises, and dismisses most runs.
                above += abs(values[j]) > least
            for j in range(len(values) if above else 0):
                value, at = abs(values[j]), last
                if value > size[last]:
                    while at > 0 and size[at - 1] < value:
                        size[at], place[at] = size[at - 1], place[at - 1]
                        at -= 1
                    size[at], place[at] = value, start + j

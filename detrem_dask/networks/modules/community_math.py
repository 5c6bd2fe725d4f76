"""Modules of one sparse network: Leiden communities, split until each is one dense group.

Modularity alone would cut a lone module into pieces, lump small ones beside a large one, and
hand every gene with one false edge to some module. So communities that are linked to each other
nearly as well as within are joined, each is searched again by itself, and loose genes are shed.
A group that false edges alone could form is no module.
"""

from dataclasses import dataclass

import numpy as np
from graspologic_native import leiden_csr
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.special import gammaln, rel_entr

# A member has an edge to at least this share of its module, and to this many of its genes.
_LEAST_SHARE, _LEAST_LINKS = 0.2, 2
# The share of a group's genes that may be shed before their neighbours are counted again.
_SHED_AT_ONCE = 0.05
# A smaller group is searched to the end, even if it looks like noise.
_CHEAP_GENES = 100


@dataclass(frozen=True)
class _Graph:
    genes: np.ndarray  # Positions in the network
    weights: csr_array
    links: csr_array

    def __len__(self) -> int:
        return len(self.genes)

    @property
    def pairs(self) -> int:
        return len(self) * (len(self) - 1) // 2

    @property
    def weight(self) -> float:
        return float(self.weights.data.sum() / 2)

    def take(self, places: np.ndarray) -> "_Graph":
        matrices = (matrix[places][:, places] for matrix in (self.weights, self.links))
        return _Graph(self.genes[places], *matrices)

    def background(self, parts: list["_Graph"]) -> float:
        """The mean weight of the pairs that lie within none of `parts`."""
        outside = self.weight - sum(part.weight for part in parts)
        return max(outside, 0) / max(self.pairs - sum(part.pairs for part in parts), 1)

    def is_beyond_chance(self, background: float, genes: int) -> bool:
        """Whether, by Chernoff's bound, noise among `genes` has under a 5% chance to form this."""
        if not (edges := self.weights.nnz // 2):
            return False
        density = edges / self.pairs
        chance = min(background / (self.weight / edges), density)  # Of an edge as strong as these
        surprise = self.pairs * (rel_entr(density, chance) + rel_entr(1 - density, 1 - chance))
        choices = gammaln(genes + 1) - gammaln(len(self) + 1) - gammaln(genes - len(self) + 1)
        return bool(surprise > choices - np.log(0.05))


def sampling_chance(
    weight: np.ndarray, strength_a: np.ndarray, strength_b: np.ndarray, edges_per_gene: int
) -> np.ndarray:
    """Keeps at most `edges_per_gene` × genes edges on average, and all of a gene that has few.

    A gene's strength is the sum of its edges' weights.
    """
    return np.minimum(1, edges_per_gene * weight / np.minimum(strength_a, strength_b))


def pair_uniforms(gene_a: np.ndarray, gene_b: np.ndarray, seed: int) -> np.ndarray:
    """A number in [0, 1) for each pair, whatever the order of reading (SplitMix64)."""
    state = (gene_a.astype(np.uint64) << np.uint64(32)) | gene_b.astype(np.uint64)
    state += np.random.SeedSequence(seed).generate_state(1, np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state ^= state >> np.uint64(shift)
        state *= np.uint64(factor)
    return (state >> np.uint64(40)).astype(np.float32) * np.float32(2**-24)


def find_modules(
    weights: csr_array, links: csr_array, *, min_size: int, merge: float, seed: int
) -> list[np.ndarray]:
    """Each module's genes, largest first.

    Both matrices are symmetric. `links` counts the edges that each entry stands for: 1, unless
    the network was sampled.
    """
    whole = _Graph(np.arange(weights.shape[0]), weights, links)
    groups = _dense_groups(whole, min_size, merge, seed)
    background = whole.background(groups)
    found = [g.genes for g in groups if g.is_beyond_chance(background, len(whole))]
    return sorted(found, key=lambda genes: (-len(genes), genes[0]))


def directions(signed: csr_array) -> np.ndarray:
    """+1 for the genes of a module that move with its majority, and −1 for the others."""
    strength = abs(signed).sum(axis=1)
    level = np.zeros(len(strength))
    level[strength.argmax()] = 1
    for _ in range(30):  # Power iteration, outward from the hub
        level += signed @ level / strength
        level /= np.abs(level).max()
    sign = np.where(level < 0, -1, 1)
    return sign if sign.sum() >= 0 else -sign


def _dense_groups(whole: _Graph, min_size: int, merge: float, seed: int) -> list[_Graph]:
    found, waiting, overall = [], [whole], whole.background([])
    while waiting:
        graph = waiting.pop()
        count, group = connected_components(graph.weights, directed=False)
        if count == 1:
            group = _joined(graph.weights, _communities(graph.weights, seed), merge)
        if not group.any():
            group = _core(graph.links).astype(int)
            if group.all():
                found.append(graph)
                continue
            if not group.any():
                continue
        order = np.argsort(group, kind="stable")
        places = np.split(order, np.flatnonzero(np.diff(group[order])) + 1)
        parts = [graph.take(own) for own in places if len(own) >= min_size]
        # Noise would be cut into ever smaller pieces, at great cost. A module's own fringe is
        # denser than the whole network, and no measure of noise.
        background = min(graph.background(parts), overall)
        waiting += [
            part
            for part in parts
            if len(part) < _CHEAP_GENES
            or part.is_beyond_chance(background, len(whole))
            or part.take(np.flatnonzero(_core(part.links))).is_beyond_chance(background, len(whole))
        ]
    return [graph for graph in found if len(graph) >= min_size]


def _communities(weights: csr_array, seed: int) -> np.ndarray:
    genes = weights.shape[0]
    arrays = weights.indptr.astype(np.int64), weights.indices.astype(np.int32), weights.data
    _, community = leiden_csr(*arrays, genes, seed=seed)
    return np.unique([community[gene] for gene in range(genes)], return_inverse=True)[1]


def _joined(weights: csr_array, group: np.ndarray, merge: float) -> np.ndarray:
    """Join groups, closest first, while the weight between two is `merge` of that within them.

    Against the geometric mean within, that share is 1 for any two parts of a one-factor module.
    """
    genes = np.arange(len(group))
    member = csr_array((np.ones(len(group)), (genes, group)))
    totals = (member.T @ weights @ member).toarray()
    while len(totals) > 1:
        within = np.sqrt(np.maximum(np.diag(totals), 1e-30))
        shares = np.triu(totals / within / within[:, None], 1)
        a, b = np.unravel_index(shares.argmax(), shares.shape)
        if shares[a, b] < merge:
            break
        totals[a] += totals[b]
        totals[:, a] += totals[:, b]
        totals = np.delete(np.delete(totals, b, 0), b, 1)
        group = np.where(group == b, a, group - (group > b))
    return group


def _core(links: csr_array) -> np.ndarray:
    """What is left once the least linked genes are shed, until all are linked well enough."""
    is_kept = np.ones(links.shape[0], bool)
    while size := int(is_kept.sum()):
        degree = links @ is_kept
        loose = np.flatnonzero(is_kept & (degree < max(_LEAST_LINKS, _LEAST_SHARE * (size - 1))))
        if not len(loose):
            break
        loosest = np.argsort(degree[loose], kind="stable")[: 1 + int(_SHED_AT_ONCE * size)]
        is_kept[loose[loosest]] = False
    return is_kept

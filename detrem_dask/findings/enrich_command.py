"""`enrich`."""

import logging
from collections.abc import Mapping
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from detrem_dask.data.gene_lists import load_gene_list
from detrem_dask.data.network import Network
from detrem_dask.data.results import open_results
from detrem_dask.engine import SAVED, Blocks, Stage, open_job
from detrem_dask.engine.storage import Recipe, Store, Variable, fetched, of_values
from detrem_dask.errors import InputError, some
from detrem_dask.findings.enrich_options import EnrichCommand, RandomSets
from detrem_dask.findings.finding_tables import table_files
from detrem_dask.findings.listed_modules import ListedModules, strata_by_home
from detrem_dask.findings.random_set_math import EdgeBits
from detrem_dask.io.gene_set_files import is_gmt, read_gmt
from detrem_dask.io.matching import locate_genes
from detrem_dask.labels import Genes
from detrem_dask.networks.query.evidence import firm_edges
from detrem_dask.numerics.linear_tests import q_values

logger = logging.getLogger(__name__)

NAME = "enrichment.zarr"
# Weaker edges do not count, or a network without a threshold would link every pair.
LEAST_CORRELATION = 0.15


def enrich(options: EnrichCommand) -> Store | None:
    folder = open_results(options.folder)
    folder.store("network")
    network = folder.network()
    names, sets = _load_sets(options, network.genes)
    types, genes = len(network.cell_types), len(network.genes)
    memory = genes**2 / 8 + 40 * sets.nnz + 2000 * len(names) + 80 * network.tile_size**2
    plan = Blocks("Random gene sets", 0, along="type", length=types, fixed_bytes=memory, most=1)
    inputs = {
        "network": network.store.content_fingerprint,
        "gene_sets": of_values(names, sets.indptr, sets.indices),
    }
    with open_job(options) as job:

        def fill(store: Store) -> None:
            stage = Stage(job, Recipe("random", {"seed": options.seed}, inputs), plan)
            test = partial(_test_type, network, sets, options.seed)
            stage.map_blocks(test, here=not isinstance(network.store, Store))
            stage.seal()
            modules = ListedModules.of(folder)
            variables = _coexpression(sets, np.stack(stage.saved(), axis=1))
            labels = {"cell_type": network.cell_types, "gene_set": names, **modules.labels()}
            store.begin(labels, variables | modules.variables() | _overlaps(modules, sets))

        recipe = Recipe.of("enrichment", options, RandomSets, **inputs)
        tables = table_files("module_enrichment", "set_coexpression")
        job.produce(recipe, NAME, [plan], fill, tables, _describe)
    return job.result(NAME)


def _load_sets(options: EnrichCommand, genes: Genes) -> tuple[list[str], csr_array]:
    """Those with at least two of the `genes`: their names, and 1 for a member (set, gene)."""
    source = options.gene_sets
    if isinstance(source, Mapping):
        given = {str(name): load_gene_list(own, options, genes) for name, own in source.items()}
    elif isinstance(source, str) and is_gmt(source):
        with fetched(source) as local:
            given = read_gmt(Path(local).expanduser())
    else:
        name = Path(source).name.partition(".")[0] if isinstance(source, str) else ""
        given = {name or "genes": load_gene_list(source, options, genes)}
    found = locate_genes(chain.from_iterable(given.values()), genes)
    members = {
        name: np.unique(np.fromiter(chain.from_iterable(map(found.__getitem__, own)), np.int32))
        for name, own in given.items()
    }
    small = [name for name, own in members.items() if len(own) < 2]
    if len(small) == len(members):
        raise InputError(
            f"No gene set has two of the network's genes. The sets name genes such as "
            f"{some(list(found)[:3]) or 'none'}, and the network has {some(genes.ids[:3])}."
        )
    known = sum(map(bool, found.values()))
    logger.info(f"The network has {known:,} of the {len(found):,} genes in {len(given):,} sets")
    if small:
        logger.warning(f"Leaving out sets with under two of the network's genes: {some(small)}")
    members = {name: own for name, own in members.items() if len(own) > 1}
    columns, ends = (
        np.concatenate(list(members.values())),
        np.cumsum([0, *map(len, members.values())]),
    )
    entries = np.ones(len(columns), np.float32)
    return list(members), csr_array((entries, columns, ends), (len(members), len(genes)))


def _test_type(network: Network, sets: csr_array, seed: int, block: slice) -> dict[str, np.ndarray]:
    bits = EdgeBits(strata_by_home(network)[network.cell_types[block.start]])
    for _, edges in firm_edges(network, [block.start]):
        is_strong = np.abs(edges["correlation"]) >= LEAST_CORRELATION
        bits.add(edges["gene_a"][is_strong], edges["gene_b"][is_strong])
    return {SAVED: bits.test(sets, seed)}


def _coexpression(sets: csr_array, results: np.ndarray) -> dict[str, Variable]:
    sizes, (edges, expected, p_value) = np.diff(sets.indptr).astype(np.int64), results
    pairs, by_type = sizes * (sizes - 1) / 2, partial(Variable, ("cell_type", "gene_set"))
    return {
        "set_size": Variable(("gene_set",), "Its genes in the network", "int64", values=sizes),
        "set_edges": by_type("Among its genes", "int64", values=edges),
        "set_coexpression": by_type("Share of its pairs that are edges", values=edges / pairs),
        "set_expected": by_type("The same in matched random sets", values=expected / pairs),
        "set_p_value": by_type("One-sided", values=p_value),
        "set_q_value": by_type("Benjamini-Hochberg, over types and sets", values=q_values(p_value)),
    }


def _overlaps(modules: ListedModules, sets: csr_array) -> dict[str, Variable]:
    """Fisher's exact test, against the genes that could have entered each module."""
    from scipy.stats import hypergeom

    network, members = modules.network, modules.matrix()
    overlap = (members @ sets.T).toarray().astype(np.int32)
    expected, p_value = np.zeros(overlap.shape, np.float32), np.ones(overlap.shape)
    could_enter = dict(zip(network.cell_types, network.estimable, strict=True))
    for home in set(modules.cell_types):
        own = np.flatnonzero(np.array(modules.cell_types) == home)
        background = could_enter.get(home, network.estimable.any(axis=0))
        background = background | (members[own].sum(axis=0) > 0)
        total, held = background.sum(), (sets @ background).astype(np.int64)
        for m in own:
            size, hit = len(modules.genes[m]), np.flatnonzero(overlap[m])
            expected[m] = size * held / total
            cases, back = np.unique(held[hit] * (size + 1) + overlap[m, hit], return_inverse=True)
            in_set, shared = np.divmod(cases, size + 1)
            p_value[m, hit] = hypergeom.sf(shared - 1, total, in_set, size)[back]
    by_module = partial(Variable, ("module", "gene_set"))
    return {
        "overlap": by_module("Genes in both", "int32", values=overlap),
        "overlap_expected": by_module("By chance", "float32", values=expected),
        "overlap_p_value": by_module("Fisher's, one-sided", values=p_value),
        "overlap_q_value": by_module("Benjamini-Hochberg, over all", values=q_values(p_value)),
    }


def _describe(store: Store) -> None:
    is_annotated = (store.read("overlap_q_value") < 0.05).sum(axis=1) > 0
    logger.info(f"{is_annotated.sum()} of {len(is_annotated)} modules are enriched at q < 0.05")
    for name, q in zip(store.labels("cell_type"), store.read("set_q_value"), strict=True):
        logger.info(f"{name}: {(q < 0.05).sum():,} of {len(q):,} sets co-express at q < 0.05")

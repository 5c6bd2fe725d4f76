"""Gene labels in a store: the IDs as the coordinate, and their other names beside them."""

from typing import Any

from detrem_dask.engine.storage import Arrays, Variable
from detrem_dask.labels import Genes


def gene_labels(genes: Genes) -> dict[str, Any]:
    more = {"alias": list(genes.aliases), "left_out_gene": list(genes.left_out)}
    return {"gene": genes.ids} | {name: labels for name, labels in more.items() if labels}


def gene_variables(genes: Genes) -> dict[str, Variable]:
    if not genes.aliases:
        return {}
    names = list(genes.aliases.values())
    return {"gene_alias": Variable(("alias", "gene"), "Other names", "str", values=names)}


def gene_names(genes: Genes) -> list[str]:
    """What a reader knows each gene by: its symbol, if the cohort gave one."""
    for column, names in genes.aliases.items():
        if any(word in column.lower() for word in ("symbol", "name")):
            return [name or gene for name, gene in zip(names, genes.ids, strict=True)]
    return genes.ids


def read_genes(store: Arrays) -> Genes:
    left_out = store.labels("left_out_gene") if "left_out_gene" in store else ()
    if "gene_alias" not in store:
        return Genes(store.labels("gene"), left_out=left_out)
    aliases = zip(store.labels("alias"), store.read("gene_alias").tolist(), strict=True)
    return Genes(store.labels("gene"), dict(aliases), left_out)

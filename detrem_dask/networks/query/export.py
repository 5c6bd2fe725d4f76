"""Edges into files, a batch at a time."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING
from xml.sax.saxutils import escape

import numpy as np
import pyarrow as pa

from detrem_dask.data.results import Results
from detrem_dask.labels import guard_formula
from detrem_dask.networks.query.edges import Edges

if TYPE_CHECKING:
    from detrem_dask.networks.query.node_attributes import NodeAttributes

_ROWS = 1 << 19
_ENTITIES = {'"': "&quot;", "\t": "&#9;", "\n": "&#10;", "\r": "&#13;"}
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def write_edges(folder: Results, edges: Edges, path: Path, name: str) -> int:
    """Write to `path` in the format that the file name `name` implies. Returns the edge count."""
    suffix = name.lower().rpartition(".")[2]
    if suffix == "graphml":
        from detrem_dask.networks.query.node_attributes import node_attributes

        return _write_graphml(edges, node_attributes(folder, edges), path)
    if suffix == "parquet":
        return _write_parquet(edges, path)
    return _write_tsv(edges, path, is_gzipped=suffix == "gz")


def _tables(edges: Edges, labels: dict[str, list[str]]) -> Iterator[pa.Table]:
    """The first table is empty, and gives the schema."""
    names = {key: pa.array(values, pa.string()) for key, values in labels.items()}

    def table(rows: np.ndarray) -> pa.Table:
        columns = {key: pa.array(np.ascontiguousarray(rows[key])) for key in rows.dtype.names or ()}
        return pa.table(columns | {key: text.take(columns[key]) for key, text in names.items()})

    yield table(np.empty(0, edges.network.dtype))
    for batch in edges.batches():
        for start in range(0, len(batch), _ROWS):
            yield table(batch[start : start + _ROWS])


def _write_tsv(edges: Edges, path: Path, *, is_gzipped: bool) -> int:
    from isal import igzip_threaded
    from pyarrow import csv

    labels = {key: list(map(guard_formula, values)) for key, values in edges.labels.items()}
    needs_quotes = any(re.search('[\t\r\n"]', "".join(values)) for values in labels.values())
    options = csv.WriteOptions(
        include_header=False, delimiter="\t", quoting_style="needed" if needs_quotes else "none"
    )
    count = 0
    # ISA-L's level 1 keeps up with the formatting, where zlib's default takes ten times as long.
    with igzip_threaded.open(path, "wb", 1) if is_gzipped else path.open("wb") as file:
        file.write(("\t".join(edges.network.dtype.names or ()) + "\n").encode())
        for table in _tables(edges, labels):
            csv.write_csv(table, file, options)
            count += len(table)
    return count


def _write_parquet(edges: Edges, path: Path) -> int:
    from pyarrow import parquet

    tables, count = _tables(edges, edges.labels), 0
    with parquet.ParquetWriter(path, next(tables).schema, compression="zstd") as writer:
        for table in tables:
            writer.write_table(table)
            count += len(table)
    return count


def _as_xml(value: object) -> str:
    return escape(_NOT_XML.sub("\ufffd", str(value)), _ENTITIES)


def _write_graphml(edges: Edges, nodes: "NodeAttributes", path: Path) -> int:
    """One undirected graph. A pair that is an edge in several types has an edge for each."""
    genes, types = (list(map(_as_xml, edges.labels[key])) for key in ("gene_a", "cell_type"))
    is_node, count = np.zeros(len(genes), bool), 0
    for batch in edges.batches():  # Cytoscape wants the nodes first.
        is_node[batch["gene_a"]] = is_node[batch["gene_b"]] = True
    values = edges.network.values
    data = "".join(f'<data key="{name}">%.9g</data>' for name in values)
    edge = f'<edge source="%s" target="%s"><data key="cell_type">%s</data>{data}</edge>\n'
    keys = [("node", "name", "string"), ("edge", "cell_type", "string")]
    with path.open("w", encoding="utf-8") as file:
        file.write('<?xml version="1.0" encoding="UTF-8"?>\n')
        file.write('<graphml xmlns="http://graphml.graphdrawing.org/xmlns">\n')
        for owner, name, kind in keys + [("edge", name, "double") for name in values]:
            file.write(f'<key id="{name}" for="{owner}" attr.name="{name}" attr.type="{kind}"/>\n')
        ids = {name: name if name.isidentifier() else f"n{n}" for n, name in enumerate(nodes)}
        for name, (kind, _) in nodes.items():
            declared = f'attr.name="{_as_xml(name)}" attr.type="{kind}"'
            file.write(f'<key id="{ids[name]}" for="node" {declared}/>\n')
        file.write('<graph edgedefault="undirected">\n')
        for gene in np.flatnonzero(is_node).tolist():
            file.write(f'<node id="{genes[gene]}"><data key="name">{genes[gene]}</data>')
            for name, (_, own) in nodes.items():
                if gene in own:
                    file.write(f'<data key="{ids[name]}">{_as_xml(own[gene])}</data>')
            file.write("</node>\n")
        for batch in edges.batches():
            for start in range(0, len(batch), _ROWS):
                rows = batch[start : start + _ROWS].tolist()
                file.writelines(edge % (genes[a], genes[b], types[k], *v) for k, a, b, *v in rows)
            count += len(batch)
        file.write("</graph>\n</graphml>\n")
    return count

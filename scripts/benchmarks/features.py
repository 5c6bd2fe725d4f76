"""Every command, through the command line and the API; and how quickly they start."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

import detrem_dask
from benchmarks import baselines
from benchmarks.bench import Bench, Study, call, command, header, process, ratio, row
from detrem_dask.engine.resources import size

# A title, a command, its options, and the name of its --out, if it has one.
Job = tuple[str, str, dict[str, Any], str | None]


def starting(bench: Bench) -> None:
    header("Job", "Time", "Against")
    for arguments in (["--help"], ["network", "--help"]):
        best = min(process([sys.executable, "-m", "detrem_dask", *arguments]) for _ in range(5))
        row(f"`{' '.join(arguments)}`", best.seconds, "")
    study = bench.study(genes=100)
    files = study.inputs | {"bulk": study.table, "normalize": "none", "method": "csnet"}
    ours = min(command("network", **files, out=bench.fresh()) for _ in range(5)).seconds
    found = baselines.time_r("CSNet", study.table, study.inputs["proportions"])
    against = f"R's CSNet script: {found[0]:.1f} s, {ratio(found[0], ours)}" if found else ""
    row(f"`network --method csnet`, {study}", ours, against)
    for title, name, options in (
        ("network --method csnet", "network", files),
        ("network", "network", files | {"method": "calibrated"}),
        ("demo", "demo", {}),
    ):
        empty_cache = {"NUMBA_CACHE_DIR": str(bench.fresh("kernels"))}
        first, later = (
            command(name, empty_cache, **options, out=bench.fresh()).seconds for _ in range(2)
        )
        row(f"First `{title}`, which compiles", first, f"{first - later:.1f} s more than later")


def queries(bench: Bench) -> None:
    study, folder = bench.study(), bench.work / "calibrated"
    command("network", **study.inputs, method="calibrated", out=folder)
    print(f"On the calibrated networks of {study}.")
    header("Job", "Command", "Python", "Peak", "Output")
    for title, name, options, out in _reading_jobs(study, folder):
        cost, in_python = _both_ways(bench, name, options, out)
        written = bench.work / str(out)
        output = f"{written.stat().st_size / 1e6:,.1f} MB" if written.is_file() else ""
        row(title, cost.seconds, in_python, size(cost.peak), output)


def every_feature(bench: Bench) -> None:
    small, large = bench.study(100, bench.genes // 10), bench.study()
    print(f"Small is {small}, and large is {large}.")
    header("Job", "Small, command", "Small, Python", "Large, command", "Large, Python", "Peak")
    for pair in zip(*(_computing_jobs(bench, study) for study in (small, large)), strict=True):
        _both_ways(bench, *pair[0][1:])  # Loads or compiles the kernels
        (first, first_call), (second, second_call) = (_both_ways(bench, *job[1:]) for job in pair)
        row(pair[0][0], first.seconds, first_call, second.seconds, second_call, size(second.peak))


def _both_ways(bench: Bench, name: str, options: dict[str, Any], out: str | None) -> tuple:
    def destination(taken: bool) -> dict[str, Any]:
        return {"out": bench.fresh(out)} if out and taken else {}

    in_python = call(name, **options, **destination(name != "edges"))
    return command(name, **options, **destination(True)), in_python


def _reading_jobs(study: Study, folder: object) -> Iterator[Job]:
    fifty = {"folder": folder, "genes": study.gene_list(50)}
    gene = fifty["genes"].read_text().split()[25]
    yield "`edges` among 50 genes", "edges", fifty, "edges.tsv"
    yield "`edges`, a gene's neighbours", "edges", {"folder": folder, "neighbours": gene}, "e.tsv"
    yield "`edges --top 10000`", "edges", {"folder": folder, "top": 10_000}, "edges.tsv"
    yield "`edges`, all to Parquet", "edges", {"folder": folder}, "edges.parquet"
    yield "`matrix` of 50 genes", "matrix", fifty, "matrix.tsv"
    nearest = {"folder": folder, "genes": study.gene_list(500), "semidefinite": True}
    yield "`matrix --semidefinite` of 500 genes", "matrix", nearest, "matrix.tsv"
    yield "`plot`, heat maps of 50 genes", "plot", fifty, "plot.png"
    yield "`modules`", "modules", {"folder": folder}, "modules.tsv"
    sets, genes = (
        study.folder / "sets.gmt",
        np.array(study.gene_list(study.genes).read_text().split()),
    )
    generator, sizes = np.random.default_rng(0), np.geomspace(15, min(500, study.genes), 5000)
    members = ("\t".join(generator.choice(genes, int(size), replace=False)) for size in sizes)
    sets.write_text("".join(f"set {n}\t\t{own}\n" for n, own in enumerate(members)))
    trait = {
        "samples": study.folder / "samples.tsv",
        "trait": "group",
        "bulk": study.inputs["bulk"],
    }
    yield "`associate`, with genes", "associate", {"folder": folder} | trait, "out"
    yield "`enrich`, 5,000 sets", "enrich", {"folder": folder, "gene_sets": sets}, "out"
    yield "`replicate`", "replicate", {"folder": folder} | study.inputs, "out"
    yield "`report`", "report", {"folder": folder}, "report.html"
    yield "`status`", "status", {"folder": folder}, None
    yield "`evaluate`", "evaluate", {"estimate": folder, "truth": study.folder}, None


def _computing_jobs(bench: Bench, study: Study) -> Iterator[Job]:
    """Jobs that work on pairs take a fifth of the genes, and `sensitivity` a twentieth."""
    genes = {"gene_count": study.genes, "type_count": study.types}
    cohort = genes | {"sample_count": study.samples}
    nuclei, summary = bench.nuclei(study, 20 * study.samples), study.folder / "summary.zarr"
    detrem_dask.reference(nuclei, out=summary)
    cells = genes | {"cell_count": 20 * study.samples}
    yield "`simulate reference`, 20 nuclei a sample", "simulate reference", cells, "out.h5ad"
    yield "`simulate bulk`", "simulate bulk", cohort, "out"
    yield "`simulate network`", "simulate network", cohort, "out"
    yield "`ingest` of a TSV", "ingest", {"bulk": study.table}, "out"
    yield "`reference`, 20 nuclei a sample", "reference", {"reference": nuclei}, "out"
    stores = {"bulk": study.inputs["bulk"], "reference": summary}
    for method in ("detrem", "music", "nnls", "scdc", "robust"):
        yield f"`deconvolve --method {method}`", "deconvolve", stores | {"method": method}, "out"
    tenth = {"bulk": bench.study(study.samples // 10, study.genes).inputs["bulk"], "method": "svr"}
    yield "`deconvolve --method svr`, a tenth of the samples", "deconvolve", stores | tenth, "out"
    some = study.inputs | {"genes": study.gene_list(study.genes // 5)}
    for method in ("calibrated", "csnet"):
        yield f"`network --method {method}`", "network", some | {"method": method}, "out"
    without = {"bulk": some["bulk"], "genes": some["genes"], "method": "bulk"}
    yield "`network --method bulk`", "network", without, "out"
    groups = {"samples": study.folder / "samples.tsv", "group_key": "group"}
    yield "`compare`", "compare", some | groups, "out"
    yield "`expression`", "expression", some, "out"
    profiles = {"profiles": summary, "genes": some["genes"]}
    yield "`profile-network`", "profile-network", profiles, "out"
    few = study.inputs | {"genes": study.gene_list(study.genes // 20)}
    yield "`sensitivity`, 31 networks", "sensitivity", few, "out"
    config = study.folder / "study.toml"
    config.write_text(f"[network]\ngenes = '{some['genes'].name}'\n")
    yield "`run`, with its report", "run", stores | {"config": config}, "out"

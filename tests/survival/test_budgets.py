"""Measured memory against --memory-limit, and measured disk against the plan."""

import os
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from dask.utils import parse_bytes
from hypothesis import given
from hypothesis import strategies as st

from detrem_dask.commands import COMMANDS
from detrem_dask.compute_options import ComputeOptions
from detrem_dask.engine import Blocks, Job, Tiles, resources
from detrem_dask.engine.runner import Runner
from detrem_dask.engine.storage import files
from detrem_dask.engine.threads import Threads
from detrem_dask.errors import InputError
from tests.support import ROOT, cli, mixture, saved

LIMIT = 420
# A child's own count of its peak: the one that wait() gives starts from its parent's.
MEASURED = """
import sys
from detrem_dask.cli.main import main
status = main(sys.argv[1:])
print(open("/proc/self/status").read())
sys.exit(status)
"""
STUDY = "--bulk study/cohort.zarr --proportions study/true_rna_fractions.tsv"
SHEET = "--samples study/samples.tsv"
# In this order, as some read what others wrote to the folder of their name.
JOBS = {
    "simulate network": "--sample-count 300 --gene-count 2000 --two-groups",
    "simulate reference": "--gene-count 2000",
    "simulate bulk": "--reference simulate_reference.h5ad --sample-count 1000",
    "ingest": "large.h5ad",
    "reference": "nuclei.h5ad",
    "deconvolve": "--bulk simulate_bulk/cohort.zarr --reference simulate_reference.h5ad",
    "network": STUDY,
    "run": "adjusted.toml",
    "compare": f"{STUDY} {SHEET} --group-key group --top-genes 600",
    "sensitivity": f"{STUDY} --top-genes 600 --replicates 1 --dirichlet none --no-permuted",
    "expression": STUDY,
    "profile-network": "expression --threshold 0.05",
    "evaluate": "network --truth study",
    "associate": f"network {SHEET} --trait group --bulk study/cohort.zarr",
    "enrich": "network --gene-sets sets.gmt",
    "replicate": f"network {STUDY}",
}
ADJUSTED = """
bulk = "tall.tsv"
proportions = "tall_proportions.tsv"
samples = "plates.csv"
[network]
method = "csnet"
adjust = ["plate"]
"""


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder, generator = tmp_path_factory.mktemp("budgets"), np.random.default_rng(0)

    def named(prefix, count, **columns):
        return pd.DataFrame(columns, [f"{prefix}{i:04}" for i in range(1, count + 1)])

    genes, cells = named("gene_", 20_000), np.arange(2000)
    values = generator.random((1500, len(genes)), np.float32).astype(float) * 999
    anndata.AnnData(values, named("s", 1500), genes).write_h5ad(folder / "large.h5ad")
    counts = scipy.sparse.random_array((len(cells), len(genes)), density=0.02, rng=0).tocsr()
    counts.data = np.ceil(9 * counts.data)
    labels = named("c", len(cells), cell_type=cells % 7, subject=cells % 100).map("x{}".format)
    anndata.AnnData(counts, labels, genes).write_h5ad(folder / "nuclei.h5ad")
    bulk, proportions = mixture(3000, 24)
    saved(bulk, folder / "tall.tsv"), saved(proportions, folder / "tall_proportions.tsv")
    plates = [f"p{i % 300}" for i in range(3000)]
    pd.DataFrame({"plate": plates}, proportions.index).to_csv(folder / "plates.csv")
    (folder / "adjusted.toml").write_text(ADJUSTED)
    sets = (generator.choice(genes.index[:2000], 50, replace=False) for _ in range(200))
    lines = ("\t".join([f"set{i}", "-", *members]) for i, members in enumerate(sets))
    (folder / "sets.gmt").write_text("\n".join(lines))
    yield folder
    files.remove(str(folder))


def test_every_computing_command_has_a_job():
    computing = {name for name, c in COMMANDS.items() if issubclass(c.options, ComputeOptions)}
    assert computing - {"demo"} == set(JOBS)  # The demo is `simulate`, `run` and `evaluate`.


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_every_command_stays_within_the_limit_or_names_one_that_is_enough(inputs):
    over = []
    for name, arguments in JOBS.items():
        out = {"simulate network": "study", "simulate reference": "simulate_reference.h5ad"}
        command = f"{name} {arguments} --out {out.get(name, name.replace(' ', '_'))}"
        limit, done = LIMIT, measured(command, LIMIT, inputs)
        if asked := re.search(r"needs a memory limit of (\d+) MB", done.stderr):
            done = measured(command, limit := int(asked[1]), inputs)
        assert done.returncode == 0, done.stderr
        peak = int(re.search(r"VmHWM:\s*(\d+) kB", done.stdout)[1]) * 1024 / 1e6
        print(f"{name}: {peak:.0f} of {limit} MB")
        over += [name] * (peak > limit)
    assert not over


def measured(command, megabytes, folder):
    program = [sys.executable, "-c", MEASURED, *command.split(), "--memory-limit", f"{megabytes}MB"]
    variables = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.run(program, cwd=folder, env=variables, capture_output=True, text=True)


@pytest.mark.parametrize("suffix", ["parquet", "xlsx"])
def test_a_file_that_is_read_in_large_parts_is_refused_first(tmp_path, capsys, suffix):
    getattr(mixture()[0], "to_excel" if suffix == "xlsx" else "to_parquet")(
        tmp_path / f"b.{suffix}"
    )
    assert cli("ingest", tmp_path / f"b.{suffix}", "--out", tmp_path / "o", "--memory-limit", "1MB")
    assert "Error: Reading" in capsys.readouterr().err


@given(st.floats(0, 3e9), st.integers(1, 64), st.floats(0, 1e9), st.floats(0, 2e6), st.data())
def test_more_memory_is_never_refused(first, cores, fixed, item, data):
    """Also with the tiles that a run began with, and whatever threads the new limit feeds."""
    plans = [
        Tiles("A", 0, genes=20_000, gene_bytes=item, pair_bytes=200),
        Blocks("B", 0, length=999, item_bytes=item, fixed_bytes=fixed),
    ]

    def job(limit):
        threads = Threads(int(limit))
        with mock.patch.object(resources, "available_cores", lambda: cores):
            assert threads.capacity.threads <= cores
        return Job("memory://", None, Runner(threads, threads), Path())

    try:
        job(first := first + 1).admit(plans)
    except InputError as error:
        first = parse_bytes(re.search(r"limit of (.*?B)", str(error))[1])
        job(first).admit(plans)
    more = job(first + data.draw(st.floats(0, 3e9)))
    for plan in plans:
        size = more.unit_size(plan, job(first).unit_size(plan))
        capacity, unit = more.runner.capacity, plan.memory(size)
        assert capacity.peak(unit, plan.count(size)) <= capacity.memory


def test_the_disk_plan_is_not_under_the_use_on_brain(real_data, tmp_path, capsys):
    bulk, reference = (real_data / "brain" / name for name in ("cohort.tsv.gz", "reference.h5ad"))
    network = [
        "network",
        "--proportions",
        tmp_path / "0",
        "--min-expression",
        5,
        "--top-genes",
        2000,
    ]
    assert cli("ingest", bulk, "--out", tmp_path / "cohort") == 0
    commands = [["deconvolve", "--reference", reference]]
    commands += [[*network, "--method", method] for method in ("calibrated", "csnet", "bulk")]
    for number, command in enumerate(commands):
        command = [*command, "--bulk", tmp_path / "cohort" if number else bulk]
        out = tmp_path / str(number)
        assert cli(*command, "--out", out, "--dry-run") == 0
        planned = sum(map(parse_bytes, re.findall(r"disk (.*B)", capsys.readouterr().out)))
        assert cli(*command, "--out", out) == 0
        assert planned / 4 < files.used_bytes(str(out)) <= planned, command

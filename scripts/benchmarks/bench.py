"""Simulated inputs, and the timing of commands and calls."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

import detrem_dask
from detrem_dask.commands import COMMANDS
from detrem_dask.options import flag

_FUNCTIONS = {"report": "write_report"}


@dataclass(frozen=True, order=True)
class Cost:
    seconds: float
    peak: int  # Resident bytes, summed over all processes
    largest: int  # Of any one process


@dataclass(frozen=True)
class Study:
    folder: Path
    samples: int
    genes: int
    types: int

    def __str__(self) -> str:
        return f"{self.samples:,} × {self.genes:,} × {self.types}"

    @property
    def inputs(self) -> dict[str, Path]:
        return {
            "bulk": self.folder / "cohort.zarr",
            "proportions": self.folder / "true_rna_fractions.tsv",
        }

    @property
    def table(self) -> Path:
        """The cohort as a TSV of genes × samples."""
        if not (path := self.folder / "bulk.tsv").exists():
            counts = detrem_dask.open_store(self.inputs["bulk"]).expression.to_pandas()
            counts.T.astype(int).to_csv(path, sep="\t")
        return path

    def gene_list(self, count: int) -> Path:
        """Genes spread evenly over the cohort, and so over its tiles."""
        genes = detrem_dask.open_store(self.inputs["bulk"]).gene.values
        path = self.folder / f"genes-{count}.txt"
        path.write_text("\n".join(genes[:: len(genes) // count][:count]))
        return path


@dataclass(frozen=True)
class Bench:
    work: Path
    genes: int
    seed: int
    data: Path | None

    def study(self, samples: int = 1000, genes: int | None = None, types: int = 7) -> Study:
        genes = genes or self.genes
        study = Study(self.work / f"{samples}-{genes}-{types}-{self.seed}", samples, genes, types)
        sizes = {"sample_count": samples, "gene_count": genes, "type_count": types}
        command("simulate network", out=study.folder, seed=self.seed, two_groups=True, **sizes)
        return study

    def nuclei(self, study: Study, cells: int = 5000) -> Path:
        """A reference with the study's cell types."""
        if not (path := study.folder / f"nuclei-{cells}.h5ad").exists():
            sizes = {"cell_count": cells, "gene_count": study.genes, "type_count": study.types}
            command("simulate reference", out=path, seed=self.seed, **sizes)
        return path

    def fresh(self, name: str = "out") -> Path:
        """A path that holds no earlier work to resume."""
        path = self.work / name
        shutil.rmtree(path, ignore_errors=True)
        path.unlink(missing_ok=True)
        return path


def command(name: str, environment: Mapping[str, str] | None = None, **options: Any) -> Cost:
    """Run a command in a process of its own."""
    arguments = name.split()
    for option, value in options.items():
        if option == COMMANDS[name].positional:
            arguments.append(value)
        else:
            arguments += [flag(option)] if value is True else [flag(option), value]
    return process([sys.executable, "-m", "detrem_dask", *arguments], environment)


def call(name: str, **options: Any) -> float:
    """The seconds that a command's function takes in this process."""
    function = getattr(detrem_dask, _FUNCTIONS.get(name, name.replace(" ", "_").replace("-", "_")))
    with contextlib.redirect_stdout(None):
        return seconds(lambda: function(**options))


def seconds(task: Callable[[], object]) -> float:
    start = time.perf_counter()
    task()
    return time.perf_counter() - start


def process(arguments: list[Any], environment: Mapping[str, str] | None = None) -> Cost:
    variables = {**os.environ, **(environment or {})}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    samples, ended = [[0]], threading.Event()

    def watch() -> None:
        while not ended.wait(0.1):
            with contextlib.suppress(psutil.Error):
                parent = psutil.Process(child.pid)
                family = [parent, *parent.children(recursive=True)]
                samples.append([member.memory_info().rss for member in family])

    with tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        child = subprocess.Popen(list(map(str, arguments)), stdout=log, stderr=log, env=variables)
        threading.Thread(target=watch, daemon=True).start()
        status = child.wait()
        elapsed = time.perf_counter() - start
        ended.set()
        if status:
            log.seek(0)
            sys.exit(f"{arguments} failed:\n{log.read().decode()}")
    return Cost(elapsed, max(map(sum, samples)), max(map(max, samples)))


def header(*titles: str) -> None:
    print()
    row(*titles)
    row(*["---"] * len(titles))


def row(*cells: object) -> None:
    """A line of a Markdown table. Floats are seconds."""
    shown = (
        f"{cell:,.{0 if cell >= 100 else 1 if cell >= 10 else 2}f} s"
        if isinstance(cell, float)
        else str(cell)
        for cell in cells
    )
    print("|", " | ".join(shown), "|", flush=True)


def ratio(slower: float, faster: float) -> str:
    value = slower / faster
    return f"{value:,.{0 if value >= 20 else 2}f}×"

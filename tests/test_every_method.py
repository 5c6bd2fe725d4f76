"""What every registered method must do, the toys too."""

import signal
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

from detrem_dask.deconvolution.deconvolve_options import DECONVOLUTION_METHODS
from detrem_dask.engine.stage import Stage
from detrem_dask.engine.storage import files
from detrem_dask.networks.network_options import NETWORK_METHODS
from detrem_dask.options import flag
from tests import toy_methods
from tests.support import DECONVOLUTION, ROOT, cli, mixture, opened, saved, table
from tests.survival.study import records

REGISTRIES = {"deconvolve": DECONVOLUTION_METHODS, "network": NETWORK_METHODS}
RESULTS = {"deconvolve": "deconvolution.zarr", "network": "network.zarr"}
METHODS = [(command, name) for command, registry in REGISTRIES.items() for name in registry]
TOYS = [("deconvolve", "ridge"), ("network", "cut")]
# Dies by kill -9 as it is about to record a unit of the result
DYING = """
import os, sys
from detrem_dask.cli.main import main
from detrem_dask.engine.storage.store import Store
from tests import toy_methods

def dying(store, step, unit, result, write=Store.write_record):
    if store.plan.kind in ("deconvolution", "network") and unit == 1:
        os.kill(os.getpid(), 9)
    write(store, step, unit, result)

toy_methods.register()
Store.write_record = dying
main(sys.argv[1:])
"""


@pytest.fixture(scope="module", autouse=True)
def toys():
    toy_methods.register()
    yield
    toy_methods.unregister()


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """With more than one unit in each result."""
    folder, generator = tmp_path_factory.mktemp("inputs"), np.random.default_rng(0)
    known = table(DECONVOLUTION / "bulk.tsv")
    cohort = known.iloc[:, np.arange(130) % 16].set_axis([f"s{i}" for i in range(130)], axis=1)
    cohort = saved(cohort * generator.gamma(50, 1 / 50, cohort.shape), folder / "cohort.tsv")
    bulk, proportions = mixture(200, 40, r=0.9)
    network = ["--bulk", saved(bulk, folder / "b.tsv"), "--tile-size", 16]
    return {
        "deconvolve": ["--bulk", cohort, "--reference", DECONVOLUTION / "reference.h5ad"],
        "network": [*network, "--proportions", saved(proportions, folder / "p.tsv")],
    }


@pytest.fixture(scope="module", params=METHODS + TOYS, ids=lambda method: method[1])
def done(request, inputs, tmp_path_factory):
    """A method's command, its finished folder, and the labels of the stages that ran."""
    (command, name), out, labels = request.param, tmp_path_factory.mktemp("done"), set()
    arguments, begin = [command, *inputs[command], "--method", name], Stage.__init__

    def noting(stage, job, target, plan):
        labels.add(plan.label)
        begin(stage, job, target, plan)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Stage, "__init__", noting)
        assert cli(*arguments, "--out", out) == 0
    return arguments, out, labels


def test_its_result_has_the_right_form(done):
    (command, *_), out, _ = done
    result = opened(out / RESULTS[command])
    if command == "deconvolve":
        for shares in (result.cell_fraction, result.rna_fraction):
            assert shares.min() >= 0 and shares.sum("cell_type").values == pytest.approx(1)
    else:
        values = result.correlation.values
        assert (values == values.swapaxes(1, 2)).all() and abs(values).max() == 1
        assert np.count_nonzero(values[0, :8, :8]) > 8
    assert cli("status", out) == 0


def test_it_resumes_after_kill_9_with_the_same_bits(done, tmp_path):
    arguments, out, _ = done
    command = [sys.executable, "-c", DYING, *map(str, arguments), "--out", tmp_path]
    assert subprocess.run(command, cwd=ROOT, capture_output=True).returncode == -signal.SIGKILL
    finished, name = records(tmp_path), RESULTS[arguments[0]]
    assert finished and not (tmp_path / name / "zarr.json").exists()
    assert cli(*arguments, "--out", tmp_path) == 0
    xr.testing.assert_identical(opened(tmp_path / name), opened(out / name))
    assert finished.items() <= records(tmp_path).items()


def test_a_rerun_repeats_nothing(done):
    arguments, out, _ = done
    before = records(out)
    assert cli(*arguments, "--out", out) == 0 and records(out) == before


def test_a_dry_run_plans_every_stage_and_writes_nothing(done, tmp_path, monkeypatch, capsys):
    def refuse(*arguments, **_):
        raise AssertionError(f"A dry run made {arguments}")

    arguments, _, labels = done
    monkeypatch.setattr(files, "replacing", refuse)
    monkeypatch.setattr("tempfile.mkdtemp", refuse)
    assert cli(*arguments, "--out", tmp_path / "new", "--dry-run") == 0
    assert labels <= {line.partition(":")[0] for line in capsys.readouterr().out.splitlines()}
    assert not list(tmp_path.iterdir())


def test_it_refuses_other_methods_options(done, tmp_path, capsys):
    arguments, registry = done[0], REGISTRIES[done[0][0]]
    own = registry[arguments[-1]].options.model_fields
    values = {"variant": "c", "regression": "ols", "out_of_range": "zero", "fdr": 0.1}
    for method in registry.values():
        for name in method.options.model_fields.keys() - own.keys():
            is_a_switch = method.options.model_fields[name].annotation is bool
            option = [
                flag(name),
                *[values.get(name, 1 if name == "threshold" else 2)] * (not is_a_switch),
            ]
            assert cli(*arguments, *option, "--out", tmp_path) == 2
            assert f"{flag(name)} applies only to" in capsys.readouterr().err


def test_the_report_names_it_and_cites_its_papers(done):
    (command, *_, name), out, _ = done
    assert cli("report", out) == 0
    page = (out / "report.html").read_text(encoding="utf-8")
    assert f"method = {name}" in page
    assert all(text[:40] in page for text in REGISTRIES[command][name].citations.values())


@pytest.mark.parametrize(
    ("command", "name", "sentence"),
    [(*TOYS[0], "A ridge of 0.5 [1]."), (*TOYS[1], "Pairs were cut at 0.5.")],
)
def test_a_toys_option_reaches_the_help_the_fingerprint_and_the_report(
    command, name, sentence, inputs, tmp_path, capsys
):
    with pytest.raises(SystemExit):
        cli(command, "--help")
    assert f"--{name}" in capsys.readouterr().out
    arguments = [command, *inputs[command], "--method", name, "--out", tmp_path]
    assert cli(*arguments) == 0
    first = opened(tmp_path / RESULTS[command])
    assert (
        cli(*arguments, f"--{name}", 0.5) == 2 and f"differs in {name}" in capsys.readouterr().err
    )
    assert cli(*arguments, f"--{name}", 0.5, "--overwrite") == 0
    assert not opened(tmp_path / RESULTS[command]).equals(first)
    assert cli("report", tmp_path) == 0
    assert sentence in (tmp_path / "report.html").read_text(encoding="utf-8")

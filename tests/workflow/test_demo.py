import detrem_dask
from tests.support import cli


def test_the_demo_prints_its_true_scores_and_its_config_repeats_it(tmp_path, capsys):
    assert cli("demo", "--sample-count", 200, "--out", tmp_path) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    truth = tmp_path / "inputs"
    fractions = detrem_dask.evaluate(tmp_path / "rna_fractions.tsv", truth=truth).loc["(mean)"]
    assert ["(mean)", f"{fractions.ccc:.2f}", f"{fractions.rmse:.3f}"] in rows
    assert fractions.ccc > 0.9
    for method, folder in {"calibrated": tmp_path, "CSNet": tmp_path / "csnet"}.items():
        own = detrem_dask.evaluate(folder, truth=truth).loc["type_1"]
        (row,) = (row for row in rows if row[:2] == [method, "type_1"])
        assert row[2] == f"{own.edges:,.0f}"
        assert row[4:] == [f"{own.tpr:.0%}", f"{own.relative_error:.2f}"]
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Against the truth" in page
    assert cli("run", tmp_path / "config.toml") == 0
    assert (tmp_path / "report.html").read_text(encoding="utf-8") == page


def test_a_dry_run_writes_nothing(tmp_path, capsys):
    assert cli("demo", "--sample-count", 50, "--out", tmp_path / "new", "--dry-run") == 0
    assert "Simulation: " in capsys.readouterr().out
    assert not list(tmp_path.iterdir())


def test_a_users_config_is_not_replaced(tmp_path, capsys):
    (tmp_path / "config.toml").write_text("bulk = 'mine.tsv'")
    assert cli("demo", "--out", tmp_path) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["bulk = 'mine.tsv'"]

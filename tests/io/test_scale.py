"""Log-scale data are refused, and linear data are not, however low or narrow."""

import numpy as np
import pandas as pd
import pytest

from detrem_dask.errors import InputError
from detrem_dask.io.reading_options import ReferenceOptions
from detrem_dask.io.reference_counts import read_reference
from tests.io.saving import bulk_rows, write

SHAPES = [(30, 4), (50, 60), (600, 16), (3000, 10)]


def labelled(values):
    return pd.DataFrame(values).rename(index="g{}".format, columns="s{}".format)


def counts(generator, shape):
    means = np.exp(generator.normal(4, 1.5, (shape[0], 1)))
    return generator.poisson(means * generator.gamma(10, 0.1, shape))


def per_million(values):
    return values / values.sum(axis=0) * 1e6


LOGS = {
    "log2 of counts": lambda c: np.log2(c + 1),
    "log10 of counts": lambda c: np.log10(c + 1),
    "log2 of CPM": lambda c: np.log2(per_million(c) + 1),
    "log2 of CPM, rounded": lambda c: np.log2(per_million(c) + 1).round(2),
    "log1p of TPM": lambda c: np.log1p(per_million(c / np.linspace(1, 9, len(c))[:, None])),
}
LINEAR = {
    "Poisson": lambda g, shape: g.poisson(2, shape),
    "rescaled Poisson": lambda g, shape: g.poisson(2, shape) * g.uniform(0.5, 1.5, shape[1]),
    "narrow": lambda g, shape: g.normal(10, 1, shape),
    "uniform": lambda g, shape: g.uniform(0, 10, shape),
    "gamma": lambda g, shape: g.gamma(2, 1, shape),
    "shares": lambda g, shape: per_million(counts(g, shape)) / 1e6,
    "low": lambda g, shape: (c := counts(g, shape) * g.uniform(0.9, 1.1, shape)) / c.max() * 20,
    "mixed": lambda g, shape: g.gamma(2, 1, (shape[0], 3)) @ g.dirichlet([3] * 3, shape[1]).T,
    "proportional noise": lambda g, shape: (
        g.uniform(2, 12, (shape[0], 1)) * g.gamma(50, 0.02, shape)
    ),
}


@pytest.mark.parametrize("shape", [*SHAPES, (3000, 1)])
@pytest.mark.parametrize("kind", LOGS)
def test_logs_are_refused_unless_stated_to_be_linear(tmp_path, kind, shape):
    frame = labelled(LOGS[kind](counts(np.random.default_rng(0), shape)))
    with pytest.raises(InputError, match=r"log-scaled.*--assume-linear"):
        bulk_rows(tmp_path, frame)
    assert bulk_rows(tmp_path, frame, assume_linear=True)[1]["g0"] == frame.loc["g0"].tolist()


@pytest.mark.parametrize("shape", [*SHAPES, (1000, 1)])
@pytest.mark.parametrize("kind", LINEAR)
def test_low_or_narrow_linear_values_are_read(tmp_path, kind, shape):
    frame = labelled(LINEAR[kind](np.random.default_rng(0), shape))
    assert bulk_rows(tmp_path, frame)[1]["g0"] == frame.loc["g0"].tolist()


def test_a_small_simulation_with_one_level_of_noise_is_read(tmp_path):
    generator = np.random.default_rng(0)
    frame = labelled(generator.normal(generator.uniform(6, 15, (100, 1)), 1, (100, 80)))
    assert len(bulk_rows(tmp_path, frame)[1]) == 100


def test_a_log_signature_is_refused():
    frame = labelled(np.log2(counts(np.random.default_rng(0), (600, 5)) * np.pi / 7 + 1.3))
    with pytest.raises(InputError, match="log-scaled"):
        read_reference(frame, ReferenceOptions())


def test_one_log_file_among_linear_ones_is_refused(tmp_path):
    values = counts(np.random.default_rng(0), (100, 2))
    paths = [
        write(tmp_path / name, "".join(f"g{n}|{value}\n" for n, value in enumerate(column)))
        for name, column in (("a.tsv", values[:, 0]), ("b.tsv", np.log2(values[:, 1] + 1)))
    ]
    with pytest.raises(InputError, match=r"b\.tsv looks log-scaled"):
        bulk_rows(tmp_path, *paths)


def test_negative_bulk_values_are_read_when_stated_to_be_linear(tmp_path):
    assert bulk_rows(tmp_path, labelled([[-1.5, 2]]), assume_linear=True)[1] == {"g0": [-1.5, 2]}

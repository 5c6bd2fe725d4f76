"""The scanner of large tables gives exactly what Python's parsing does, or declines."""

import numba  # noqa: F401  The scanner is used once numba is loaded.
import numpy as np
import pytest

from detrem_dask.io.tables import text_table
from detrem_dask.io.tables.scanning_math import scan_rows
from tests.io.saving import save
from tests.io.test_resaved import KINDS, styles


def test_numbers_are_the_nearest_floats():
    generator = np.random.default_rng(0)
    cells = [
        f"{generator.integers(10 ** generator.integers(1, 8))}.{generator.integers(10**8):08}"[
            :size
        ]
        for size in generator.integers(1, 17, 5000)
    ]
    data = "".join(f'"a,{n}",x,{cell}\n' for n, cell in enumerate(cells)).encode()
    spans, numbers = scan_rows(data, ",", ".", 3, [0], [2])
    assert numbers[:, 0].tolist() == list(map(float, cells))
    assert data[slice(*spans[0, 7])] == b"a,7"


@pytest.mark.parametrize(
    "row",
    [
        "a,1",
        "a,1,2,3",
        "a,,2",
        "a,.,2",
        "a,-1,2",
        "a,1e3,2",
        '"a,1,2',
        '"a""b",1,2',
        "",
        "a,1," + "9" * 16,
    ],
)
def test_anything_else_is_declined(row):
    assert scan_rows(f"g,1,2\n{row}\n".encode(), ",", ".", 3, [0], [1, 2]) is None


@pytest.mark.parametrize("kind", ["tpm", "one sample"])
def test_files_saved_again_read_alike_through_the_scanner(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(text_table, "_SCANNED_BYTES", 0)
    read, rows = KINDS[kind]
    rows = [row for row in rows if 1e-05 not in row]
    for style in styles(60):
        assert read(save(tmp_path, rows, style)) == [rows[0][1:], *rows[1:]], style

"""The same bits, whatever the caller's BLAS threads or the state of the kernel cache."""

import os
import subprocess
import sys

import pytest

from tests.support import ROOT

THREADS = """
import threading, numpy as np, threadpoolctl, detrem_dask
from detrem_dask.engine import blas
from tests.support import mixture

def counts():
    return {each["num_threads"] for each in threadpoolctl.threadpool_info()}

def unit():
    with blas.single_threaded():
        seen.append(counts())

with blas.single_threaded():
    pass
import scipy.linalg
threadpoolctl.threadpool_limits(2)  # From here on, the library ignores other threads.
seen = []
thread = threading.Thread(target=unit)
thread.start(), thread.join()
assert seen == [{1}] and counts() == {2}, seen
bits = set()
for threads in (1, 2, 2):
    with threadpoolctl.threadpool_limits(threads):
        found = detrem_dask.network(*mixture(200, 240), method="csnet", threshold=0.3, tile_size=40)
        bits.add(found.correlation.values.tobytes())
        assert counts() == {threads}
assert len(bits) == 1
"""
KERNELS = """
import sys, numpy as np
from detrem_dask.numerics.jit import kernel

@kernel
def total(values):
    found = 0.0
    for value in values:
        found += value
    return found

for dtype in sys.argv[1:]:
    assert total(np.arange(9).astype(dtype)) == 36
print(sum(total.stats.cache_hits.values()))
"""


def test_blas_has_one_thread_within_and_is_left_as_found():
    subprocess.run([sys.executable, "-c", THREADS], cwd=ROOT, check=True)


@pytest.fixture
def start(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)

    def start(*dtypes, **changes):
        variables = os.environ | {"PYTHONPATH": str(ROOT), "NUMBA_CACHE_DIR": ""} | changes
        command = [sys.executable, tmp_path / "kernels.py", *dtypes]
        return subprocess.Popen(command, env=variables, stdout=subprocess.PIPE)

    return start


def cache_hits(process):
    printed = process.communicate()[0]
    assert process.returncode == 0
    return int(printed)


def test_a_kernel_is_never_taken_for_another(start, tmp_path):
    dtypes = ["f4", "i4", "f8", "i8"]
    assert [cache_hits(run) for run in [start(dtype) for dtype in dtypes]] == [0] * 4
    first, second, third, _ = (tmp_path / "__pycache__").iterdir()
    first.write_bytes(second.read_bytes())
    third.write_bytes(b"")
    assert cache_hits(start(*dtypes)) == 2
    assert cache_hits(start(*dtypes)) == 4
    (tmp_path / "kernels.py").write_text(KERNELS.replace("0.0", "1.0").replace("36", "37"))
    assert cache_hits(start("f4")) == 0


def test_kernels_run_where_nothing_is_writable(start, tmp_path):
    (blocked := tmp_path / "__pycache__").touch()  # Root ignores permissions.
    assert cache_hits(start("f4", HOME=str(blocked), XDG_CACHE_HOME=str(blocked))) == 0

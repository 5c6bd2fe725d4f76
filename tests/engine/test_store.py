"""Our reads and writes of chunks agree with the Zarr library's."""

import tempfile

import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

from detrem_dask.engine.storage.fingerprints import Recipe
from detrem_dask.engine.storage.store import Store, Variable


def stored(folder, values, chunks, dtype, compressed=True):
    dims = tuple("abc"[: values.ndim])
    variable = Variable(dims, "", dtype, dict(zip(dims, chunks, strict=True)), values, compressed)
    store = Store(str(folder), Recipe("test"))
    store.begin(dict(zip(dims, values.shape, strict=True)), {"x": variable})
    return store


def selections(size):
    positions = st.lists(st.integers(0, size - 1)).map(lambda found: np.array(found, int))
    return st.one_of(st.integers(0, size - 1), st.slices(size), positions)


@given(
    st.data(),
    st.lists(st.tuples(st.integers(1, 9), st.integers(1, 10)), min_size=1, max_size=3),
    st.sampled_from(["float64", "float32", "int32", "bool", "str"]),
    st.booleans(),
)
def test_any_selection_of_any_array(data, axes, dtype, compressed):
    shape, chunks = zip(*axes, strict=True)
    values = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 999, shape)
    values = np.char.add("λ", values.astype(str)) if dtype == "str" else values.astype(dtype)
    with tempfile.TemporaryDirectory() as folder:
        store = stored(folder, values, chunks, dtype, compressed)
        assert zarr.open_array(f"{folder}/x", mode="r")[...].tolist() == values.tolist()
        index = tuple(data.draw(selections(size)) for size in shape)
        expected = values
        for axis, part in reversed(list(enumerate(index))):
            expected = np.asarray(expected[(slice(None),) * axis + (part,)])
        found = store.read("x", index)
    assert found.shape == expected.shape and found.tolist() == expected.tolist()


def test_part_of_a_chunk_cannot_be_written(tmp_path):
    store = stored(tmp_path, np.arange(10.0), [4], "float64")
    store.write("x", slice(8, 10), [1, 2])
    assert store.read("x", slice(7, None)).tolist() == [7, 1, 2]
    with pytest.raises(ValueError, match="of a chunk"):
        store.write("x", slice(4, 6), [1, 2])

"""A dataclass of arrays as the private result of a step."""

from typing import Any, TypeVar

import numpy as np

from detrem_dask.engine.storage import Store

Record = TypeVar("Record")


def save_record(store: Store, step: str, record: Any) -> None:
    """Keep a dataclass of arrays, whose shapes the plan cannot know, as a step's one result."""
    parts = {name: np.asarray(value) for name, value in vars(record).items()}
    packed = np.zeros(1, [(name, part.dtype, part.shape) for name, part in parts.items()])
    for name, part in parts.items():
        packed[name][0] = part
    store.save(step, 0, packed)


def load_record(store: Store, step: str, kind: type[Record]) -> Record:
    packed = store.load(step, 0)
    return kind(**{name: packed[name][0].copy() for name in packed.dtype.names or ()})

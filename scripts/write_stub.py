"""Write the API's type stub from the options' declarations.

python scripts/write_stub.py
"""

import inspect
from pathlib import Path

from detrem_dask.api import functions

STUB = Path(__file__).parents[1] / "detrem_dask" / "__init__.pyi"
STUB_HEAD = """\
# Written by scripts/write_stub.py, so that editors and type checkers see each keyword.
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from scipy.sparse import csr_array

from detrem_dask.api.functions import Data, Location
from detrem_dask.errors import DamagedStoreError as DamagedStoreError
from detrem_dask.errors import InputError as InputError
from detrem_dask.errors import RunError as RunError

__version__: str

"""


def stub() -> str:
    lines = []
    for name in functions.__all__:
        signature = inspect.signature(getattr(functions, name))
        listed = []
        for own in signature.parameters.values():
            listed += ["*"] * (own.kind is own.KEYWORD_ONLY and "*" not in listed)
            default = "" if own.default is own.empty else f" = {own.default!r}"
            listed.append(f"{own.name}: {own.annotation}{default}")
        lines.append(f"def {name}({', '.join(listed)}) -> {signature.return_annotation}: ...\n")
    return STUB_HEAD + "".join(lines)


if __name__ == "__main__":
    STUB.write_text(stub(), encoding="utf-8")

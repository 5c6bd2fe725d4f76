"""Cell-type proportions and cell-type co-expression networks from bulk RNA-seq."""

from typing import Any

from detrem_dask.errors import DamagedStoreError, InputError, RunError
from detrem_dask.version import __version__

__all__ = ["DamagedStoreError", "InputError", "RunError", "__version__"]


def __getattr__(name: str) -> Any:
    """The API is imported on first use, so that the command line starts quickly."""
    if not name.startswith("_"):
        import importlib

        api = importlib.import_module("detrem_dask.api.functions")
        if name in api.__all__:
            return getattr(api, name)
    raise AttributeError(f"module 'detrem_dask' has no attribute {name!r}")


def __dir__() -> list[str]:
    from detrem_dask.api.functions import __all__ as functions

    return [*__all__, *functions]

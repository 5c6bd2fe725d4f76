"""Running a command from Python: Datasets in and out, and errors in Python's spelling."""

import contextlib
import functools
import logging
import re
import shutil
import tempfile
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from pydantic.fields import FieldInfo

from detrem_dask.commands import COMMANDS
from detrem_dask.compute_options import ComputeOptions
from detrem_dask.errors import InputError, RunError
from detrem_dask.logs import logging_to_stderr

if TYPE_CHECKING:
    from detrem_dask.engine.storage.leftovers import TemporaryFolder

# A temporary result below this size is loaded, so that its folder can go at once.
_LOADED_BYTES = 256_000_000
_FLAG = re.compile(r"(?<![\w'/\"=-])--([a-z][a-z-]*[a-z])\b(?: ([a-z0-9]+)\b)?")


def call(name: str, /, **values: Any) -> Any:
    from detrem_dask.engine.storage.leftovers import TemporaryFolder

    command, temporary = COMMANDS[name], None
    # These write a store or nothing. The others say for themselves what a missing `out` means.
    needs_a_folder = issubclass(command.options, ComputeOptions) and name not in ("run", "evaluate")
    if needs_a_folder and values.get("out") is None:
        parent = "." if values.get("cluster") else None  # Batch jobs must reach it.
        temporary = None if values.get("dry_run") else TemporaryFolder(parent)
        values["out"] = temporary.path if temporary else f"{tempfile.gettempdir()}/detrem-planned"
    # What a dry run has to say is in the log, so it is shown.
    is_unheard = values.get("dry_run") and not logging.getLogger(__name__).isEnabledFor(
        logging.INFO
    )
    try:
        with python_spelling(), logging_to_stderr() if is_unheard else contextlib.nullcontext():
            result = command.function(command.options.parse(located(values)))
    except BaseException:
        if temporary:
            temporary.remove()
        raise
    return presented(result, temporary)


def located(values: dict[str, Any]) -> dict[str, Any]:
    """Untouched views of stores become their locations, where they are quicker to read."""
    from detrem_dask.data.datasets import store_behind

    return {name: store_behind(value) or value for name, value in values.items()}


def presented(result: Any, temporary: "TemporaryFolder | None" = None) -> Any:
    from detrem_dask.data.datasets import as_dataset
    from detrem_dask.engine.storage import Store
    from detrem_dask.engine.storage.finished import open_finished
    from detrem_dask.engine.storage.workspace import WORK

    if isinstance(result, dict):
        return {name: presented(value, temporary) for name, value in result.items()}
    if not isinstance(result, Store):
        return result
    dataset = as_dataset(open_finished(result.location, temporary))
    if temporary:
        shutil.rmtree(f"{temporary.path}/{WORK}", ignore_errors=True)
        if dataset.nbytes < _LOADED_BYTES:
            dataset.load(scheduler="synchronous")
    return dataset


@contextlib.contextmanager
def python_spelling() -> Iterator[None]:
    """Messages are written once, with the command line's flags."""
    try:
        yield
    except (InputError, RunError) as error:
        error.args = (in_python(str(error)),)
        raise


def in_python(text: str) -> str:
    return re.sub(r"`detrem-dask (\w+)`", r"detrem_dask.\1()", _FLAG.sub(_keyword, text))


def _keyword(flag: re.Match[str]) -> str:
    name, following = flag[1].replace("-", "_"), f" {flag[2]}" if flag[2] else ""
    fields = _fields().get(name)
    if not fields:
        return flag[0]
    if fields[0].annotation is bool:
        return f"{name}=True{following}"
    is_choice = any(flag[2] in getattr(field.annotation, "__args__", ()) for field in fields)
    return f"{name}={flag[2]!r}" if is_choice else f"`{name}`{following}"


@functools.cache
def _fields() -> dict[str, list[FieldInfo]]:
    found: dict[str, list[FieldInfo]] = {}
    for command in COMMANDS.values():
        for name, field in command.options.model_fields.items():
            found.setdefault(name, []).append(field)
    return found

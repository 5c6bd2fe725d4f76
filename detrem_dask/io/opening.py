"""Opening users' files, and turning their bytes into text."""

import codecs
import gzip
import io
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from detrem_dask.errors import InputError

_R_OBJECTS = (".rds", ".rda", ".rdata", ".qs", ".h5seurat")
_NETCDF, _ZARR_MARKS = re.compile(b"CDF[\x01\x02\x05]"), ("zarr.json", ".zgroup")
_ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar")
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]


def name_of(source: Any) -> str:
    """What a message calls a source."""
    return str(source) if isinstance(source, str | Path) else f"the {type(source).__name__}"


@contextmanager
def decoding(name: str) -> Iterator[None]:
    """Blame the file when a format's library fails, which it does with any type of error."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except FileNotFoundError:
        raise InputError(f"{name} does not exist.") from None
    except PermissionError:
        raise InputError(f"{name} cannot be read: permission denied.") from None
    except Exception as error:
        cause = str(error).partition("\n")[0][:150]
        raise InputError(
            f"{name} is damaged or cut short ({cause}). Copy or export it again."
        ) from error


def first_bytes(path: Path) -> bytes:
    """The start of a file, which shows its format whatever its extension."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the file or files in it.")
    if path.suffix.lower() in _R_OBJECTS:
        raise InputError(f"{path} is an R object. Export it as docs/inputs.md shows.")
    if path.name.lower().endswith(_ARCHIVES):
        raise InputError(f"{path} is an archive. Unpack it, and give the file or files in it.")
    with decoding(str(path)), path.open("rb") as file:
        return file.read(8)


def open_container(source: Any, stack: ExitStack) -> Any:
    """What an HDF5, Zarr or netCDF path holds: a group, an AnnData or a Dataset. Else `source`."""
    if not isinstance(source, str | Path):
        return source
    path = Path(source)
    start = b"" if path.is_dir() else first_bytes(path)
    with decoding(str(path)):
        if start.startswith(b"\x89HDF"):
            import h5py

            # Each chunk is read once, so a cache would only add a copy.
            root = stack.enter_context(h5py.File(path, "r", rdcc_nbytes=0))
            if isinstance(root.get("obs"), h5py.Dataset):  # Before anndata 0.7
                import anndata

                return anndata.read_h5ad(path)
            if "_NCProperties" not in root.attrs:
                return root
        elif (path / "obs").is_dir():
            import zarr

            return zarr.open_group(path, mode="r")
        elif not (_NETCDF.match(start) or any((path / name).exists() for name in _ZARR_MARKS)):
            return source
        import xarray as xr

        how: dict[str, Any] = {"engine": "zarr", "consolidated": False} if path.is_dir() else {}
        return stack.enter_context(xr.open_dataset(path, cache=False, **how))


def text_chunks(path: Path, size: int) -> Iterator[tuple[int, str]]:
    """Whole lines, about `size` bytes at a time, each chunk with the number of its first line."""
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    line, rest = 1, ""
    for text in _decoded(path, size):
        if "\0" in text:
            raise InputError(f"{path} is not a text table, or is damaged. Save it as UTF-8 text.")
        text = rest + newlines.decode(text)
        end = text.rfind("\n") + 1
        whole, rest = text[:end], text[end:]
        if whole:
            yield line, whole
            line += whole.count("\n")
    if rest:
        yield line, rest + "\n"


def _decoded(path: Path, size: int) -> Iterator[str]:
    opener = gzip.open if first_bytes(path).startswith(b"\x1f\x8b") else open
    with decoding(str(path)), opener(path, "rb") as file:
        # ASCII reads the same in every encoding, so the choice waits for the first other byte.
        while (data := file.read(size)) and data.isascii() and b"\0" not in data:
            yield data.decode("ascii")
        if data:
            import chardet

            found = chardet.detect(data, max_bytes=len(data), include_encodings=_ENCODINGS)
            chunks = chain([data], iter(partial(file.read, size), b""))
            yield from codecs.iterdecode(chunks, found["encoding"] or "utf-8")

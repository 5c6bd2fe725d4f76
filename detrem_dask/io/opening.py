"""Opening users' files, and turning their bytes into text."""

import bz2
import codecs
import io
import lzma
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any

from isal import igzip, isal_zlib

from detrem_dask.errors import InputError, some

EXPORT_RECIPE = (
    "Export it from R: Matrix::writeMM(counts, 'matrix.mtx'), writeLines(rownames(counts), "
    "'genes.tsv') and writeLines(colnames(counts), 'barcodes.tsv') into one folder, and "
    "write.csv(cells, 'cells.csv', na = '') for --cells. See docs/reference/inputs.md."
)
LAYER_OPTIONS = "--layer, or with --bulk-layer for the cohort"

R_FILE = re.compile(rb"RDX[23]\nX\n|X\n\0\0\0[\2\3]")
_R_ENDINGS = (".rds", ".rda", ".rdata", ".qs", ".qs2", ".h5seurat")
_DAMAGE: Any = (EOFError, OSError, isal_zlib.error, lzma.LZMAError, zipfile.BadZipFile)
_ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".zst", ".7z", ".rar")
_RANDOM_ACCESS = (b"\x89HDF", b"PK\x03\x04", b"PAR1")
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]


def name_of(source: Any) -> str:
    """What a message calls a source."""
    return str(source) if isinstance(source, str | Path) else f"the {type(source).__name__}"


class DamageError(ValueError):
    """A file contradicts itself. `decoding` says which file."""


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
        if isinstance(error, (DamageError, *_DAMAGE)):
            problem = f"is damaged or cut short ({cause}). Copy or export it again."
        else:
            problem = f"cannot be read ({type(error).__name__}: {cause}). Save it again."
        raise InputError(f"{name} {problem}") from error


def open_bytes(path: Path) -> IO[bytes]:
    """A file's content, decompressed as R and users compress it."""
    with path.open("rb") as file:
        start = file.read(10)
    for magic, library in ((rb"\x1f\x8b", igzip), (rb"BZh\d1AY&SY", bz2), (rb"\xfd7zXZ", lzma)):
        if re.match(magic, start):
            return io.BufferedReader(library.open(path, "rb"), 1 << 16)
    return path.open("rb")


def first_bytes(path: Path) -> bytes:
    """The start of a file's content, which shows its format whatever its extension."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the file or files in it.")
    if path.name.lower().endswith(_ARCHIVES):
        raise InputError(f"{path} is an archive. Unpack it, and give the file or files in it.")
    with decoding(str(path)), open_bytes(path) as file:
        start = file.read(8)
    if path.suffix.lower() in _R_ENDINGS and not R_FILE.match(start):
        raise InputError(
            f"{path} is an R object, but not as saveRDS or save writes one by default. Save it "
            f"so, or else export it. {EXPORT_RECIPE}"
        )
    if start.startswith(_RANDOM_ACCESS) and path.suffix.lower() in (".gz", ".bz2", ".xz"):
        raise InputError(f"{path} is compressed as a whole. Unpack it, and give the file in it.")
    return start


def choose_part(
    paths: list[str], wanted: str | None, likely: list[str], name: str, option: str
) -> str:
    """The part of a file that `wanted` is the path of, or some steps of; else the likely one."""
    found = likely
    if wanted is not None:
        found = (
            [path for path in paths if path == wanted]
            or [path for path in paths if f"/{wanted}/" in f"/{path}/"]
            or [path for path in paths if f"/{wanted}/".casefold() in f"/{path}/".casefold()]
        )
        found = [path for path in found if path in likely] or found
    if len(found) > 1:
        raise InputError(
            f"{name} has several parts that could be meant: {some(found, 20)}. Choose one with "
            f"{option}."
        )
    if not found:
        raise InputError(
            f"{name} has no values in {wanted or 'X'!r}. It has {some(paths, 20) or 'none'}. "
            f"Choose one with {option}."
        )
    return found[0]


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
    first_bytes(path)
    with decoding(str(path)), open_bytes(path) as file:
        # ASCII reads the same in every encoding, so the choice waits for the first other byte.
        while (data := file.read(size)) and data.isascii() and b"\0" not in data:
            yield data.decode("ascii")
        if data:
            import chardet

            found = chardet.detect(data, max_bytes=len(data), include_encodings=_ENCODINGS)
            chunks = chain([data], iter(partial(file.read, size), b""))
            yield from codecs.iterdecode(chunks, found["encoding"] or "utf-8")

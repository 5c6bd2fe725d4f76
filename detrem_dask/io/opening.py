"""Opening users' files, and turning their bytes into text."""

import codecs
import gzip
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from detrem_dask.errors import InputError

_R_OBJECTS = (".rds", ".rda", ".rdata", ".qs", ".h5seurat")
_ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar")
_UTF_16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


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
        while data[-1:] >= b"\x80" and (more := file.read(2)):  # End between characters
            data += more
        if data:
            decoder = codecs.getincrementaldecoder(_encoding(data, path))()
            yield decoder.decode(data).removeprefix("\ufeff")
            while data := file.read(size):
                yield decoder.decode(data)
            decoder.decode(b"", final=True)


def _encoding(data: bytes, path: Path) -> str:
    from charset_normalizer import from_bytes

    encodings = ["utf_8", "utf_16", "cp1252"]
    if 4 * data.count(0) > len(data) and not data.startswith(_UTF_16_MARKS):
        encodings = ["utf_16_le" if data[1::2].count(0) > data[::2].count(0) else "utf_16_be"]
    # Tables are not prose: with next to nothing to score, the first encoding that fits wins.
    match = from_bytes(
        data,
        steps=1,
        chunk_size=2,
        threshold=float("inf"),
        cp_isolation=encodings,
        preemptive_behaviour=False,
    ).best()
    if match is None:
        raise InputError(f"{path} is not a text table, or is damaged. Save it as UTF-8 text.")
    return match.encoding

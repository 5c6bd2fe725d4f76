"""R's serialized values. rdata parses them, and runs no R code.

Its own entry points hold the file in memory several times over, so its parser is fed from the
stream here, and large arrays stay in the file until they are sliced.
"""

import struct
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np
from rdata.parser import DEFAULT_ALTREP_MAP, CharFlags, RObject, RObjectType
from rdata.parser._parser import Parser

from detrem_dask.errors import InputError
from detrem_dask.io.opening import EXPORT_RECIPE, open_bytes
from detrem_dask.io.tables.table import texts_of

KEPT_BYTES = 128 << 20  # Arrays past this stay in the file, unless they are small.
SMALL_BYTES = 8 << 20  # A column of two million cells' types
_STRING_BYTES = 70  # What Python adds to each
_NA = np.iinfo(np.int32).min
_INTEGER = struct.Struct(">i")
# Types that rdata lacks, read as others that are written alike: raw bytes as logicals, references
# to packages as namespaces, and two constants as the global environment
_READ_AS = {24: 10, 247: 249, 248: 249, 250: 253, 252: 253}
_NESTING = 50_000  # rdata recurses along every list of pairs.


class RFile(Parser):
    def __init__(self, path: Path, stack: ExitStack, memory: int) -> None:
        super().__init__(altrep_constructor_dict={**DEFAULT_ALTREP_MAP, b"deferred_string": _spelt})
        self.path, self._stack, self._memory = path, stack, memory
        self._file = self._open()
        self._readers: list[IO[bytes]] = []
        self._lock = threading.Lock()
        self._held, self._encoding = 0, "utf-8"
        self._next: int | None = None  # An integer that was looked at, and is still to be parsed
        self._is_raw = False

    def read(self) -> "RValue":
        """The value in an .rds file, or the list of those in an .RData file."""
        if self.parse_string(2) != b"X\n":
            self.parse_string(len(b"RDX3\nX\n") - 2)
        self._encoding = self.parse_extra_info(self.parse_versions()).encoding or "utf-8"
        if self._encoding.upper() in ("ANSI_X3.4-1968", "ASCII", "US-ASCII", "UNKNOWN"):
            self._encoding = "utf-8"
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(max(limit, _NESTING))
        try:
            value = RValue(self.parse_R_object())
        finally:
            sys.setrecursionlimit(limit)
        self._file.read(1)  # Reaching the end verifies the checksum.
        return value

    def hold(self, size: int) -> None:
        self._held += size
        if self._held > self._memory:
            raise InputError(
                f"{self.path} needs over {self._held / 1e9:.2g} GB of memory to read, and there "
                f"is {self._memory / 1e9:.2g} GB. {EXPORT_RECIPE}"
            )

    def read_at(self, offset: int, size: int) -> bytes:
        """Going back in a compressed file starts it again, so several readers go forwards."""
        with self._lock:
            behind = [reader for reader in self._readers if reader.tell() <= offset]
            if not behind:
                self._readers += (behind := [self._open()])
            reader = max(behind, key=lambda reader: reader.tell())
            reader.seek(offset)
            return reader.read(size)

    def _open(self) -> IO[bytes]:
        return self._stack.enter_context(open_bytes(self.path))

    def parse_string(self, length: int) -> bytes:
        if len(data := self._file.read(length)) != length:
            raise EOFError("it ends in the middle of a value")
        return data

    def parse_int(self) -> int:
        found, self._next = self._next, None
        return _INTEGER.unpack(self.parse_string(4))[0] if found is None else found

    def _parse_array_values(self, dtype: Any, length: int) -> Any:
        dtype = np.dtype(dtype)
        size = length * dtype.itemsize
        if size > SMALL_BYTES and self._held + size > min(KEPT_BYTES, self._memory // 2):
            array = _Unread(self, self._file.tell(), dtype, (length,))
            self._file.seek(size - 1, 1)
            self.parse_string(1)
            return array
        self.hold(size)
        return _numbers(self.parse_string(size), dtype)

    def _parse_array(self, dtype: Any) -> Any:
        if (length := self.parse_int()) == -1:  # More than 2³¹ values
            length = int.from_bytes(self.parse_string(8))
        return self._parse_array_values(dtype, length)

    def parse_nullable_int_array(self, **_: Any) -> Any:
        return self._parse_array(np.int32)

    def parse_nullable_bool_array(self, **_: Any) -> Any:
        return self._parse_array(np.uint8 if self._is_raw else np.int32)

    def parse_R_object(self, *lists: Any, info_int: int | None = None) -> RObject:
        if info_int is None:
            kind = (flags := self.parse_int()) & 255
            self._next, self._is_raw = flags - kind + _READ_AS.get(kind, kind), kind == 24
        return super().parse_R_object(*lists, info_int=info_int)  # type: ignore[misc]

    def _parse_vector_value(self, *lists: Any) -> list[Any]:
        """Text is made at once: an object for each of a million barcodes is ten times slower."""
        values: list[Any] = []
        count, integer = self.parse_int(), self.parse_int
        self.hold(count * _STRING_BYTES)
        for _ in range(count):
            if (flags := integer()) & 255 == 9:
                text = self.parse_string(max(integer(), 0))  # NA has the length −1.
                encoding = _ENCODINGS.get(flags >> 12 & _MARKS, self._encoding)
                values.append(text.decode(encoding, "replace").strip())
            else:
                self._next = flags
                values.append(self.parse_R_object(*lists))
        return values


_ENCODINGS = {int(CharFlags.LATIN1): "cp1252", int(CharFlags.UTF8): "utf-8"}
_MARKS = sum(_ENCODINGS)


def _spelt(state: RObject) -> tuple[Any, list[str]]:
    """Numbers that R has yet to turn into text."""
    numbers = state.value[0].value = state.value[0].value[:]
    info, texts = DEFAULT_ALTREP_MAP[b"deferred_string"](state)
    return info, [t.value.decode() if n == n else "" for t, n in zip(texts, numbers, strict=True)]


def _numbers(data: bytes, dtype: np.dtype) -> np.ndarray:
    values = np.frombuffer(data, dtype.newbyteorder(">")).astype(dtype)
    if dtype == np.int32 and values.min(initial=0) == _NA:
        return np.where(values == _NA, np.nan, values)
    return values


class _Unread:
    """An array that is still in its file, and can be sliced by rows."""

    def __init__(self, file: RFile, offset: int, dtype: np.dtype, shape: tuple[int, ...]) -> None:
        self.file, self.offset, self.dtype, self.shape = file, offset, dtype, shape

    def reshape(self, shape: tuple[int, ...]) -> "_Unread":
        return _Unread(self.file, self.offset, self.dtype, shape)

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(self.shape[0])
        size = int(np.prod(self.shape[1:])) * self.dtype.itemsize
        if rows == slice(None):
            self.file.hold(2 * size * stop)  # The bytes, and their numbers
        data = self.file.read_at(self.offset + start * size, (stop - start) * size)
        return _numbers(data, self.dtype).reshape(-1, *self.shape[1:])


class RValue:
    """`value[name]` is an attribute or a slot. What is absent is NULL, which is false."""

    def __init__(self, node: RObject | None = None) -> None:
        self._node = node.referenced_object or node if node else None
        self.kind = self._node.info.type.name if self._node else "NILVALUE"
        self.data: Any = self._node.value if self._node else None

    def __bool__(self) -> bool:
        return self.kind not in ("NIL", "NILVALUE", "SYM")  # A slot holds NULL as a symbol.

    def __getitem__(self, name: str) -> "RValue":
        return self._attributes.get(name, RValue())

    @cached_property
    def _attributes(self) -> dict[str, "RValue"]:
        return dict(RValue(self._node and self._node.attributes)._pairs())

    @property
    def is_numeric(self) -> bool:
        return self.kind in ("INT", "REAL") and not self["levels"]

    def is_a(self, name: str) -> bool:
        return name in self["class"].texts()

    def elements(self) -> dict[str, "RValue"]:
        """Of a list or an environment, or of an S4 object that wraps one."""
        if inner := self["listData"] or self[".xData"]:
            return inner.elements()
        if self.kind == "ENV":
            lists = [RValue(self.data.frame), *RValue(self.data.hash_table).elements().values()]
            return dict(sorted(pair for pairs in lists for pair in pairs._pairs()))
        if self.kind != "VEC":
            return dict(self._pairs())
        return dict(self.items())

    def items(self) -> list[tuple[str, "RValue"]]:
        """A list's elements, whose names may repeat. Those without one are numbered."""
        if self["listData"]:
            return self["listData"].items()
        nodes = self.data if self.kind == "VEC" else []
        names = self["names"].texts() or [""] * len(nodes)
        return [
            (name or str(n + 1), RValue(nodes[n])) for n, name in enumerate(names[: len(nodes)])
        ]

    def _pairs(self) -> Iterator[tuple[str, "RValue"]]:
        rest = self
        while rest._node and rest._node.info.type is RObjectType.LIST:
            if rest._node.tag:
                yield (
                    RValue(rest._node.tag).data.value.decode(errors="replace"),
                    RValue(rest.data[0]),
                )
            rest = RValue(rest.data[1])

    def column(self) -> np.ndarray | None:
        """A vector's numbers, or its labels with "" for NA. None if it is no vector."""
        if self.is_a("Rle"):
            return np.repeat(np.asarray(self["values"].column()), self["lengths"].data[:])
        if self.kind == "STR":
            return np.array(self.data, object)
        if self.kind not in ("INT", "REAL", "LGL"):
            return None
        values = self.data[:]
        if self.is_a("Date"):
            days = np.nan_to_num(values).astype(np.int64).astype("datetime64[D]").astype(str)
            return np.where(np.isnan(values), "", days).astype(object)
        if self.is_a("integer64"):
            return np.where(values.view(np.int64) == -(2**63), np.nan, values.view(np.int64))
        if self.is_numeric:
            return values
        labels = ["", *self["levels"].texts()] if self["levels"] else ["FALSE", "TRUE"]
        return np.array([*labels, ""], object)[np.nan_to_num(values, nan=-1).astype(np.intp)]

    def texts(self) -> list[str]:
        if self.kind == "STR":
            return self.data
        return [] if not self or (values := self.column()) is None else texts_of(values)

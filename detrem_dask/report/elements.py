"""What a page is made of. All of it is plain text, which the template escapes."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Self

from detrem_dask.plotting.style import Figure

_DPI = 150
_MOST_PIXELS = 2400  # Along a side
_SCREEN_DPI = 110


@dataclass(frozen=True)
class Text:
    text: str
    command: str = ""  # Shown beneath it
    kind: ClassVar[str] = "text"


@dataclass(frozen=True)
class Heading:
    text: str
    kind: ClassVar[str] = "heading"


@dataclass(frozen=True)
class TextTable:
    """`align` has a letter for each column: l for text, r for numbers."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    align: str
    folded: str = ""  # If given, the table folds away under this line.
    is_open: bool = False
    kind: ClassVar[str] = "table"


@dataclass(frozen=True)
class Image:
    png: str  # In base64
    width: int  # On a screen
    caption: str
    kind: ClassVar[str] = "image"

    @classmethod
    def of(cls, figure: Figure, caption: str) -> Self:
        dpi = min(_DPI, int(_MOST_PIXELS / max(figure.get_size_inches())))
        png = base64.b64encode(figure.encoded(dpi=dpi)).decode()
        return cls(png, round(figure.get_figwidth() * _SCREEN_DPI), caption)


Block = Text | Heading | TextTable | Image


@dataclass
class Section:
    """`findings` and `cautions` go to the top of the page."""

    title: str
    blocks: list[Block] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)


def number(value: float, digits: int = 2) -> str:
    return "–" if value != value else f"{value:.{digits}f}".replace("-", "−")


def percent(share: float) -> str:
    return "–" if share != share else f"{share:.1%}"


def probability(value: float) -> str:
    if value != value:
        return "–"
    return "< 0.0001" if value < 1e-4 else f"{value:.2g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str], most: int = 64) -> str:
    """In prose: a, b and c."""
    if len(names) > most:
        names = [*names[:most], f"{len(names) - most:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))

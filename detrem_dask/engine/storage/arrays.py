"""Labelled arrays that can be read, whether a store holds them or a user's Dataset."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from detrem_dask.version import __version__

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Manifest:
    """What a result is, and how it was made. A store keeps this as `_work/plan.json`."""

    kind: str
    settings: dict[str, Any]
    inputs: dict[str, str | None]
    attributes: dict[str, Any]
    arrays: list[str]
    fingerprint: str = ""
    package_version: str = __version__
    format_version: int = FORMAT_VERSION
    upstream: list[str] = field(default_factory=list)  # The intermediate stores behind it
    layout: dict[str, Any] = field(default_factory=dict)  # Block and tile sizes, fixed once
    steps: dict[str, int] = field(default_factory=dict)  # The units of each step begun so far


class Arrays(ABC):
    location: str

    @property
    @abstractmethod
    def plan(self) -> Manifest: ...

    @abstractmethod
    def shape(self, name: str) -> tuple[int, ...]: ...

    @abstractmethod
    def read(self, name: str, index: Any = ...) -> np.ndarray:
        """Read a selection. Each axis takes an integer, a slice or an array of positions."""

    @property
    def fingerprint(self) -> str:
        return self.plan.fingerprint

    @property
    def content_fingerprint(self) -> str:
        """For the recipe of what is made from a user's result: this one sees edits in place."""
        return self.fingerprint

    def labels(self, name: str) -> list[str]:
        return list(self.read(name).tolist())

    def __contains__(self, name: str) -> bool:
        return name in self.plan.arrays

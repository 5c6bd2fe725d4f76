"""What a stage needs, known from its sizes alone. A dry run prints these, and runs nothing."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from detrem_dask.engine.blocks import Tiling, block_count

_TILE_SIDES = (1024, 768, 512, 384, 256, 128, 64, 32, 16)
# A unit of this many operations takes seconds, so little is lost when a run stops.
_MOST_OPERATIONS = 2e11
# Beside its values, a store has padded chunks, metadata, and labels and a record for each item.
_PADDING, _STORE_BYTES, _LABEL_BYTES = 1.1, 200_000, 100


@dataclass(frozen=True)
class StagePlan(ABC):
    """A stage's units have a size: the length of a block, or the side of a tile."""

    label: str
    disk: float  # The bytes of the values that the whole stage writes
    sure_share: ClassVar[float] = 1  # Of `disk`, whatever the data

    @abstractmethod
    def sizes(self) -> list[int]:
        """Those that would do, the best first."""

    @abstractmethod
    def memory(self, size: int) -> float:
        """The bytes that one unit holds."""

    @abstractmethod
    def units(self, size: int) -> str: ...

    @abstractmethod
    def count(self, size: int) -> int:
        """Of the units."""

    @abstractmethod
    def _items(self) -> int: ...

    @property
    def footprint(self) -> float:
        """The disk to have free."""
        return _PADDING * self.disk + _STORE_BYTES + _LABEL_BYTES * self._items()

    def size_within(self, task_bytes: float) -> int:
        sizes = self.sizes()
        return next((size for size in sizes if self.memory(size) <= task_bytes), sizes[-1])


@dataclass(frozen=True, kw_only=True)
class Blocks(StagePlan):
    """Consecutive runs of the dimension `along`. Without one, a single unit."""

    along: str = "unit"
    length: int = 1
    item_bytes: float = 0
    fixed_bytes: float = 0
    most: int = 1024
    is_fixed: bool = False  # For a store whose chunks the format decides

    def sizes(self) -> list[int]:
        return [self.most >> n for n in range(1 if self.is_fixed else self.most.bit_length())]

    def memory(self, size: int) -> float:
        return self.fixed_bytes + min(size, self.length) * self.item_bytes

    def count(self, size: int) -> int:
        return block_count(self.length, size)

    def _items(self) -> int:
        return self.length

    def units(self, size: int) -> str:
        blocks = f"{self.count(size):,} blocks of {min(size, self.length):,}"
        return f"{blocks} {self.along}s" if self.length > 1 else "one unit"


def gene_blocks(label: str, genes: int, memory: float, disk: float, **more: Any) -> Blocks:
    """`memory` and `disk` are the bytes for each gene."""
    return Blocks(label, disk * genes, along="gene", length=genes, item_bytes=memory, **more)


def sample_blocks(label: str, samples: int, memory: float, disk: float, **more: Any) -> Blocks:
    """`memory` and `disk` are the bytes for each sample. A block is one chunk of a cohort."""
    more.setdefault("most", 128)
    return Blocks(label, disk * samples, along="sample", length=samples, item_bytes=memory, **more)


@dataclass(frozen=True, kw_only=True)
class Tiles(StagePlan):
    """Squares of gene pairs, over the upper triangle."""

    genes: int
    gene_bytes: float = 0  # For each gene along a side
    pair_bytes: float = 0
    fixed_bytes: float = 0
    pair_operations: float = 0
    side: int | None = None  # If a user or another stage has chosen it
    sure_share = 0.1  # Plans assume as many edges as real tissue has, and a network may have few.

    def sizes(self) -> list[int]:
        # Larger tiles read less for each pair, but there must be enough of them to share out.
        most = 1024 if self.genes >= 8192 else 512 if self.genes >= 2048 else 256
        quick = max(256**2, _MOST_OPERATIONS / max(self.pair_operations, 1))
        sides = [side for side in _TILE_SIDES if side <= most and side**2 <= quick]
        return [min(side, self.genes) for side in ([self.side] if self.side else sides)]

    def memory(self, size: int) -> float:
        return self.fixed_bytes + self.gene_bytes * size + self.pair_bytes * size**2

    def count(self, size: int) -> int:
        return len(Tiling(self.genes, size))

    def _items(self) -> int:
        return self.genes

    def units(self, size: int) -> str:
        return str(Tiling(self.genes, size))

"""How axes are cut into blocks, and the upper triangle of gene pairs into tiles."""

import math
from dataclasses import dataclass
from typing import NamedTuple


def block_count(length: int, block: int) -> int:
    return -(-length // block)


def block_slice(index: int, length: int, block: int) -> slice:
    return slice(index * block, min((index + 1) * block, length))


class Tile(NamedTuple):
    number: int
    rows: slice
    columns: slice


@dataclass(frozen=True)
class Tiling:
    """Tiles are numbered column by column: (0, 0), (0, 1), (1, 1), (0, 2), …"""

    genes: int
    size: int

    def __len__(self) -> int:
        blocks = block_count(self.genes, self.size)
        return blocks * (blocks + 1) // 2

    def tile(self, index: int) -> tuple[slice, slice]:
        """The genes of a tile's rows and of its columns."""
        column = (math.isqrt(8 * index + 1) - 1) // 2
        row = index - column * (column + 1) // 2
        return block_slice(row, self.genes, self.size), block_slice(column, self.genes, self.size)

    def __str__(self) -> str:
        return f"{len(self):,} tiles of {self.size:,} × {self.size:,} genes"

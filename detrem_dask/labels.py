"""Gene labels, and the rule that keeps a label text in a spreadsheet."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

_FORMULA_STARTS = ("=", "+", "-", "@")


@dataclass(frozen=True)
class Genes:
    """Unique gene IDs, with other names for them by source column ("" where there is none)."""

    ids: list[str]
    aliases: dict[str, list[str]] = field(default_factory=dict)
    # Of a result: the names of the cohort's genes that were filtered out, or not asked for
    left_out: Sequence[str] = field(default=(), compare=False)

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, positions: Collection[int]) -> "Genes":
        def pick(names: list[str]) -> list[str]:
            return [names[position] for position in positions]

        return Genes(pick(self.ids), {key: pick(names) for key, names in self.aliases.items()})


def guard_formula(label: str) -> str:
    """Put an apostrophe before a label that a spreadsheet would run as a formula."""
    return f"'{label}" if label.lstrip("'").startswith(_FORMULA_STARTS) else label


def unguard_formula(label: str) -> str:
    """Undo `guard_formula`."""
    guarded = label.startswith("'") and label.lstrip("'").startswith(_FORMULA_STARTS)
    return label[1:] if guarded else label

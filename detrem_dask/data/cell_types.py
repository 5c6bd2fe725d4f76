"""The reference's cell types as the user chose and merged them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np

from detrem_dask.data.input_options import TypeOptions
from detrem_dask.engine.storage import Store
from detrem_dask.errors import InputError, some
from detrem_dask.options import suggest


@dataclass(frozen=True)
class CellTypes:
    reference: Store
    names: list[str]
    membership: np.ndarray  # 1 where a stored type is part of a chosen one (chosen, stored)
    held_out: tuple[int, ...] = ()  # Subjects that the methods below leave out

    def read(self, name: str, index: object = ...) -> np.ndarray:
        """An array of the reference, summed into the chosen types.

        After `index`, its dimensions must be (cell_type, gene) or (cell_type,).
        """
        return self.membership @ self.reference.read(name, index)

    def by_subject(self, name: str) -> np.ndarray:
        """The "library" or "cells", as (subject, cell_type)."""
        return self.reference.read(name)[self.kept_subjects] @ self.membership.T

    @cached_property
    def kept_subjects(self) -> np.ndarray:
        return np.delete(np.arange(self.reference.shape("subject")[0]), self.held_out)

    def each(self, name: str) -> Iterator[np.ndarray]:
        """Each subject's "total" or "sum_of_squares", as (cell_type, gene)."""
        return (self.read(name, int(subject)) for subject in self.kept_subjects)

    def subjects(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Each subject's totals (cell_type, gene), library sizes and numbers of cells."""
        return zip(self.each("total"), *map(self.by_subject, ("library", "cells")), strict=True)

    @cached_property
    def stored_totals(self) -> np.ndarray:
        """Sums over subjects (stored type, gene), for the types left out too."""
        if not self.held_out:
            return self.reference.read("type_total")
        totals = (self.reference.read("total", int(subject)) for subject in self.kept_subjects)
        return sum(totals, np.zeros(()))


def merged_names(stored: list[str], groups: Sequence[str] | None) -> dict[str, str]:
    """Each stored type's name after --merge-types."""
    renamed = dict(zip(stored, stored, strict=True))
    for group in groups or ():
        name, _, members = (part.strip() for part in group.partition("="))
        if not name or not members:
            raise InputError(f"--merge-types has {group!r}. Write each group as NEW=OLD|OLD.")
        for position in type_positions(members.split("|"), stored, "--merge-types"):
            if renamed[stored[position]] != stored[position]:
                raise InputError(f"--merge-types has {stored[position]!r} in two groups.")
            renamed[stored[position]] = name
    return renamed


def choose_types(reference: Store, options: TypeOptions) -> CellTypes:
    return choose_types_of_each([reference], options)[0]


def choose_types_of_each(references: Sequence[Store], options: TypeOptions) -> list[CellTypes]:
    """The options may name any reference's types. Between references, letter case is ignored."""
    spelt: dict[str, str] = {}
    stored = []
    for labels in (reference.labels("cell_type") for reference in references):
        stored.append([spelt.get(label.casefold(), label) for label in labels])
        spelt = {label.casefold(): label for label in labels} | spelt
    renamed = merged_names(list(dict.fromkeys(chain(*stored))), options.merge_types)
    merged = list(dict.fromkeys(renamed.values()))
    chosen = [merged[k] for k in type_positions(options.cell_types, merged, "--cell-types")]
    return [
        _chosen(reference, [renamed[label] for label in labels], chosen)
        for reference, labels in zip(references, stored, strict=True)
    ]


def _chosen(reference: Store, merged: list[str], chosen: list[str]) -> CellTypes:
    if not (names := [name for name in chosen if name in merged]):
        raise InputError(f"--cell-types names none of one reference's types: {some(merged, 64)}.")
    membership = np.array([[own == name for own in merged] for name in names], float)
    is_empty = membership @ reference.read("library").sum(axis=0) <= 0
    if is_empty.any():
        raise InputError(
            f"The reference has no counts for {some(np.array(names)[is_empty])}. Choose the other "
            "types with --cell-types."
        )
    return CellTypes(reference, names, membership)


def type_positions(wanted: Sequence[str] | None, known: list[str], option: str) -> list[int]:
    """Where the types that an option names are in `known`; all of them if it names none."""
    names = list(dict.fromkeys(name.strip() for name in wanted or ())) or known
    for name in names:
        if name not in known:
            raise InputError(f"{option} names the unknown type {name!r}.{suggest(name, known)}")
    return [known.index(name) for name in names]


def sum_genes(values: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """Sum the last axis into `count` genes. `groups` gives each entry's gene, or −1.

    The result may be `values` itself.
    """
    if np.array_equal(groups, np.arange(count)):
        return values
    used = np.flatnonzero(groups >= 0)
    first = np.zeros(count, np.intp)
    first[groups[used[::-1]]] = used[::-1]
    summed = np.take(values, first, axis=-1, mode="clip")  # Faster than checking bounds
    for extra in used[first[groups[used]] != used]:
        summed[..., groups[extra]] += values[..., extra]
    return summed

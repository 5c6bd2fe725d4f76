"""The stage pattern: map over blocks, map over tiles, tree sum, and iterate to convergence.

Every step resumes, and sums run in a fixed order, so a rerun gives the same bits. A function that
is mapped must be safe to repeat, and be defined at the top of a module: bind its inputs with
`functools.partial`. Each task carries them, so large ones belong in a store.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from detrem_dask.engine import blas
from detrem_dask.engine.blocks import Tile, Tiling, block_count, block_slice
from detrem_dask.engine.job import Job
from detrem_dask.engine.runner import Unit
from detrem_dask.engine.stage_plans import Blocks, StagePlan, Tiles
from detrem_dask.engine.storage.fingerprints import Recipe
from detrem_dask.engine.storage.store import Labels, Store, Variable

State = TypeVar("State")
SAVED = "saved"  # The name of a block's small result that is no array of the store
_FAN_IN = 64  # Terms of one node of a tree sum: a node then costs about what a unit does


class Stage:
    """One store, and the steps that fill it. Making one refuses work that cannot fit.

    `target` is a result's store, or the recipe of an intermediate one.
    """

    def __init__(self, job: Job, target: Store | Recipe, plan: StagePlan) -> None:
        self.store = target if isinstance(target, Store) else job.workspace.intermediate(target)
        self._runner, self._plan = job.runner, plan
        self._is_declared = False
        self._key = "tile" if isinstance(plan, Tiles) else "block"
        planned = self.store.plan.layout.get(self._key) if self.store.has_begun else None
        self.size: int = job.unit_size(plan, planned)
        if not self.store.has_begun:
            job.require_disk([plan], plan.label)

    def begin(
        self,
        labels: Mapping[str, Labels] | None = None,
        variables: Mapping[str, Variable] | None = None,
        attributes: Mapping[str, Any] | None = None,
        **layout: Any,
    ) -> Store:
        """Declare the arrays, if there are any. Those that blocks fill are chunked by block."""
        labels, variables = dict(labels or {}), dict(variables or {})
        if isinstance(plan := self._plan, Blocks):
            labels.setdefault(plan.along, plan.length)
            for name, variable in variables.items():
                if variable.values is None and not variable.is_whole:
                    most = min(self.size, variable.chunks.get(plan.along, self.size))
                    variables[name] = replace(
                        variable, chunks={**variable.chunks, plan.along: most}
                    )
        self.store.begin(labels, variables, {self._key: self.size, **layout}, attributes)
        self._is_declared = True
        return self.store

    def run(self, step: str, unit: Unit, count: int = 1, *, here: bool = False) -> None:
        """`unit(store, index)` writes for itself. `here` keeps it in this process."""
        if not self._is_declared:
            self.begin()
        self.store.declare(step, count)
        memory = self._plan.memory(self.size)
        self._runner.run(self.store, step, unit, self._plan.label, memory, here=here)

    def map_blocks(
        self, fill: Callable[[slice], Mapping[str, Any]], step: str = "block", *, here: bool = False
    ) -> None:
        """`fill` gives a block's part of each array by name, and may give one more as SAVED."""
        plan = self._blocks
        unit = partial(_write_block, fill, plan, self.size, step)
        self.run(step, unit, block_count(plan.length, self.size), here=here)

    def saved(self, step: str = "block") -> list[np.ndarray]:
        """What each unit of a finished step saved."""
        return [self.store.load(step, index) for index in range(self.store.plan.steps[step])]

    def map_tiles(self, fill: Callable[[Store, Tile], Any], step: str = "tile") -> None:
        self.run(step, partial(_on_tile, fill, self.tiling), len(self.tiling))

    def total(self, step: str = "block") -> np.ndarray:
        """The sum of what the units of a finished step saved, up a tree."""
        count = self.store.plan.steps[step]
        while count > 1:
            node = partial(_add, step, count)
            step, count = f"{step}-sum", block_count(count, _FAN_IN)
            self.run(step, partial(node, step), count, here=count == 1)
        return self.store.load(step, 0)

    def sum_blocks(self, term: Callable[[slice], np.ndarray], step: str = "block") -> np.ndarray:
        self.map_blocks(partial(_as_saved, term), step)
        return self.total(step)

    def sum_tiles(self, term: Callable[[Tile], np.ndarray], step: str = "tile") -> np.ndarray:
        self.map_tiles(partial(_save_tile, term, step), step)
        return self.total(step)

    def iterate(
        self,
        state: State,
        term: Callable[[State, slice], np.ndarray],
        update: Callable[[State, np.ndarray], State],
        rounds: int,
        has_converged: Callable[[State, State], bool] = lambda before, after: False,
        step: str = "round",
    ) -> State:
        """Sum `term` over the blocks and `update` the state with it, at most `rounds` times.

        Only the sums are kept. A resumed run replays the updates, which must not be random.
        """
        for number in range(rounds):
            total = self.sum_blocks(partial(term, state), f"{step}{number}")
            with blas.single_threaded():
                before, state = state, update(state, total)
            if has_converged(before, state):
                break
        return state

    def seal(self) -> Store:
        self.store.seal()
        return self.store

    @property
    def tiling(self) -> Tiling:
        assert isinstance(self._plan, Tiles)
        return Tiling(self._plan.genes, self.size)

    @property
    def _blocks(self) -> Blocks:
        assert isinstance(self._plan, Blocks)
        return self._plan


def gather_blocks(
    job: Job, recipe: Recipe, plan: Blocks, part: Callable[[slice], np.ndarray]
) -> np.ndarray:
    """A whole stage whose blocks' results are small, joined along their last axis."""
    stage = Stage(job, recipe, plan)
    stage.map_blocks(partial(_as_saved, part))
    stage.seal()
    return np.concatenate(stage.saved(), axis=-1)


def _as_saved(function: Callable[[slice], np.ndarray], block: slice) -> dict[str, np.ndarray]:
    return {SAVED: function(block)}


def _write_block(
    fill: Callable[[slice], Any], plan: Blocks, size: int, step: str, store: Store, index: int
) -> None:
    block = block_slice(index, plan.length, size)
    for name, values in fill(block).items():
        if name == SAVED:
            store.save(step, index, values)
        else:
            before = (slice(None),) * store.grid(name).dims.index(plan.along)
            store.write(name, (*before, block), values)


def _on_tile(fill: Callable[[Store, Tile], Any], tiling: Tiling, store: Store, index: int) -> Any:
    return fill(store, Tile(index, *tiling.tile(index)))


def _save_tile(term: Callable[[Tile], np.ndarray], step: str, store: Store, tile: Tile) -> None:
    store.save(step, tile.number, term(tile))


def _add(below: str, count: int, step: str, store: Store, index: int) -> None:
    first, *others = range(count)[block_slice(index, count, _FAN_IN)]
    total = store.load(below, first)
    for child in others:
        total += store.load(below, child)
    store.save(step, index, total)

"""The input as algorithms see it: blocks of rows on some backend."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from operator import add
from typing import Any, Self, TypeVar

import numpy as np

from scalek.backends import Backend, Deferred, same
from scalek.backends.lockstep import in_lockstep
from scalek.data.grids import Features
from scalek.data.results import Kind
from scalek.kernels.block import Array, Block, Host, Space

T = TypeVar("T")


@dataclass(frozen=True)
class Table:
    """Runs tasks over blocks. A task may run in another process, and more than once."""

    backend: Backend
    parts: list[Any]  # Blocks, or deferred calls that load them.
    outputs: list[Any]  # The same for per-row results: a lazy one must not hold on to a cache.
    edges: list[int]  # Where each block starts in the input, then the input's length.
    space: Space
    kind: Kind
    streams: bool = False  # Whether a pass costs enough that algorithms should save them.
    on_device: bool = False  # Whether an accelerator runs the kernels. It wants few, large tasks.
    classes: Host = field(default_factory=lambda: np.empty(0))  # The labels that codes stand for.
    names: Sequence[Any] | None = None  # Of the features.
    features: Features | None = None
    codes_of: Callable[[Block], Host] | None = None  # Labels that are computed as blocks are read.

    @property
    def n_features(self) -> int:
        return len(self.space.shift)

    @property
    def feature_names(self) -> list[str]:
        """For display."""
        names = self.names or [f"x{column}" for column in range(self.n_features)]
        return [str(name) for name in names]

    def fold(self, task: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        """Merge the task's results over all blocks, in a fixed order. `merge` changes neither."""
        return self.backend.fold(self._on_view(task), self.parts, merge)

    def total(self, task: Callable[[Block], T]) -> T:
        """The sum of the task's results over all blocks."""
        return self.fold(task, add)

    def total_with(self, task: Callable[[Block, Any], Host], shared: Any) -> Host:
        """The same for one of many passes, whose `shared` value may be a stand-in."""
        return self.backend.fold_with(self._on_view(task), self.parts, add, shared)

    def collect(self, task: Callable[[Block], T], only: Iterable[int] | None = None) -> list[T]:
        """The task's result on every block, or on the ones numbered in `only`, which ascend."""
        parts = self.parts if only is None else [self.parts[number] for number in only]
        return self.backend.collect(self._on_view(task), parts)

    def share(self, function: Callable[[list[Block]], Any]) -> Any:
        """Make one value from all the blocks, to pass to tasks."""
        return self.backend.call(function, self.collect(same))

    def postponed(self) -> Self:
        """The same table on `Backend.postponed`."""
        return replace(self, backend=self.backend.postponed())

    def per_row(
        self, task: Callable[[Block], Array], dtype: Any, name: str, width: int | None = None
    ) -> Any:
        """The task's values for all rows, in the input's kind. Omitted rows get -1 or NaN."""
        task = self._on_view(task)
        values = self.kind.assemble(
            self.backend, self.outputs, self.edges, task, np.dtype(dtype), width
        )
        return self.kind.shaped(values, name)

    def together(self, jobs: Sequence[Callable[[Self], T]]) -> Iterable[T]:
        """Each job's result on this table. Where it streams, the jobs share their passes."""
        if not self.streams or len(jobs) <= 1:
            return (job(self) for job in jobs)

        def on_backend(job: Callable[[Self], T]) -> Callable[[Backend], T]:
            return lambda backend: job(replace(self, backend=backend))

        return in_lockstep(self.backend, self.parts, [on_backend(job) for job in jobs])

    def memo(self, fresh: Callable[[], T], keep: bool = True) -> Callable[[Block], T]:
        """Give each block its own object between tasks, or a fresh one where that cannot be."""
        if not (keep and self.backend.keeps_state):
            return lambda _: fresh()
        slots = [fresh() for _ in self.parts]
        return lambda block: slots[block.number]

    def attach(self, values: Sequence[Any]) -> Self:
        """The same table, with one of `values` as each block's `attached`."""
        parts, outputs = (
            list(map(_attached, parts, values)) for parts in (self.parts, self.outputs)
        )
        return replace(self, parts=parts, outputs=outputs)

    def labelled_by(self, codes_of: Callable[[Block], Host], n_clusters: int) -> Self:
        """The same table with computed labels. They are kept unless it streams."""
        classes = np.arange(n_clusters)
        if self.streams:
            return replace(self, classes=classes, codes_of=codes_of)
        codes = self.collect(codes_of)
        return replace(self, classes=classes, codes_of=lambda block: codes[block.number])

    def _on_view(self, task: Callable[..., T]) -> Callable[..., T]:
        # A task that held the table would carry the data.
        space, codes_of = self.space, self.codes_of

        def run(block: Block, *shared: Any) -> T:
            block = block if block.space is space else block._replace(space=space)
            block = block if codes_of is None else block._replace(codes=codes_of(block))
            return task(block, *shared)

        return run


def _attached(part: Any, value: Any) -> Any:
    if isinstance(part, Deferred):
        return Deferred(_load_attached, (value, part.function, *part.arguments))
    return Deferred(_load_attached, (value, same, part))


def _load_attached(value: Any, load: Callable[..., Block], *arguments: Any) -> Block:
    return load(*arguments)._replace(attached=value)

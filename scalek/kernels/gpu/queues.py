"""Lists of rows that one kernel leaves for the next, without a word to the host."""

from typing import NamedTuple

import numpy as np
import triton
import triton.language as tl
from array_api_compat import array_namespace

from scalek.kernels.gpu.launch import Tensor
from scalek.kernels.gpu.reading import Source
from scalek.kernels.gpu.replay import zeros


class Queue(NamedTuple):
    """Row numbers, in an order that varies between runs. In its place, None means every row."""

    rows: Tensor
    length: Tensor  # On the device.


def new_queue(source: Source) -> Queue:
    rows = array_namespace(source.rows).empty(source.n_rows, dtype=np.int32)
    return Queue(rows, zeros(rows, 1, np.int32))


@triton.jit
def length_of(queue: Queue, source: Source) -> Tensor:
    return source.n_rows if queue is None else tl.load(queue.length)


@triton.jit
def rows_in(queue: Queue, positions: Tensor) -> Tensor:
    if queue is not None:
        positions = tl.load(queue.rows + positions)
    return positions


@triton.jit
def append(queue: Queue, rows: Tensor, chosen: Tensor) -> None:
    ones = chosen.to(tl.int32)
    count = tl.sum(ones)
    if count > 0:
        positions = tl.atomic_add(queue.length, count, sem="relaxed") + tl.cumsum(ones) - 1
        tl.store(queue.rows + positions, rows, chosen)

"""The kernel of `transform`.

It is bound by memory bandwidth. Every thread issues about 32 bytes of vector loads before it
computes. The grid covers the whole array, so the block scheduler keeps every SM busy to the end.
Vectors follow the alignment of the first output.
"""

from rune.gpu import Queue, block_idx, ceildiv, thread_idx
from rune.gpu._launching.pdl import wait_for_prior_grid

from .._core.closures import Captured, capture, restore
from .._core.kernel_launch import launch_body
from .._core.numbers import Number
from .._core.operands import Operands
from .._core.signature import Signature
from .._core.traversal import STRIDED, SUFFIXES, Traversal, steps_of

# Small blocks keep occupancy high, however many registers the function needs.
comptime THREADS = 256
comptime steps[signature: Signature, variant: Int] = steps_of(
    signature, variant, bytes=32
)


@always_inline
def launch_transform[
    Args: TypeList[Trait=Number, ...],
    Result: Movable & Deinitable,
    F: def(* args: * Args) -> Result,
    //,
    signature: Signature,
    variant: Int,
    name: String,
    threads: Int = THREADS,
    min_blocks_per_sm: Int = 0,
](queue: Queue, function: F, mut operands: Operands) raises:
    """`operands` must have one shape, which is not empty, and is used up."""
    var elements = Traversal[signature, variant](operands)
    var grid = blocks_for[threads](elements)
    launch_body[
        _transform[F, signature, variant, threads],
        name + SUFFIXES[variant],
        threads,
        min_blocks_per_sm,
    ](queue, (elements^, capture(function)), grid=grid)


@always_inline
def blocks_for[threads: Int](elements: Traversal) -> Int:
    comptime vectors = threads * steps[elements.signature, elements.variant]
    return max(1, ceildiv(elements.split.vectors, vectors))


@always_inline
def _transform[
    Args: TypeList[Trait=Number, ...],
    Result: Movable & Deinitable,
    //,
    F: def(* args: * Args) -> Result,
    signature: Signature,
    variant: Int,
    threads: Int,
](job: Tuple[Traversal[signature, variant], Captured[F]]):
    ref elements = job[0]
    ref function = restore[F](job[1])
    var first = first_vector[signature, variant, threads](block_idx.x)
    transform_tile[threads](function, elements, first)
    comptime if variant != STRIDED:
        if first < elements.split.ragged:
            _ = elements.map_ragged(function, first)


@always_inline
def first_vector[
    signature: Signature, variant: Int, threads: Int
](tile: Int) -> Int:
    return tile * threads * steps[signature, variant] + thread_idx.x


@always_inline
def transform_tile[
    Args: TypeList[Trait=Number, ...],
    Result: Movable & Deinitable,
    F: def(* args: * Args) -> Result,
    signature: Signature,
    variant: Int,
    //,
    threads: Int,
](function: F, elements: Traversal[signature, variant], first: Int):
    """It waits for the prior grid, once it has done the arithmetic that needs no memory.
    """
    comptime count = steps[signature, variant]
    var places = elements.locate[count, threads](first)
    wait_for_prior_grid()
    var vectors = elements.load(places)
    comptime for step in range(count):
        if vectors[step].place.lanes:
            _ = elements.map(function, vectors[step])

"""The mainloop of a matrix product.

It takes two pipelines in step, which lets it synchronize less than a loop of `next` and `dot`.
"""

from rune.gpu import (
    async_copy_commit_group,
    async_copy_wait_all,
    async_copy_wait_group,
    block_idx,
)
from rune.gpu._arch.wgmma import MAX_FP8_TERMS, wgmma_wait_group
from rune.gpu._failure import fail

from ._any_tile import AnyTile
from ._block import Block
from ._copies import copy_by_threads_if
from ._dot import (
    forget_accumulators,
    pin_accumulators,
    product_error,
    start_wgmma,
)
from ._layout import Layout
from ._lease import Release
from ._pipeline import Pipeline
from ._register import Tile
from ._shared import SharedTile
from ._target import IS_HOPPER, WARPGROUP_WARPS
from ._tensor_map import Coordinates

comptime Viewed[T: AnyTile, transpose: Bool] = SharedTile[
    T._DTYPE,
    T._COLUMNS if transpose else T._ROWS,
    T._ROWS if transpose else T._COLUMNS,
    T._IS_TRANSPOSED != transpose,
    T._IS_DYNAMIC,
]
comptime _Sum[
    A: AnyTile, transpose_a: Bool, B: AnyTile, transpose_b: Bool, warps: Int
] = Tile[
    .float32,
    A._COLUMNS if transpose_a else A._ROWS,
    B._ROWS if transpose_b else B._COLUMNS,
    warps,
]


@always_inline
def viewed[
    transpose: Bool
](tile: SharedTile) -> Viewed[type_of(tile), transpose]:
    return {tile._address, tile._lease, tile.step, tile._loaded}


@always_inline
def mainloop[
    *, transpose_a: Bool = False, transpose_b: Bool = False
](mut block: Block, mut a: Pipeline, mut b: Pipeline) -> _Sum[
    a._Tile, transpose_a, b._Tile, transpose_b, block.warps
]:
    """Returns the sum of the products of all the tiles that two pipelines have left.

    It is faster than a loop of `block.dot`. No earlier tile of either may still be in use.

    Parameters:
        transpose_a: Whether to transpose each tile of `a`.
        transpose_b: The same for `b`.

    Args:
        block: The block.
        a: The first operands.
        b: The second operands, of which there must be as many.

    Returns:
        The sum, in Float32.
    """

    def nothing():
        pass

    return mainloop[transpose_a=transpose_a, transpose_b=transpose_b](
        block, a, b, nothing
    )


@always_inline
def mainloop[
    F: def() -> None,
    //,
    *,
    transpose_a: Bool = False,
    transpose_b: Bool = False,
](mut block: Block, mut a: Pipeline, mut b: Pipeline, meanwhile: F) -> _Sum[
    a._Tile, transpose_a, b._Tile, transpose_b, block.warps
]:
    """Also calls `meanwhile`, which on Hopper overlaps the last 16-bit product.
    """
    comptime error = product_error[
        Viewed[a._Tile, transpose_a], Viewed[b._Tile, transpose_b]
    ]()
    comptime assert not error, "mainloop: " + error
    comptime assert (
        min(a.stages, b.stages) > 1 and not a.is_paged and not b.is_paged
    ), "mainloop: each pipeline needs at least 2 stages, and no pages"
    if a._leases.span() or b._leases.span():
        fail["mainloop was called while a tile of its pipelines was in use"]()
    var total = _Sum[a._Tile, transpose_a, b._Tile, transpose_b, block.warps](0)
    comptime if error:
        pass
    elif not IS_HOPPER:
        _by_copy_groups[transpose_a, transpose_b](total, block, a, b)
        meanwhile()
    elif a.dtype.is_float8() and _has_room_for_two(total._layout, a.columns):
        _double_buffered[transpose_a, transpose_b](total, block, a, b)
        meanwhile()
    elif a.dtype.is_float8():
        while a:
            var x, y = a.next(), b.next()
            total = block.dot(
                viewed[transpose_a](x), viewed[transpose_b](y), total
            )
        meanwhile()
    else:
        _overlapped[transpose_a, transpose_b](total, block, a, b, meanwhile)
    if b:
        fail["mainloop's second pipeline had more tiles than its first"]()
    return total


struct _HeldStages(TrivialRegisterPassable):
    """The stages that a running product reads, after their tiles have gone out of scope.
    """

    var _a: Release
    var _b: Release

    @always_inline
    def __init__(out self, a: Pipeline, b: Pipeline):
        self._a = {0, False, a.is_dynamic}
        self._b = {0, False, b.is_dynamic}

    @always_inline
    def hold(mut self, mut a: SharedTile, mut b: SharedTile):
        self._a, self._b = a._lease.take_release(), b._lease.take_release()

    @always_inline
    def release(self):
        self._a.run()
        self._b.run()


@always_inline
def _overlapped[
    F: def() -> None, //, transpose_a: Bool, transpose_b: Bool
](
    mut total: Tile[.float32, ...],
    block: Block,
    mut a: Pipeline,
    mut b: Pipeline,
    meanwhile: F,
):
    """Each `wgmma` starts before the last has ended. The first replaces the total.
    """
    var earlier = _HeldStages(a, b)
    var adds = UInt32(0)
    forget_accumulators(total)
    while a:
        var x, y = a.next(), b.next()
        start_wgmma[True, may_replace=True](
            total,
            block._thread,
            viewed[transpose_a](x),
            viewed[transpose_b](y),
            adds,
        )
        wgmma_wait_group[1]()
        earlier.release()
        earlier.hold(x, y)
        adds = 1
    meanwhile()
    wgmma_wait_group[0]()
    pin_accumulators(total)
    earlier.release()
    if not adds:
        total = {0}
        # Otherwise the compiler would clear the registers before every loop.
        pin_accumulators(total)


def _has_room_for_two(total: Layout, depth: Int) -> Bool:
    return (
        depth <= MAX_FP8_TERMS
        and total.count() <= 64
        and total.warps <= 2 * WARPGROUP_WARPS
    )


@always_inline
def _double_buffered[
    transpose_a: Bool, transpose_b: Bool
](
    mut total: Tile[.float32, ...],
    block: Block,
    mut a: Pipeline,
    mut b: Pipeline,
):
    """Each FP8 product starts from zero, and runs while the one before it is added in Float32.
    """
    var earlier = _HeldStages(a, b)
    # This is 0. If ptxas knew that, it would serialize products of several widths.
    var adds = UInt32(block_idx.z)
    var products = Array[type_of(total), 2](fill={0})
    if not a:
        return
    while True:
        comptime for own in range(2):
            var x, y = a.next(), b.next()
            start_wgmma[True, may_replace=True](
                products[own],
                block._thread,
                viewed[transpose_a](x),
                viewed[transpose_b](y),
                adds,
            )
            wgmma_wait_group[1]()
            earlier.release()
            earlier.hold(x, y)
            pin_accumulators(products[1 - own])
            total += products[1 - own]
            if not a:
                wgmma_wait_group[0]()
                earlier.release()
                pin_accumulators(products[own])
                total += products[own]
                return


@always_inline
def _by_copy_groups[
    transpose_a: Bool, transpose_b: Bool
](
    mut total: Tile[.float32, ...],
    mut block: Block,
    mut a: Pipeline,
    mut b: Pipeline,
):
    """Before Hopper an mbarrier is slow, so one `cp.async` group and one barrier serve each step.

    That leaves the mbarriers behind, but the block has only this task, and no more tiles.
    """
    a._refill()
    b._refill()
    async_copy_wait_all()
    while _loaded(a):
        if not _loaded(b):
            fail["a Pipeline was asked for a tile that was not loaded"]()
        var next_a, next_b = _next_copy(a), _next_copy(b)
        async_copy_wait_group(Int32(min(a.stages, b.stages) - 2))
        # Every thread's copies of this step must have landed, and every thread must have read the
        # previous stage before any thread refills it.
        block.sync()
        _start_copy(a, next_a)
        _start_copy(b, next_b)
        async_copy_commit_group()
        var x, y = _take(a), _take(b)
        total = block.dot(viewed[transpose_a](x), viewed[transpose_b](y), total)
    a._has_next, b._has_next = False, _loaded(b) > 0


@always_inline
def _loaded(pipeline: Pipeline) -> UInt32:
    return pipeline._producer.ahead_of(pipeline._consumer)


@always_inline
def _next_copy(mut pipeline: Pipeline) -> Tuple[Bool, UInt32, Coordinates]:
    """Returns whether there is a tile and room for it, its stage's address, and its corner.
    """
    var dst, corner = (
        pipeline._address(pipeline._producer),
        pipeline._walk.corner,
    )
    var has_copy = Bool(pipeline._walk) & (
        _loaded(pipeline) < UInt32(pipeline.stages)
    )
    if has_copy:
        corner = pipeline._next_corner()[0]
        pipeline._producer.advance()
    return has_copy, dst, corner


@always_inline
def _start_copy(pipeline: Pipeline, copy: Tuple[Bool, UInt32, Coordinates]):
    var has_copy, dst, corner = copy
    copy_by_threads_if[pipeline._panels](
        has_copy, dst, pipeline._source, corner, pipeline._end, pipeline._place
    )


@always_inline
def _take(mut pipeline: Pipeline) -> pipeline._Tile:
    var address = pipeline._address(pipeline._consumer)
    pipeline._consumer.advance()
    return {address, pipeline._leases.issue({0, False, False}), 0}

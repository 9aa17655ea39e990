"""The warps that multiply. Each warpgroup of four has one or two strips of 64 rows of the tile.

In a wide tile, two warpgroups overlap their epilogues. The second holds back its last few slices until the
first has finished the tile. It multiplies those while the first stores, and then stores while
the first begins the next tile. One warpgroup alone can keep the tensor cores busy.
"""

from rune.gpu import syncwarp, thread_idx, warpgroup_reg_alloc
from rune.gpu._arch.barrier import barrier_sync
from rune.gpu._arch.control import force_compute, opaque
from rune.gpu._arch.tma import cp_async_bulk_wait_group_read
from rune.gpu._launching.pdl import wait_for_prior_grid

from ..params import GemmParams, OperandSpec
from ..results import Epilogue, is_no_epilogue
from . import slices, sums
from .layout import GROUP_WARPS, TWO_STRIP_REGISTERS, WARP_ROWS, Layout
from .outbox import Outbox, Piece
from .ring import Place, Ring
from .sums import MOST_TALL_WIDTH, SECOND_STRIP, WIDTH_UNIT, Strip
from .swapped import store_swapped


@always_inline
def consume[
    F: Epilogue, //, result: DType, operands: OperandSpec
](
    c: Int64,
    params: GemmParams,
    layout: Layout,
    ring: Ring,
    epilogue: F,
    warp: UInt32,
):
    comptime if result != .float32:
        if layout.has_second_strip(warp):
            warpgroup_reg_alloc[TWO_STRIP_REGISTERS]()
            return _take_tasks[result, operands, is_tall=True](
                c, params, layout, ring, epilogue, warp
            )
    _take_tasks[result, operands, is_tall=False](
        c, params, layout, ring, epilogue, warp
    )


@always_inline
def _take_tasks[
    F: Epilogue, //, result: DType, operands: OperandSpec, *, is_tall: Bool
](
    c: Int64,
    params: GemmParams,
    layout: Layout,
    ring: Ring,
    epilogue: F,
    warp: UInt32,
):
    comptime swapped = operands.swapped(not is_tall)
    var place = Place()
    var outbox = Outbox(ring, layout, warp)
    slices.start(ring, layout, warp, UInt32(thread_idx.x) % 32)
    wait_for_prior_grid()
    while place.task < params.schedule.tasks:
        comptime if is_tall:
            sums.forget[.FIRST]()
            sums.forget[.SECOND]()
        else:
            sums.forget[.SINGLE]()
        var depth, adds = params.schedule.k_length(place.task), UInt32(0)
        var held_back = layout.held_back(warp, depth)
        var piece: Piece
        depth -= held_back
        while True:
            if comptime (swapped != operands) and params.results.is_swapped:
                slices.multiply[swapped, is_tall=is_tall](
                    layout.width, depth, adds=adds
                )
            else:
                slices.multiply[operands, is_tall=is_tall](
                    layout.width, depth, adds=adds
                )
            piece = _piece(params, layout, place, warp)
            # ptxas then finds the piece while a slice is still in flight.
            force_compute(piece.top | piece.width)
            slices.finish()
            if layout.warps_meet and not adds:
                _meet(layout)
            if held_back == 0:
                break
            depth, held_back, adds = held_back, 0, 1
        comptime if is_tall:
            _store_tall[result](outbox, c, piece, epilogue, layout, warp)
        else:
            _store[result](outbox, c, piece, epilogue, layout, warp)
        place.advance()
    cp_async_bulk_wait_group_read(pending=0)


@always_inline
def _piece(
    params: GemmParams, layout: Layout, place: Place, warp: UInt32
) -> Piece:
    var task = params.schedule.task(opaque(place.task))
    var top, left = place.corner(task, layout)
    top += Int32(warp * WARP_ROWS)
    return Piece(params.results, task, top, left, layout.width)


@always_inline
def _meet(layout: Layout):
    """It lets the second warpgroup go on. It also keeps results out of a ring that a warp still reads.
    """
    barrier_sync[1](32 * layout.consumer_warps())


@always_inline
def _store[
    F: Epilogue, //, result: DType
](
    mut outbox: Outbox,
    c: Int64,
    piece: Piece,
    epilogue: F,
    layout: Layout,
    warp: UInt32,
):
    if piece.results.is_swapped:
        if piece.has_row(piece.top - Int32(warp % GROUP_WARPS * WARP_ROWS)):
            store_swapped[result](outbox, c, piece, epilogue, layout, warp)
    elif warp * WARP_ROWS < layout.height and piece.has_row(piece.top):
        outbox.store[result](c, piece, epilogue, layout)


@always_inline
def _store_tall[
    F: Epilogue, //, result: DType
](
    mut outbox: Outbox,
    c: Int64,
    var piece: Piece,
    epilogue: F,
    layout: Layout,
    warp: UInt32,
):
    var row = warp * WARP_ROWS
    comptime if is_no_epilogue[F]:
        comptime for strip in [Strip.FIRST, Strip.SECOND]:
            if _has_strip(row, piece, layout):
                outbox.store_boxes[result, strip](c, piece, epilogue, layout)
            _next_strip(row, piece)
    else:
        # Both strips share one copy of the epilogue, to keep the kernel under 128 KiB.
        while _has_strip(row, piece, layout):
            outbox.store_boxes[result, .FIRST](c, piece, epilogue, layout)
            comptime for column in range(0, MOST_TALL_WIDTH, WIDTH_UNIT):
                sums.write[column, .FIRST](sums.read[column, .SECOND]())
            _next_strip(row, piece)


@always_inline
def _has_strip(row: UInt32, piece: Piece, layout: Layout) -> Bool:
    return row < layout.height and piece.has_row(piece.top) and piece.width > 0


@always_inline
def _next_strip(mut row: UInt32, mut piece: Piece):
    row += SECOND_STRIP
    piece.move_down(SECOND_STRIP)
    # No lane may refill a box that another is still reading.
    syncwarp()

"""The warps that multiply. Each warpgroup of four has 64 rows of the tile."""

from rune.gpu import inlined_assembly, thread_idx, wgmma_wait_group_sync

from ..._arrays import opaque
from ..._overlap import await_earlier_work, work_out_now
from ..results import Epilogue
from ..work import Operands, Work
from . import sums, tma
from .outbox import Outbox, Piece
from .ring import GROUP_WARPS, WARP_ROWS, Layout, Place, Ring
from .sums import DEPTH, MOST_WIDTH, SQUARE_BOX_BYTES, WIDTH_UNIT
from .swapped import store_swapped
from .tma import BOX_ROW_BYTES, Barrier


struct _Slices(TrivialRegisterPassable):
    """With a sixteenth of a stage's address added, these describe a warpgroup's operands in it.
    """

    var a: UInt32
    var b: UInt32

    @always_inline
    def __init__(out self, ring: Ring, layout: Layout, warp: UInt32):
        var start = opaque(ring.start)
        var first = sums.describe(start) - start // 16
        self.a = first + warp // GROUP_WARPS * (SQUARE_BOX_BYTES // 16)
        self.b = first + layout.a_lines * (BOX_ROW_BYTES // 16)


@always_inline
def consume[
    F: Epilogue, //, result: DType, operands: Operands
](
    c: Int64,
    work: Work,
    layout: Layout,
    var ring: Ring,
    epilogue: F,
    warp: UInt32,
):
    comptime swapped = operands.swapped(True)
    var lane = UInt32(thread_idx.x) % 32
    var place = Place()
    var outbox = Outbox(ring.start + layout.outbox(warp), 0)
    var slices = _Slices(ring, layout, warp)
    await_earlier_work()
    while place.task < work.schedule.tasks:
        sums.forget()
        var depth = work.schedule.depth(place.task)
        var last: Barrier
        if comptime (swapped != operands) and work.results.is_swapped:
            last = _multiply[swapped](ring, layout, depth, slices, lane)
        else:
            last = _multiply[operands](ring, layout, depth, slices, lane)
        var task = work.schedule.task(place.task)
        var top, left = place.corner(task, layout)
        var row = Int32(warp * WARP_ROWS)
        # ptxas then finds the corner while a slice is still in flight.
        work_out_now(top | left)
        wgmma_wait_group_sync[0]()
        last.arrive_in_blocks(layout.cluster(), lane)
        if layout.first_outbox == 0:
            # No warp may write results into the ring while another still multiplies.
            inlined_assembly[
                "bar.sync 1, $0;", NoneType, constraints="r,~{memory}"
            ](32 * layout.consumer_warps())
        var rows = min(Int32(layout.height), Int32(work.results.c.rows) - top)
        var piece = Piece(work.results, task, top + row, left, layout.width)
        if work.results.is_swapped:
            if row & -(GROUP_WARPS * WARP_ROWS) < rows:
                store_swapped[result](outbox, c, piece, epilogue, layout, warp)
        elif row < rows:
            outbox.store[result](c, piece, epilogue, layout)
        place.advance()
    tma.await_stores(still_reading=0)


@always_inline
def _multiply[
    operands: Operands, least: Int = WIDTH_UNIT, most: Int = MOST_WIDTH
](
    mut ring: Ring, layout: Layout, depth: Int32, slices: _Slices, lane: UInt32
) -> Barrier:
    """Finds the loop for the tile's width by bisection, and runs it.

    The last slice is left in flight. The barrier that frees its stage is returned.
    """
    comptime if least < most:
        comptime middle = (least + most - WIDTH_UNIT) // 2
        if layout.width <= UInt32(middle):
            return _multiply[operands, least, middle](
                ring, layout, depth, slices, lane
            )
        return _multiply[operands, middle + WIDTH_UNIT, most](
            ring, layout, depth, slices, lane
        )
    else:
        var previous, left, blocks = ring.empty(), depth, UInt32(0)
        while True:
            var now = ring
            ring.advance(layout)
            now.full().wait(now.lap)
            sums.multiply_slice[operands, most](
                now.address // 16 + slices.a,
                now.address // 16 + slices.b,
                adds=blocks,
            )
            previous.arrive_in_blocks(blocks, lane)
            previous, blocks = now.empty(), layout.cluster()
            left -= DEPTH
            if left <= 0:
                return previous

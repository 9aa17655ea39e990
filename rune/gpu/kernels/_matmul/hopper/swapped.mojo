"""Storing a tile of a swapped product, whose rows are columns of C.

A warp has only 16 of C's columns, which are a quarter of a cache line. So for a bulk store the
four warps of a warpgroup fill a box together, and then each sends off 16 of its rows.
"""

from rune.gpu import bitcast, elect_one_sync, inlined_assembly, size_of, st_matrix

from ..results import Epilogue, put
from ..shared import shared
from . import sums, tma
from .outbox import Outbox, Piece, in_box
from .ring import GROUP_WARPS, OUT_BOX_BYTES, WARP_ROWS, Layout
from .sums import WIDTH_UNIT, Unit
from .tma import BOX_COLUMNS, Box


@always_inline
def store_swapped[
    F: Epilogue, //, result: DType
](
    mut outbox: Outbox,
    c: Int64,
    piece: Piece,
    epilogue: F,
    layout: Layout,
    warp: UInt32,
):
    """A warpgroup calls it together. The loop compiles the epilogue 8 times, and not 128.
    """
    var results, task = piece.results.unswapped(), piece.task.transposed()
    var in_bulk = result != .float32 and layout.stores_in_bulk and task.part < 0
    if not in_bulk and warp * WARP_ROWS >= layout.height:
        return
    var columns = Int32(results.c.columns)
    var done = Int32(0)
    while done < piece.width:
        var lane = piece.lane()
        var values = sums.read_unit(done)
        var top = piece.left + done + Int32(lane % 4 * 2)
        var left = piece.top + Int32(lane // 4)
        var end = piece.left + piece.width
        var finished = SIMD[result, Unit.length]()
        if task.part < 0:
            comptime for i in range(Unit.length):
                comptime down, along = _place(i)
                finished[i] = results.finish[result](
                    epilogue,
                    task,
                    min(top + Int32(down), end - 1),
                    min(left + Int32(along), columns - 1),
                    values[i],
                )
        if in_bulk:
            comptime if result != .float32:
                _put_in_box(outbox, c, piece, layout, warp, done, finished)
        else:
            var address, row_bytes = results.locate(task, top, left)
            comptime for i in range(Unit.length):
                comptime down, along = _place(i)
                if top + Int32(down) < end and left + Int32(along) < columns:
                    var row = address + down * row_bytes
                    if task.part >= 0:
                        put(row + along * size_of[Float32](), values[i])
                    else:
                        put(row + along * size_of[result](), finished[i])
        done += WIDTH_UNIT


def _place(index: Int) -> Tuple[Int, Int]:
    """Returns how far down and along C one of a thread's sums is from its first.
    """
    return index // 4 * 8 + index % 2, index // 2 % 2 * 8


@always_inline
def _put_in_box(
    mut outbox: Outbox,
    c: Int64,
    piece: Piece,
    layout: Layout,
    warp: UInt32,
    done: Int32,
    values: SIMD[_, Unit.length],
):
    """Adds 16 rows to the warpgroup's box, and sends it off if they are its last.
    """
    var lane, member = piece.lane(), warp % GROUP_WARPS
    var row = UInt32(done) % BOX_COLUMNS
    var box = outbox.address + OUT_BOX_BYTES * (
        outbox.turn * GROUP_WARPS - member * layout.out_boxes
    )
    if row == 0 and layout.out_boxes == 2:
        tma.await_stores(still_reading=1)
        # No warp may refill a box that another's copy is still reading.
        _synchronize_group(warp)
    var place = in_box(
        row + lane // 16 * 8 + lane % 8, 2 * member + lane // 8 % 2
    )
    st_matrix[4, transpose=True](
        shared[values.dtype](box + place), bitcast[.float32, 4](values)
    )
    if row + WIDTH_UNIT < BOX_COLUMNS and done + WIDTH_UNIT < piece.width:
        return
    tma.publish_to_copies()
    # The copies may start only when every warp has written its columns.
    _synchronize_group(warp)
    var own = member * WARP_ROWS
    if elect_one_sync():
        if own <= row:
            var top = piece.left + done - Int32(row) + Int32(own)
            Box(c, piece.task.batch, top, piece.top - Int32(own)).store(
                box + member * OUT_BOX_BYTES
            )
        else:
            tma.count_a_store()
    outbox.turn = (outbox.turn + 1) & (layout.out_boxes - 1)


@always_inline
def _synchronize_group(warp: UInt32):
    """A barrier that a register named would make the block reserve all sixteen.
    """
    inlined_assembly[
        (
            "{ .reg .pred p; setp.lt.u32 p, $0, 4;"
            " @p bar.sync 2, 128; @!p bar.sync 3, 128; }"
        ),
        NoneType,
        constraints="r,~{memory}",
    ](warp)

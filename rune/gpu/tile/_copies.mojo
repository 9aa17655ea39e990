"""Starting the copy of one tile into shared memory: by TMA on Hopper, and `cp.async` elsewhere."""

from rune.gpu import elect_one_sync
from rune.gpu._arch.control import no_unroll, opaque
from rune.gpu._arch.global_memory import cp_async
from rune.gpu._arch.mbarrier import (
    cp_async_mbarrier_arrive,
    mbarrier_arrive_expect_tx,
    mbarrier_arrive_if,
)
from rune.gpu._arch.tma import cp_async_bulk_tensor_5d_load

from ._field import Place
from ._ring import Message, Ring
from ._swizzle import Panels, offset_of
from ._target import VECTOR_BYTES, WARPGROUP_WARPS
from ._tensor_map import COLUMN, ROW, Coordinates, Matrices


@always_inline
def copy_by_tma[
    panels: Panels
](
    dst: UInt32,
    tensor_map: Int64,
    var box: SIMD[.int32, 8],
    ring: Ring,
    message: Message,
):
    """One warp calls it."""
    if elect_one_sync():
        ring.send(message)
        mbarrier_arrive_expect_tx(
            ring.full(), comptime (UInt32(panels.bytes()))
        )
        comptime for panel in range(panels.count()):
            comptime offset = UInt32(panel * panels.panel_bytes())
            cp_async_bulk_tensor_5d_load(
                dst + offset, tensor_map, box, ring.full()
            )
            box[0] += comptime (Int32(panels.panel_columns()))


@always_inline
def copy_by_threads[
    panels: Panels
](
    dst: UInt32,
    source: Matrices,
    at: Coordinates,
    end: Int32,
    place: Place,
    ring: Ring,
    message: Message,
):
    """Every thread calls it, and copies one vector of each of several rows of each panel.
    """
    comptime across = UInt32(panels.row_bytes() // VECTOR_BYTES)
    comptime width = UInt32(VECTOR_BYTES // panels.element_bytes)
    var thread = 32 * place.thread.warp + place.thread.lane
    var down = 32 * place.warps // Int(across)
    var own = Coordinates(
        0, 0, Int32(thread // across), Int32(thread % across * width)
    )
    var first = dst + offset_of[panels](UInt32(own[ROW]), UInt32(own[COLUMN]))
    var rows, columns = source.rows_in(at, end), source.extents[COLUMN]
    var row_stride = Int(source.strides[ROW])
    var address = source.address_of(at.insert[offset=COLUMN](Int32(0)))
    address += (
        Int(own[ROW]) * row_stride
        + Int(at[COLUMN] + own[COLUMN]) * panels.element_bytes
    )
    var is_inside = (
        (at[ROW] | at[COLUMN]) >= 0
        and at[ROW] <= rows - Int32(panels.rows)
        and at[COLUMN] <= columns - Int32(panels.columns)
    )
    if is_inside:
        comptime min_down = 32 * WARPGROUP_WARPS // Int(across)
        # Otherwise each row's offset would keep two registers for the whole kernel.
        var jump = Int(opaque(Int64(down * row_stride)))
        comptime for i in range(-(-panels.rows // min_down)):
            var row = i * down
            if row + down <= panels.rows or row + Int(own[ROW]) < panels.rows:
                comptime for panel in range(panels.count()):
                    comptime row_bytes = panels.row_bytes()
                    comptime offset = panel * panels.panel_bytes()
                    cp_async[VECTOR_BYTES](
                        first + UInt32(offset + row * row_bytes),
                        address + panel * row_bytes,
                        VECTOR_BYTES,
                    )
            address += jump
    else:
        comptime row_bytes = panels.row_bytes()
        for row in range(own[ROW], Int32(panels.rows), Int32(down)):
            no_unroll()
            comptime for panel in range(panels.count()):
                comptime skipped = Int32(panel * panels.panel_columns())
                var column = at[COLUMN] + own[COLUMN] + skipped
                var exists = UInt32(at[ROW] + row) < UInt32(rows) and UInt32(
                    column
                ) < UInt32(columns)
                var count = min(columns - column, Int32(width)) if exists else 0
                cp_async[VECTOR_BYTES](
                    first + comptime (UInt32(panel * panels.panel_bytes())),
                    address + panel * row_bytes if exists else source.address,
                    count * Int32(panels.element_bytes),
                )
            first += UInt32(down * row_bytes)
            address += down * row_stride
    cp_async_mbarrier_arrive(ring.full())
    if thread == 0:
        ring.send(message)
        mbarrier_arrive_if(ring.full(), True)

"""Starting the copy of one tile into shared memory: by TMA on Hopper, and `cp.async` elsewhere."""

from rune.gpu._arch.control import no_unroll, opaque
from rune.gpu._arch.global_memory import cp_async
from rune.gpu._arch.mbarrier import mbarrier_arrive_expect_tx
from rune.gpu._arch.shared_memory import shared
from rune.gpu._arch.tma import cp_async_bulk_tensor_4d_load, fence_proxy_async

from ._field import Place
from ._swizzle import Panels, offset_of
from ._target import VECTOR_BYTES, WARPGROUP_WARPS
from ._tensor_map import COLUMN, ROW, Coordinates, Matrices


@always_inline
def copy_by_tma[
    panels: Panels
](dst: UInt32, tensor_map: Int64, var box: Coordinates, landed: UInt32):
    """One thread calls it."""
    mbarrier_arrive_expect_tx(landed, comptime (UInt32(panels.bytes())))
    comptime for panel in range(panels.count()):
        comptime offset = UInt32(panel * panels.panel_bytes())
        cp_async_bulk_tensor_4d_load(dst + offset, tensor_map, box, landed)
        box[COLUMN] += comptime (Int32(panels.panel_columns()))


@always_inline
def clear_rows[panels: Panels](dst: UInt32, first: Int32, lane: UInt32):
    """One warp zeroes a tile's rows from `first` on. A swizzle moves nothing between rows.
    """
    comptime panel_bytes = UInt32(panels.panel_bytes())
    var start = UInt32(first) * comptime (UInt32(panels.row_bytes()))
    for offset in range(
        start + lane * VECTOR_BYTES, panel_bytes, 32 * VECTOR_BYTES
    ):
        no_unroll()
        comptime for panel in range(panels.count()):
            var vector = shared[.uint32](
                dst + offset + UInt32(panel) * panel_bytes
            )
            vector.unsafe_store[alignment=VECTOR_BYTES](SIMD[.uint32, 4](0))
    # The tensor cores must see them.
    fence_proxy_async()


@always_inline
def copy_by_threads[
    panels: Panels
](dst: UInt32, source: Matrices, at: Coordinates, end: Int32, place: Place,):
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
                cp_async[VECTOR_BYTES](
                    first + comptime (UInt32(panel * panels.panel_bytes())),
                    address + panel * row_bytes if exists else source.address,
                    Int32(VECTOR_BYTES if exists else 0),
                )
            first += UInt32(down * row_bytes)
            address += down * row_stride

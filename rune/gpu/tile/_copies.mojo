"""Starting the copy of one tile into shared memory: by TMA on Hopper, and `cp.async` elsewhere."""

from rune.gpu import ceildiv
from rune.gpu._arch.control import no_unroll, opaque
from rune.gpu._arch.global_memory import (
    cp_async,
    cp_async_if,
    createpolicy_fractional,
)
from rune.gpu._arch.shared_memory import shared
from rune.gpu._arch.tma import cp_async_bulk_tensor_4d_load, fence_proxy_async

from ._field import Place
from ._pages import PageTable
from ._swizzle import Panels, offset_of
from ._target import VECTOR_BYTES, WARPGROUP_WARPS
from ._tensor_map import COLUMN, ROW, Coordinates, Matrices


@always_inline
def cache_policy(*, evict_first: Bool) -> UInt64:
    """Streamed lines are the first to leave the L2 cache."""
    # This one is like no policy. "evict_normal" slows the loads of lines that many blocks share.
    var usual = createpolicy_fractional["evict_unchanged"]()
    var first = createpolicy_fractional["evict_first"]()
    return first if evict_first else usual


@always_inline
def copy_by_tma[
    panels: Panels, *, evict_first: Bool = False
](dst: UInt32, tensor_map: Int64, var box: Coordinates, landed: UInt32):
    """One thread calls it, and copies a box of each panel."""
    var policy = createpolicy_fractional["evict_first"]() if evict_first else 0
    comptime for panel in range(panels.count()):
        comptime offset = UInt32(panel * panels.panel_bytes())
        cp_async_bulk_tensor_4d_load[is_hinted=evict_first, is_multicast=False](
            dst + offset, tensor_map, box, landed, 0, policy
        )
        box[COLUMN] += comptime (Int32(panels.panel_columns()))


@always_inline
def copy_pages_by_tma[
    panels: Panels
](
    dst: UInt32,
    source: Matrices,
    table: PageTable,
    at: Coordinates,
    end: Int32,
    place: Place,
    landed: UInt32,
):
    """One warp calls it, and its lanes look their pages up together.

    The swizzle follows the address, so a box may start at any row of its pattern. Pages are
    seldom read twice, so they leave the L2 cache first.
    """
    comptime row_bytes = UInt32(panels.row_bytes())
    var first = Int32(place.thread.lane) * table.box_rows
    for row in range(first, Int32(panels.rows), 32 * table.box_rows):
        no_unroll()
        var found = table.locate(at + Coordinates(0, 0, row, 0), end)
        var box = source.box(found, source.extents[ROW])
        copy_by_tma[panels, evict_first=True](
            dst + UInt32(row) * row_bytes, place.tensor_map, box, landed
        )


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
    var own, down = _own_vector[panels](place)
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
        # Otherwise each row's offset would keep two registers for the whole kernel.
        var jump = Int(opaque(Int64(down * row_stride)))
        comptime for i in range(_max_rows_each(panels)):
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
            var exists = UInt32(at[ROW] + row) < UInt32(rows)
            _copy_edge[panels](
                first, source, address, at[COLUMN] + own[COLUMN], exists
            )
            first += UInt32(down * row_bytes)
            address += down * row_stride


@always_inline
def copy_by_threads_if[
    panels: Panels
](
    condition: Bool,
    dst: UInt32,
    source: Matrices,
    at: Coordinates,
    end: Int32,
    place: Place,
):
    """Is `copy_by_threads` with no branch, so that ptxas can mix it with a product.
    """
    var own, down = _own_vector[panels](place)
    var first = dst + offset_of[panels](UInt32(own[ROW]), UInt32(own[COLUMN]))
    var row, column = at[ROW] + own[ROW], at[COLUMN] + own[COLUMN]
    var address = source.address_of(Coordinates(at[0], at[1], row, 0))
    address += Int(column) * panels.element_bytes
    var rows = UInt32(source.rows_in(at, end))
    comptime for i in range(_max_rows_each(panels)):
        var skipped = i * down
        var is_own = skipped + down <= panels.rows or (
            skipped + Int(own[ROW]) < panels.rows
        )
        comptime for panel in range(panels.count()):
            comptime row_bytes = panels.row_bytes()
            comptime offset = panel * panels.panel_bytes()
            comptime across = Int32(panel * panels.panel_columns())
            var has_column = UInt32(column + across) < UInt32(
                source.extents[COLUMN]
            )
            var exists = has_column & (UInt32(row + Int32(skipped)) < rows)
            cp_async_if(
                condition & is_own,
                first + UInt32(offset + skipped * row_bytes),
                address + panel * row_bytes,
                Int32(VECTOR_BYTES if exists else 0),
            )
        address += down * Int(source.strides[ROW])


@always_inline
def copy_pages_by_threads[
    panels: Panels
](
    dst: UInt32,
    source: Matrices,
    table: PageTable,
    at: Coordinates,
    end: Int32,
    place: Place,
):
    """Is `copy_by_threads`, with each row looked up."""
    var own, down = _own_vector[panels](place)
    comptime for i in range(_max_rows_each(panels)):
        if i * down + down <= panels.rows or own[ROW] < Int32(panels.rows):
            var found = table.locate(at + own, end)
            _copy_edge[panels](
                dst + offset_of[panels](UInt32(own[ROW]), UInt32(own[COLUMN])),
                source,
                source.address_of(found),
                found[COLUMN],
                found[ROW] < source.rows_in(found, source.extents[ROW]),
            )
        own[ROW] += Int32(down)


@always_inline
def _own_vector[panels: Panels](place: Place) -> Tuple[Coordinates, Int]:
    """Returns where a thread's first vector is in a tile, and how many rows lie between its others.
    """
    comptime across = UInt32(panels.row_bytes() // VECTOR_BYTES)
    comptime width = UInt32(VECTOR_BYTES // panels.element_bytes)
    var thread = 32 * place.thread.warp + place.thread.lane
    var row, column = thread // across, thread % across * width
    return Coordinates(
        0, 0, Int32(row), Int32(column)
    ), 32 * place.warps // Int(across)


def _max_rows_each(panels: Panels) -> Int:
    var vectors = panels.rows * panels.row_bytes() // VECTOR_BYTES
    return ceildiv(vectors, 32 * WARPGROUP_WARPS)


@always_inline
def _copy_edge[
    panels: Panels
](dst: UInt32, source: Matrices, address: Int, column: Int32, has_row: Bool):
    """Copies a row's vector in each panel, or zeros for one outside the tensor.
    """
    comptime for panel in range(panels.count()):
        comptime skipped = Int32(panel * panels.panel_columns())
        comptime offset = panel * panels.row_bytes()
        var exists = has_row and UInt32(column + skipped) < UInt32(
            source.extents[COLUMN]
        )
        cp_async[VECTOR_BYTES](
            dst + comptime (UInt32(panel * panels.panel_bytes())),
            address + offset if exists else source.address,
            Int32(VECTOR_BYTES if exists else 0),
        )

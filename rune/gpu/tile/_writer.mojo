"""Storing tiles in the background.

On Hopper each warp moves its strips through buffers of its own, a box at a time, so that it never
waits for another warp, and TMA writes them while the warp starts its next task.
"""

from rune.gpu import Out, OutField, elect_one_sync, size_of, syncwarp
from rune.gpu._arch.control import no_unroll
from rune.gpu._arch.shared_memory import shared
from rune.gpu._arch.tma import (
    cp_async_bulk_commit_group,
    cp_async_bulk_tensor_4d_store,
    cp_async_bulk_wait_group_read,
    fence_proxy_async,
)
from rune.gpu._overlap import may_self_overlap

from ._field import Place, Preparation, SharedField
from ._global import ADD, STORE, access_block, write
from ._layout import STRIP_ROWS
from ._register import Tile
from ._shared import write_strip
from ._swizzle import MAX_ROW_BYTES, Panels, offset_of
from ._target import IS_HOPPER, VECTOR_BYTES
from ._tensor_map import COLUMN, RANK, ROW, Coordinates, Matrices, TensorMap


struct TileWriter[dtype: DType, boxes: Int = 2](
    ImplicitlyCopyable, SharedField
):
    """A field of a `TileKernel` that stores tiles to a tensor, and does not wait for memory.

    The kernel must not read what it stores.

    Parameters:
        dtype: The element type, of 1, 2 or 4 bytes.
        boxes: On Hopper, each warp has so many buffers of 2 kB. Elsewhere it takes none.
    """

    comptime _STAGES = 0
    comptime _box = Panels(
        STRIP_ROWS,
        MAX_ROW_BYTES // size_of[Self.dtype](),
        size_of[Self.dtype](),
    )

    var _tensor: OutField[Self.dtype]
    var _target: Matrices
    var _place: Place
    var _next_box: UInt32
    var _has_descriptor: Bool

    @implicit
    def __init__(out self, tensor: Out[Self.dtype]) raises:
        """Makes a writer for a tensor of 2 to 4 axes, with any strides.

        Args:
            tensor: The tensor.

        Raises:
            If it has another rank, or an extent of 2^30 or more, or its elements overlap.
        """
        comptime assert (
            size_of[Self.dtype]() <= 4
        ), "a TileWriter's elements take at most 4 bytes"
        comptime assert Self.boxes > 0, "a TileWriter needs at least one box"
        if may_self_overlap(tensor._rune_view()):
            raise Error(
                "a TileWriter cannot write a tensor whose elements overlap"
            )
        self._tensor, self._place, self._next_box = tensor, {}, 0
        self._target = Matrices(tensor._rune_view(), "TileWriter")
        self._has_descriptor = self._target.is_copyable()

    @always_inline
    def store[
        *Ts: AnyType
    ](mut self, tile: Tile, *index: *Ts, end: Int = Int.MAX):
        """Converts a tile to `dtype`, and stores the part of it that is inside the tensor.

        Parameters:
            Ts: The indices' types.

        Args:
            tile: The tile.
            index: An `Int` for each axis, which together locate the tile's first element.
            end: The rows from this one on are not stored.
        """
        self._write[STORE](tile, end, *index)

    @always_inline
    def atomic_add[
        *Ts: AnyType
    ](mut self, tile: Tile, *index: *Ts, end: Int = Int.MAX):
        """Adds a tile where `store` would write it. Floats round in the order of arrival.

        Float32 is fastest. The kernel must not both store and add to one element.
        """
        self._write[ADD](tile, end, *index)

    @always_inline
    def _write[
        operation: Int, *Ts: AnyType
    ](mut self, tile: Tile, end: Int, *index: *Ts):
        comptime assert tile.rows > 1 and tile.columns > 1, (
            "a TileWriter stores matrices. Store a row or a column with"
            " block.store"
        )
        self._place.require_set()
        self._target.require_rank[len(Ts)]()
        var at, values = Coordinates(0), tile.cast[Self.dtype]()
        comptime for i in range(len(Ts)):
            comptime assert Ts[i] == Int, "a TileWriter's indices are Ints"
            at[i + RANK - len(Ts)] = Int32(rebind[Int](index[i]))
        # A descriptor has the size of its elements, and calls any of four bytes Float32.
        comptime suits_tma = operation == STORE or Self.dtype == .float32
        comptime if IS_HOPPER and suits_tma and tile.columns % Self._box.columns == 0:
            self._write_boxes[operation](values, at, self._target.clipped(end))
        else:
            access_block[operation](
                self._place.thread, self._tensor, values, {True}, end, *index
            )

    @always_inline
    def _write_boxes[
        operation: Int
    ](mut self, tile: Tile, corner: Coordinates, end: Int32):
        comptime box, box_bytes = Self._box, UInt32(Self._box.bytes())
        var thread = self._place.thread
        var own = (
            self._place.memory + thread.warp * UInt32(Self.boxes) * box_bytes
        )
        comptime for strip in range(tile._layout.strips()):
            comptime for column in range(0, tile.columns, box.columns):
                comptime row = Int32(tile._layout.row(2 * strip))
                var at = corner + Coordinates(
                    0, 0, Int32(thread.strip()) + row, Int32(column)
                )
                var buffer = own + self._next_box * box_bytes
                self._next_box = (self._next_box + 1) % UInt32(Self.boxes)
                # The box that last used this buffer must have left it.
                cp_async_bulk_wait_group_read(Int32(Self.boxes - 1))
                syncwarp()
                write_strip[box, strip, column](buffer, 0, thread, tile)
                # TMA must see every lane's writes.
                fence_proxy_async()
                syncwarp()
                self._send_box[operation](buffer, at, end)
                cp_async_bulk_commit_group()

    @always_inline
    def _send_box[
        operation: Int
    ](self, buffer: UInt32, at: Coordinates, end: Int32):
        """TMA takes no negative coordinate, and stops only at the tensor's edges.
        """
        comptime width = VECTOR_BYTES // size_of[Self.dtype]()
        var rows = self._target.rows_before_end[STRIP_ROWS](at[ROW], end)
        if not self._has_descriptor or at[COLUMN] % Int32(width):
            self._copy_box[operation, 1](buffer, at, end)
        elif rows < STRIP_ROWS or at.reduce_or() < 0:
            self._copy_box[operation, width](buffer, at, end)
        elif elect_one_sync():
            cp_async_bulk_tensor_4d_store[adds=operation == ADD](
                self._place.tensor_map, self._target.box(at, end), buffer
            )

    @always_inline
    def _copy_box[
        operation: Int, width: Int
    ](self, buffer: UInt32, corner: Coordinates, end: Int32):
        comptime across = UInt32(Self._box.columns // width)
        comptime alignment = width * size_of[Self.dtype]()
        var rows = UInt32(self._target.rows_in(corner, end))
        var columns = UInt32(self._target.extents[COLUMN])
        for i in range(self._place.thread.lane, STRIP_ROWS * across, 32):
            no_unroll()
            var row, column = i // across, i % across * UInt32(width)
            var at = corner + Coordinates(0, 0, Int32(row), Int32(column))
            if UInt32(at[ROW]) < rows and UInt32(at[COLUMN]) < columns:
                var src = shared[Self.dtype](
                    buffer + offset_of[Self._box](row, column)
                )
                var values = src.unsafe_load[width=width, alignment=alignment]()
                write[operation](self._target.address_of(at), values)

    @staticmethod
    def _shared_bytes(warps: Int) -> Int:
        return warps * Self.boxes * Self._box.bytes() if IS_HOPPER else 0

    def _prepare(
        mut self, mut host: Preparation, mut tensor_map: TensorMap
    ) raises:
        host.writes.append(self._target.view())
        comptime if IS_HOPPER:
            if self._has_descriptor:
                tensor_map = self._target.describe[Self._box](host.queue)

    @always_inline
    def _bind(mut self, place: Place):
        self._place, self._next_box = place, 0

    @always_inline
    def _finish(self):
        comptime if IS_HOPPER:
            # The block's shared memory must outlive TMA's reads of it.
            cp_async_bulk_wait_group_read(0)

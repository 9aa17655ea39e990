"""Storing tiles in the background.

On Hopper each warp moves its strips through buffers of its own, a box at a time, so that it never
waits for another warp, and TMA writes them while the warp starts its next task.
"""

from rune.gpu import Out, OutField, elect_one_sync, size_of, syncwarp
from rune.gpu._arch.control import force_compute, no_unroll, opaque
from rune.gpu._arch.shared_memory import shared
from rune.gpu._arch.tma import (
    cp_async_bulk_commit_group,
    cp_async_bulk_tensor_4d_store,
    cp_async_bulk_wait_group_read,
    fence_proxy_async,
)
from rune.gpu._overlap import may_self_overlap

from ._copies import cache_policy
from ._dot import pin_accumulators
from ._field import BOX_BYTES, Place, Preparation, SharedField
from ._global import ADD, STORE, access_block, write
from ._layout import STRIP_ROWS
from ._register import Tile
from ._shared import write_strip
from ._swizzle import MAX_ROW_BYTES, Panels, offset_of
from ._target import IS_HOPPER, VECTOR_BYTES
from ._tensor_map import COLUMN, RANK, ROW, Coordinates, Matrices, TensorMaps

# The next kernel could still find much of a smaller result in the L2 cache.
comptime _STREAMED_BYTES = 64 << 20


@fieldwise_init
struct _Route(TrivialRegisterPassable):
    """How a warp's strip gets to the target, in whose axes its coordinates are.
    """

    var start: Coordinates
    var end: Coordinates
    var box: Coordinates
    var width: Int32
    """So many of the strip's columns are stored, and the first `by_tma` of those by TMA."""
    var by_tma: Int32
    var is_aligned: Bool


struct TileWriter[
    dtype: DType, boxes: Int = 2, *, is_column_major: Bool = False
](ImplicitlyCopyable, SharedField):
    """A field of a `TileKernel` that stores tiles to a tensor, and does not wait for memory.

    The kernel must not read what it stores.

    Parameters:
        dtype: The element type, of 1, 2 or 4 bytes.
        boxes: On Hopper, each warp has so many buffers of 2 kB, which a kernel's writers share.
        is_column_major: Whether it is fast for 16-bit tensors with contiguous columns, and not rows.
    """

    comptime _STAGES = 0
    comptime _TENSOR_MAPS = Int(IS_HOPPER)
    comptime _BOXES = Self.boxes if IS_HOPPER else 0
    comptime _BOX_COLUMNS = MAX_ROW_BYTES // size_of[Self.dtype]()
    comptime _box = Panels(
        Self._BOX_COLUMNS if Self.is_column_major else STRIP_ROWS,
        STRIP_ROWS if Self.is_column_major else Self._BOX_COLUMNS,
        size_of[Self.dtype](),
    )

    var _tensor: OutField[Self.dtype]
    var _target: Matrices
    """The tensor, or its transpose if it is column-major, as `_box` is."""
    var _place: Place
    # These two are not Bools, which a copy of the writer would keep in local memory.
    var _has_descriptor: UInt32
    var _evict_first: UInt32

    @implicit
    def __init__(out self, tensor: Out[Self.dtype]) raises:
        """Makes a writer for a tensor of 2 to 4 axes, with any strides.

        Args:
            tensor: The tensor.

        Raises:
            If it has another rank, or an extent of 2^30 or more, or its elements overlap.
        """
        if may_self_overlap(tensor._rune_view()):
            raise Error(
                "a TileWriter cannot write a tensor whose elements overlap"
            )
        self = {tensor, _target = Matrices(tensor._rune_view(), "TileWriter")}

    @doc_hidden
    def __init__(
        out self, tensor: Out[Self.dtype], *, _target: Matrices
    ) raises:
        comptime assert (
            size_of[Self.dtype]() <= 4
        ), "a TileWriter's elements take at most 4 bytes"
        comptime assert Self.boxes > 0, "a TileWriter needs at least one box"
        comptime assert (
            not Self.is_column_major or size_of[Self.dtype]() == 2
        ), "a column-major TileWriter's elements take 2 bytes"
        self._tensor, self._place = tensor, {}
        self._target = _target
        self._target.extents = Self._oriented(self._target.extents)
        self._target.strides = Self._oriented(self._target.strides)
        self._has_descriptor = UInt32(self._target.is_copyable())
        self._evict_first = UInt32(
            tensor.size() * size_of[Self.dtype]() >= _STREAMED_BYTES
        )

    @always_inline
    def store[
        *Ts: AnyType
    ](
        mut self,
        tile: Tile,
        *index: *Ts,
        end: Int = Int.MAX,
        column_end: Int = Int.MAX,
    ):
        """Converts a tile to `dtype`, and stores the part of it that is inside the tensor.

        Parameters:
            Ts: The indices' types.

        Args:
            tile: The tile.
            index: An `Int` for each axis, which together locate the tile's first element.
            end: The rows from this one on are not stored.
            column_end: Nor are the columns from this one on.
        """
        self._write[STORE](tile, end, column_end, *index)

    @always_inline
    def atomic_add[
        *Ts: AnyType
    ](mut self, tile: Tile, *index: *Ts, end: Int = Int.MAX):
        """Adds a tile where `store` would write it. Floats round in the order of arrival.

        Float32 is fastest. The kernel must not both store and add to one element.
        """
        self._write[ADD](tile, end, Int.MAX, *index)

    @always_inline
    def _write[
        operation: Int, *Ts: AnyType
    ](mut self, tile: Tile, end: Int, column_end: Int, *index: *Ts):
        comptime assert tile.rows > 1 and tile.columns > 1, (
            "a TileWriter stores matrices. Store a row or a column with"
            " block.store"
        )
        var at, stop = self._bounds(end, column_end, *index)
        # A descriptor has the size of its elements, and calls any of four bytes Float32.
        comptime suits_tma = operation == STORE or Self.dtype == .float32
        comptime if IS_HOPPER and suits_tma and tile.columns % Self._BOX_COLUMNS == 0:
            comptime for strip in range(tile._layout.strips()):
                comptime row = tile._layout.row(2 * strip)
                var route = self._route(at, stop, row, tile.columns)
                self._write_strip[operation](tile._strip[strip](), route)
        else:
            var tensor, values = self._tensor, tile.cast[Self.dtype]()
            ref columns = tensor.shape._at(len(Ts) - 1)
            columns = max(0, min(column_end, columns))
            access_block[operation](
                self._place.thread, tensor, values, {True}, end, *index
            )

    @always_inline
    @staticmethod
    def _oriented(at: SIMD[_, RANK]) -> type_of(at):
        return at.shuffle[0, 1, COLUMN, ROW]() if Self.is_column_major else at

    @always_inline
    def _bounds[
        *Ts: AnyType
    ](self, end: Int, column_end: Int, *index: *Ts) -> Tuple[
        Coordinates, Coordinates
    ]:
        """Returns a tile's corner, and the row and the column to stop before.
        """
        self._place.require_set()
        self._target.require_rank[len(Ts)]()
        var at, stop = Coordinates(0), Self._oriented(self._target.extents)
        comptime for i in range(len(Ts)):
            comptime assert Ts[i] == Int, "a TileWriter's indices are Ints"
            at[i + RANK - len(Ts)] = Int32(rebind[Int](index[i]))
        stop[ROW] = Int32(max(0, min(end, Int(stop[ROW]))))
        stop[COLUMN] = Int32(max(0, min(column_end, Int(stop[COLUMN]))))
        return at, stop

    @always_inline
    def _route(
        self, var corner: Coordinates, stop: Coordinates, row: Int, columns: Int
    ) -> _Route:
        """TMA takes no negative coordinate, and stops only at the tensor's edges.
        """
        comptime vector = Int32(VECTOR_BYTES // size_of[Self.dtype]())
        corner[ROW] += Int32(self._place.thread.strip()) + Int32(row)
        var start, end = Self._oriented(corner), Self._oriented(stop)
        var extents = Self._oriented(self._target.extents)
        var is_aligned = Bool(self._has_descriptor) & (
            (start[COLUMN] | end[COLUMN]) % vector == 0
        )
        var width = min(stop[COLUMN] - corner[COLUMN], Int32(columns))
        var is_cut = stop[ROW] < min(extents[ROW], corner[ROW] + STRIP_ROWS)
        var suits_tma = is_aligned & ~is_cut & (corner.reduce_or() >= 0)
        var at_edge = corner[COLUMN] + width == extents[COLUMN]
        var whole = width if at_edge else width & -Int32(Self._BOX_COLUMNS)
        return {
            start,
            end,
            self._target.box(start, end[ROW]),
            width if corner[ROW] < stop[ROW] else 0,
            whole if suits_tma else 0,
            is_aligned,
        }

    @always_inline
    def _find_route[
        *Ts: AnyType
    ](self, columns: Int, end: Int, column_end: Int, *index: *Ts):
        """Does now the arithmetic of a later `store`, which the compiler then reuses.
        """
        comptime if IS_HOPPER:
            var at, stop = self._bounds(end, column_end, *index)
            var route = self._route(at, stop, 0, columns)
            force_compute(
                route.box.reduce_or() | max(route.width | route.by_tma, 0)
            )

    @always_inline
    def _write_strip[operation: Int](mut self, strip: Tile, route: _Route):
        """TMA's boxes run straight through, and any other goes round the loop, to share its code.
        """
        comptime step = Int32(Self._BOX_COLUMNS)
        comptime vector = VECTOR_BYTES // size_of[Self.dtype]()
        var done = Int32(0)
        while done < route.width:
            no_unroll()
            var buffer = UInt32(0)
            comptime for column in range(0, strip.columns, Self._BOX_COLUMNS):
                if done == Int32(column):
                    buffer = self._fill(
                        strip._strip[0, Self._BOX_COLUMNS, column]()
                    )
                    if done < route.by_tma:
                        var offset = Self._oriented(Coordinates(0, 0, 0, done))
                        self._send[operation](buffer, route.box + offset)
                        done += step
                        if done >= route.width:
                            return
            var at = route.start + Self._oriented(Coordinates(0, 0, 0, done))
            if route.is_aligned:
                self._copy_box[operation, vector](buffer, at, route.end)
            else:
                self._copy_box[operation, 1](buffer, at, route.end)
            cp_async_bulk_commit_group()
            done += step

    @always_inline
    def _fill(self, var part: Tile) -> UInt32:
        """Writes the next buffer, and returns its address."""
        var own = self._place.boxes
        var buffer = own.memory + own.turn[] * BOX_BYTES
        own.turn[] = (own.turn[] + 1) % UInt32(own.count)
        comptime if part.dtype == .float32:
            # Converting every box before the first would take more registers.
            pin_accumulators(part)
        var values = part.cast[Self.dtype]()
        # The box that last used this buffer must have left it.
        cp_async_bulk_wait_group_read(Int32(own.count - 1))
        syncwarp()
        write_strip[Self._box, 0, is_transposed=Self.is_column_major](
            buffer, 0, self._place.thread, values
        )
        # TMA must see every lane's writes.
        fence_proxy_async()
        syncwarp()
        return buffer

    @always_inline
    def _send[operation: Int](self, buffer: UInt32, at: Coordinates):
        if elect_one_sync():
            cp_async_bulk_tensor_4d_store[adds=operation == ADD](
                self._place.tensor_map,
                at,
                buffer,
                cache_policy(
                    evict_first=operation == STORE and Bool(self._evict_first)
                ),
            )
        cp_async_bulk_commit_group()

    @always_inline
    def _copy_box[
        operation: Int, width: Int
    ](self, buffer: UInt32, corner: Coordinates, stop: Coordinates):
        """Each lane keeps to its columns, and goes down the rows, a few at a time.
        """
        comptime lanes = min(Self._box.columns // width, 32)
        comptime down, across = 32 // lanes, lanes * width
        comptime Vector = SIMD[Self.dtype, width]
        comptime in_flight = 4
        # Otherwise this rare path would keep its addresses in registers throughout.
        var own = opaque(self._place.thread.lane)
        var first, lane = divmod(own, UInt32(lanes))
        var rows = UInt32(self._target.rows_in(corner, stop[ROW]))
        var jump = down * Int(self._target.strides[ROW])
        for column in range(
            lane * UInt32(width), UInt32(Self._box.columns), UInt32(across)
        ):
            no_unroll()
            var at = corner + Coordinates(0, 0, Int32(first), Int32(column))
            var address = self._target.address_of(at)
            var end = rows if UInt32(at[COLUMN]) < UInt32(stop[COLUMN]) else 0
            for top in range(
                first, UInt32(Self._box.rows), UInt32(in_flight * down)
            ):
                no_unroll()
                var values = Array[Vector, in_flight](uninitialized=True)
                comptime for i in range(in_flight):
                    var offset = offset_of[Self._box](
                        top + UInt32(i * down), column
                    )
                    values[i] = shared[Self.dtype](buffer + offset).unsafe_load[
                        width=width, alignment=size_of[Vector]()
                    ]()
                comptime for i in range(in_flight):
                    if UInt32(corner[ROW]) + top + UInt32(i * down) < end:
                        write[operation](address, values[i])
                    address += jump

    def _prepare(mut self, mut host: Preparation, maps: TensorMaps) raises:
        host.writes.append(self._target.view())
        comptime if IS_HOPPER:
            if self._has_descriptor:
                maps[] = self._target.describe[Self._box](host.queue)

    @always_inline
    def _bind(mut self, place: Place):
        self._place = place

    @always_inline
    def _finish(self):
        comptime if IS_HOPPER:
            # The block's shared memory must outlive TMA's reads of it.
            cp_async_bulk_wait_group_read(0)

"""The operations that need a block's warps together."""

from rune.gpu import Tensor
from rune.gpu._arch.barrier import barrier_red_or, barrier_sync
from rune.gpu._arch.control import scheduling_barrier
from rune.gpu._arch.tma import fence_proxy_async

from ._any_tile import AnyTile
from ._dot import WgmmaGroups, PendingDot, Product
from ._global import ADD, LOAD, STORE, access_block, access_elements
from ._layout import Thread
from ._map import map_inside
from ._register import Tile
from ._shared import SharedTile
from ._target import IS_HOPPER

# Barrier 0 is `barrier()`.
comptime _SYNC_BARRIER = 1


struct Block[warps: Int](Movable):
    """The warps that run `TileKernel.compute`. They must all make the same calls, in one order.

    Parameters:
        warps: Their number, which `launch_tiles` sets.
    """

    var _thread: Thread
    var _groups: WgmmaGroups
    var _has_waited: Bool

    @doc_hidden
    @always_inline
    def __init__(out self, thread: Thread):
        self._thread, self._groups, self._has_waited = thread, {0, 0}, False

    @always_inline
    def zeros[
        rows: Int, columns: Int, dtype: DType = .float32
    ](self) -> Tile[dtype, rows, columns, Self.warps]:
        """Returns a tile of zeros."""
        return {Scalar[dtype]()}

    @always_inline
    def full[
        dtype: DType, //, rows: Int, columns: Int
    ](self, value: Scalar[dtype]) -> Tile[dtype, rows, columns, Self.warps]:
        """Returns a tile whose every element is `value`."""
        return {value}

    @always_inline
    def row_indices[
        rows: Int
    ](self, start: Int = 0) -> Tile[.int32, rows, 1, Self.warps]:
        """Returns a column that counts from `start`."""
        var tile = self.full[rows, 1](Int32(start))
        comptime for r in range(tile._layout.row_slots() if rows > 1 else 0):
            comptime row = Int32(tile._layout.row(r))
            tile._set[r, 0](Int32(start) + Int32(self._thread.row()) + row)
        return tile

    @always_inline
    def column_indices[
        columns: Int
    ](self, start: Int = 0) -> Tile[.int32, 1, columns, Self.warps]:
        """Returns a row that counts from `start`."""
        var tile = self.full[1, columns](Int32(start))
        comptime for c in range(
            tile._layout.column_slots() if columns > 1 else 0
        ):
            comptime column = Int32(tile._layout.column(c))
            tile._set[0, c](
                Int32(start) + Int32(self._thread.column()) + column
            )
        return tile

    @always_inline
    def map[
        dtype: DType,
        to: DType,
        //,
        F: def(Scalar[dtype], Int, Int) -> Scalar[to],
    ](
        self, function: F, tile: Tile[dtype, ...], row: Int = 0, column: Int = 0
    ) -> tile._Of[to]:
        """Calls `function(element, row, column)` for each element, counting from `row` and `column`.
        """
        var rows = self.row_indices[tile.rows](row)
        var columns = self.column_indices[tile.columns](column)
        var result = tile._Of[to](Scalar[to]())
        comptime for c in range(tile._layout.column_slots()):
            comptime for r in range(tile._layout.row_slots()):
                var i, j = Int(rows._get[r, 0]()), Int(columns._get[0, c]())
                result._set[r, c](function(tile._get[r, c](), i, j))
        return result

    @always_inline
    def map[
        dtype: DType,
        to: DType,
        //,
        F: def(Scalar[dtype], Int, Int) -> Scalar[to],
    ](
        self,
        function: F,
        tile: Tile[dtype, ...],
        row: Int,
        column: Int,
        *,
        end: Int,
        column_end: Int,
    ) -> tile._Of[to]:
        """Calls it only for the elements before `end` and `column_end`, and some of those twice.

        The others' results are undefined.
        """

        def of_pair(
            x: Scalar[dtype], same: Scalar[dtype], i: Int, j: Int
        ) {imm function} -> SIMD[to, 4]:
            return function(x, i, j)

        return map_inside[1](
            self._thread, of_pair, tile, tile, (row, column), (end, column_end)
        )[0]

    @always_inline
    def load[
        rows: Int, columns: Int, *Ts: AnyType
    ](
        self,
        tensor: Tensor,
        *index: *Ts,
        end: Int = Int.MAX,
        other: Scalar[tensor.dtype] = {},
    ) -> Tile[tensor.dtype, rows, columns, Self.warps]:
        """Loads a tile straight into registers. A `Pipeline` is faster for large operands.

        Parameters:
            rows: The tile's rows.
            columns: The tile's columns.
            Ts: The indices' types.

        Args:
            tensor: The tensor. Its last axes are the tile's, leaving out any of extent 1.
            index: An `Int` for each axis, which together locate the tile's first element. Any but
                the column may be a column of integers instead, which gives each row its own.
            end: The rows from this one on count as outside the tensor.
            other: The value outside the tensor.

        Returns:
            The tile.
        """
        var tile = self.full[rows, columns](other)
        access_block[LOAD](self._thread, tensor, tile, {True}, end, *index)
        return tile

    @always_inline
    def load(
        self, tile: SharedTile
    ) -> Tile[tile.dtype, tile.rows, tile.columns, Self.warps]:
        """Copies a shared tile into registers."""
        var result = tile._read[Self.warps](self._thread)
        # TMA must not overwrite the stage before these loads have read it.
        comptime if IS_HOPPER:
            fence_proxy_async()
        return result

    @always_inline
    def store[
        *Ts: AnyType
    ](self, tensor: Tensor, tile: Tile, *index: *Ts, end: Int = Int.MAX):
        """Converts a tile to the tensor's dtype, and stores the part that is inside the tensor.

        It takes its indices as `load` does. A `TileWriter` is faster for large results.
        """
        var values = tile.cast[tensor.dtype]()
        access_block[STORE](self._thread, tensor, values, {True}, end, *index)

    @always_inline
    def store[
        *Ts: AnyType
    ](self, tensor: Tensor, tile: Tile, *index: *Ts, mask: Tile[.bool, ...]):
        """Stores only the elements for which `mask` holds."""
        var values = tile.cast[tensor.dtype]()
        access_block[STORE, is_masked=True](
            self._thread, tensor, values, {mask}, Int.MAX, *index
        )

    @always_inline
    def atomic_add[
        *Ts: AnyType
    ](self, tensor: Tensor, tile: Tile, *index: *Ts, end: Int = Int.MAX):
        """Adds a tile where `store` would write it. Floats round in the order of arrival.
        """
        var values = tile.cast[tensor.dtype]()
        access_block[ADD](self._thread, tensor, values, {True}, end, *index)

    @always_inline
    def gather[
        rows: Int, columns: Int, *Ts: AnyType
    ](
        self, tensor: Tensor, *index: *Ts, other: Scalar[tensor.dtype] = {}
    ) -> Tile[tensor.dtype, rows, columns, Self.warps]:
        """Loads `tensor[index]`, as NumPy would. An index out of range, such as -1, gives `other`.

        Each index is an `Int`, or a tile of integers that broadcasts to the result.
        """
        var tile = self.full[rows, columns](other)
        access_elements[LOAD](self._thread, tensor, tile, *index)
        return tile

    @always_inline
    def scatter[*Ts: AnyType](self, tensor: Tensor, tile: Tile, *index: *Ts):
        """Stores a tile where `gather` would read it, and skips the indices out of range.
        """
        var values = tile.cast[tensor.dtype]()
        access_elements[STORE](self._thread, tensor, values, *index)

    @always_inline
    def dot[
        A: AnyTile, B: AnyTile
    ](mut self, a: A, b: B) -> Product[A, B, Self.warps]:
        """Returns the Float32 product `a @ b`, from the tensor cores.

        Parameters:
            A: The type of `a`.
            B: The type of `b`.

        Args:
            a: A `Tile` or a `SharedTile`, of bfloat16 or float16. Or a `SharedTile` of FP8.
            b: A `SharedTile` of that dtype, or a transposed one of either FP8. Its extents are multiples of 16, up to 256.

        Returns:
            The product.
        """
        return self._start[False](a, b, {0})._finish(self._thread, self._groups)

    @always_inline
    def dot[
        A: AnyTile, B: AnyTile
    ](mut self, a: A, b: B, total: Tile) -> Product[A, B, Self.warps]:
        """Returns `a @ b + total`."""
        return self._start[True](a, b, {total})._finish(
            self._thread, self._groups
        )

    @always_inline
    def dot_async[
        A: AnyTile, B: AnyTile
    ](mut self, a: A, b: B) -> PendingDot[A, B, Self.warps, False]:
        """Starts `dot(a, b)`, so that other work can overlap it until `wait`.
        """
        return self._start[False](a, b, {0})

    @always_inline
    def dot_async[
        A: AnyTile, B: AnyTile
    ](mut self, a: A, b: B, total: Tile) -> PendingDot[A, B, Self.warps, True]:
        """Starts `dot(a, b, total)`."""
        return self._start[True](a, b, {total})

    @always_inline
    def wait(mut self, var dot: PendingDot) -> dot._Result:
        """Returns the result of a `dot_async`, as in `block.wait(pending^)`.

        Products that started after it keep running.
        """
        comptime if IS_HOPPER:
            # ptxas would move this wait up to the last one, above the work between them.
            if self._has_waited:
                scheduling_barrier()
            self._has_waited = True
        return dot^._finish(self._thread, self._groups)

    @always_inline
    def sync(self):
        """Waits for the block's warps, and orders their accesses to memory.

        `barrier()` and the functions of `rune.gpu.block` would also wait for Hopper's producer
        warps, so `launch_tiles` refuses them there.
        """
        barrier_sync[_SYNC_BARRIER](UInt32(32 * Self.warps))

    @always_inline
    def any(self, tile: Tile[.bool, ...]) -> Bool:
        """Tells every thread whether any element holds. It waits as `sync` does, like `__syncthreads_or`.
        """
        var holds = False
        comptime for i in range(tile._layout.count()):
            holds |= Bool(tile._values[i])
        return barrier_red_or[_SYNC_BARRIER](UInt32(32 * Self.warps), holds)

    @always_inline
    def _start[
        A: AnyTile, B: AnyTile, //, accumulates: Bool
    ](mut self, a: A, b: B, total: Product[A, B, Self.warps]) -> PendingDot[
        A, B, Self.warps, accumulates
    ]:
        self._groups.start()
        self._has_waited = False
        return {self._thread, a, b, total, self._groups.started}

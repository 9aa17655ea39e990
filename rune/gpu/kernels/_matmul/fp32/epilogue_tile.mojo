"""Storing a warp's accumulators through shared memory, for any shape and alignment of C."""

from rune.gpu import WARP_SIZE, barrier, syncwarp
from rune.gpu._arch.control import opaque
from rune.gpu._arch.shared_memory import shared
from rune.gpu._launching.device import COMPUTE_CAPABILITY

from ..epilogues import Epilogue
from ..results import QUAD, Quad, Results, store_global
from ..schedule import Task

comptime _IN_FLIGHT = 4


@fieldwise_init
struct EpilogueTile[rows: Int, columns: Int](TrivialRegisterPassable):
    """One warp's staging tile, which rearranges its accumulators so that global stores coalesce.

    A loop then stores the tile, so the epilogue is compiled a few times and not once for each
    register.
    """

    var address: UInt32

    comptime bytes = Self.rows * Self.columns * 4

    @always_inline
    def _at(self, row: UInt32, column: UInt32) -> UInt32:
        """Returns an element's address. The XOR swizzle puts rows written together in different
        banks.
        """
        var swizzle = (row ^ (row >> 1 & 2)) % 4 * 8 % UInt32(Self.columns)
        return self.address + 4 * (
            row * UInt32(Self.columns) + (column ^ swizzle)
        )

    @always_inline
    def write[
        width: SIMDLength
    ](
        self,
        row: UInt32,
        column: UInt32,
        accumulators: SIMD[.float32, width],
        *,
        column_offset: Int = 0,
    ):
        """Writes accumulators at (`row`, `column + column_offset`).

        `column_offset` is a constant that shares no
        bits with `column`. All of a thread's accumulators then need only a few base addresses.
        """
        var address = (
            self._at(row, column) ^ UInt32(4 * (column_offset % 32))
        ) + UInt32(4 * (column_offset // 32 * 32))
        shared[.float32](address).unsafe_store[alignment=4 * width](
            accumulators
        )

    @always_inline
    def _read[
        width: Int
    ](self, row: Int32, column: Int32) -> SIMD[.float32, width]:
        return shared[.float32](
            self._at(UInt32(row), UInt32(column))
        ).unsafe_load[width=width, alignment=4 * width]()

    @always_inline
    def store[
        E: Epilogue, //, dtype: DType
    ](
        self,
        results: Results,
        epilogue: E,
        task: Task,
        top: Int32,
        left: Int32,
        lane: UInt32,
    ):
        """Stores the part that is inside C.

        The whole warp must call it. Before sm_90, the whole block must.
        """
        comptime quads = Self.columns // QUAD
        comptime step = WARP_SIZE // quads
        var height = min(Int32(Self.rows), Int32(results.c.rows) - top)
        var width = min(Int32(Self.columns), Int32(results.c.columns) - left)
        var row = Int32(lane // UInt32(quads))
        var column = Int32(lane % UInt32(quads))
        # Every lane must have written its accumulators before any lane reads them.
        _synchronize()
        if task.partial >= 0 or (
            results.has_aligned_quads and width % QUAD == 0
        ):
            column *= QUAD
            var address, row_bytes = results.locate(
                task, top + row, left + column
            )
            while row < height and column < width:
                var accumulators = Array[Quad, _IN_FLIGHT](uninitialized=True)
                comptime for i in range(_IN_FLIGHT):
                    accumulators[i] = self._read[QUAD](
                        row + Int32(i * step), column
                    )
                if task.partial >= 0:
                    comptime for i in range(_IN_FLIGHT):
                        if row + Int32(i * step) < height:
                            store_global(
                                address + i * step * row_bytes, accumulators[i]
                            )
                else:
                    comptime for i in range(_IN_FLIGHT):
                        var own_row = row + Int32(i * step)
                        if own_row < height:
                            store_global(
                                address + i * step * row_bytes,
                                results.apply_epilogue[dtype](
                                    epilogue,
                                    task,
                                    top + own_row,
                                    left + column,
                                    accumulators[i],
                                ),
                            )
                address += _IN_FLIGHT * step * row_bytes
                row = opaque(row + Int32(_IN_FLIGHT * step))
        else:
            while row < height and column < width:
                var accumulators = Quad()
                comptime for i in range(QUAD):
                    accumulators[i] = self._read[1](
                        row, column + Int32(i * quads)
                    )
                comptime for i in range(QUAD):
                    var own_column = column + Int32(i * quads)
                    if own_column < width:
                        results.store[dtype](
                            epilogue,
                            task,
                            top + row,
                            left + own_column,
                            accumulators[i],
                        )
                row = opaque(row + Int32(step))
        # Every lane must have read the tile before any lane overwrites it.
        _synchronize()


@always_inline
def _synchronize():
    """Before sm_90, `syncwarp` may compile to a call, across which the accumulators would spill.
    """
    comptime if COMPUTE_CAPABILITY < 9.0:
        barrier()
    else:
        syncwarp()

"""Where accumulators go: through the epilogue into C, or unchanged into split-K partials."""

from std.math import align_up

from rune.gpu import size_of

from .._core.words import in_global
from .epilogues import Epilogue
from .matrix import Matrix
from .schedule import Schedule, Task

# A quad is four adjacent accumulators, which move in one 16-byte access.
comptime QUAD = 4
comptime Quad = SIMD[.float32, QUAD]
# The number of floats in a 32-byte sector.
comptime _SECTOR_FLOATS = 8


@always_inline
def store_global(address: Int, values: SIMD):
    in_global[values.dtype](address).unsafe_store[
        alignment=size_of[type_of(values)]()
    ](values)


struct Results(TrivialRegisterPassable):
    """The destinations of a GEMM: C, and a row-major Float32 tile in scratch memory for each
    partial.
    """

    var c: Matrix
    var partials: Int
    """The address of the first partial."""
    var partial_rows: Int32
    var partial_columns: Int32
    var has_aligned_quads: Bool

    def __init__(out self, c: Matrix, schedule: Schedule):
        self.c, self.partials = c, 0
        self.partial_rows = Int32(min(Int(schedule.tile_m), c.rows))
        self.partial_columns = Int32(
            align_up(min(Int(schedule.tile_n), c.columns), _SECTOR_FLOATS)
        )
        self.has_aligned_quads = c.alignment() >= QUAD * c.element_bytes

    @always_inline
    def partial_size(self) -> Int:
        return Int(self.partial_rows * self.partial_columns)

    @always_inline
    def locate(self, task: Task, row: Int32, column: Int32) -> Tuple[Int, Int]:
        """Returns the address that a task writes for an element, and the row pitch in bytes.
        """
        if task.partial < 0:
            var offset = self.c.offset(Int(task.batch), Int(row), Int(column))
            var bytes = self.c.element_bytes
            return self.c.address + offset * bytes, self.c.row_stride * bytes
        var index = (
            (row - task.m_start) * self.partial_columns + column - task.n_start
        )
        var offset = Int(task.partial) * self.partial_size() + Int(index)
        return self.partials + 4 * offset, Int(4 * self.partial_columns)

    @always_inline
    def apply_epilogue[
        E: Epilogue, width: SIMDLength, //, dtype: DType
    ](
        self,
        epilogue: E,
        task: Task,
        row: Int32,
        column: Int32,
        accumulators: SIMD[.float32, width],
    ) -> SIMD[dtype, width]:
        """Applies the epilogue to adjacent accumulators inside C."""
        var values = accumulators
        var stacked_row = Int(task.batch) * self.c.rows + Int(row)
        comptime for i in range(width):
            values[i] = epilogue.apply(
                stacked_row, Int(column) + i, accumulators[i]
            )
        return values.cast[dtype]()

    @always_inline
    def store[
        E: Epilogue, width: SIMDLength, //, dtype: DType
    ](
        self,
        epilogue: E,
        task: Task,
        row: Int32,
        column: Int32,
        accumulators: SIMD[.float32, width],
    ):
        """Applies the epilogue and stores one accumulator, or a quad if `has_aligned_quads` is set.
        """
        var step = self.c.column_stride if width == 1 else 1
        in_global[dtype](self.c.address).unsafe_store[
            alignment=width * size_of[dtype]()
        ](
            self.c.offset(Int(task.batch), Int(row), 0) + Int(column) * step,
            self.apply_epilogue[dtype](
                epilogue, task, row, column, accumulators
            ),
        )

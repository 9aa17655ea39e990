"""A result as a writer, and a task's part of it."""

from rune.gpu import Out
from rune.gpu._arch.control import force_compute
from rune.gpu.tile import Tile, TileWriter

from ..matrix import Matrix
from ..schedule import Schedule, Task

# An epilogue takes so many columns at a time, which are one box of a 16-bit `TileWriter`.
comptime PART_COLUMNS = 64


@no_inline
def writer[
    dtype: DType, is_column_major: Bool = False
](c: Matrix) raises -> TileWriter[dtype, is_column_major=is_column_major]:
    return {Out[dtype](_view=c.view()), _target = c.matrices()}


struct Region(TrivialRegisterPassable):
    """The part of a task's tile that is inside C."""

    var batch: Int
    var top: Int
    var left: Int
    var bottom: Int
    var right: Int

    @always_inline
    def __init__(out self, task: Task, schedule: Schedule, m: Int32, n: Int32):
        self.batch = Int(task.batch)
        self.top, self.left = Int(task.m_start), Int(task.n_start)
        self.bottom = Int(min(task.m_start + Int32(schedule.tile_m), m))
        self.right = Int(min(task.n_start + Int32(schedule.tile_n), n))

    @always_inline
    def find_now(self):
        """Keeps the compiler from putting that work off until the tensor cores wait for it.
        """
        force_compute(Int32(self.batch | self.bottom | self.right))

    @always_inline
    def find_now(self, c: TileWriter, columns: Int):
        """Also does the arithmetic for storing a whole tile of so many columns.
        """
        c._find_route(
            columns, self.bottom, self.right, self.batch, self.top, self.left
        )

    @always_inline
    def store(self, mut c: TileWriter, tile: Tile, row: Int, column: Int):
        c.store(
            tile,
            self.batch,
            row,
            column,
            end=self.bottom,
            column_end=self.right,
        )

"""A matrix product on tiles. docs/tiles.md explains it line by line."""

from rune.gpu import In, Out, Queue, Shape, ceildiv
from rune.gpu.tile import IS_HOPPER, Block, Pipeline, TileGrid, TileKernel
from rune.gpu.tile import TileWriter, launch_tiles, multiprocessors


@fieldwise_init
struct _Matmul[dtype: DType, m: Int, n: Int, k: Int, stages: Int](TileKernel):
    """A task is one `m` by `n` tile of C."""

    comptime Task = Tuple[Int, Int]

    var c: TileWriter[Self.dtype]
    var a: Pipeline[Self.dtype, Self.m, Self.k, Self.stages]
    var b: Pipeline[Self.dtype, Self.k, Self.n, Self.stages]
    var grid: TileGrid
    var depth: Int

    def load(mut self, task: Int) -> Self.Task:
        var _, row, column = self.grid[task]
        var steps = range(0, self.depth, Self.k)
        self.a.load(row * Self.m, steps)
        self.b.load(steps, column * Self.n)
        return row * Self.m, column * Self.n

    def compute(mut self, mut block: Block, task: Self.Task):
        var total = block.zeros[Self.m, Self.n]()
        while self.a:
            total = block.dot(self.a.next(), self.b.next(), total)
        self.c.store(total, task[0], task[1])


def tiled_matmul[
    dtype: DType,
    m: Int = 128,
    n: Int = 256 if IS_HOPPER else 128,
    k: Int = 64,
    stages: Int = 4 if IS_HOPPER else 3,
    warps: Int = 8 if IS_HOPPER else 4,
](queue: Queue, c: Out[dtype], a: In[dtype], b: In[dtype]) raises:
    """Computes `c = a @ b`, for bfloat16 or float16 matrices."""
    var rows, columns, depth = a.shape[0], b.shape[1], a.shape[1]
    if (
        a.shape.rank != 2
        or b.shape != Shape(depth, columns)
        or c.shape != Shape(rows, columns)
    ):
        raise Error(t"cannot multiply {a.shape} by {b.shape} into {c.shape}")
    var grid = TileGrid(ceildiv(rows, m), ceildiv(columns, n))
    comptime if m > 64 and n > 128:
        if 4 * len(grid) <= multiprocessors(queue):
            return tiled_matmul[dtype, 64, 128, 128, 4, 4](queue, c, a, b)
    var kernel = _Matmul[dtype, m, n, k, stages](c, a, b, grid, depth)
    launch_tiles[warps](queue, kernel, tasks=len(grid))

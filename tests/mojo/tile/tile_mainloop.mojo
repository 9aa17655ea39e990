"""`mainloop`, dynamic pipelines, and stores and maps that stop at a column."""

from std.os import abort
from std.testing import assert_raises

from rune.gpu import DeviceContext, Shape, Tensor, ceildiv
from rune.gpu.tile import IS_HOPPER, Block, Pipeline, TileKernel, TileWriter
from rune.gpu.tile import mainloop, launch_tiles
from tests.support import Random, Strided, assert_same, small_integers

comptime M, N, K = 128, 128, 64


@fieldwise_init
struct Product[is_dynamic: Bool, is_column_major: Bool](TileKernel):
    """Computes `a @ b`, plus each element's row. Consecutive tasks share a tile of `b`.
    """

    comptime Task = Tuple[Int, Int]
    comptime has_static_schedule = Self.is_dynamic

    var c: TileWriter[.float16, is_column_major=Self.is_column_major]
    var a: Pipeline[.float16, M, K, 3, is_dynamic=Self.is_dynamic]
    var b: Pipeline[.float16, K, N, 2, is_dynamic=Self.is_dynamic]
    var height: Int
    var width: Int
    var rows: Int
    var depth: Int

    def load(mut self, task: Int) -> Self.Task:
        var top, left = (
            task % self.rows * self.height,
            task // self.rows * self.width,
        )
        self.a.load(top, range(0, self.depth, K))
        self.b.load(range(0, self.depth, K), left)
        return top, left

    def compute(mut self, mut block: Block, task: Self.Task):
        var top, left = task
        var bottom, right = top + self.height, left + self.width
        var first = block.zeros[M, N]()
        # An odd column of tiles starts `mainloop` from its second step.
        if left // self.width % 2 and self.a:
            first = block.dot(self.a.next(), self.b.next())
        var total = mainloop(block, self.a, self.b) + first

        def raised(
            x: Float32, i: Int, j: Int
        ) {imm bottom, imm right} -> Float32:
            if i >= bottom or j >= right:
                abort()
            return x + Float32(i)

        for column in range(left, right, 64):
            var part = total.part[64](0, column - left)
            part = block.map(
                raised, part, top, column, end=bottom, column_end=right
            )
            self.c.store(part, top, column, end=bottom, column_end=right)


def check[
    is_dynamic: Bool, is_column_major: Bool
](ctx: DeviceContext, mut random: Random) raises:
    var m, n, k = (
        1 + random.below(300),
        8 * (1 + random.below(40)),
        random.below(300),
    )
    var height, width = 1 + random.below(M), 8 * (1 + random.below(N // 8))
    var multicast = 1 << random.below(3)
    var a = small_integers[.float16](ctx, random, Shape(m, k))
    var b = small_integers[.float16](ctx, random, Shape(k, n))
    var c = Strided[.float16](ctx, random, Shape(m, n))
    var rows = multicast * ceildiv(m, multicast * height)
    var kernel = Product[is_dynamic, is_column_major](
        c.tensor(), a.tensor(), b.tensor(), height, width, rows, k
    )
    comptime if is_dynamic:
        kernel.a = {a.tensor(), height = height, width = K, evict_first = True}
        kernel.b = {
            b.tensor(),
            height = K,
            width = width,
            multicast = multicast,
        }
    launch_tiles[8](ctx, kernel, tasks=rows * ceildiv(n, width))
    var want = List[Float16]()
    for index in range(m * n):
        var i, j = divmod(index, n)
        var sum = Float32(i)
        for step in range(k):
            sum += Float32(a.values[i * k + step] * b.values[step * n + j])
        want.append(Float16(sum))
    assert_same(
        String(t"{m} {n} {k} by {height} {width} {multicast}"),
        c.read(ctx),
        want,
    )


def check_errors(ctx: DeviceContext) raises:
    var x = Tensor(ctx.enqueue_create_buffer[.float16](2 * 64)).reshape(2, 8, 8)
    var c, a = x.select(0, 0), x.select(0, 1)
    var kernel = Product[True, False](c, a, a, 8, 8, 1, 8)
    with assert_raises(
        contains="loads 64 to 64 rows and 1 to 128 columns, not 32 by 8"
    ):
        kernel.b = {a, height = 32, width = 8}
    with assert_raises(contains="cannot multicast to 3 tasks"):
        kernel.b = {a, height = K, width = 8, multicast = 3}
    kernel.b = {a, height = K, width = 8, multicast = 2}
    with assert_raises(contains="3 tasks do not divide into clusters of 2"):
        launch_tiles[8](ctx, kernel, tasks=3)


def main() raises:
    var ctx = DeviceContext()
    var random = Random(9)
    for _ in range(12):
        check[False, False](ctx, random)
        check[False, True](ctx, random)
        comptime if IS_HOPPER:
            check[True, False](ctx, random)
            check[True, True](ctx, random)
    comptime if IS_HOPPER:
        check_errors(ctx)
    print("PASS rune-gpu-tile-mainloop")

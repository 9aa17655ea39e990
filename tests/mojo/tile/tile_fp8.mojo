"""FP8 tiles: conversions, `dot` on each pair of formats and each swizzle, and a long sum."""

from rune.gpu import DeviceContext, OutField, Shape, bitcast
from rune.gpu.tile import HAS_FP8, Block, Pipeline, SharedBuffer, TileKernel
from rune.gpu.tile import launch_tiles
from tests.support import Random, Strided, assert_close, assert_same

comptime E4M3, E5M2 = DType.float8_e4m3fn, DType.float8_e5m2


@fieldwise_init
struct Product[left: DType, right: DType, m: Int, n: Int, k: Int](TileKernel):
    """Computes `a @ b.T`. The second task converts each tile of `a`, and shares it again.
    """

    var c: OutField[.float32]
    var a: Pipeline[Self.left, Self.m, Self.k]
    var b: Pipeline[Self.right, Self.n, Self.k]
    var buffer: SharedBuffer[Self.left, Self.m, Self.k]
    var depth: Int

    def load(mut self, task: Int) -> Int:
        self.a.load(0, range(0, self.depth, Self.k))
        self.b.load(0, range(0, self.depth, Self.k))
        return task

    def compute(mut self, mut block: Block, task: Int):
        var total = block.zeros[Self.m, Self.n]()
        while self.a:
            var a, b = self.a.next(), self.b.next().transposed()
            if task == 0:
                total = block.dot(a, b, total)
            else:
                total -= block.dot(
                    self.buffer.share(-block.load(a).cast[.float32]()), b
                )
        block.store(self.c, total, task, 0, 0)


def check[
    left: DType, right: DType, m: Int, n: Int, k: Int, warps: Int
](ctx: DeviceContext, mut random: Random, depth: Int) raises:
    """No term is negative, so bits that the tensor cores drop would add up."""
    comptime rows, columns = m - 3, n - 1
    comptime tolerance = 1e-3
    var x = [abs(value) for value in random.values[.float32](rows * depth)]
    var y = [abs(value) for value in random.values[.float32](columns * depth)]
    var a = Strided[left](
        ctx, random, Shape(rows, depth), [value.cast[left]() for value in x]
    )
    var b = Strided[right](
        ctx, random, Shape(columns, depth), [value.cast[right]() for value in y]
    )
    var c = Strided[.float32](ctx, random, Shape(2, rows, columns))
    var kernel = Product[left, right, m, n, k](
        c.tensor(), a.tensor(), b.tensor(), {}, depth
    )
    launch_tiles[warps](ctx, kernel, tasks=2)
    var got = c.read(ctx)
    x = [value.cast[.float32]() for value in a.values]
    y = [value.cast[.float32]() for value in b.values]
    for index in range(rows * columns):
        var i, j = divmod(index, columns)
        var want = Float64(0)
        for step in range(depth):
            want += Float64(x[i * depth + step] * y[j * depth + step])
        assert_close("a sum", index, got[index], want, want * tolerance)
        assert_close(
            "a shared sum",
            index,
            got[rows * columns + index],
            want,
            want * tolerance,
        )


@fieldwise_init
struct Converts[dtype: DType](TileKernel):
    var results: OutField[.float32]
    var source: Pipeline[Self.dtype, 64, 32, 1]

    def load(mut self, task: Int) -> Int:
        self.source.load(0, 0)
        return task

    def compute(mut self, mut block: Block, task: Int):
        var values = block.load(self.source.next()).cast[.bfloat16]()
        block.store(self.results, values, 0, 0, 0)
        block.store(self.results, (values * 2).cast[Self.dtype](), 1, 0, 0)


def check_conversions[
    dtype: DType
](ctx: DeviceContext, mut random: Random, overflow: Float32) raises:
    """Takes every finite value that is not negative, and doubles it."""
    var largest = Scalar[dtype].MAX_FINITE
    var count = Int(bitcast[.uint8](largest)) + 1
    var values = [bitcast[dtype](UInt8(i % count)) for i in range(128)]
    var source = Strided[dtype](ctx, random, Shape(4, 32), values^)
    var results = Strided[.float32](ctx, random, Shape(2, 4, 32))
    launch_tiles(
        ctx, Converts[dtype](results.tensor(), source.tensor()), tasks=1
    )
    var want = [value.cast[.float32]() for value in source.values]
    var limit = largest.cast[.float32]()
    var doubled = [2 * x if 2 * x <= limit else overflow for x in want]
    assert_same(
        String(t"conversions of {dtype}"), results.read(ctx), want + doubled^
    )


def main() raises:
    var ctx = DeviceContext()
    var random = Random(7)
    check_conversions[E4M3](ctx, random, overflow=448)
    check_conversions[E5M2](ctx, random, overflow=Float32.MAX)
    comptime if HAS_FP8:
        check[E4M3, E4M3, 128, 64, 128, 8](ctx, random, 300)
        check[E4M3, E5M2, 128, 48, 64, 4](ctx, random, 65)
        check[E5M2, E4M3, 192, 16, 96, 12](ctx, random, 1000)
        check[E5M2, E5M2, 64, 32, 256, 4](ctx, random, 512)
        check[E4M3, E4M3, 64, 16, 128, 4](ctx, random, 32768)
    print("PASS rune-gpu-tile-fp8")

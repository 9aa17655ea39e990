"""`dot` with each kind of operand, swizzle and wait. Small integers make every result exact."""

from rune.gpu import DeviceContext, OutField, Shape
from rune.gpu.tile import (
    Block,
    Pipeline,
    SharedBuffer,
    TileKernel,
    launch_tiles,
)
from tests.support import Random, Strided, assert_same, small_integers

comptime TASKS = 8


@fieldwise_init
struct Products[dtype: DType, m: Int, n: Int, k: Int](TileKernel):
    """Every task computes `a @ b`. The fifth pipeline shares a producer with the first.
    """

    var c: OutField[.float32]
    var a: Pipeline[Self.dtype, Self.m, Self.k, 1]
    var b: Pipeline[Self.dtype, Self.k, Self.n, 1]
    var a_t: Pipeline[Self.dtype, Self.k, Self.m, 1]
    var b_t: Pipeline[Self.dtype, Self.n, Self.k, 1]
    var b_again: Pipeline[Self.dtype, Self.k, Self.n, 1]
    var buffer: SharedBuffer[Self.dtype, Self.m, Self.k]

    def load(mut self, task: Int) -> Int:
        self.a.load(0, 0)
        self.b.load(0, 0)
        self.a_t.load(0, 0)
        self.b_t.load(0, 0)
        self.b_again.load(0, 0)
        return task

    def compute(mut self, mut block: Block, task: Int):
        var a, b = self.a.next(), self.b.next()
        var a_t, b_t = (
            self.a_t.next().transposed(),
            self.b_t.next().transposed(),
        )
        var c = block.zeros[Self.m, Self.n]()
        if task == 0:
            c = block.dot(a, b)
        elif task == 1:
            c = block.dot(a_t, b, c + 5) - 5
        elif task == 2:
            c = block.dot(a, b_t)
        elif task == 3:
            c = block.dot(a_t, b_t, block.full[Self.m, 1](Float32(1))) - 1
        elif task == 4:
            c = block.dot(block.load(a), self.b_again.next())
        elif task == 5:
            c = block.dot(self.buffer.share(-block.load(a_t)), b_t) * -1
        elif task == 6:
            var first = block.dot_async(a, b)
            var second = block.dot_async(block.load(a_t), b_t, c + 1)
            var doubled = block.wait(first^) * 2
            c = doubled - block.wait(second^) + 1
        else:
            var first = block.dot_async(a_t, b)
            var second = block.dot_async(a, b_t)
            c = block.wait(second^) * 3
            c -= block.wait(first^) * 2
        block.store(self.c, c, task, 0, 0)


def check[
    dtype: DType, m: Int, n: Int, k: Int, warps: Int
](ctx: DeviceContext, mut random: Random) raises:
    var a = small_integers[dtype](ctx, random, Shape(m, k))
    var b = small_integers[dtype](ctx, random, Shape(k, n))
    var c = Strided[.float32](ctx, random, Shape(TASKS, m, n))
    var x, y = a.tensor(), b.tensor()
    var kernel = Products[dtype, m, n, k](
        c.tensor(), x, y, x.transpose(), y.transpose(), y, {}
    )
    launch_tiles[warps](ctx, kernel, tasks=TASKS)
    var want = List[Float32](length=m * n, fill=0)
    for i in range(m * n):
        for step in range(k):
            want[i] += Float32(
                a.values[i // n * k + step] * b.values[step * n + i % n]
            )
    # Adding 0 turns -0 into 0.
    var got = [value + 0 for value in c.read(ctx)]
    assert_same(String(t"{m} by {n} by {k}"), got, want * TASKS)


@fieldwise_init
struct KeepsAnOperand(TileKernel):
    """Adds up `a @ b @ b` for three `b`, from operands in registers that ptxas 13.0 would overwrite.
    """

    var c: OutField[.float32]
    var a: Pipeline[.float16, 64, 64, 1]
    var b: Pipeline[.float16, 64, 64]

    def load(mut self, task: Int) -> Int:
        self.a.load(0, 0)
        self.b.load(range(0, 3, 1), 0, 0)
        return task

    def compute(mut self, mut block: Block, task: Int):
        var a, total = block.load(self.a.next()), block.zeros[64, 64]()
        var doubled = a + a
        while self.b:
            var b = self.b.next()
            var once = block.dot_async(a, b)
            var twice = block.dot_async(doubled, b)
            var product = block.wait(twice^) - block.wait(once^)
            total = block.dot(product.cast[.float16](), b, total)
        block.store(self.c, total, 0, 0)


def check_kept_operand(ctx: DeviceContext, mut random: Random) raises:
    var a = small_integers[.float16](ctx, random, Shape(64, 64))
    var b = small_integers[.float16](ctx, random, Shape(3, 64, 64))
    var c = Strided[.float32](ctx, random, Shape(64, 64))
    launch_tiles(
        ctx, KeepsAnOperand(c.tensor(), a.tensor(), b.tensor()), tasks=1
    )
    var want = List[Float32](length=64 * 64, fill=0)
    for first in range(0, len(b.values), 64 * 64):
        for index in range(64 * 64):
            var i, k = divmod(index, 64)
            var inner = Float32(0)
            for j in range(64):
                inner += Float32(
                    a.values[i * 64 + j] * b.values[first + j * 64 + k]
                )
            for j in range(64):
                want[i * 64 + j] += inner * Float32(
                    b.values[first + k * 64 + j]
                )
    assert_same("a kept operand", [value + 0 for value in c.read(ctx)], want)


def main() raises:
    var ctx = DeviceContext()
    var random = Random(3)
    check[.bfloat16, 128, 64, 64, 8](ctx, random)
    check[.float16, 128, 96, 32, 4](ctx, random)
    check[.bfloat16, 192, 48, 48, 12](ctx, random)
    check[.float16, 64, 16, 128, 4](ctx, random)
    check[.bfloat16, 256, 32, 16, 16](ctx, random)
    check[.float16, 64, 176, 16, 4](ctx, random)
    check_kept_operand(ctx, random)
    print("PASS rune-gpu-tile-products")

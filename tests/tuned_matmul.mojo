"""The tuned `matmul`, as it chooses for itself. matmul_paths.mojo forces each choice."""

from std.testing import assert_raises

from rune.gpu import DeviceContext, TileTensor, col_major, row_major
from rune.gpu.kernels import matmul
from support import Guarded, assert_close
from support.products import Product


def check_product[
    result: DType, dtype: DType
](ctx: DeviceContext, m: Int, n: Int, k: Int, offset: Int) raises:
    var it = Product[result, dtype](ctx, m, n, k, offset)
    matmul(ctx, it.c.buffer, it.a.buffer, it.b.buffer, m=m, n=n, k=k)
    it.check(ctx, String(t"offset {offset}"))


def check_shapes[result: DType, dtype: DType](ctx: DeviceContext) raises:
    var small = [
        (0, 5, 3),
        (4, 0, 3),
        (4, 5, 0),
        (1, 1, 1),
        (1, 300, 70),
        (300, 1, 70),
        (129, 65, 33),
        (128, 256, 64),
        (200, 264, 1000),
    ]
    for m, n, k in small:
        for offset in [0, 1]:
            check_product[result, dtype](ctx, m, n, k, offset)
    var large = [
        (1400, 1400, 136),
        (2000, 2040, 328),
        (3900, 4344, 72),
        (2001, 2043, 67),
        (40_000, 24, 40),
    ]
    for m, n, k in large:
        check_product[result, dtype](ctx, m, n, k, 0)


def check_tensors_and_refusals(ctx: DeviceContext) raises:
    var a = Guarded[.float32](ctx, values=[1, 2, 3, 4, 5, 6])
    var b = Guarded[.float32](ctx, values=[1, 0, -1])
    var c = Guarded[.float32](ctx, 2)
    var left = TileTensor(a.buffer, row_major[2, 3]())
    var right = TileTensor(b.buffer, row_major(3, 1))
    var product = TileTensor(c.buffer, row_major(2, 1))
    matmul(ctx, product, left, right)
    with assert_raises(
        contains="cannot multiply 3 by 1 and 2 by 3 into 2 by 1"
    ):
        matmul(ctx, product, right, left)
    with assert_raises(contains="a is not dense and row-major"):
        matmul(ctx, product, TileTensor(a.buffer, col_major[2, 3]()), right)
    with assert_raises(contains="a is 2 by 4, but has 6 elements"):
        matmul(ctx, c.buffer, a.buffer, b.buffer, m=2, n=1, k=4)
    with assert_raises(contains="c cannot be -2 by -1"):
        matmul(ctx, c.buffer, a.buffer, b.buffer, m=-2, n=-1, k=-3)
    with assert_raises(contains="c overlaps an operand"):
        matmul(
            ctx,
            a.buffer.create_sub_buffer[.float32](4, 2),
            a.buffer,
            b.buffer,
            m=2,
            n=1,
            k=3,
        )
    for value in c.read(ctx):
        assert_close("tensors", 0, value, -2, 0)


def main() raises:
    var ctx = DeviceContext()
    check_shapes[.float32, .float32](ctx)
    check_shapes[.bfloat16, .bfloat16](ctx)
    check_shapes[.float32, .bfloat16](ctx)
    check_shapes[.float16, .float16](ctx)
    check_tensors_and_refusals(ctx)
    print("PASS rune-gpu-tuned-matmul")

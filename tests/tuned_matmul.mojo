"""The tuned `matmul`, over shapes that reach each tile size and each edge."""

from std.testing import assert_raises

from rune.gpu import DeviceContext, TileTensor, col_major, row_major
from rune.gpu.kernels import matmul
from support import Guarded, Random, assert_close


def reference_row[
    dtype: DType
](a_row: Span[Scalar[dtype], _], b: List[Float64], n: Int) -> List[Float64]:
    comptime width = 8
    var row = List[Float64](length=n, fill=0)
    var sums, factors = row.unsafe_ptr(), b.unsafe_ptr()
    for step in range(len(a_row)):
        var factor = a_row[step].cast[.float64]()
        for column in range(0, n - width + 1, width):
            var terms = factor * factors.unsafe_load[width=width](
                step * n + column
            )
            sums.unsafe_store(
                column, sums.unsafe_load[width=width](column) + terms
            )
        for column in range(n - n % width, n):
            row[column] += factor * b[step * n + column]
    return row^


def check_product[
    result: DType, dtype: DType
](ctx: DeviceContext, m: Int, n: Int, k: Int, offset: Int) raises:
    var random = Random(UInt64(m + n + k))
    var a = random.values[dtype](m * k)
    var b = random.values[dtype](k * n)
    var on_a = Guarded(ctx, a, offset)
    var on_b = Guarded(ctx, b, offset)
    var on_c = Guarded[result](ctx, m * n, offset)
    matmul(ctx, on_c.buffer, on_a.buffer, on_b.buffer, m=m, n=n, k=k)
    var c = on_c.read(ctx)

    var what = String(
        t"{dtype} to {result}, {m} by {n} by {k}, offset {offset}"
    )
    var wide_b = [value.cast[.float64]() for value in b]
    comptime rounding = 2.0**-8 if result == .bfloat16 else 2.0**-11 if result == .float16 else 0.0
    for row in range(m):
        var want = reference_row(Span(a)[row * k : (row + 1) * k], wide_b, n)
        for column in range(n):
            var tolerance = rounding * abs(want[column]) + 2e-7 * Float64(k)
            assert_close(
                what,
                row * n + column,
                c[row * n + column],
                want[column],
                tolerance,
            )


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
    # On 132 multiprocessors these take the wider tiles, some of them several times over.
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

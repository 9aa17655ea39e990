"""The tuned `sum`."""

from std.testing import assert_equal, assert_raises

from rune.gpu import DeviceContext
from rune.gpu.kernels import SumType, sum
from support import Guarded, Random, assert_close


def check_sum[
    dtype: DType
](ctx: DeviceContext, mut random: Random, length: Int, offset: Int) raises:
    var values = random.values[dtype](length)
    var want = Float64(0)
    for value in values:
        want += value.cast[.float64]()
    var src = Guarded(ctx, values, offset)
    var dst = Guarded[SumType[dtype]](ctx, 1)
    sum(ctx, dst.buffer, src.buffer)
    var got = dst.read(ctx)[0]
    # Rounding errors add up like a random walk, and stay far below one element.
    var tolerance = (
        0.0 if dtype.is_integral() else 1e-6 * Float64(length) ** 0.5
    )
    assert_close(String(t"sum of {length} {dtype}"), 0, got, want, tolerance)
    for _ in range(3):
        assert_equal(sum(ctx, src.buffer), got, "the same bits on each run")


def check_wide_accumulation(ctx: DeviceContext) raises:
    """Sums that a running total of the element type could not hold."""
    comptime length = 20_000_002
    var halves = ctx.enqueue_create_buffer[.float16](length)
    halves.enqueue_fill(1)
    assert_equal(sum(ctx, halves), length)
    var integers = ctx.enqueue_create_buffer[.int32](length)
    integers.enqueue_fill(Int32.MAX)
    assert_equal(sum(ctx, integers), Int64(Int32.MAX) * length)


def main() raises:
    var ctx = DeviceContext()
    var random = Random(2)
    comptime for dtype in [
        DType.float32,
        DType.float16,
        DType.bfloat16,
        DType.int32,
    ]:
        for length in [0, 1, 3, 9, 1023, 8193, 1_000_003]:
            for offset in [0, 1, 3]:
                check_sum[dtype](ctx, random, length, offset)
    check_sum[.float32](ctx, random, 40_000_001, 1)
    check_wide_accumulation(ctx)

    var pair = ctx.enqueue_create_buffer[.float32](2)
    with assert_raises(contains="output 1 has 2 elements, and must have 1"):
        sum(ctx, pair, pair)
    print("PASS rune-gpu-reduce")

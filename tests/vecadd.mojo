"""Vector addition: the plain kernel of the README, and the tuned `add`."""

from std.testing import assert_raises

from rune.gpu import DeviceContext, TileTensor, global_idx, row_major
from rune.gpu.kernels import add
from support import Guarded, Random, assert_close, sentinel

comptime layout = row_major[1024]()


def add_kernel(
    a: TileTensor[DType.float32, type_of(layout), MutAnyOrigin],
    b: TileTensor[DType.float32, type_of(layout), MutAnyOrigin],
    c: TileTensor[DType.float32, type_of(layout), MutAnyOrigin],
    size: Int32,
):
    var tid = Int(global_idx.x)
    if tid < Int(size):
        c[tid] = a[tid] + b[tid]


def expect_sums[
    dtype: DType
](
    got: Span[Scalar[dtype], _], a: List[Scalar[dtype]], b: List[Scalar[dtype]]
) raises:
    """Requires each Float64 sum, rounded once to `dtype`."""
    for i in range(len(got)):
        var exact = a[i].cast[.float64]() + b[i].cast[.float64]()
        var rounded = exact.cast[dtype]().cast[.float64]()
        assert_close("add", i, got[i], rounded, 0)


def check_plain_kernel(ctx: DeviceContext, mut random: Random) raises:
    comptime size = 1000
    var a = random.values[.float32](1024)
    var b = random.values[.float32](1024)
    var on_a = Guarded(ctx, a)
    var on_b = Guarded(ctx, b)
    var on_c = Guarded[.float32](ctx, 1024)
    ctx.enqueue_function[add_kernel](
        TileTensor(on_a.buffer, layout),
        TileTensor(on_b.buffer, layout),
        TileTensor(on_c.buffer, layout),
        Int32(size),
        grid_dim=4,
        block_dim=256,
    )
    var c = on_c.read(ctx)
    expect_sums(Span(c)[:size], a, b)
    for i in range(size, 1024):
        assert_close("past the size", i, c[i], Float64(sentinel[.float32]()), 0)


def check_add[
    dtype: DType
](
    ctx: DeviceContext, mut random: Random, length: Int, offset: Int, skew: Int
) raises:
    """Checks operands `offset` past alignment, with `b` a further `skew`."""
    var a = random.values[dtype](length)
    var b = random.values[dtype](length)
    var on_a = Guarded(ctx, a, offset)
    var on_b = Guarded(ctx, b, offset + skew)
    var on_c = Guarded[dtype](ctx, length, offset)
    add(ctx, on_c.buffer, on_a.buffer, on_b.buffer)
    expect_sums(on_c.read(ctx), a, b)
    add(ctx, on_a.buffer, on_a.buffer, on_b.buffer)
    expect_sums(on_a.read(ctx), a, b)


def main() raises:
    var ctx = DeviceContext()
    var random = Random(1)
    check_plain_kernel(ctx, random)
    comptime for dtype in [
        DType.float32,
        DType.float16,
        DType.bfloat16,
        DType.int32,
    ]:
        for length in [0, 1, 3, 9, 1023, 4097, 300_007]:
            for offset, skew in [(0, 0), (1, 0), (3, 0), (0, 1)]:
                check_add[dtype](ctx, random, length, offset, skew)

    var short = ctx.enqueue_create_buffer[.float32](4)
    var long = ctx.enqueue_create_buffer[.float32](5)
    with assert_raises(contains="input 2 has 5 elements, and must have 4"):
        add(ctx, short, short, long)
    print("PASS rune-gpu-vecadd")

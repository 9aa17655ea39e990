"""`reduce`, what is built on it, and `reduce_columns`."""

from std.math import isnan, nan
from std.testing import assert_equal, assert_raises, assert_true

from rune.gpu import DeviceContext
from rune.gpu.kernels import (
    Indices,
    SumType,
    argmax,
    argmin,
    dot,
    reduce,
    reduce_columns,
    reduce_max,
    reduce_min,
    scan,
)
from tests.support import Guarded, Random, assert_close, assert_same, flush

comptime Tally = Tuple[Int, UInt32]


def merge(a: Tally, b: Tally) -> Tally:
    return a[0] + b[0], a[1] ^ b[1]


def plus(a: Float32, b: Float32) -> Float32:
    return a + b


def check_own_operator(
    ctx: DeviceContext, mut random: Random, rows: Int, columns: Int
) raises:
    """Every element changes the tally, so none can be missed or taken twice."""
    var length = rows * columns
    var a = random.values[.int16](length)
    var b = random.values[.uint16](length)
    var on_a = flush(ctx, a, random.offset())
    var on_b = flush(ctx, b, random.offset())
    var salt = UInt32(random.next())

    def tally(a: Int, b: UInt32, i: UInt32) {var salt} -> Tally:
        return a + 40_000, (b + i) * salt

    var want = List[Tally](length=columns, fill=Tally(0, 0))
    var all = Tally(0, 0)
    for i in range(length):
        var own = tally(Int(a[i]), UInt32(b[i]), UInt32(i))
        want[i % columns] = merge(want[i % columns], own)
        all = merge(all, own)

    var sums = Guarded[.int64](ctx, 1)
    var hashes = Guarded[.uint32](ctx, 1)
    var none, indices = Tally(0, 0), Indices(length)
    reduce(
        ctx, tally, merge, none, sums.buffer, hashes.buffer, on_a, on_b, indices
    )
    assert_same("reduce", sums.read(ctx), [Int64(all[0])])
    assert_same("reduce", hashes.read(ctx), [all[1]])

    sums = Guarded[.int64](ctx, columns, random.offset())
    hashes = Guarded[.uint32](ctx, columns, random.offset())
    reduce_columns(
        ctx, tally, merge, none, sums.buffer, hashes.buffer, on_a, on_b, indices
    )
    var what = String(t"reduce_columns of {rows} rows")
    assert_same(what, sums.read(ctx), [Int64(w[0]) for w in want])
    assert_same(what, hashes.read(ctx), [w[1] for w in want])


def check_floats_repeat(ctx: DeviceContext, mut random: Random) raises:
    comptime rows, columns = 5000, 200
    var values = random.values[.float32](rows * columns)
    var src = flush(ctx, values, 0)
    var dst = Guarded[.float32](ctx, columns)
    reduce_columns(ctx, plus, Float32(0), dst.buffer, src)
    var first = dst.read(ctx)
    for column in range(columns):
        var want = Float64(0)
        for row in range(rows):
            want += Float64(values[row * columns + column])
        assert_close("reduce_columns", column, first[column], want, 1e-4)
    for _ in range(3):
        reduce_columns(ctx, plus, Float32(0), dst.buffer, src)
        assert_same("another run", dst.read(ctx), first)


def check_extremes[
    dtype: DType
](ctx: DeviceContext, values: List[Scalar[dtype]], offset: Int) raises:
    var low, high = -1, -1
    for i in range(len(values)):
        if isnan(values[i]):
            low, high = i, i
            break
        low = i if low < 0 or values[i] < values[low] else low
        high = i if high < 0 or values[i] > values[high] else high
    var src = flush(ctx, values, offset)
    var index = Guarded[.int64](ctx, 1)
    var value = Guarded[dtype](ctx, 1)
    var what = String(t"{len(values)} {dtype}")

    argmin(ctx, index.buffer, src)
    assert_equal(Int(index.read(ctx)[0]), low, what)
    argmax(ctx, index.buffer, src)
    assert_equal(Int(index.read(ctx)[0]), high, what)
    reduce_min(ctx, value.buffer, src)
    var least = value.read(ctx)[0]
    reduce_max(ctx, value.buffer, src)
    var most = value.read(ctx)[0]
    if low >= 0 and isnan(values[low]):
        assert_true(isnan(least) and isnan(most), what)
    else:
        assert_equal(least, values[low] if values else Scalar[dtype].MAX, what)
        assert_equal(most, values[high] if values else Scalar[dtype].MIN, what)


def check_dtype[dtype: DType](ctx: DeviceContext, mut random: Random) raises:
    for length in random.lengths(300_007, 12):
        var a = random.values[dtype](length)
        var b = random.values[dtype](length)
        var want = Scalar[SumType[dtype] if dtype.is_integral() else .float64]()
        for i in range(length):
            want += a[i].cast[want.dtype]() * b[i].cast[want.dtype]()
        var dst = Guarded[SumType[dtype]](ctx, 1)
        dot(
            ctx,
            dst.buffer,
            flush(ctx, a, random.offset()),
            flush(ctx, b, random.offset()),
        )
        var error = 1e-6 * Float64(length) ** 0.5
        assert_close("dot", length, dst.read(ctx)[0], Float64(want), error)

        check_extremes(ctx, a, random.offset())
        # The identity itself may be the answer.
        for bound in [Scalar[dtype].MIN, Scalar[dtype].MAX]:
            check_extremes(ctx, List(length=length, fill=bound), 1)
        comptime if dtype.is_floating_point():
            for _ in range(min(length, 2)):
                a[random.below(length)] = -nan[dtype]()
            check_extremes(ctx, a, random.offset())


def check_negated_terms(ctx: DeviceContext, mut random: Random) raises:
    """The assembler would fuse these negations into minima, and lose them."""

    def negated(a: Int32) -> Int32:
        return -a

    def least(a: Int32, b: Int32) -> Int32:
        return min(a, b)

    for place in range(64):
        var values = [Int32(random.below(1000)) for _ in range(4096)]
        values[place * 61] = 1000
        var x = flush(ctx, values, 0)
        var y = Guarded[.int32](ctx, 1)
        reduce(ctx, negated, least, Int32.MAX, y.buffer, x)
        assert_equal(y.read(ctx)[0], -1000)
        var prefixes = Guarded[.int32](ctx, len(values))
        scan(ctx, negated, least, Int32.MAX, prefixes.buffer, x)
        assert_equal(prefixes.read(ctx)[len(values) - 1], -1000)


def check_refusals(ctx: DeviceContext) raises:
    var three = ctx.enqueue_create_buffer[.float32](3)
    var many = ctx.enqueue_create_buffer[.float32](200)
    with assert_raises(contains="200 elements are not whole rows of 3"):
        reduce_columns(ctx, plus, Float32(0), three, many)
    with assert_raises(contains="output 1 has 3 elements, and must have 1"):
        reduce(ctx, plus, Float32(0), three, many)
    with assert_raises(contains="int8, which cannot hold 199"):
        argmax(ctx, ctx.enqueue_create_buffer[.int8](1), many)


def main() raises:
    var ctx = DeviceContext()
    var random = Random(14)
    for columns in random.lengths(4_000, 12):
        for rows in random.lengths(400_000 // max(columns, 8), 2):
            check_own_operator(ctx, random, rows, columns)
            check_own_operator(ctx, random, rows // 8, 8 * columns)
    check_floats_repeat(ctx, random)
    comptime for dtype in [DType.bfloat16, DType.float64, DType.int8]:
        check_dtype[dtype](ctx, random)
    check_negated_terms(ctx, random)
    check_refusals(ctx)
    print("PASS rune-gpu-reductions")

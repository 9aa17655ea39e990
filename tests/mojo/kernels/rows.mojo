"""`transform_rows`, at lengths that take part of a warp, a block, several blocks and replays."""

from std.math import exp
from std.testing import assert_raises

from rune.gpu import DeviceContext
from rune.gpu.kernels import PerColumn, Row, RowPart, transform_rows
from tests.support import (
    SANITIZED,
    Guarded,
    Random,
    assert_close,
    assert_same,
    flush,
)

comptime Part = RowPart[.int32, 16]
comptime Floats = RowPart[.float32]


def either(a: Int32, b: Int32) -> Int32:
    return a ^ b


def check_exactly(
    ctx: DeviceContext, mut random: Random, rows: Int, columns: Int, odd: Bool
) raises:
    """Has an array of every role, and reductions that each need the one before.
    """
    var x = random.values[.int16](rows * columns)
    var weights = random.values[.int8](columns)
    var biases = random.values[.int32](rows)
    var salt = Int32(random.below(1000))

    def of_row(
        mut row: Row, x: Part, weights: Part, bias: Int32
    ) {var salt} -> Tuple[Part, Int32, Part]:
        var above = x - row.min(x) + row.columns[16]().cast[.int32]()
        var total = row.sum(above * weights)
        var hash = row.reduce(either, Int32(0), above * total + salt)
        return above + hash + bias, total + Int32(row.index), x + hash

    var want = List[Int32]()
    var want_totals = List[Int32]()
    var want_sums = List[Int32](length=columns, fill=0)
    for row in range(rows):
        var own = [Int32(v) for v in x[row * columns : (row + 1) * columns]]
        var least, total, hash = Int32.MAX, Int32(0), Int32(0)
        for value in own:
            least = min(least, value)
        var above = [own[i] - least + Int32(i) for i in range(columns)]
        for i in range(columns):
            total += above[i] * Int32(weights[i])
        for i in range(columns):
            hash ^= above[i] * total + salt
        for i in range(columns):
            want.append(above[i] + hash + biases[row])
            want_sums[i] += own[i] + hash
        want_totals.append(total + Int32(row))

    var y = Guarded[.int32](ctx, len(x), random.offset() if odd else 0)
    var totals = Guarded[.int32](ctx, rows, random.offset())
    var sums = Guarded[.int32](ctx, columns, random.offset())
    transform_rows(
        ctx,
        of_row,
        y.buffer,
        totals.buffer,
        PerColumn(sums.buffer),
        flush(ctx, x, random.offset() if odd else 0),
        PerColumn(flush(ctx, weights, random.offset() if odd else 0)),
        flush(ctx, biases, random.offset()),
        columns=columns,
    )
    var what = String(t"{rows} rows of {columns}")
    assert_same(what + ", matrix", y.read(ctx), want)
    assert_same(what + ", totals", totals.read(ctx), want_totals)
    assert_same(what + ", sums", sums.read(ctx), want_sums)


def check_floats(
    ctx: DeviceContext, mut random: Random, rows: Int, columns: Int, odd: Bool
) raises:
    var length = Float32(columns)

    def softmax(mut row: Row, x: Floats) {var length} -> Floats:
        var powers = exp(x - row.max(x))
        return powers / (row.mean(powers) * length)

    var x = [8 * v - 200 for v in random.values[.bfloat16](rows * columns)]
    var offset = random.offset() if odd else 0
    var y = Guarded[.bfloat16](ctx, len(x), offset)
    var src = flush(ctx, x, random.offset() if odd else 0)
    transform_rows(ctx, softmax, y.buffer, src, columns=columns)
    var got = y.read(ctx)
    for row in range(rows):
        var total = Float64(0)
        for i in range(row * columns, (row + 1) * columns):
            total += exp(Float64(x[i]))
        for i in range(row * columns, (row + 1) * columns):
            var want = exp(Float64(x[i])) / total
            assert_close(String(columns), i, got[i], want, want * 0.004)
    var in_place = Guarded(ctx, x, offset)
    transform_rows(
        ctx, softmax, in_place.buffer, in_place.buffer, columns=columns
    )
    assert_same("in place", in_place.read(ctx), got)
    if len(x) > 1:
        with assert_raises(contains="elements are not whole rows of"):
            transform_rows(ctx, softmax, y.buffer, src, columns=len(x) + 1)


def check_wide(
    ctx: DeviceContext, mut random: Random, rows: Int, columns: Int
) raises:
    """Three totals of 64 bits take both sets of slots, and the first again."""
    comptime Wide = RowPart[.int64]
    comptime spread = 0x1_0000_0001

    def of_row(mut row: Row, x: Wide) -> Int64:
        var first = row.sum(x * spread)
        return row.sum((x ^ row.max(x * first)) * spread)

    var x = random.values[.int8](rows * columns)
    var want = List[Int64](length=rows, fill=0)
    for row in range(rows):
        var first, largest = Int64(0), Int64.MIN
        for i in range(row * columns, (row + 1) * columns):
            first += Int64(x[i]) * spread
        for i in range(row * columns, (row + 1) * columns):
            largest = max(largest, Int64(x[i]) * first)
        for i in range(row * columns, (row + 1) * columns):
            want[row] += (Int64(x[i]) ^ largest) * spread
    var got = Guarded[.int64](ctx, rows, 0)
    var src = flush(ctx, x, random.offset())
    transform_rows(ctx, of_row, got.buffer, src, columns=columns)
    assert_same(String(t"{rows} wide rows of {columns}"), got.read(ctx), want)


def main() raises:
    var ctx = DeviceContext()
    var random = Random(17)
    var lengths = random.lengths(400_001, 30)
    # At these, a team's registers are just full.
    lengths += [32, 512, 1024, 8192, 16384, 65536, 131072, 262144]
    # At these, a team is several groups that are each less than a warp.
    lengths += [137, 257, 513, 1025, 2049]
    # At these, a row's edges are all of it, or need one more thread.
    lengths += [1, 2, 3, 7, 9, 15, 17, 1023, 32767, 131071, 151937, 262143]
    for columns in lengths:
        if SANITIZED and columns > 70_000:
            continue
        var rows = 1 + random.below(3 + 200_000 // max(columns, 100))
        for odd in [False, True]:
            var length = columns if odd else (columns + 7) // 8 * 8
            check_exactly(ctx, random, rows, length, odd)
            check_floats(ctx, random, rows, length, odd)
    # With more rows than the device has teams, each team keeps sums over several.
    for rows, columns in [(0, 9), (150_000, 7), (3000, 600), (70, 70_003)]:
        if SANITIZED and columns > 70_000:
            continue
        check_exactly(ctx, random, rows, columns, columns % 2 == 1)
    # The longer of these have more blocks than a device holds at once.
    for columns in [5, 31, 4095, 20_001, 70_001, 131_072]:
        check_wide(ctx, random, 1 if SANITIZED else 40, columns)
    print("PASS rune-gpu-rows")

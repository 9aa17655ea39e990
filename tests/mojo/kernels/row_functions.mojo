"""What a function of `transform_rows` may rely on, however many threads share its row."""

from std.testing import assert_equal

from rune.gpu import DeviceContext, device_to_host, exp, host_to_device
from rune.gpu.kernels import PerColumn, Row, RowPart, transform_rows
from tests.support import Guarded, Random, assert_close, assert_same, flush

comptime Part = RowPart[.int32, 16]
comptime SPREAD = 0x1_0000_0001


def check_conditions(
    ctx: DeviceContext,
    mut random: Random,
    rows: Int,
    columns: Int,
    most_rounds: Int = 5,
) raises:
    """Neighbouring rows make different numbers of reductions, of different widths.
    """

    def of_row(mut row: Row, x: Part, rounds: Int32) -> Tuple[Part, Int64]:
        if rounds < 0:
            return x, -1
        var total = Int64(0)
        if rounds % 2:
            total = row.sum(x.cast[.int64]() * SPREAD)
        for _ in range(rounds):
            total += Int64(row.max(x ^ Int32(total)))
        if total % 3 == 0:
            total += Int64(row.min(x))
        return x + Int32(total), total

    var x = random.values[.int32](rows * columns)
    var rounds = [Int32(random.below(most_rounds + 2) - 2) for _ in range(rows)]
    rounds[rows // 2] = Int32(most_rounds)
    var want = x.copy()
    var want_totals = List[Int64](length=rows, fill=-1)
    var want_sums = List[Int32](length=columns, fill=0)
    for row in range(rows):
        var own, total = x[row * columns : (row + 1) * columns], Int64(0)
        if rounds[row] >= 0:
            var least = Int32.MAX
            for value in own:
                total += Int64(value) * SPREAD * Int64(rounds[row] % 2)
                least = min(least, value)
            for _ in range(rounds[row]):
                var largest = Int32.MIN
                for value in own:
                    largest = max(largest, value ^ Int32(total))
                total += Int64(largest)
            total += Int64(least) if total % 3 == 0 else 0
            want_totals[row] = total
        for i in range(columns):
            want[row * columns + i] += Int32(total)
            want_sums[i] += own[i] + Int32(total)

    var what = String(t"{rows} rows of {columns}")
    var src, counts = flush(ctx, x, 0), flush(ctx, rounds, 0)
    var y = Guarded[.int32](ctx, len(x))
    var totals = Guarded[.int64](ctx, rows)
    transform_rows(
        ctx, of_row, y.buffer, totals.buffer, src, counts, columns=columns
    )
    assert_same(what + ", totals", totals.read(ctx), want_totals)
    assert_same(what + ", matrix", y.read(ctx), want)
    # With sums, a team takes row after row.
    var sums = Guarded[.int32](ctx, columns)
    var again = Guarded[.int64](ctx, rows)
    transform_rows(
        ctx,
        of_row,
        PerColumn(sums.buffer),
        again.buffer,
        src,
        counts,
        columns=columns,
    )
    assert_same(what + ", totals beside sums", again.read(ctx), want_totals)
    assert_same(what + ", sums", sums.read(ctx), want_sums)


def check_float_conditions(
    ctx: DeviceContext, mut random: Random, rows: Int, columns: Int
) raises:
    """Neighbouring rows take a softmax, a pair of sums, or one column."""
    comptime Floats = RowPart[.float32, 16]

    def of_row(mut row: Row, x: Floats) -> Floats:
        if row.index % 3 == 0:
            return row.softmax(x)
        if row.index % 3 == 1:
            var total, squares = row.sum(x, x * x)
            return x * total + squares
        return x - row.at(x, row.index % row.length)

    var x = [Float32(random.below(7) - 3) for _ in range(rows * columns)]
    var y = Guarded[.float32](ctx, len(x))
    transform_rows(ctx, of_row, y.buffer, flush(ctx, x, 0), columns=columns)
    var got = y.read(ctx)
    var what = String(t"{rows} rows of {columns} floats")
    for row in range(rows):
        var start = row * columns
        var total, squares, powers = Float64(0), Float64(0), Float64(0)
        for i in range(start, start + columns):
            total += Float64(x[i])
            squares += Float64(x[i] * x[i])
            powers += exp(Float64(x[i]))
        for i in range(start, start + columns):
            var want = Float64(x[i] - x[start + row % columns])
            if row % 3 == 0:
                want = exp(Float64(x[i])) / powers
            elif row % 3 == 1:
                want = Float64(x[i]) * total + squares
            assert_close(what, i, got[i], want, 4e-6 * abs(want))


def marked[dtype: DType](place: Int) -> Scalar[dtype]:
    """Returns an odd number, so neither zero nor the complement of another."""
    return (place * 0x9E3779B97F4A7C1 >> 20 | 1).cast[dtype]()


def check_only_real_values[
    dtype: DType, items: Int
](ctx: DeviceContext, mut random: Random, rows: Int, columns: Int) raises:
    """The function reports any row, element or result that is not a real one.
    """
    comptime Values = RowPart[dtype, items]
    var fault = host_to_device[.int32](ctx, [0])
    var report = fault.unsafe_ptr().as_unsafe_any_origin()
    var x = [marked[dtype](i) for i in range(rows * columns)]
    var weights = [marked[dtype](-i) for i in range(columns)]
    for variant in range(8):
        var reduces, is_in_place = variant & 1 > 0, variant & 2 > 0
        var offset = random.below(17) if variant & 4 else 0

        def of_row(
            mut row: Row, x: Values, weights: Values
        ) {var report, var rows, var reduces} -> Values:
            var places, start = row.columns[items](), row.index * row.length
            if row.index >= rows:
                report[] = 1
            comptime for i in range(items):
                if not 0 <= places[i] < row.length:
                    report[] = 2
                elif x[i] != marked[dtype](start + places[i]):
                    report[] = 3
                elif weights[i] != marked[dtype](-places[i]):
                    report[] = 4
            if reduces:
                var last = row.max(places)
                if last != row.length - 1:
                    report[] = 5
                if row.sum(places * 2) != last * row.length:
                    report[] = 6
            return ~x

        var src = Guarded(ctx, x, offset)
        var apart = Guarded[dtype](ctx, len(x), random.below(2) * offset)
        transform_rows(
            ctx,
            of_row,
            src.buffer.copy() if is_in_place else apart.buffer.copy(),
            src.buffer,
            PerColumn(flush(ctx, weights, offset)),
            columns=columns,
        )
        var what = String(t"{rows} rows of {columns} {dtype}, form {variant}")
        assert_equal(device_to_host(ctx, fault)[0], 0, what)
        var got = src.read(ctx) if is_in_place else apart.read(ctx)
        assert_same(what, got, [~value for value in x])


def check_length(ctx: DeviceContext, mut random: Random, columns: Int) raises:
    var rows = 3 + random.below(1 + min(300, 100_000 // columns))
    check_conditions(ctx, random, rows, columns)
    check_float_conditions(ctx, random, rows, columns)
    for count in [1, rows]:
        check_only_real_values[.int8, 32](ctx, random, count, columns)
        check_only_real_values[.int16, 8](ctx, random, count, columns)
        check_only_real_values[.int64, 8](ctx, random, count, columns)


def main() raises:
    var ctx = DeviceContext()
    var random = Random(28)
    # A team is one thread, part of a warp, groups in several warps, a block or a cluster.
    var lengths: List[Int] = [
        1,
        2,
        7,
        8,
        14,
        15,
        16,
        30,
        31,
        47,
        63,
        64,
        77,
        137,
        144,
    ]
    lengths += [257, 272, 513, 1025, 2049, 4096, 5001, 20_000]
    for columns in lengths:
        check_length(ctx, random, columns)
    print("PASS rune-gpu-row-functions")

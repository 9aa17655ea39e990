"""`transform_rows` on tensors of any shape and layout, and the row's indexed and fused reductions."""

from std.math import inf, isnan
from std.testing import assert_equal, assert_raises, assert_true

from rune.gpu import (
    DeviceContext,
    Shape,
    Tensor,
    device_to_host,
    exp,
    host_to_device,
    log,
)
from rune.gpu.kernels import PerColumn, Row, RowPart, transform_rows
from tests.support import (
    SANITIZED,
    Random,
    Strided,
    assert_close,
    assert_same,
    broadcast_index,
    random_shape,
)

comptime Part = RowPart[.int32, 16]


def with_columns(var leading: Shape, columns: Int) raises -> Shape:
    leading._insert(leading.rank, columns)
    return leading


def check_roles(
    ctx: DeviceContext, mut random: Random, leading: Shape, columns: Int
) raises:
    """Has an array of every role, and a matrix that is broadcast."""

    def of_row(
        mut row: Row, x: Part, other: Part, weights: Part, bias: Int32
    ) -> Tuple[Part, Int32, Part]:
        var total = row.sum(x * weights + other)
        return x + total + bias, total + Int32(row.index), x ^ bias

    var shape = with_columns(leading, columns)
    var own = shape
    own._at(random.below(shape.rank)) = 1
    var x = Strided[.int16](ctx, random, shape)
    var other = Strided[.int16](ctx, random, own)
    var weights = Strided[.int16](ctx, random, Shape(columns))
    var biases = Strided[.int32](ctx, random, leading)
    var want = List[Int16]()
    var want_totals = List[Int32]()
    var want_sums = List[Int32](length=columns, fill=0)
    for row in range(leading.size()):
        var total = Int32(0)
        for i in range(row * columns, (row + 1) * columns):
            total += Int32(x.values[i]) * Int32(weights.values[i % columns])
            total += Int32(other.values[broadcast_index(i, shape, own)])
        for i in range(row * columns, (row + 1) * columns):
            want.append(x.values[i] + Int16(total + biases.values[row]))
            want_sums[i % columns] += Int32(x.values[i]) ^ biases.values[row]
        want_totals.append(total + Int32(row))
    var y = Strided[.int16](ctx, random, shape)
    var totals = Strided[.int32](
        ctx, random, with_columns(leading, 1) if random.below(2) else leading
    )
    var sums = Strided[.int32](ctx, random, Shape(columns))
    var is_in_place = random.below(4) == 0
    transform_rows(
        ctx,
        of_row,
        x.tensor() if is_in_place else y.tensor(),
        totals.tensor(),
        PerColumn(sums.tensor()),
        x.tensor(),
        other.tensor(),
        PerColumn(weights.tensor()),
        biases.tensor(),
    )
    assert_same(
        String(shape, " matrix"),
        x.read(ctx) if is_in_place else y.read(ctx),
        want,
    )
    assert_same(String(shape, " totals"), totals.read(ctx), want_totals)
    assert_same(String(shape, " sums"), sums.read(ctx), want_sums)


def check_indexing(
    ctx: DeviceContext, mut random: Random, leading: Shape, columns: Int
) raises:
    var owner = Strided[.int16](ctx, random, Shape(3, columns))
    var table = owner.tensor()

    def of_row(
        mut row: Row, id: Int, column: Int
    ) {var table} -> Tuple[Part, Int32]:
        var found = row.gather[.int32, 16](table, id)
        # A maximum is not masked, so it shows whether the padding is marked as its source is.
        var marked = found + 100_000 * row.one_hot[.int32, 16](column)
        return marked, row.at(found, column) + row.max(marked) - row.min(
            -marked
        )

    var rows = leading.size()
    var ids = [Int8(random.below(3)) for _ in range(rows)]
    var picks = [
        Int64(random.below(2) * random.below(columns) if i % 3 else columns - 1)
        for i in range(rows)
    ]
    var want = List[Int32]()
    var want_picked = List[Int32]()
    for row in range(rows):
        for column in range(columns):
            var value = Int32(owner.values[Int(ids[row]) * columns + column])
            want.append(
                value + Int32(100_000 if Int64(column) == picks[row] else 0)
            )
            if Int64(column) == picks[row]:
                want_picked.append(3 * value + 200_000)
    var y = Strided[.int32](ctx, random, with_columns(leading, columns))
    var picked = ctx.enqueue_create_buffer[.int32](rows)
    transform_rows(
        ctx,
        of_row,
        y.tensor(),
        picked,
        host_to_device(ctx, ids),
        host_to_device(ctx, picks),
    )
    assert_same(String(leading, columns, " gathered"), y.read(ctx), want)
    assert_same(
        String(leading, columns, " picked"),
        device_to_host(ctx, picked),
        want_picked,
    )


def check_softmax[
    dtype: DType
](ctx: DeviceContext, mut random: Random, columns: Int) raises:
    """The rows are plain, huge, partly masked and wholly masked."""
    comptime Floats = RowPart[dtype]

    def of_row(mut row: Row, x: Floats) -> Tuple[Floats, Scalar[dtype]]:
        return row.softmax(x), row.logsumexp(x)

    var values = [6 * value for value in random.values[dtype](4 * columns)]
    for i in range(columns):
        values[columns + i] += 1e6
        values[2 * columns + i] -= inf[dtype]() if i < columns * 9 // 10 else 0
        values[3 * columns + i] = -inf[dtype]()
    var x = Strided[dtype](ctx, random, Shape(4, columns), values^)
    var y = Strided[dtype](ctx, random, Shape(4, columns))
    var logs = ctx.enqueue_create_buffer[dtype](4)
    transform_rows(ctx, of_row, y.tensor(), logs, x.tensor())
    var got = y.read(ctx)
    var got_logs = device_to_host(ctx, logs)
    comptime tolerance = 4e-6 if dtype == .float32 else 1e-12
    for row in range(3):
        var shift, total = Float64(1e6 if row == 1 else 0.0), Float64(0)
        for i in range(row * columns, (row + 1) * columns):
            total += exp(Float64(x.values[i]) - shift)
        for i in range(row * columns, (row + 1) * columns):
            var want = exp(Float64(x.values[i]) - shift) / total
            assert_close(String(columns), i, got[i], want, want * tolerance)
        assert_close(
            String(columns),
            row,
            got_logs[row],
            shift + log(total),
            (shift + 1) * tolerance,
        )
    assert_true(isnan(got[3 * columns]) and got_logs[3] == -inf[dtype]())


def check_errors(ctx: DeviceContext) raises:
    def of_row(mut row: Row, x: Part, bias: Int32) -> Part:
        return x + bias

    var buffer = ctx.enqueue_create_buffer[.int32](24)
    var x = Tensor(buffer).reshape(2, 3, 4)
    var biases = Tensor(ctx.enqueue_create_buffer[.int32](4))
    with assert_raises(
        contains="input 2 has shape (4,), and must broadcast to (2, 3)"
    ):
        transform_rows(ctx, of_row, x, x, biases)
    with assert_raises(contains="the shape (2, 3, 4) has no rows of 6 columns"):
        transform_rows(ctx, of_row, x, x, biases, columns=6)


def main() raises:
    var ctx = DeviceContext()
    var random = Random(33)
    var lengths: List[Int] = [
        1,
        3,
        8,
        9,
        31,
        32,
        33,
        64,
        100,
        137,
        256,
        1001,
        4096,
        20_000,
        50_257,
    ]
    comptime if not SANITIZED:
        lengths += [152_064, 300_000, 600_008]
    for columns in lengths:
        for rank in range(4):
            var leading = random_shape(
                random, rank, 3 + 60_000 // max(columns, 100)
            )
            check_roles(ctx, random, leading, columns)
            check_indexing(ctx, random, leading, columns)
        check_softmax[.float32](ctx, random, columns)
        check_softmax[.float64](ctx, random, columns)
    check_roles(ctx, random, Shape(0, 3), 5)
    check_roles(ctx, random, Shape(2, 3), 0)
    for _ in range(4):
        check_roles(ctx, random, Shape(3, 30_001), 7)
    check_errors(ctx)
    print("PASS rune-gpu-row-tensors")

"""Reductions of tensors: whole, along each axis, and by segments."""

from std.testing import assert_equal, assert_raises

from rune.gpu import (
    DeviceContext,
    Shape,
    Tensor,
    device_to_host,
    host_to_device,
)
from rune.gpu.kernels import (
    Coordinates,
    Segments,
    argmax,
    reduce,
    reduce_columns,
    reduce_min,
)
from rune.gpu.kernels import dot, reduce_segments, sum, sum_segments
from tests.support import Random, Strided, assert_same, random_shape


def plus(a: Int64, b: Int64) -> Int64:
    return a + b


def weighted(value: Int64, at: Int64) -> Int64:
    return value * (at + 1)


def check_whole(ctx: DeviceContext, mut random: Random, shape: Shape) raises:
    var x = Strided[.int16](ctx, random, shape)
    var y = Strided[.int16](ctx, random, shape)
    var total, product, best = Int64(0), Int64(0), -1
    for i, value in enumerate(x.values):
        total += Int64(value)
        product += Int64(value) * Int64(y.values[i])
        best = i if best < 0 or value > x.values[best] else best
    var result = ctx.enqueue_create_buffer[.int64](1)
    assert_equal(sum(ctx, x.tensor()), total, String(shape))
    dot(ctx, result, x.tensor(), y.tensor())
    assert_equal(device_to_host(ctx, result)[0], product, String(shape))
    argmax(ctx, result, x.tensor())
    assert_equal(Int(device_to_host(ctx, result)[0]), best, String(shape))


def check_axis(
    ctx: DeviceContext, mut random: Random, shape: Shape, axis: Int
) raises:
    var x = Strided[.int16](ctx, random, shape)
    var kept, inner, length = shape, 1, shape[axis]
    for later in range(axis + 1, shape.rank):
        inner *= shape[later]
    kept._at(axis) = 1
    if random.below(2):
        kept._remove(axis)
    var sums = List[Int64](length=kept.size(), fill=0)
    var moments = sums.copy()
    var least = List[Int64](length=kept.size(), fill=Int64(Int16.MAX))
    var best = List[Int64](length=kept.size(), fill=-1)
    for i, value in enumerate(x.values):
        var at, output = (
            i // inner % length,
            i // (inner * length) * inner + i % inner,
        )
        sums[output] += Int64(value)
        moments[output] += weighted(Int64(value), Int64(at))
        least[output] = min(least[output], Int64(value))
        if at == 0 or value > x.values[i - (at - Int(best[output])) * inner]:
            best[output] = Int64(at)
    var y = Strided[.int64](ctx, random, kept)
    var what = String(t"axis {axis} of {shape}")
    sum(ctx, y.tensor(), x.tensor(), axis=axis - shape.rank)
    assert_same(what + ", sum", y.read(ctx), sums)
    reduce(
        ctx,
        weighted,
        plus,
        0,
        y.tensor(),
        x.tensor(),
        Coordinates(shape, axis),
        axis=axis,
    )
    assert_same(what + ", reduce", y.read(ctx), moments)
    reduce_min(ctx, y.tensor(), x.tensor(), axis=axis)
    assert_same(what + ", min", y.read(ctx), least)
    argmax(ctx, y.tensor(), x.tensor(), axis=axis)
    assert_same(what + ", argmax", y.read(ctx), best)


def check_columns(ctx: DeviceContext, mut random: Random, shape: Shape) raises:
    var x = Strided[.int16](ctx, random, shape)
    var y = Strided[.int64](ctx, random, Shape(shape[-1]))
    var want = List[Int64](length=shape[-1], fill=0)
    for i, value in enumerate(x.values):
        want[i % shape[-1]] += Int64(value)
    reduce_columns(ctx, plus, 0, y.tensor(), x.tensor())
    assert_same(String(t"columns of {shape}"), y.read(ctx), want)


def check_segments(
    ctx: DeviceContext,
    mut random: Random,
    items: Shape,
    columns: Int,
    count: Int,
) raises:
    """With 0 `columns`, an item is one number. A few segments take most of the items.
    """
    var shape, result, width = items, Shape(count), max(columns, 1)
    if columns:
        shape._insert(shape.rank, columns)
        result._insert(1, columns)
    var ids = [
        Int64(
            random.below(count) if random.below(3) else random.below(2)
            * (count // 2)
        )
        for _ in range(items.size())
    ]
    var x = Strided[.int32](ctx, random, shape)
    var want = List[Int32](length=result.size(), fill=0)
    for i, value in enumerate(x.values):
        want[Int(ids[i // width]) * width + i % width] += value
    var on_ids = Strided[.int64](ctx, random, items, ids^)
    var y = Strided[.int32](ctx, random, result)
    sum_segments(
        ctx,
        Segments(ctx, ids=on_ids.tensor(), count=count),
        y.tensor(),
        x.tensor(),
    )
    assert_same(String(t"{shape} into {count}"), y.read(ctx), want)


def check_offsets(
    ctx: DeviceContext, mut random: Random, items: Int, count: Int
) raises:
    """Some items lie before the first segment, and some after the last."""
    var offsets = [
        Int32(random.below(items + 1) >> random.below(2) * 6)
        for _ in range(count + 1)
    ]
    sort(offsets)
    var x = Strided[.int16](ctx, random, Shape(items))
    var want = List[Int64](length=count, fill=0)
    for segment in range(count):
        for i in range(Int(offsets[segment]), Int(offsets[segment + 1])):
            want[segment] += weighted(Int64(x.values[i]), Int64(i))
    var segments = Segments(ctx, offsets=host_to_device(ctx, offsets))
    var y = ctx.enqueue_create_buffer[.int64](count)
    reduce_segments(
        ctx,
        weighted,
        plus,
        0,
        segments,
        y,
        x.tensor(),
        Coordinates(Shape(items), 0),
    )
    assert_same(
        String(t"{items} in {count} segments"), device_to_host(ctx, y), want
    )
    with assert_raises(
        contains=String(
            t"output 1 has shape ({count + 1},), and must have ({count},)"
        )
    ):
        var longer = ctx.enqueue_create_buffer[.int64](count + 1)
        reduce_segments(
            ctx,
            weighted,
            plus,
            0,
            segments,
            longer,
            x.tensor(),
            Coordinates(Shape(items), 0),
        )


def main() raises:
    var ctx = DeviceContext()
    var random = Random(32)
    var shapes: List[Shape] = [
        Shape(0, 3),
        Shape(4, 0, 2),
        Shape(1),
        Shape(70_001),
        Shape(3, 50_000),
        Shape(40_000, 8),
    ]
    shapes += [Shape(20_001, 3), Shape(600, 520), Shape(9, 2000, 16)]
    for i in range(40):
        shapes.append(
            random_shape(random, 1 + i % 5, 40 if i % 4 == 0 else 40_000)
        )
    for shape in shapes:
        check_whole(ctx, random, shape)
        for axis in range(shape.rank):
            check_axis(ctx, random, shape, axis)
        if shape.rank > 1:
            check_columns(ctx, random, shape)
    for count in [1, 7, 300, 70_000]:
        for items in [0, 1, 900, 60_001]:
            check_segments(ctx, random, Shape(items), 0, count)
            check_offsets(ctx, random, items, count)
    for columns in [1, 3, 8, 64, 129, 1040]:
        check_segments(ctx, random, Shape(5, 61), columns, 50)
        check_segments(
            ctx,
            random,
            Shape(1 + 100_000 // columns),
            columns,
            1 + 9000 // columns,
        )
    # Most of these wide segments are empty.
    check_segments(ctx, random, Shape(300), 136, 1001)
    print("PASS rune-gpu-axes")

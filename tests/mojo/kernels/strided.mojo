"""The elementwise and ordered blocks on tensors of any shape, layout and alignment."""

from std.testing import assert_equal, assert_raises

from rune.gpu import DeviceContext, OutList, Queue, Shape, Tensor
from rune.gpu import device_to_host
from rune.gpu.kernels import (
    Coordinates,
    Indices,
    add,
    prefix_sum,
    select,
    sort_pairs,
)
from rune.gpu.kernels import transform, transform_lists, transform_reduce
from tests.support import (
    SANITIZED,
    Random,
    Strided,
    assert_same,
    broadcast_index,
    random_shape,
)


def thinned(mut random: Random, var shape: Shape) -> Shape:
    """Returns a shape that broadcasts to `shape`."""
    for axis in range(shape.rank):
        shape._at(axis) = 1 if random.below(4) == 0 else shape[axis]
    if shape.rank and random.below(4) == 0:
        shape._remove(0)
    return shape


def check_transform(
    ctx: DeviceContext, mut random: Random, shape: Shape
) raises:
    def mixed(a: Int32, b: Int32, i: Int32, at: Int32) -> Tuple[Int32, Int32]:
        return a * 3 + b + i, a ^ at

    var a = Strided[.int16](ctx, random, shape)
    var own = thinned(random, shape)
    var b = Strided[.int8](ctx, random, own)
    var y = Strided[.int16](ctx, random, shape)
    var axis, inner = random.below(shape.rank), 1
    for later in range(axis + 1, shape.rank):
        inner *= shape[later]
    transform(
        ctx,
        mixed,
        y.tensor(),
        a.tensor(),
        a.tensor(),
        b.tensor(),
        Indices(shape.size()),
        Coordinates(shape, axis),
    )
    var want = List[Int16]()
    var in_place = List[Int16]()
    for i in range(shape.size()):
        want.append(
            a.values[i] * 3
            + Int16(b.values[broadcast_index(i, shape, own)])
            + Int16(i)
        )
        in_place.append(a.values[i] ^ Int16(i // inner % shape[axis]))
    assert_same(String(shape, own), y.read(ctx), want)
    assert_same(String(shape, " in place"), a.read(ctx), in_place)


def check_transform_reduce(
    ctx: DeviceContext, mut random: Random, shape: Shape
) raises:
    comptime Totals = Tuple[Int64, Int32]

    def step(a: Int32, b: Int32) -> Tuple[Int32, Totals]:
        return a - b, (Int64(a - b), a)

    def combine(a: Totals, b: Totals) -> Totals:
        return a[0] + b[0], max(a[1], b[1])

    var a = Strided[.int32](ctx, random, shape)
    var own = thinned(random, shape)
    var b = Strided[.int32](ctx, random, own)
    var total, largest = ctx.enqueue_create_buffer[.int64](
        1
    ), ctx.enqueue_create_buffer[.int32](1)
    transform_reduce(
        ctx,
        step,
        combine,
        Totals(0, Int32.MIN),
        a.tensor(),
        total,
        largest,
        a.tensor(),
        b.tensor(),
    )
    var want = [
        a.values[i] - b.values[broadcast_index(i, shape, own)]
        for i in range(shape.size())
    ]
    var totals = Totals(0, Int32.MIN)
    for i in range(shape.size()):
        totals = combine(totals, (Int64(want[i]), a.values[i]))
    assert_same(String(shape, own), a.read(ctx), want)
    assert_equal(device_to_host(ctx, total)[0], totals[0])
    assert_equal(device_to_host(ctx, largest)[0], totals[1])


def check_ready_made(
    ctx: DeviceContext, mut random: Random, shape: Shape
) raises:
    var x = Strided[.int32](ctx, random, shape)
    var y = Strided[.int32](ctx, random, shape)
    var length, what = shape.size(), String(shape)
    Queue(ctx).fill(y.tensor(), 7)
    add(ctx, y.tensor(), x.tensor(), y.tensor())
    assert_same(
        what + " fill and add", y.read(ctx), [value + 7 for value in x.values]
    )

    prefix_sum(ctx, y.tensor(), x.tensor())
    var sums = x.values.copy()
    for i in range(1, length):
        sums[i] += sums[i - 1]
    assert_same(what + " scan", y.read(ctx), sums)

    def is_odd(value: Int32) -> Bool:
        return value & 1 == 1

    var count = ctx.enqueue_create_buffer[.int64](1)
    select(ctx, is_odd, count, y.tensor(), x.tensor())
    var odd = [value for value in x.values if is_odd(value)]
    assert_equal(Int(device_to_host(ctx, count)[0]), len(odd))
    assert_same(what + " select", y.read(ctx), odd + List(sums[len(odd) :]))

    var copy = Strided[.int32](ctx, random, shape, x.values.copy())
    sort_pairs(ctx, y.tensor(), copy.tensor(), x.tensor(), copy.tensor())
    sort(x.values)
    assert_same(what + " keys", y.read(ctx), x.values)
    assert_same(what + " values", copy.read(ctx), x.values)


def scaled_sum(a: Int32, b: Int32) -> Int32:
    return 2 * a + b


def check_lists(
    ctx: DeviceContext, mut random: Random, count: Int, most: Int
) raises:
    var owners = List[Strided[.int32]]()
    var others = List[Strided[.int16]]()
    var ys = OutList[.int32]()
    var xs = OutList[.int16]()
    for i in range(count):
        var shape = random_shape(
            random, random.below(3), most
        ) if i != 3 else Shape(0)
        owners.append({ctx, random, shape})
        others.append({ctx, random, shape})
        ys.append(owners[i].tensor())
        xs.append(others[i].tensor())
    transform_lists(ctx, scaled_sum, ys, ys, xs)
    for i in range(count):
        var want = [
            scaled_sum(owners[i].values[j], Int32(others[i].values[j]))
            for j in range(ys[i].size())
        ]
        assert_same(String(t"tensor {i} of {count}"), owners[i].read(ctx), want)
    if count:
        ys.append(ys[0])
        with assert_raises(
            contains=String(
                t"input 2 has {count} tensors, and output 1 has {count + 1}"
            )
        ):
            transform_lists(ctx, scaled_sum, ys, ys, xs)
        xs.append(xs[0])
        with assert_raises(contains="overlaps tensor"):
            transform_lists(ctx, scaled_sum, ys, ys, xs)


def check_errors(ctx: DeviceContext) raises:
    var x = Tensor(ctx.enqueue_create_buffer[.int32](16)).reshape(4, 4)
    with assert_raises(contains="add: output 1 overlaps input 1"):
        add(ctx, x, x.transpose(), x)
    with assert_raises(contains="add: output 1 overlaps input 2"):
        add(ctx, x, x, x.select(0, 0))
    with assert_raises(
        contains=(
            "input 1 has shape (4, 3), which does not broadcast with output 1's"
            " (4, 4)"
        )
    ):
        add(ctx, x, x[:, 1:], x)


def main() raises:
    var ctx = DeviceContext()
    var random = Random(31)
    var shapes: List[Shape] = [
        Shape(0, 3),
        Shape(5, 0),
        Shape(1),
        Shape(300, 520),
        Shape(257, 131),
    ]
    for i in range(40 if SANITIZED else 120):
        shapes.append(
            random_shape(random, 1 + i % 8, 30 if i % 3 == 0 else 30_000)
        )
    for i, shape in enumerate(shapes):
        check_transform(ctx, random, shape)
        check_transform_reduce(ctx, random, shape)
        if i < 30:
            check_ready_made(ctx, random, shape)
    for count, most in [(0, 1), (9, 100_000), (50 if SANITIZED else 2500, 40)]:
        check_lists(ctx, random, count, most)
    check_errors(ctx)
    print("PASS rune-gpu-strided")

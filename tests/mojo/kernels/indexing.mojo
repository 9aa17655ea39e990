"""Gathers, scatters and random numbers in a user's function, and graphs of such work."""

from std.testing import assert_almost_equal, assert_equal, assert_raises

from rune.gpu import (
    DeviceBuffer,
    DeviceContext,
    Graph,
    In,
    Out,
    Queue,
    RandomKey,
    Shape,
    Tensor,
)
from rune.gpu import device_to_host, global_idx, host_to_device, launch
from rune.gpu.kernels import Indices, add, for_each, prefix_sum, sum, transform
from tests.support import Random, Strided, assert_same, random_shape


def check_access(
    ctx: DeviceContext, mut random: Random, rows: Int, count: Int
) raises:
    var source = Strided[.int32](ctx, random, Shape(rows, 5))
    var target = Strided[.int32](ctx, random, Shape(rows, 5))
    var stored = Strided[.int32](ctx, random, Shape(count))
    var table, totals, reversed = (
        source.tensor(),
        target.tensor(),
        stored.tensor(),
    )
    var ids = [Int16(random.below(rows)) for _ in range(count)]

    def visit(id: Int16, i: Int) {var table, var totals, var reversed}:
        totals.atomic_add(id, i % 5, value=table[id, 0])
        reversed[reversed.shape[0] - 1 - i] = table.get(
            id - 1, i % 7, default=-1
        )

    for_each(ctx, visit, host_to_device(ctx, ids), Indices(count))
    var want = List[Int32](length=count, fill=-1)
    for i, id in enumerate(ids):
        target.values[Int(id) * 5 + i % 5] += source.values[Int(id) * 5]
        if id > 0 and i % 7 < 5:
            want[count - 1 - i] = source.values[Int(id - 1) * 5 + i % 7]
    assert_same("added", target.read(ctx), target.values)
    assert_same("stored", stored.read(ctx), want)


def diagonal(y: Out[.int32], x: In[.int32]):
    if global_idx.x < y.shape[0]:
        y[global_idx.x] = x[global_idx.x, global_idx.x]


def check_in_a_kernel(ctx: DeviceContext, mut random: Random) raises:
    var x = Strided[.int32](ctx, random, Shape(9, 9))
    var y = Strided[.int32](ctx, random, Shape(9))
    launch[diagonal](ctx, y.tensor(), x.tensor(), count=9)
    assert_same("diagonal", y.read(ctx), [x.values[10 * i] for i in range(9)])


def check_random[
    dtype: DType
](ctx: DeviceContext, mut random: Random, shape: Shape) raises:
    """The numbers are the host's, whatever the layout, and so whatever the launch.
    """
    comptime T = Scalar[dtype]
    var key = RandomKey(random.next()).fold_in(3)

    def draw(i: Int) {var key} -> Tuple[T, T]:
        return key.uniform[dtype](i), key.normal[dtype](i)

    var uniform = Strided[dtype](ctx, random, shape)
    var normal = Strided[dtype](ctx, random, shape)
    transform(
        ctx, draw, uniform.tensor(), normal.tensor(), Indices(shape.size())
    )
    assert_same(
        String(shape),
        uniform.read(ctx),
        [key.uniform[dtype](i) for i in range(shape.size())],
    )
    for i, value in enumerate(normal.read(ctx)):
        assert_almost_equal(
            value,
            key.normal[dtype](i),
            atol=4e-6 if dtype == .float32 else 1e-14,
        )


def check_graph(ctx: DeviceContext) raises:
    """Its scratch memory stays its own, though other work allocates between the replays.
    """
    comptime length = 300_000
    var x = host_to_device(ctx, List[Int64](length=length, fill=1))
    var total = host_to_device[.int64](ctx, [0])

    def work(queue: Queue) raises {imm}:
        var sums, once = queue.scratch[.int64](length), queue.scratch[.int64](1)
        prefix_sum(queue, sums, x)
        sum(queue.context, once, sums)
        add(queue, total, total, once)

    var graph = Graph(ctx, work)
    assert_equal(device_to_host(ctx, total)[0], 0)
    for _ in range(3):
        var bystanders = [
            host_to_device(ctx, List[Int64](length=n, fill=5))
            for n in [1, 74, length]
        ]
        graph.replay()
        for buffer in bystanders:
            assert_equal(Int(sum(ctx, buffer)), 5 * len(buffer))
    assert_equal(device_to_host(ctx, total)[0], 3 * length * (length + 1) // 2)

    def waits(queue: Queue) raises {imm}:
        _ = sum(queue, x)

    def nested(queue: Queue) raises {imm}:
        _ = Graph(ctx, work)

    with assert_raises(contains="records a Graph has no stream"):
        _ = Graph(ctx, waits)
    with assert_raises(contains="one graph at a time"):
        _ = Graph(ctx, nested)
    Graph(ctx, work).replay()
    assert_equal(device_to_host(ctx, total)[0], 4 * length * (length + 1) // 2)


@fieldwise_init
struct Ones:
    """It overwrites its buffer when it dies, as the next owner of the memory would.
    """

    var buffer: DeviceBuffer[.int32]

    def __deinit__(deinit self):
        try:
            self.buffer.enqueue_fill(0)
        except error:
            print("FAIL", error)


def check_lifetimes(ctx: DeviceContext) raises:
    """A buffer outlives work that reaches it only through a captured tensor."""
    var got = ctx.enqueue_create_buffer[.int32](1)
    var ones = Ones(host_to_device[.int32](ctx, [1]))
    var table = Tensor(ones.buffer)

    def look_up(i: Int) {var table} -> Int32:
        return table[i]

    transform(ctx, look_up, got, Indices(1))
    assert_equal(device_to_host(ctx, got)[0], 1)


def check_lifetimes_in_a_graph(ctx: DeviceContext) raises:
    var got = ctx.enqueue_create_buffer[.int32](1)
    var ones = Ones(host_to_device[.int32](ctx, [1]))
    var table = Tensor(ones.buffer)

    def double(queue: Queue) raises {imm}:
        add(queue, got, table, table)

    Graph(ctx, double).replay()
    assert_equal(device_to_host(ctx, got)[0], 2)


def main() raises:
    var ctx = DeviceContext()
    var random = Random(34)
    for rows, count in [(1, 0), (1, 1), (7, 1001), (3000, 50_000)]:
        check_access(ctx, random, rows, count)
    check_in_a_kernel(ctx, random)
    for i in range(12):
        var shape = random_shape(random, 1 + i % 3, 5000)
        check_random[.float32](ctx, random, shape)
        check_random[.float64](ctx, random, shape)
    check_graph(ctx)
    check_lifetimes(ctx)
    check_lifetimes_in_a_graph(ctx)
    print("PASS rune-gpu-indexing")

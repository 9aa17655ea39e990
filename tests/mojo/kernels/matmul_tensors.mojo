"""`matmul` on tensors: any views and leading axes, and vectors."""

from std.testing import assert_raises

from rune.gpu import DeviceContext, Shape, Tensor
from rune.gpu.kernels import matmul
from tests.support import (
    Random,
    Strided,
    assert_same,
    broadcast_index,
    random_shape,
)


def extended(var shape: Shape, *extents: Int) raises -> Shape:
    for extent in extents:
        shape._insert(shape.rank, extent)
    return shape


def whole_numbers(
    ctx: DeviceContext, mut random: Random, shape: Shape
) raises -> Strided[.float32]:
    var values = [Float32(random.below(9) - 4) for _ in range(shape.size())]
    return {ctx, random, shape, values^}


def check(
    ctx: DeviceContext, mut random: Random, batch: Shape, m: Int, n: Int, k: Int
) raises:
    """An extent of -1 makes its operand a vector."""
    var of_b = batch if n >= 0 and random.below(2) else Shape()
    if of_b.rank and random.below(2):
        of_b._at(random.below(of_b.rank)) = 1
    var a = whole_numbers(
        ctx, random, extended(batch, m, k) if m >= 0 else Shape(k)
    )
    var b = whole_numbers(
        ctx, random, extended(of_b, k, n) if n >= 0 else Shape(k)
    )
    var shape = extended(batch, m) if m >= 0 else batch
    var c = Strided[.float32](
        ctx, random, extended(shape, n) if n >= 0 else shape
    )
    var rows, columns = abs(m), abs(n)
    var want = List[Float32](length=batch.size() * rows * columns, fill=0)
    for i in range(len(want)):
        var first = (
            broadcast_index(i // (rows * columns), batch, of_b) * k * columns
        )
        for step in range(k):
            want[i] += (
                a.values[i // columns * k + step]
                * b.values[first + step * columns + i % columns]
            )
    if random.below(2):
        matmul(ctx, c.tensor(), a.tensor(), b.tensor())
    else:
        matmul[a_is_row_major=True, b_is_row_major=False](
            ctx, c.tensor(), a.tensor(), b.tensor()
        )
    assert_same(String(batch, of_b, m, " ", n, " ", k), c.read(ctx), want)


def main() raises:
    var ctx = DeviceContext()
    var random = Random(35)
    for i in range(40):
        var batch = random_shape(random, i % 4, 8)
        check(
            ctx,
            random,
            batch,
            1 + random.below(40),
            1 + random.below(40),
            random.below(70),
        )
    for m, n in [(-1, -1), (-1, 9), (9, -1), (0, 5)]:
        check(ctx, random, Shape(), m, n, 33)
    check(ctx, random, Shape(3, 2), 7, -1, 33)
    check(ctx, random, Shape(0, 2), 7, 5, 3)
    var x = Tensor(ctx.enqueue_create_buffer[.float32](12))
    var y = Tensor(ctx.enqueue_create_buffer[.float32](9)).reshape(3, 3)
    with assert_raises(
        contains="cannot multiply (3, 4) and (3, 4) into (3, 3)"
    ):
        matmul(ctx, y, x.reshape(3, 4), x.reshape(3, 4))
    print("PASS rune-gpu-matmul-tensors")

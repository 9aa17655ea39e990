"""A tiled matrix product in shared memory, over any layout."""

from rune.gpu import (
    DeviceContext,
    TensorLayout,
    TileTensor,
    barrier,
    block_idx,
    ceildiv,
    row_major,
    stack_allocation,
    thread_idx,
)
from support import Guarded, Random, assert_close

comptime TILE = 16


def tiled_matmul[
    A: TensorLayout, B: TensorLayout, C: TensorLayout
](
    a: TileTensor[.float32, A, MutAnyOrigin],
    b: TileTensor[.float32, B, MutAnyOrigin],
    c: TileTensor[.float32, C, MutAnyOrigin],
):
    comptime assert a.flat_rank == 2 and b.flat_rank == 2 and c.flat_rank == 2
    var a_tile = stack_allocation[.float32, address_space=.SHARED](
        row_major[TILE, TILE]()
    )
    var b_tile = stack_allocation[.float32, address_space=.SHARED](
        row_major[TILE, TILE]()
    )
    var rows = Int(c.dim[0]())
    var columns = Int(c.dim[1]())
    var depth = Int(a.dim[1]())
    var y = thread_idx.y
    var x = thread_idx.x
    var row = block_idx.y * TILE + y
    var column = block_idx.x * TILE + x

    var total = Float32(0)
    for k in range(0, depth, TILE):
        a_tile[y, x] = a[row, k + x] if row < rows and k + x < depth else 0
        b_tile[y, x] = (
            b[k + y, column] if k + y < depth and column < columns else 0
        )
        # No thread may read a tile before every thread has filled it.
        barrier()
        comptime for i in range(TILE):
            total += a_tile[y, i] * b_tile[i, x]
        # No thread may refill a tile while another still reads it.
        barrier()
    if row < rows and column < columns:
        c[row, column] = total


def check_product[
    A: TensorLayout, B: TensorLayout, C: TensorLayout
](ctx: DeviceContext, a_layout: A, b_layout: B, c_layout: C) raises:
    var rows = Int(c_layout.shape[0]().value())
    var columns = Int(c_layout.shape[1]().value())
    var depth = Int(a_layout.shape[1]().value())
    var random = Random(3)
    var a = random.values[.float32](rows * depth)
    var b = random.values[.float32](depth * columns)
    var on_a = Guarded(ctx, a)
    var on_b = Guarded(ctx, b)
    var on_c = Guarded[.float32](ctx, rows * columns)
    ctx.enqueue_function[tiled_matmul[A, B, C]](
        TileTensor(on_a.buffer, a_layout),
        TileTensor(on_b.buffer, b_layout),
        TileTensor(on_c.buffer, c_layout),
        grid_dim=(ceildiv(columns, TILE), ceildiv(rows, TILE)),
        block_dim=(TILE, TILE),
    )
    var c = on_c.read(ctx)
    for i in range(rows * columns):
        var want = Float64(0)
        for k in range(depth):
            want += Float64(a[i // columns * depth + k]) * Float64(
                b[k * columns + i % columns]
            )
        assert_close("matmul", i, c[i], want, 2e-7 * Float64(depth))


def main() raises:
    var ctx = DeviceContext()
    check_product(
        ctx, row_major[70, 45](), row_major[45, 93](), row_major[70, 93]()
    )
    for m, n, k in [(1, 1, 1), (17, 5, 33), (201, 131, 259)]:
        check_product(ctx, row_major(m, k), row_major(k, n), row_major(m, n))
    print("PASS rune-gpu-matmul")

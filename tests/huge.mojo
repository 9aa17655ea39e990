"""`add`, `sum` and `matmul` over more than 2^31 elements. It needs 9 GB of device memory."""

from std.testing import assert_equal

from rune.gpu import (
    DeviceBuffer,
    DeviceContext,
    ceildiv,
    device_to_host,
    global_idx,
)
from rune.gpu.kernels import add, matmul, sum

comptime COLUMNS = 64
comptime ROWS = 2**25 + 1001
comptime LENGTH = ROWS * COLUMNS
# 2^31 and 2^32 are not multiples of it, so an index that wraps reads another value.
comptime PERIOD = 7


def fill(values: Pointer[BFloat16, MutAnyOrigin]):
    if global_idx.x < LENGTH:
        values[unsafe_offset=global_idx.x] = BFloat16(global_idx.x % PERIOD)


def total(ctx: DeviceContext, values: DeviceBuffer[.bfloat16]) raises -> Int:
    var exact = ctx.enqueue_create_buffer[.float64](1)
    sum(ctx, exact, values)
    return Int(device_to_host(ctx, exact)[0])


def last(ctx: DeviceContext, values: DeviceBuffer[.bfloat16]) raises -> Int:
    return Int(
        device_to_host(
            ctx, values.create_sub_buffer[.bfloat16](len(values) - 1, 1)
        )[0]
    )


def main() raises:
    var ctx = DeviceContext()
    var values = ctx.enqueue_create_buffer[.bfloat16](LENGTH)
    ctx.enqueue_function[fill](
        values, grid_dim=ceildiv(LENGTH, 256), block_dim=256
    )
    comptime rest = LENGTH % PERIOD
    comptime want = LENGTH // PERIOD * (PERIOD * (PERIOD - 1) // 2) + rest * (
        rest - 1
    ) // 2
    assert_equal(total(ctx, values), want)

    var skewed = ctx.enqueue_create_buffer[.bfloat16](
        LENGTH + 1
    ).create_sub_buffer[.bfloat16](1, LENGTH)
    add(ctx, skewed, values, values)
    assert_equal(total(ctx, skewed), 2 * want)
    assert_equal(last(ctx, skewed), 2 * ((LENGTH - 1) % PERIOD))

    var ones = ctx.enqueue_create_buffer[.bfloat16](COLUMNS * COLUMNS)
    ones.enqueue_fill(1)
    matmul(ctx, skewed, values, ones, m=ROWS, n=COLUMNS, k=COLUMNS)
    assert_equal(total(ctx, skewed), COLUMNS * want)

    add(ctx, values, values, values)
    assert_equal(total(ctx, values), 2 * want)
    assert_equal(last(ctx, values), 2 * ((LENGTH - 1) % PERIOD))
    print("PASS rune-gpu-huge")

"""Launches every kernel that Rune ships, for every dtype, so that a build holds them all."""

from rune.gpu import DeviceContext, Queue
from rune.gpu.kernels import SumType, add, matmul, sum


def add_and_sum[dtype: DType](ctx: DeviceContext) raises:
    # Mojo cannot add Bools. It adds 8-bit floats on few cards, and on sm_110 it has none.
    comptime card = Int(round(10 * ctx.default_device_info.compute))
    comptime adds_float8 = card == 90 or card == 100 or card == 103 or card == 120
    var values = ctx.enqueue_create_buffer[dtype](1)
    comptime if card != 110 or not dtype.is_float8():
        sum(ctx, ctx.enqueue_create_buffer[SumType[dtype]](1), values)
    comptime if dtype != .bool and (adds_float8 or not dtype.is_float8()):
        add(ctx, ctx.enqueue_create_buffer[dtype](1), values, values)


def multiply[result: DType, dtype: DType](ctx: DeviceContext) raises:
    var operand = ctx.enqueue_create_buffer[dtype](1)
    var product = ctx.enqueue_create_buffer[result](1)
    matmul(ctx, product, operand, operand, m=1, n=1, k=1)


def launch_all(ctx: DeviceContext) raises:
    comptime generation = ctx.default_device_info.compute
    comptime for dtype in [
        DType.bool,
        DType.int8,
        DType.uint8,
        DType.int16,
        DType.uint16,
        DType.int32,
        DType.uint32,
        DType.int64,
        DType.uint64,
        DType.int,
        DType.uint,
        DType.int128,
        DType.uint128,
        DType.float16,
        DType.bfloat16,
        DType.float32,
        DType.float64,
        DType.float8_e4m3fn,
        DType.float8_e5m2,
    ]:
        add_and_sum[dtype](ctx)
    # The kernel is one store, and only Int is passed to it as another type.
    comptime for dtype in [DType.bool, DType.int]:
        Queue(ctx).fill(ctx.enqueue_create_buffer[dtype](1), Scalar[dtype]())
    comptime if generation >= 8.0:
        multiply[.float32, .float32](ctx)
        comptime for dtype in [DType.float16, DType.bfloat16]:
            multiply[dtype, dtype](ctx)
            multiply[.float32, dtype](ctx)


@export("shipped")
def shipped() abi("C"):
    try:
        launch_all(DeviceContext())
    except error:
        print(error)

"""Launches every kernel that Rune ships, for every dtype, so that a build holds them all."""

from rune.gpu import (
    DeviceContext,
    OutList,
    Queue,
    Tensor,
    TileTensor,
    kernels,
    row_major,
)
from rune.gpu.kernels import PerColumn, Row, RowPart, SumType, add, matmul, sum

comptime CARD = Int(round(10 * DeviceContext.default_device_info.compute))
comptime DTYPES = [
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
]
comptime PRODUCTS = [
    (DType.float32, DType.float32),
    (DType.bfloat16, DType.bfloat16),
    (DType.float16, DType.float16),
    (DType.float32, DType.bfloat16),
    (DType.float32, DType.float16),
]


def add_and_sum[dtype: DType](ctx: DeviceContext) raises:
    # Mojo cannot add Bools, and on sm_110 it has no 8-bit floats.
    var values = ctx.enqueue_create_buffer[dtype](1)
    comptime if CARD != 110 or not dtype.is_float8():
        sum(ctx, ctx.enqueue_create_buffer[SumType[dtype]](1), values)
    comptime if dtype != .bool and (CARD != 110 or not dtype.is_float8()):
        add(ctx, ctx.enqueue_create_buffer[dtype](1), values, values)


def building_blocks[dtype: DType](ctx: DeviceContext) raises:
    var values = ctx.enqueue_create_buffer[dtype](1)
    var sums = ctx.enqueue_create_buffer[SumType[dtype]](1)
    var index = ctx.enqueue_create_buffer[.int64](1)

    def is_marked(value: Scalar[dtype], mark: Bool) -> Bool:
        return mark

    kernels.dot(ctx, sums, values, values)
    kernels.reduce_min(ctx, values, values)
    kernels.argmax(ctx, index, values)
    kernels.prefix_sum(ctx, sums, values)
    kernels.select(
        ctx,
        is_marked,
        index,
        values,
        values,
        ctx.enqueue_create_buffer[.bool](1),
    )
    kernels.sort(ctx, values, values)
    kernels.sort_pairs(ctx, values, values, values, values)
    comptime if dtype == .float32 or dtype == .bfloat16:
        kernels.sort_pairs(ctx, values, index, values, index)


def rows_and_columns(ctx: DeviceContext) raises:
    """Their size depends on the user's function, so one stands for all."""
    comptime Part = RowPart[.float32, 8]

    def centre(mut row: Row, x: Part) -> Tuple[Part, Part]:
        return x - row.mean(x), x

    var x = ctx.enqueue_create_buffer[.float32](1)
    kernels.transform_rows(ctx, centre, x, PerColumn(x), x, columns=len(x))


def on_tensors[dtype: DType](ctx: DeviceContext) raises:
    comptime T = Scalar[dtype]
    var x = Tensor(ctx.enqueue_create_buffer[dtype](1))
    var sums = Tensor(ctx.enqueue_create_buffer[SumType[dtype]](1))
    var ids = ctx.enqueue_create_buffer[.int32](1)

    def twice(x: T) -> T:
        return x + x

    add(ctx, x, x, x)
    sum(ctx, sums, x)
    kernels.prefix_sum(ctx, sums, x)
    sum(ctx, sums, x, axis=0)
    kernels.sum_segments(ctx, kernels.Segments(ctx, ids=ids, count=1), x, x)
    kernels.transform_lists(ctx, twice, OutList[dtype](), OutList[dtype]())


def multiply[
    result: DType, dtype: DType, layout: Int
](ctx: DeviceContext) raises:
    var operand = ctx.enqueue_create_buffer[dtype](1)
    var product = ctx.enqueue_create_buffer[result](1)
    matmul[transpose_a=layout >= 2, transpose_b=layout % 2 == 1](
        ctx, product, operand, operand, m=1, n=1, k=1
    )


def fused_products(ctx: DeviceContext) raises:
    var x = Tensor(ctx.enqueue_create_buffer[.bfloat16](1))

    def times(row: Int, column: Int, gate: Float32, up: Float32) -> Float32:
        return gate * up

    kernels.gated_matmul[a_is_row_major=True](ctx, x, x, x, x, times)
    comptime if CARD >= 89 and CARD != 110:
        var y = Tensor(ctx.enqueue_create_buffer[.float8_e4m3fn](1))
        var scale = Tensor(ctx.enqueue_create_buffer[.float32](1))
        kernels.scaled_matmul(ctx, x, y, y, scale, scale)


def launch_all(ctx: DeviceContext) raises:
    comptime for i in range(len(DTYPES)):
        comptime dtype = DTYPES[i]
        add_and_sum[dtype](ctx)
        comptime if CARD != 110 or not dtype.is_float8():
            building_blocks[dtype](ctx)
    rows_and_columns(ctx)
    comptime for dtype in [DType.bfloat16, DType.float64]:
        on_tensors[dtype](ctx)
    # The kernel is one store, and only Int is passed to it as another type.
    comptime for dtype in [DType.bool, DType.int]:
        Queue(ctx).fill(ctx.enqueue_create_buffer[dtype](1), Scalar[dtype]())
    var cells = ctx.enqueue_create_buffer[.float32](1)
    Queue(ctx).fill(TileTensor(cells, row_major(1, 1)), Float32(0))
    comptime if CARD >= 80:
        fused_products(ctx)
        comptime for i in range(4 * len(PRODUCTS)):
            comptime types = PRODUCTS[i // 4]
            multiply[types[0], types[1], i % 4](ctx)


@export("shipped")
def shipped() abi("C"):
    try:
        launch_all(DeviceContext())
    except error:
        print(error)

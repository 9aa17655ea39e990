"""Totals that outgrow a narrow type, and the infinities and NaN of the 8-bit floats."""

from std.math import inf, isnan, nan
from std.testing import assert_equal, assert_true

from rune.gpu import DeviceContext, bitcast, device_to_host, host_to_device
from rune.gpu.kernels import PerColumn, Row, RowPart, transform_rows
from rune.gpu.kernels import add, argmax, argmin, reduce_max, reduce_min
from rune.gpu.kernels import sort, transform
from tests.support import SANITIZED, Guarded, assert_same

comptime E5M2 = DType.float8_e5m2
comptime E4M3 = DType.float8_e4m3fn


def summary[
    dtype: DType
](ctx: DeviceContext, values: List[Scalar[dtype]]) raises -> List[
    Scalar[dtype]
]:
    """Returns one row's mean, minimum, maximum and sum."""
    comptime T = Scalar[dtype]

    def of_row(mut row: Row, x: RowPart[dtype, 8]) -> Tuple[T, T, T, T]:
        return row.mean(x), row.min(x), row.max(x), row.sum(x)

    var got = ctx.enqueue_create_buffer[dtype](4)
    transform_rows(
        ctx,
        of_row,
        got.create_sub_buffer[dtype](0, 1),
        got.create_sub_buffer[dtype](1, 1),
        got.create_sub_buffer[dtype](2, 1),
        got.create_sub_buffer[dtype](3, 1),
        host_to_device(ctx, values),
        columns=len(values),
    )
    return device_to_host(ctx, got)


def check_float_rows[dtype: DType](ctx: DeviceContext) raises:
    for columns in [6, 2050, 65_520, 40_002 if SANITIZED else 400_002]:
        var pair = [
            Float32(0.0625).cast[dtype](),
            Float32(0.1875).cast[dtype](),
        ]
        var got = summary(ctx, [pair[i % 2] for i in range(columns)])
        var want: List[Float32] = [0.125, 0.0625, 0.1875, Float32(columns) / 8]
        var what = String(t"{columns} of {dtype}")
        assert_same(what, got, [value.cast[dtype]() for value in want])
    # The sum is beyond Float16, and the mean is not.
    var large = Float32(256).cast[dtype]()
    var mean = summary(ctx, List(length=1001, fill=large))[0]
    assert_equal(mean.cast[.float32](), 256, String(dtype))


def check_integer_rows[dtype: DType](ctx: DeviceContext) raises:
    comptime T = Scalar[dtype]
    for columns in [3, 300, 30_000 if SANITIZED else 300_000]:
        for end in [T.MIN, T.MAX]:
            var step = T(1) if end == T.MIN else T(-1)
            var values = [end + step * T(i % 3) for i in range(columns)]
            var got = summary(ctx, values)
            assert_equal(got[0], end + step, String(t"{columns} of {dtype}"))
            assert_equal(got[1 if end == T.MIN else 2], end)


def check_column_sums(ctx: DeviceContext) raises:
    def unchanged(mut row: Row, x: RowPart[.int8, 8]) -> RowPart[.int8, 8]:
        return x

    var x = host_to_device(ctx, List[Int8](length=5000 * 9, fill=-100))
    var sums = Guarded[.int32](ctx, 9)
    transform_rows(ctx, unchanged, PerColumn(sums.buffer), x, columns=9)
    assert_same("sums", sums.read(ctx), List[Int32](length=9, fill=-500_000))


def from_bits[dtype: DType](bits: List[UInt8]) -> List[Scalar[dtype]]:
    return [bitcast[dtype](byte) for byte in bits]


def check_stores(ctx: DeviceContext) raises:
    def unchanged(x: Float32) -> Float32:
        return x

    comptime top = inf[DType.float32]()
    var values: List[Float32] = [
        top,
        -top,
        61440,
        -1e9,
        61439,
        -1,
        nan[DType.float32](),
    ]
    var src = host_to_device(ctx, values)
    var coarse = ctx.enqueue_create_buffer[E5M2](len(values))
    var fine = ctx.enqueue_create_buffer[E4M3](len(values))
    transform(ctx, unchanged, coarse, src)
    transform(ctx, unchanged, fine, src)
    var got = device_to_host(ctx, coarse)
    assert_true(bitcast[.uint8](got.pop()) & 0x7F > 0x7C, "NaN")
    assert_same(
        "e5m2", got, from_bits[E5M2]([0x7C, 0xFC, 0x7C, 0xFC, 0x7B, 0xBC])
    )
    var saturated = device_to_host(ctx, fine)
    assert_equal(bitcast[.uint8](saturated.pop()) & 0x7F, 0x7F)
    assert_same(
        "e4m3", saturated, from_bits[E4M3]([0x7E, 0xFE, 0x7E, 0xFE, 0x7E, 0xB8])
    )


def check_infinities(ctx: DeviceContext) raises:
    # They are 1, -57344, inf, -inf and 57344.
    var values = from_bits[E5M2]([0x3C, 0xFB, 0x7C, 0xFC, 0x7B])
    var src = host_to_device(ctx, values)
    var one, all = ctx.enqueue_create_buffer[E5M2](
        1
    ), ctx.enqueue_create_buffer[E5M2](5)
    var place = ctx.enqueue_create_buffer[.int64](1)
    reduce_min(ctx, one, src)
    assert_same("min", device_to_host(ctx, one), [values[3]])
    reduce_max(ctx, one, src)
    assert_same("max", device_to_host(ctx, one), [values[2]])
    argmin(ctx, place, src)
    assert_equal(device_to_host(ctx, place)[0], 3)
    argmax(ctx, place, src)
    assert_equal(device_to_host(ctx, place)[0], 2)
    sort(ctx, all, src)
    assert_same(
        "sort", device_to_host(ctx, all), [values[i] for i in [3, 1, 0, 4, 2]]
    )
    add(ctx, all, src, src)
    assert_same(
        "add",
        device_to_host(ctx, all),
        from_bits[E5M2]([0x40, 0xFC, 0x7C, 0xFC, 0x7C]),
    )
    for i in [2, 3]:
        var same = summary(ctx, List(length=37, fill=values[i]))
        assert_same("a row", same, List(length=4, fill=values[i]))
    var mixed = summary(ctx, values)
    assert_true(isnan(mixed[0].cast[.float32]()))
    assert_same("a row's ends", [mixed[1], mixed[2]], [values[3], values[2]])


def main() raises:
    var ctx = DeviceContext()
    check_float_rows[.float16](ctx)
    check_float_rows[.bfloat16](ctx)
    check_integer_rows[.int8](ctx)
    check_integer_rows[.int64](ctx)
    check_column_sums(ctx)
    comptime if ctx.default_device_info.compute != 11.0:
        check_float_rows[E4M3](ctx)
        check_float_rows[E5M2](ctx)
        check_stores(ctx)
        check_infinities(ctx)
    print("PASS rune-gpu-narrow-types")

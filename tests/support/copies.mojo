"""Checks of the copy helpers that hold on any device."""

from std.testing import assert_equal, assert_raises, assert_true

from rune.gpu import DeviceContext, device_to_host, host_to_device

from .data import Guarded, Random, sentinel


def check_round_trip[dtype: DType](ctx: DeviceContext, length: Int) raises:
    var random = Random(UInt64(length))
    var values = random.values[dtype](length)
    var device = Guarded[dtype](ctx, length, offset=1)
    host_to_device(ctx, device.buffer, values)
    assert_true(device.read(ctx) == values, "list to the device")

    var back = List[Scalar[dtype]](length=length + 2, fill=sentinel[dtype]())
    device_to_host(ctx, Span(back)[1 : length + 1], device.buffer)
    assert_true(List(back[1 : length + 1]) == values, "device to a span")
    assert_equal(back[0], sentinel[dtype]())
    assert_equal(back[length + 1], sentinel[dtype]())

    var allocated = host_to_device(ctx, Span(values))
    assert_true(device_to_host(ctx, allocated) == values, "allocating forms")


def check_source_is_free_on_return(ctx: DeviceContext, length: Int) raises:
    var values = List[Int32](length=length, fill=1)
    var device = host_to_device(ctx, values)
    values[length - 1] = 2
    assert_equal(device_to_host(ctx, device)[length - 1], 1)


def check_length_mismatch(ctx: DeviceContext, host_length: Int) raises:
    var device = host_to_device(ctx, List[Float32](length=8, fill=1))
    var host = List[Float32](length=host_length, fill=2)
    with assert_raises(
        contains=String(t"has 8 elements but the source has {host_length}")
    ):
        host_to_device(ctx, device, host)
    with assert_raises(
        contains=String(t"has {host_length} elements but the source has 8")
    ):
        device_to_host(ctx, host, device)
    assert_true(host == List[Float32](length=host_length, fill=2))
    assert_true(device_to_host(ctx, device) == List[Float32](length=8, fill=1))


def check_copies(ctx: DeviceContext) raises:
    for length in [0, 1, 1000, 100_003]:
        check_round_trip[.float32](ctx, length)
        check_round_trip[.float64](ctx, length)
        check_round_trip[.bfloat16](ctx, length)
        check_round_trip[.uint8](ctx, length)
        check_round_trip[.int64](ctx, length)
    check_source_is_free_on_return(ctx, 1 << 20)
    for host_length in [0, 7, 9]:
        check_length_mismatch(ctx, host_length)

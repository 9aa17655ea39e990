"""The copy helpers and `bench_kernel`, on a GPU."""

from max.algorithm import sync_parallelize
from std.testing import assert_true

from rune.gpu import (
    DeviceContext,
    bench_kernel,
    ceildiv,
    device_to_host,
    global_idx,
    host_to_device,
)
from rune.gpu._staging import _AREA, _MOST_THREADS, _SLOT_BYTES
from support import Guarded, Random, assert_close
from support.copies import (
    check_copies,
    check_round_trip,
    check_source_is_free_on_return,
)

comptime LENGTH = 4_000_037
comptime THREADS = 256


def scaled_copy(
    dst: Pointer[Float32, MutAnyOrigin],
    src: Pointer[Float32, ImmutAnyOrigin],
    scale: Float32,
):
    var i = global_idx.x
    if i < LENGTH:
        dst[unsafe_offset=i] = src[unsafe_offset=i] * scale


def check_copies_from_several_threads(ctx: DeviceContext) raises:
    def round_trip(thread: Int) raises {imm}:
        check_round_trip[.int32](ctx, 3_000_000 + thread)

    sync_parallelize(round_trip, 4)


def check_order_after_earlier_work(ctx: DeviceContext) raises:
    """The source is pinned memory that a queued copy has yet to fill."""
    comptime length = 64 << 20
    var first = ctx.enqueue_create_buffer[.uint8](length)
    var second = ctx.enqueue_create_buffer[.uint8](length)
    var pinned = ctx.enqueue_create_host_buffer[.uint8](length)
    pinned.enqueue_fill(0)
    for _ in range(100):
        first.enqueue_fill(7)
    ctx.enqueue_copy(pinned, first)
    host_to_device(ctx, second, pinned.as_span())
    assert_true(
        device_to_host(ctx, second) == List[UInt8](length=length, fill=7)
    )


def staged(value: UInt8) raises -> Bool:
    """Whether some slot of the staging area starts and ends with `value`."""
    var slots = _AREA.get_or_create_ptr()[].slots
    assert_true(slots, "the area is pinned by now")
    for slot in range(2 * _MOST_THREADS):
        var start = slots.value().unsafe_offset(slot * _SLOT_BYTES)
        if start[] == value and start[unsafe_offset=_SLOT_BYTES - 1] == value:
            return True
    return False


def check_large_copies_are_staged(ctx: DeviceContext) raises:
    comptime length = 16 << 20
    var device = host_to_device(ctx, List[UInt8](length=length, fill=201))
    assert_true(staged(201), "to the device")
    device.enqueue_fill(202)
    assert_true(not staged(202))
    assert_true(device_to_host(ctx, device)[length - 1] == 202)
    assert_true(staged(202), "from the device")


def main() raises:
    var ctx = DeviceContext()
    check_copies(ctx)
    # These are large enough to be staged. Their ends are ragged and unaligned.
    check_round_trip[.float32](ctx, 17_000_003)
    check_large_copies_are_staged(ctx)
    check_round_trip[.uint8](ctx, 10_485_761)
    check_source_is_free_on_return(ctx, 9_000_001)
    check_copies_from_several_threads(ctx)
    check_order_after_earlier_work(ctx)

    var random = Random(4)
    var values = random.values[.float32](LENGTH)
    var src = Guarded(ctx, values)
    var dst = Guarded[.float32](ctx, LENGTH)

    def launch(ctx: DeviceContext) raises {imm}:
        ctx.enqueue_function[scaled_copy](
            dst.buffer,
            src.buffer,
            Float32(0.5),
            grid_dim=ceildiv(LENGTH, THREADS),
            block_dim=THREADS,
        )

    assert_true(bench_kernel("scaled copy", ctx, launch) > 0)
    var got = dst.read(ctx)
    for i in range(LENGTH):
        assert_close("scaled copy", i, got[i], Float64(values[i]) * 0.5, 0)
    print("PASS rune-gpu-copy-bench")

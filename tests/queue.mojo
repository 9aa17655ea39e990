"""A queue on a stream of its own: launches, tuned kernels, scratch memory and timing."""

from std.testing import assert_equal, assert_raises, assert_true
from std.time import global_perf_counter_ns, perf_counter_ns

from rune.gpu import (
    DeviceContext,
    Queue,
    global_idx,
    launch,
    measure_kernel,
)
from rune.gpu.kernels import add, sum
from support import Guarded

comptime LENGTH = 300_007
comptime SLOW_NS = 100_000_000


def add_one_after(
    values: Pointer[Float32, MutAnyOrigin], length: Int32, delay_ns: UInt64
):
    var start = global_perf_counter_ns()
    while global_idx.x == 0 and global_perf_counter_ns() - start < delay_ns:
        pass
    if global_idx.x < Int(length):
        values[unsafe_offset=global_idx.x] += 1


def work(queue: Queue, result: Guarded[.float32], delay_ns: Int) raises:
    """An op. It leaves 6 times `LENGTH` in `result`, and frees its scratch memory at once.
    """
    var values = queue.scratch[.float32](LENGTH)
    queue.fill(values, 2)
    launch[add_one_after](
        queue, values, Int32(LENGTH), UInt64(delay_ns), count=LENGTH
    )
    add(queue, values, values, values)
    sum(queue, result.buffer, values)


def check_order(queue: Queue) raises:
    var ctx = queue.context
    for delay_ns in [0, SLOW_NS]:
        var result = Guarded[.float32](ctx, 1)
        ctx.synchronize()
        var start = perf_counter_ns()
        work(queue, result, delay_ns)
        # The context must not hand out that scratch memory while the stream still uses it.
        var other = ctx.enqueue_create_buffer[.float32](LENGTH)
        other.enqueue_fill(-1)
        queue.synchronize()
        assert_true(Int(perf_counter_ns() - start) >= delay_ns)
        assert_equal(result.read(ctx)[0], 6 * LENGTH)


def check_timing(queue: Queue) raises:
    var value = queue.scratch[.float32](1)

    def once(queue: Queue) raises {imm}:
        launch[add_one_after](queue, value, Int32(1), UInt64(500_000), count=1)

    var timing = measure_kernel(queue, once, max_seconds=0.2)
    assert_true(timing.median_ns >= 500_000)


def main() raises:
    var ctx = DeviceContext()
    for queue in [Queue(ctx), Queue(ctx, ctx.create_stream())]:
        check_order(queue)
        check_timing(queue)
        with assert_raises(contains="no buffer holds -1 elements"):
            _ = queue.scratch[.float32](-1)
    print("PASS rune-gpu-queue")

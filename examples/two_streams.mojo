"""Streams: two small kernels at once.

Work in one stream runs in order. A kernel of a few blocks leaves most of the GPU
idle, so a second one in another stream runs beside it almost for free.
"""

from std.testing import assert_true

from rune.gpu import (
    DeviceStream,
    device_to_host,
    global_idx,
    host_to_device,
    open_gpu,
    perf_counter_ns,
)

comptime BLOCKS = 4
comptime THREADS = 128


def settle(values: Pointer[Float32, MutAnyOrigin]):
    """Iterates a map whose fixed point is 2, for a few milliseconds."""
    var x = values[unsafe_offset=global_idx.x]
    for _ in range(2_000_000):
        x = x * 0.5 + 1
    values[unsafe_offset=global_idx.x] = x


def main() raises:
    var ctx = open_gpu()
    var kernel = ctx.compile_function[settle]()
    var left = host_to_device(
        ctx, List[Float32](length=BLOCKS * THREADS, fill=0)
    )
    var right = host_to_device(
        ctx, List[Float32](length=BLOCKS * THREADS, fill=9)
    )

    def milliseconds(
        first: DeviceStream, second: DeviceStream
    ) raises {imm} -> Float64:
        var start = perf_counter_ns()
        first.enqueue_function(kernel, left, grid_dim=BLOCKS, block_dim=THREADS)
        second.enqueue_function(
            kernel, right, grid_dim=BLOCKS, block_dim=THREADS
        )
        first.synchronize()
        second.synchronize()
        return round(Float64(perf_counter_ns() - start) / 1e6, 1)

    var one = ctx.create_stream()
    var other = ctx.create_stream()
    _ = milliseconds(one, other)
    print("one stream: ", milliseconds(one, one), "ms")
    print("two streams:", milliseconds(one, other), "ms")

    var twos = List[Float32](length=BLOCKS * THREADS, fill=2)
    assert_true(
        device_to_host(ctx, left) == twos and device_to_host(ctx, right) == twos
    )
    print("PASS two-streams")

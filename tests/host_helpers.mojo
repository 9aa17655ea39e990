# rune: no-gpu
"""The copy and timing helpers on MAX's CPU device, the choices made before a launch, and sines."""

from std import math
from std.memory import bitcast
from std.testing import (
    assert_almost_equal,
    assert_equal,
    assert_raises,
    assert_true,
)
from std.time import sleep

from rune.gpu import (
    DeviceContext,
    Dim,
    Measurement,
    bench_kernel,
    cos,
    launch,
    measure_kernel,
    sin,
)
from rune.gpu.kernels._matmul.paths import Path, choose_path
from rune.gpu.kernels._rows.plan import Plan
from rune.gpu.kernels._vectors import convert
from support.copies import check_copies


def check_bench_kernel(ctx: DeviceContext) raises:
    var calls = 0

    def nap(ctx: DeviceContext) raises {mut calls}:
        calls += 1
        sleep(0.001)

    var total = bench_kernel("nap", ctx, nap, iters=20)
    assert_true(total >= 20_000_000, "the total covers every launch")
    assert_true(calls > 20, "untimed launches come first")
    assert_true(bench_kernel("default", ctx, nap) >= 100_000_000)

    var measured = measure_kernel(ctx, nap, bytes=1000, max_noise=1)
    assert_true(len(measured.samples) >= 10 and measured.min_ns >= 1e6)
    assert_almost_equal(measured.gb_per_s, 1000 / measured.median_ns)
    var hurried = measure_kernel(ctx, nap, max_noise=0, max_seconds=0)
    assert_equal(len(hurried.samples), 3)
    with assert_raises(contains="cannot be negative"):
        _ = measure_kernel(ctx, nap, bytes=-1)

    with assert_raises(contains="iters must be at least 1, not 0"):
        _ = bench_kernel("none", ctx, nap, iters=0)


def check_statistics() raises:
    var odd = Measurement(
        [5000, 1000, 4000, 2000, 3000], bytes=6_000_000, flops=9_000_000
    )
    assert_equal(odd.samples[0], 5000)
    assert_equal(odd.min_ns, 1000)
    assert_equal(odd.max_ns, 5000)
    assert_equal(
        String(odd),
        "3.0 us (spread 66.7%, 5 samples), 2000.0 GB/s, 3.0 TFLOP/s",
    )

    var even = Measurement([10, 20, 30, 40])
    assert_equal(even.median_ns, 25)
    assert_almost_equal(even.spread, (32.5 - 17.5) / 25)
    assert_equal(String(even), "25.0 ns (spread 60.0%, 4 samples)")

    var with_outlier = Measurement([7, 7, 7, 7, 7, 7, 7, 1e9])
    assert_equal(with_outlier.median_ns, 7)
    assert_equal(with_outlier.noise, 0)

    var few: List[Float64] = [9, 9, 10, 11, 11]
    assert_almost_equal(
        Measurement(few * 4).noise, Measurement(few.copy()).noise / 2
    )
    assert_equal(Measurement([0], bytes=1).gb_per_s, 0)
    with assert_raises(contains="at least one sample"):
        _ = Measurement([])


def do_nothing():
    pass


def check_impossible_launches(ctx: DeviceContext) raises:
    comptime wraps = 2**32 + 1
    for size in [Dim(wraps), Dim(1, wraps), Dim(1, 1, wraps), Dim(2 - wraps)]:
        with assert_raises(contains="no GPU takes the grid"):
            launch[do_nothing](ctx, grid=size)
        with assert_raises(contains="no GPU takes the grid"):
            launch[do_nothing](ctx, grid=1, block=size)
    with assert_raises(contains="4294967297 bytes of shared memory"):
        launch[do_nothing](ctx, grid=1, shared_mem_bytes=wraps)
    with assert_raises(contains="no GPU takes the grid"):
        launch[do_nothing](ctx, count=1, block=wraps)


def check_choice_of_tiles() raises:
    """Wide tiles serve large results, and narrow ones those that would leave workers idle.
    """
    comptime single = choose_path[.float32, on_hopper=True]
    comptime half = choose_path[.bfloat16, on_hopper=True]
    assert_equal(single(4096, 4096, 132), Path.FMA_LARGE)
    assert_equal(single(1000, 1000, 132), Path.FMA_SMALL)
    assert_equal(half(4096, 4096, 132), Path.WGMMA_WIDE)
    assert_equal(half(1400, 1400, 132), Path.WGMMA_MEDIUM)
    assert_equal(half(1000, 1000, 132), Path.WGMMA_NARROW)
    assert_equal(half(1000, 1000, 16), Path.WGMMA_WIDE)
    assert_equal(choose_path[.float16, on_hopper=False](9, 9, 108), Path.MMA)


def check_widening() raises:
    """The kernels widen each of the 256 values of float8_e5m2 as Mojo's cast does.
    """
    for bits in range(256):
        var value = bitcast[DType.float8_e5m2, 1](UInt8(bits))
        assert_equal(
            String(convert[.float32](value)),
            String(value.cast[DType.float32]()),
        )


def check_plans_of_rows() raises:
    for most_threads, most_blocks in [(256, 1), (512, 8), (1024, 1), (1024, 8)]:
        for needed in range(20_000):
            var plan = Plan(
                needed=needed,
                most_threads=most_threads,
                most_blocks=most_blocks,
            )
            var what = String(t"{needed}: {plan}")
            var room = plan.threads * plan.blocks * plan.chunks
            assert_true(needed <= room, what)
            assert_true(needed < 8 or 2 * room <= 3 * needed, what)
            assert_equal(plan.chunks > 1, needed > most_threads * most_blocks)
            assert_true(plan.blocks == 1 or plan.teams_in_block == 1, what)
            var threads = plan.block_threads()
            assert_true(threads % 32 == 0 and threads <= most_threads, what)
            if plan.threads > plan.lanes:
                assert_true(plan.threads <= plan.lanes**2, what)
                assert_true(threads <= 32 * plan.lanes, what)


def check_sines() raises:
    """The host runs the same arithmetic as the GPU."""
    for bits in range(0, 0x7F800000, 9973):
        var angle = -bitcast[.float32](UInt32(bits))
        var got = SIMD[.float32, 2](sin(angle), cos(angle)).cast[.float64]()
        var want = SIMD[.float64, 2](
            math.sin(Float64(angle)), math.cos(Float64(angle))
        )
        assert_almost_equal(got, want, atol=0, rtol=2.0**-22)


def main() raises:
    var ctx = DeviceContext(api="cpu")
    check_copies(ctx)
    check_bench_kernel(ctx)
    check_statistics()
    check_impossible_launches(ctx)
    check_choice_of_tiles()
    check_widening()
    check_plans_of_rows()
    check_sines()
    print("PASS rune-gpu-host-helpers")
